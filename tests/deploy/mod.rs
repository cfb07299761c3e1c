//! Deploying and operating: releases, TLS, growth, backups, access, and what an operator sees.

mod access;
mod doctor;
mod durability;
mod failover;
mod growth;
mod monitoring;
mod openapi;
mod platform;
mod releases;
mod restore;
mod tls;
mod upgrade;
mod zones;

use std::process::Command;

use crate::support::{Stack, stack::Ran};

/// Makes an ordinary role that owns a new database of the same name, and returns its URL.
pub async fn create_owner(stack: &Stack, name: &str) -> String {
    create_role(stack, name).await;
    stack.sql(&format!("CREATE DATABASE {name} OWNER {name}")).await;
    url_of(stack, name, name)
}

pub async fn create_role(stack: &Stack, name: &str) {
    stack.sql(&format!("CREATE ROLE {name} LOGIN PASSWORD '{}'", stack.secrets.password)).await;
}

pub fn url_of(stack: &Stack, role: &str, database: &str) -> String {
    format!("postgres://{role}:{}@127.0.0.1:{}/{database}", stack.secrets.password, stack.postgres.port)
}

/// Runs a `weir` command with some variables changed. Whatever it prints must not hold the stores' password.
pub async fn run_with(stack: &Stack, command: &str, env: &[(&str, &str)]) -> Ran {
    let ran = Ran::of(stack.weir().arg(command).envs(env.iter().copied())).await;
    assert!(!format!("{ran:?}").contains(&stack.secrets.password), "{ran:?}");
    ran
}

fn postgres_tool(name: &str) -> Command {
    Command::new(weir::dev::postgres_program(name, None).unwrap())
}

fn project_file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[track_caller]
pub fn assert_mentions(text: &str, mentions: &[&str]) {
    for mention in mentions {
        assert!(text.contains(mention), "no {mention:?} in:\n{text}");
    }
}
