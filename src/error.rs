//! The one error type. Callers see it as an RFC 9457 problem; the stores' errors are mapped to it here.

use std::{borrow::Cow, fmt, sync::Arc};

use poem::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct Error(Arc<Inner>);

#[derive(Clone, Debug)]
struct Inner {
    status: u16,
    code: Cow<'static, str>,
    detail: Cow<'static, str>,
    /// For the log only: it may name hosts and tables.
    cause: Option<String>,
    retry_after_seconds: u64,
}

/// The codes that weir itself reacts to.
pub mod code {
    pub const POSTGRES_UNAVAILABLE: &str = "postgres_unavailable";
    pub const REDIS_UNAVAILABLE: &str = "redis_unavailable";
    pub const REDIS_FULL: &str = "redis_full";
    pub const REDIS_REJECTED: &str = "redis_rejected";
    pub const LOCKED: &str = "locked";
    pub const DEADLOCK: &str = "deadlock";
    pub const TIMEOUT: &str = "timeout";
    pub const OVERLOADED: &str = "overloaded";
    pub const INTERNAL: &str = "internal";
}

/// An RFC 9457 problem.
#[derive(Serialize, JsonSchema)]
pub struct Problem<'a> {
    pub status: u16,
    pub title: &'static str,
    /// Stable, for programs.
    pub code: &'a str,
    /// Names the field and the fix, for people.
    pub detail: &'a str,
}

impl Error {
    pub fn new(status: u16, code: impl Into<Cow<'static, str>>, detail: impl Into<Cow<'static, str>>) -> Self {
        Self(Arc::new(Inner { status, code: code.into(), detail: detail.into(), cause: None, retry_after_seconds: 1 }))
    }

    pub fn invalid(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(422, "invalid_value", detail)
    }

    pub fn unavailable(code: &'static str, what: &str) -> Self {
        Self::new(503, code, format!("{what}; send the same request again"))
    }

    pub fn overloaded() -> Self {
        Self::unavailable(code::OVERLOADED, "weir has more work than it can queue")
    }

    pub fn timeout() -> Self {
        Self::unavailable(code::TIMEOUT, "the request took too long")
    }

    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(500, code::INTERNAL, "weir failed unexpectedly; its log has the cause").because(cause)
    }

    pub fn because(mut self, cause: impl fmt::Display) -> Self {
        Arc::make_mut(&mut self.0).cause = Some(cause.to_string());
        self
    }

    pub fn retry_after(mut self, seconds: u64) -> Self {
        Arc::make_mut(&mut self.0).retry_after_seconds = seconds.max(1);
        self
    }

    pub fn status(&self) -> u16 {
        self.0.status
    }

    pub fn code(&self) -> &str {
        &self.0.code
    }

    pub fn detail(&self) -> &str {
        &self.0.detail
    }

    pub fn is(&self, code: &str) -> bool {
        self.code() == code
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.status() == 503
    }

    /// Whether weir or a store is at fault, and not what was asked.
    pub fn is_weirs_fault(&self) -> bool {
        self.status() >= 500
    }

    pub fn retry_after_seconds(&self) -> Option<u64> {
        matches!(self.status(), 429 | 503).then_some(self.0.retry_after_seconds)
    }

    pub fn problem(&self) -> Problem<'_> {
        let title = StatusCode::from_u16(self.status()).ok().and_then(|status| status.canonical_reason());
        Problem { status: self.status(), title: title.unwrap_or("Error"), code: self.code(), detail: self.detail() }
    }

    /// An error that Postgres raised, and that is not one of weir's own refusals.
    pub fn of_sqlstate(state: &str, message: &str, context: Option<&str>) -> Self {
        let cause = format!("{message} ({state}){}", context.map_or(String::new(), |at| format!(" in {at}")));
        match (state.get(..2).unwrap_or_default(), state) {
            (_, "55P03") => Self::unavailable(code::LOCKED, "another transaction holds a lock").because(cause),
            (_, "57014") => Self::timeout().because(cause),
            ("40", _) => Self::unavailable(code::DEADLOCK, "two transactions collided").because(cause),
            (_, "22021" | "22P05") => Self::invalid("no field or parameter may contain the NUL character, \\u0000"),
            // Sequences and the server's own counters run out by no fault of the request's.
            (_, "2200H" | "54000") => Self::internal(cause),
            ("22" | "54", _) => Self::invalid(message.to_owned()),
            ("08" | "25" | "28" | "3D" | "53" | "57" | "58", _) => Self::postgres_unavailable(cause),
            _ => Self::internal(cause),
        }
    }

    pub fn postgres_unavailable(cause: impl fmt::Display) -> Self {
        Self::unavailable(code::POSTGRES_UNAVAILABLE, "Postgres is unavailable").because(cause)
    }

    pub fn redis_unavailable(cause: impl fmt::Display) -> Self {
        Self::unavailable(code::REDIS_UNAVAILABLE, "Redis is unavailable").because(cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.cause {
            Some(cause) => write!(f, "{}: {cause}", self.detail().split(';').next().unwrap_or_default()),
            None => f.write_str(self.detail()),
        }
    }
}

impl std::error::Error for Error {}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(db) = error.as_db_error() else {
            let source = std::error::Error::source(&error);
            let cause = source.map_or(error.to_string(), |source| format!("{error}: {source}"));
            return if is_misuse(&error) { Self::internal(cause) } else { Self::postgres_unavailable(cause) };
        };
        let state = db.code().code();
        if let Some(status) = state.strip_prefix("WR").and_then(|digits| digits.parse().ok()) {
            return Self::new(status, db.detail().unwrap_or("refused").to_owned(), db.message().to_owned());
        }
        Self::of_sqlstate(state, db.message(), db.where_())
    }
}

/// Whether the driver was called wrongly. It tells its kinds of error apart only in their text.
fn is_misuse(error: &tokio_postgres::Error) -> bool {
    let starts =
        ["error serializing", "error deserializing", "error encoding", "invalid column", "expected ", "query returned"];
    let text = error.to_string();
    starts.iter().any(|start| text.starts_with(start))
}

impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        match error.code() {
            Some("OOM") => Self::unavailable(code::REDIS_FULL, "Redis is out of memory").because(error),
            // Redis understood the call and refused it, which says nothing of its health.
            Some("ERR" | "WRONGTYPE" | "NOPERM" | "NOGROUP" | "UNBLOCKED") => {
                Self::unavailable(code::REDIS_REJECTED, "Redis rejected a command").because(error)
            }
            _ => Self::redis_unavailable(error),
        }
    }
}

impl From<redis::ParsingError> for Error {
    fn from(error: redis::ParsingError) -> Self {
        Self::redis_unavailable(error)
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::timeout()
    }
}
