//! Numbers, times and links as people read them.

use std::fmt::{self, Display, Formatter};

use askama::filters::HtmlSafe;
use serde::Deserialize;

use crate::text::{encoded, grouped};

/// A whole number, shown with its digits grouped.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Deserialize)]
pub struct Count(pub i64);

impl Count {
    pub fn any(&self) -> bool {
        self.0 != 0
    }

    /// For what was counted no further than `limit`.
    pub fn up_to(&self, limit: i64) -> String {
        if self.0 >= limit { format!("{}+", Self(limit)) } else { self.to_string() }
    }

    pub fn of(&self, one: &str, many: &str) -> String {
        format!("{self} {}", if self.0 == 1 { one } else { many })
    }
}

impl Display for Count {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&grouped(self.0))
    }
}

/// An amount in a line's own unit, shown short, with the exact figure as its tooltip.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Units(pub i64);

impl Units {
    pub fn any(&self) -> bool {
        self.0 != 0
    }
}

impl Display for Units {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, r#"<data value="{}" title="{}">{}</data>"#, self.0, Count(self.0), short(self.0 as f64))
    }
}

impl HtmlSafe for Units {}

/// Three significant digits with an SI prefix, which suits bytes, tokens and calls alike. Below 10,000 no prefix is needed.
pub fn short(number: f64) -> String {
    let prefixes = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match prefixes.iter().find(|(size, _)| number.abs() >= 1e4 && number.abs() >= size * 0.9995) {
        Some((size, prefix)) => format!("{}\u{a0}{prefix}", significant(number / size)),
        None => significant(number),
    }
}

fn significant(number: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&bound| number.abs() < bound).count();
    let text = format!("{number:.decimals$}");
    grouped(if decimals > 0 { text.trim_end_matches('0').trim_end_matches('.') } else { &text })
}

/// A length of time in the largest unit that suits it.
pub fn span(seconds: f64) -> String {
    let (size, unit) = match seconds {
        0.0 => (1.0, "s"),
        ..0.9995 => (0.001, "ms"),
        ..90.0 => (1.0, "s"),
        ..5400.0 => (60.0, "min"),
        ..172_800.0 => (3600.0, "h"),
        _ => (86_400.0, "days"),
    };
    let number = seconds / size;
    format!("{}\u{a0}{unit}", significant(if number < 10.0 { (number * 10.0).round() / 10.0 } else { number.round() }))
}

#[derive(Clone, Copy, Deserialize)]
pub struct Seconds(pub f64);

impl Display for Seconds {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&span(self.0))
    }
}

/// How far a time is from now, given as seconds into the past.
pub fn relative(seconds: f64) -> String {
    let units = [(2.0, 86_400.0, "days"), (1.0, 3600.0, "h"), (1.0, 60.0, "min"), (1.0, 1.0, "s")];
    let Some((_, size, unit)) = units.iter().find(|(least, size, _)| seconds.abs() >= least * size) else {
        return "just now".into();
    };
    let distance = format!("{}\u{a0}{unit}", Count((seconds.abs() / size) as i64));
    if seconds > 0.0 { distance + " ago" } else { format!("in {distance}") }
}

/// A bar that shows how much of something is used. It changes colour as it fills.
pub struct Meter {
    pub used: i64,
    pub total: i64,
}

impl Display for Meter {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let percent =
            if self.total > 0 { (100.0 * self.used as f64 / self.total as f64).clamp(0.0, 100.0) } else { 0.0 };
        let tone = match percent {
            100.0.. => "bad",
            80.0.. => "warn",
            _ => "",
        };
        write!(
            f,
            r#"<svg class="meter {tone}" role="img" aria-label="{percent:.0}% used"><rect width="{percent:.1}%" height="100%"/></svg>"#
        )
    }
}

impl HtmlSafe for Meter {}

/// A URL within the dashboard, whose parts may be any text.
#[derive(Clone)]
pub struct Link {
    path: String,
    query: String,
}

impl Link {
    pub fn to(path: &str) -> Self {
        Self { path: path.to_owned(), query: String::new() }
    }

    /// The page of a named thing, such as `("lines", "phone-1")`.
    pub fn of(section: &str, name: &str) -> Self {
        match name {
            // A browser would resolve these as path segments, however they were encoded.
            "." | ".." => Self::to(&format!("/admin/{section}/-")).with("name", name),
            _ => Self::to(&format!("/admin/{section}/{}", encoded(name))),
        }
    }

    pub fn file(mut self, file: &str) -> Self {
        self.path = format!("{}/{file}", self.path);
        self
    }

    /// An empty value is left out.
    pub fn with(mut self, field: &str, value: impl Display) -> Self {
        let value = value.to_string();
        if !value.is_empty() {
            let separator = if self.query.is_empty() { '?' } else { '&' };
            self.query += &format!("{separator}{}={}", encoded(field), encoded(&value));
        }
        self
    }
}

impl Display for Link {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.path, self.query)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_times_are_short_and_grouped() {
        let plain = |text: String| text.replace('\u{a0}', " ");
        assert_eq!(["0", "999", "-1000", "1234567.891"].map(grouped), ["0", "999", "-1,000", "1,234,567.891"]);
        assert_eq!(
            [0.0, 0.25, 100.0, 9999.0, 10_000.0, 999_999.0, -1_234_000_000.0].map(short).map(plain),
            ["0", "0.25", "100", "9,999", "10 k", "1 M", "-1.23 G"]
        );
        assert_eq!(
            [0.0, 0.00042, 1.26, 600.0, 86_400.0].map(span).map(plain),
            ["0 s", "0.4 ms", "1.3 s", "10 min", "24 h"]
        );
        assert_eq!(
            [0.4, 61.0, -7200.0, 1e6].map(relative).map(plain),
            ["just now", "1 min ago", "in 2 h", "11 days ago"]
        );
    }
}
