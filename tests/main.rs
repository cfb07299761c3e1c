//! Integration tests. Each starts its own Postgres and Redis, and real `weir` processes.

mod admin;
mod chaos;
mod cli;
mod containment;
mod deploy;
mod http;
mod metering;
mod notifications;
mod outbox;
mod rankings;
mod rooms;
mod support;
