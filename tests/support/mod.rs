//! What the tests and benchmarks share: private stores, real `weir` processes, a fault proxy and a browser.

// Each user of this module needs only part of it.
#![allow(dead_code, unused_imports)]

pub mod browser;
pub mod client;
pub mod pair;
pub mod process;
pub mod proxy;
pub mod stack;
pub mod standby;

use std::time::{Duration, Instant};

use serde_json::Value;

pub use self::{
    client::{Client, Reply},
    pair::Pair,
    process::Process,
    stack::Stack,
};

/// Waits for something that must happen. The limit only ends a test that would otherwise hang.
pub async fn eventually(what: &str, mut happened: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !happened().await {
        assert!(started.elapsed() < Duration::from_secs(90), "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// Whether `actual` has every key of `expected`, at any depth, with the same value.
pub fn has(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(key, value)| actual.get(key).is_some_and(|found| has(found, value)))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, e)| has(a, e))
        }
        _ => actual == expected,
    }
}

#[track_caller]
pub fn assert_has(actual: &Value, expected: Value) {
    assert!(has(actual, &expected), "\n  actual: {actual}\nexpected: {expected}");
}
