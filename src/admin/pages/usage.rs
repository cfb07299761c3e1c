//! Some lines' usage by day and app, as a chart.

use std::collections::BTreeMap;

use jiff::{ToSpan, civil::Date};
use serde::Deserialize;

use crate::{
    admin::{
        chart::{Chart, Shape},
        reader::Reader,
        show::short,
    },
    error::Result,
};

const DAYS: usize = 31;
const TONES: [&str; 5] = ["c0", "c1", "c2", "c3", "c4"];

#[derive(Deserialize)]
struct Day {
    day: Date,
    /// `None` is all the apps that are not among the busiest.
    app: Option<String>,
    place: usize,
    used: f64,
}

/// The 31 days up to `last`, or `None` if they have no usage.
pub async fn chart(reader: &Reader, lines: &[i32], last: Date) -> Result<Option<Chart>> {
    let by_day = "
        WITH days AS (
            SELECT day, app, sum(individual + shared + qos + overage) AS used FROM unnest($1::integer[]) line,
                LATERAL (SELECT * FROM weir.line_days(line) WHERE day > $2::date - $3::integer AND day <= $2 OFFSET 0) d
            GROUP BY 1, 2),
        busiest AS (SELECT app, row_number() OVER (ORDER BY sum(used) DESC, app) AS place FROM days GROUP BY app ORDER BY 2 LIMIT $4)
        SELECT day, busiest.app, coalesce(place - 1, $4) AS place, sum(used) AS used FROM days LEFT JOIN busiest USING (app) GROUP BY 1, 2, 3";
    let days: Vec<Day> = reader.rows(by_day, &[&lines, &last, &(DAYS as i32), &(TONES.len() as i64)]).await?;
    let dates: Vec<_> = (0..DAYS as i32).rev().map(|back| last.saturating_sub(back.days())).collect();

    let mut apps = BTreeMap::new();
    for Day { day, app, place, used } in days {
        let (_, values) = apps.entry(place).or_insert((app, [None; DAYS]));
        if let Ok(point) = dates.binary_search(&day) {
            values[point] = Some(used);
        }
    }
    let labels: Vec<_> = dates.iter().map(|date| date.strftime("%b %-d").to_string()).collect();
    let empty = (!apps.is_empty()).then(|| Chart::new("Daily usage by app", Shape::StackedBars, &labels, short, 2.0));
    Ok(empty.map(|chart| {
        apps.into_iter().fold(chart, |chart, (place, (app, values))| {
            chart.series(app.as_deref().unwrap_or("Other apps"), TONES.get(place).unwrap_or(&"rest"), values)
        })
    }))
}
