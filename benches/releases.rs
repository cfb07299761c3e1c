//! Metering beside the binary that `BENCH_AGAINST` names, such as an earlier release. Each has stores of its own, and
//! they take turns, so that a change in the machine's speed reaches both.

use crate::{
    bench::Bench,
    interfaces::{import, lone_caller},
    metering::{BATCH, LINES, SINGLE, decide, warm_process},
    outbox::drain_stream,
    reference,
};

pub async fn run(this: &Bench) {
    let Ok(binary) = std::env::var("BENCH_AGAINST") else {
        return this.figure("skipped", "set BENCH_AGAINST to the path of another weir binary");
    };
    let other = &this.beside(&binary).await;
    let mut sides = [(this, "this", warm_process(this).await), (other, "other", warm_process(other).await)];
    let ratio = |what: &str, rates: &[f64]| {
        this.figure(&format!("  {what}"), format_args!("{:.2} times the other's rate", rates[0] / rates[1]));
    };

    let mut rates = Vec::new();
    for (bench, name, process) in &sides {
        rates.push(1.0 / lone_caller(bench, process, &format!("one caller alone, {name}")).await);
        bench.fold().await;
    }
    ratio("one caller alone", &rates);
    for (what, shape) in [("single", SINGLE), ("batched", BATCH)] {
        rates.clear();
        for (bench, name, process) in &sides {
            rates.push(decide(bench, process, &format!("{what}, {name}"), shape, &[&LINES.to_string()]).await);
            bench.fold().await;
        }
        ratio(what, &rates);
        if shape.requests_a_call == 1 {
            this.figure("  single", format_args!("{:.2} R", rates[0] / reference::measure(this).await));
        }
    }
    rates.clear();
    for (bench, name, _) in &sides {
        rates.push(import(bench, &format!("weir import usage, {name}")).await);
        bench.fold().await;
    }
    ratio("weir import usage", &rates);
    rates.clear();
    for (bench, name, process) in &mut sides {
        rates.push(drain_stream(bench, process, &format!("the stream, {name}")).await);
        bench.fold().await;
    }
    ratio("the stream", &rates);
}
