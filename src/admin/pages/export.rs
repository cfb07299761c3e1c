//! A line's or family's whole ledger as CSV, streamed a page at a time, and safe to open in a spreadsheet.

use std::{borrow::Cow, io, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use poem::{Body, Response, http::header};
use serde::Deserialize;

use crate::{
    admin::{reader::Reader, response, visit::Visit},
    error::{Error, Result},
    store::Class,
    telemetry,
    text::encoded,
};

const PAGE_ROWS: i64 = 2000;
const PAGE_WITHIN: Duration = Duration::from_secs(5);
/// The byte order mark makes Excel read UTF-8.
const HEADER: &str =
    "\u{feff}id,line,family,app,kind,outcome,reason,occurred_at,recorded_at,amount,individual,shared,qos,overage\r\n";

#[derive(Deserialize)]
struct Row {
    seq: i64,
    texts: Vec<Option<String>>,
    numbers: Vec<i64>,
}

/// Where the next page starts: in this line, before this row.
struct Place {
    line: String,
    before: i64,
}

pub async fn line(visit: Visit) -> Result<Response> {
    let line = visit.name()?;
    visit.read().await?.value::<i32>("weir.pool_id('line', $1)", &[&line]).await?;
    Ok(download(visit, None, Some(line.to_string())))
}

/// The rows of the lines that are in the family now.
pub async fn family(visit: Visit) -> Result<Response> {
    let family = visit.read().await?.value("weir.pool_id('family', $1)", &[&visit.name()?]).await?;
    let first = member_after(&visit, Some(family), "").await?;
    Ok(download(visit, Some(family), first))
}

/// A download that is refused halfway is lost, so it waits for its turn.
async fn read(visit: &Visit) -> Result<Reader> {
    Reader::begin(&visit.postgres(Class::Slow).within(PAGE_WITHIN).patiently()).await
}

async fn member_after(visit: &Visit, family: Option<i32>, line: &str) -> Result<Option<String>> {
    let next = "(SELECT name FROM weir.pools WHERE family = $1 AND name > $2 ORDER BY name LIMIT 1)";
    read(visit).await?.value(next, &[&family, &line]).await
}

/// No connection is held while the browser reads. A failure breaks the download, so a short file never looks whole.
fn download(visit: Visit, family: Option<i32>, first: Option<String>) -> Response {
    let file = format!("attachment; filename=\"usage.csv\"; filename*=UTF-8''usage-{}.csv", encoded(&visit.name));
    let start = |line| Place { line, before: i64::MAX };
    let pages = stream::try_unfold(first.map(start), move |place| {
        let visit = visit.clone();
        async move {
            let Some(place) = place else { return Ok(None) };
            let rows = page(&visit, &place).await?;
            let next = match rows.last() {
                Some(last) if rows.len() as i64 == PAGE_ROWS => Some(Place { before: last.seq, ..place }),
                _ => member_after(&visit, family, &place.line).await?.map(start),
            };
            Ok(Some((written(&rows).map_err(Error::internal)?, next)))
        }
    });
    let pages = pages.inspect_err(|error| telemetry::report("exporting", error)).map_err(io::Error::other);
    let body = Body::from_bytes_stream(stream::iter([Ok(HEADER.as_bytes().to_vec())]).chain(pages));
    response::private().content_type("text/csv; charset=utf-8").header(header::CONTENT_DISPOSITION, file).body(body)
}

async fn page(visit: &Visit, place: &Place) -> Result<Vec<Row>> {
    let newest = "
        SELECT l.seq, ARRAY[u.amount, u.individual, u.shared, u.qos, u.overage] AS numbers,
            ARRAY[u.id, u.line, u.family, u.app, u.kind, u.outcome, u.reason, weir.rfc3339(u.occurred_at), weir.rfc3339(u.recorded_at)] AS texts
        FROM weir.line_history(weir.pool_id('line', $1), $2, $3) l, weir.shown_row(l.line, l.id, l.seq) u
        ORDER BY l.seq DESC";
    read(visit).await?.rows(newest, &[&place.line, &place.before, &PAGE_ROWS]).await
}

/// Text other than digits is quoted, so that a spreadsheet that splits on semicolons finds no cell inside a name.
fn written(rows: &[Row]) -> csv::Result<Vec<u8>> {
    let mut format = csv::WriterBuilder::new();
    let mut file =
        format.quote_style(csv::QuoteStyle::NonNumeric).terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    for Row { texts, numbers, .. } in rows {
        texts.iter().try_for_each(|text| file.write_field(&*inert(text.as_deref().unwrap_or_default())))?;
        file.write_record(numbers.iter().map(i64::to_string))?;
    }
    Ok(file.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

/// A leading apostrophe keeps a spreadsheet from running a cell as a formula. Text that starts with one gets another,
/// so that removing the first always restores the name.
fn inert(text: &str) -> Cow<'_, str> {
    let risky = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠', '\'']);
    let numeric = text.bytes().any(|byte| byte.is_ascii_digit()) && text.parse::<f64>().is_ok();
    // These are the numbers that a spreadsheet would not write back as they were.
    let fragile = numeric && (text.len() > 11 || text.parse::<u64>().map_or(true, |number| number.to_string() != text));
    if risky || fragile { format!("'{text}").into() } else { text.into() }
}
