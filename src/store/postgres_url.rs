//! A Postgres URL, or a string of `keyword=value` pairs, read as libpq reads it.
//!
//! No message here quotes the URL: in a mistyped one, any part may be the password.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

/// The parameters that tokio-postgres doesn't take as libpq does, and that decide how a connection is encrypted.
const TLS_PARAMETERS: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "sslsni"];

/// Parameters that ask for nothing that weir doesn't do anyway, if they have one of these values, or with none listed, any.
const HARMLESS: [(&str, &[&str]); 11] = [
    ("target_session_attrs", &["any", "read-write", "primary", "prefer-standby"]),
    ("client_encoding", &["utf8", "utf-8", "unicode", "auto"]),
    ("gssencmode", &["disable", "prefer"]),
    ("ssl_min_protocol_version", &["tlsv1", "tlsv1.1", "tlsv1.2"]),
    ("ssl_max_protocol_version", &["tlsv1.3"]),
    ("sslcertmode", &["allow"]),
    ("sslcompression", &[]),
    ("fallback_application_name", &[]),
    ("krbsrvname", &[]),
    ("gsslib", &[]),
    ("gssdelegation", &[]),
];

pub type TlsParameters = BTreeMap<&'static str, String>;

pub fn parse(url: &str) -> Result<(Config, TlsParameters)> {
    let is_url = url.starts_with("postgres://") || url.starts_with("postgresql://");
    let (head, pairs, separator) = if is_url {
        let host_at = url.find('@').unwrap_or(0);
        let (head, pairs) = url.split_at(url[host_at..].find('?').map_or(url.len(), |at| host_at + at + 1));
        (head, pairs, "&")
    } else {
        ("", url, " ")
    };
    let (mut tls, mut kept) = (TlsParameters::new(), Vec::new());
    for pair in pairs.split(separator) {
        let (name, written) = pair.split_once('=').unwrap_or_default();
        let value =
            if is_url { percent_decode_str(written).decode_utf8_lossy() } else { written.trim_matches('\'').into() };
        if let Some(name) = TLS_PARAMETERS.into_iter().find(|&known| known == name) {
            tls.insert(name, value.into_owned());
        } else if let ("ssl", "true") | ("requiressl", "1") = (name, &*value) {
            tls.entry("sslmode").or_insert_with(|| "require".into());
        } else if let Some((_, allowed)) = HARMLESS.into_iter().find(|(known, _)| *known == name) {
            if !allowed.is_empty() && !allowed.contains(&&*value.to_lowercase()) {
                bail!("weir can't honour its {name}; leave that out, or make it one of: {}", allowed.join(", "));
            }
        } else {
            let pair = if name == "keepalives_count" { format!("keepalives_retries={written}") } else { pair.into() };
            let nameable = is_url && !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
            let refused = nameable && format!("postgres://?{pair}").parse::<Config>().is_err();
            ensure!(!refused, "its parameter {name} is unknown, or has a value that it can't take");
            kept.push(pair);
        }
    }
    let is_tls = |word| TLS_PARAMETERS.contains(&word);
    let missed =
        !is_url && kept.iter().flat_map(|pair| pair.split(|c: char| c == '=' || c.is_whitespace())).any(is_tls);
    ensure!(!missed, "write its TLS parameters as name=value, with one space between parameters and none around =");
    let config = format!("{head}{}", kept.join(separator)).parse::<Config>().ok();
    let config = config.filter(|config| !config.get_hosts().is_empty() || !config.get_hostaddrs().is_empty());
    let shape = "it must look like postgres://user:password@host:5432/database, with the password percent-encoded";
    Ok((config.context(shape)?, tls))
}
