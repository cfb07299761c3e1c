//! weir meters quotas on Postgres and Redis. Every answer is committed exactly once, and no Redis fault makes one wrong.
//!
//! This library is the inside of the `weir` binary, shared with its tests and benchmarks. It is not a stable API.
//! Modules import only from the groups below their own.

// Entry points.
pub mod admin;
pub mod app;
pub mod cli;
pub mod dev;
pub mod import;

// Features. They never import each other: they meet in SQL.
pub mod metering;
pub mod notifications;
pub mod rankings;
pub mod rooms;

// Mechanisms that know no feature.
pub mod http;
pub mod lane;
pub mod metrics;
pub mod outbox;
pub mod stream;
pub mod watchdog;
pub mod wiring;

// The basics.
pub mod config;
pub mod error;
pub mod json;
pub mod limits;
pub mod store;
pub mod tasks;
pub mod telemetry;
pub mod text;
pub mod value;
