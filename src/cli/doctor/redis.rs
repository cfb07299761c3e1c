//! The doctor's checks of a Redis.

use redis::Value;

use super::Report;
use crate::{
    error::code,
    store::{Info, Redis, Script},
};

static PERMISSIONS: Script = Script::new("doctor/permissions");

pub async fn check(report: &mut Report, name: &str, redis: &Redis, holds_streams: bool) {
    let acl = format!("ACL SETUSER <user> ~{} +@all -@dangerous +info", redis.key("*"));
    match redis.info("default").await {
        Ok(primaries) => {
            for info in primaries {
                let name = format!("{name} {}", info.node);
                server(report, name.trim_end(), &info);
                memory(report, &format!("{} memory", name.trim_end()), &info, holds_streams);
            }
        }
        Err(error) if error.is(code::REDIS_REJECTED) => {
            report.warn(name, format_args!("its version and memory are unknown: {error}"), &acl);
        }
        Err(error) => return report.fail(name, error, "check its URL, and that the server is reachable"),
    }
    if redis.has_lone_seed() {
        let finding = "its URL names one node of several, so a process can't start to use it while that one is down";
        report.warn(name, finding, "list at least three nodes in the URL, as in redis://a:6379,b:6379,c:6379");
    }
    if holds_streams {
        streams(report, redis).await;
    }
    let check = format!("{name} permissions");
    match redis.run::<Vec<String>>(&PERMISSIONS, &[redis.lane_key("doctor", "probe")], &[]).await {
        Ok(forbidden) if forbidden.is_empty() => report.ok(&check, "scripts, streams and weir's keys are allowed"),
        Ok(forbidden) if forbidden == ["TIME"] => {
            let fix = format!("{acl}, or if the service itself forbids it, use another");
            report.fail(&check, "scripts may not call TIME, which every decision needs", fix);
        }
        Ok(forbidden) => report.fail(&check, format_args!("the ACL forbids {}", forbidden.join(", ")), acl),
        Err(error) => report.fail(&check, format_args!("a script can't run: {error}"), acl),
    }
}

/// Entries are deleted once they are committed, and their ids start with their time.
async fn streams(report: &mut Report, redis: &Redis) {
    for stream in ["usage", "events", "notifications"].map(|name| redis.key(&format!("stream:{name}"))) {
        let first =
            redis.command::<Vec<(String, Value)>>(redis::cmd("XRANGE").arg((&stream, "-", "+", "COUNT", 1))).await;
        let Some((id, _)) = first.unwrap_or_default().pop() else { continue };
        let added_ms = id.split('-').next().and_then(|ms| ms.parse::<i64>().ok()).unwrap_or(i64::MAX);
        if added_ms < jiff::Timestamp::now().as_millisecond() - 60_000 {
            let fix = "check that a process runs, and look in its log for the cause, under \"reading a stream\"";
            report.warn("Streams", format_args!("entry {id} of {stream} has waited for over a minute"), fix);
        }
    }
}

fn field<'a>(info: &'a Info, name: &str) -> &'a str {
    info.fields.get(name).map_or("", String::as_str)
}

fn server(report: &mut Report, name: &str, info: &Info) {
    let (product, version) = match field(info, "valkey_version") {
        "" => ("version", field(info, "redis_version")),
        version => ("Valkey", version),
    };
    if version.split('.').next().and_then(|major| major.parse::<u32>().ok()) < Some(7) {
        report.fail(name, format_args!("{product} {version}"), "upgrade to Redis 7 or later, or to Valkey");
    } else if field(info, "role") == "slave" {
        report.fail(name, "it is a replica", "point the URL at the primary, or at Sentinel with redis+sentinel://");
    } else {
        report.ok(name, format_args!("{product} {version}"));
    }
}

fn memory(report: &mut Report, name: &str, info: &Info, holds_streams: bool) {
    let (policy, fix) = (field(info, "maxmemory_policy"), "set maxmemory-policy noeviction");
    let [used, limit] = ["used_memory", "maxmemory"].map(|name| field(info, name).parse::<u64>().unwrap_or(0));
    let usage = format!("{} of {} MB used", used / 1_000_000, limit / 1_000_000);
    if policy.starts_with("allkeys") && holds_streams {
        report.fail(name, format_args!("the eviction policy {policy} can drop a stream with its unread entries"), fix);
    } else if policy.starts_with("allkeys") {
        report.warn(name, format_args!("the eviction policy {policy} can drop lanes' heads, which resets them"), fix);
    } else if limit == 0 {
        report.warn(
            name,
            "there is no limit, so a backlog can exhaust the machine",
            "set maxmemory, as in maxmemory 1gb",
        );
    } else if used > limit / 10 * 9 {
        report.warn(name, usage, "raise maxmemory, or add nodes");
    } else {
        report.ok(name, format_args!("{usage}, with the eviction policy {policy}"));
    }
}
