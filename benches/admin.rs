//! Times every page of the dashboard with a hundredth of the data, and then with 1 million lines, 10 million ledger
//! rows and 1 million waiters. A page that grew with the data would show in the second column.

use std::time::Instant;

use crate::{
    bench::{Bench, timed},
    operator::Operator,
};

const LINES: [usize; 2] = [10_000, 1_000_000];
const LOADS: usize = 21;

/// `line-0` has a tenth of the ledger, and `family-0` a tenth of the lines.
const PAGES: [&str; 19] = [
    "/admin",
    "/admin?range=7d",
    "/admin/lines",
    "/admin/lines?q=line-77",
    "/admin/lines?q=nowhere",
    "/admin/lines/line-0",
    "/admin/lines/line-0?limited=yes",
    "/admin/lines/line-0?id=7-1",
    "/admin/lines/line-7777",
    "/admin/families/family-0",
    "/admin/rankings",
    "/admin/rankings/shop",
    "/admin/rankings/shop?period=this-week",
    "/admin/rooms",
    "/admin/rooms/launch",
    "/admin/outbox",
    "/admin/notifications",
    "/admin/notifications/billing",
    "/admin/activity",
];

pub async fn run(bench: &Bench) {
    bench.sql(include_str!("admin/prepare.sql")).await;
    let (mut columns, mut filled) = (Vec::new(), 0);
    for lines in LINES {
        let ((), seconds) = timed(fill(bench, filled, lines)).await;
        filled = lines;
        let sizes = "SELECT format('%s lines, %s ledger rows, %s waiters', (SELECT count(*) FROM weir.pools WHERE kind = 'line'),
            (SELECT count(*) FROM weir.ledger), (SELECT waiting FROM weir.room_status))";
        bench.figure(&format!("filled in {seconds:.0} s"), bench.value::<String>(sizes).await);

        let process = bench.serve().await;
        let operator = Operator::sign_in(&process).await;
        // A process first enters every waiter in Redis, which is not the dashboard's work.
        bench.until("SELECT enrolled_through >= (SELECT joined FROM weir.room_status) FROM weir.room_watches").await;
        let mut column = Vec::new();
        for path in PAGES {
            column.push(load(&operator, path).await);
        }
        columns.push(column);

        let (file, seconds) = timed(operator.page("/admin/lines/line-0/usage.csv")).await;
        let rows = file.lines().count() - 1;
        bench.figure(
            "CSV export of the busiest line",
            format_args!("{rows} rows, {:.0} a second", rows as f64 / seconds),
        );
        bench.memory(&process);
    }
    bench.figure(
        &format!("ms a page: median (slowest) of {LOADS}"),
        format_args!("{:>16} {:>16}", "a hundredth", "full size"),
    );
    for (n, path) in PAGES.iter().enumerate() {
        bench.figure(path, format_args!("{:>16} {:>16}", columns[0][n], columns[1][n]));
    }
}

async fn fill(bench: &Bench, from: usize, to: usize) {
    let (from, to) = (format!("from={from}"), format!("to={to}"));
    bench.psql(&["-q", "-v", "ON_ERROR_STOP=1", "-v", &from, "-v", &to, "-f", "benches/admin/fill.sql"]).await.ok();
}

/// The first load counts too.
async fn load(operator: &Operator, path: &str) -> String {
    let mut times = Vec::new();
    for _ in 0..LOADS {
        let started = Instant::now();
        operator.page(path).await;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    format!("{:.1} ({:.0})", times[LOADS / 2], times[LOADS - 1])
}
