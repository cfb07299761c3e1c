//! The values that every feature takes: names, amounts and times. Each is valid once it exists.

use std::{
    borrow::{Borrow, Cow},
    fmt,
    ops::Deref,
    time::{Duration, SystemTime},
};

use compact_str::CompactString;
use jiff::{Timestamp, civil::Date};
use postgres_types::{FromSql, ToSql, Type};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::{Error, Result};

/// A name or id: 1 to 128 bytes of UTF-8 without control characters, compared exactly.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Name(CompactString);

impl Name {
    pub fn new(field: &str, text: impl Into<CompactString>) -> Result<Self> {
        Self::checked(text.into()).map_err(|fault| Error::invalid(format!("{field} {fault}")))
    }

    fn checked(text: CompactString) -> Result<Self, &'static str> {
        if !(1..=128).contains(&text.len()) {
            Err("must be 1 to 128 bytes long")
        } else if text.contains(char::is_control) {
            Err("must not contain control characters, such as NUL or a line break")
        } else {
            Ok(Self(text))
        }
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::checked(CompactString::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl ToSql for Name {
    fn to_sql(&self, ty: &Type, out: &mut bytes::BytesMut) -> Result<postgres_types::IsNull, BoxedError> {
        self.0.as_str().to_sql(ty, out)
    }

    postgres_types::accepts!(TEXT);
    postgres_types::to_sql_checked!();
}

impl FromSql<'_> for Name {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, BoxedError> {
        <&str>::from_sql(ty, raw).map(|text| Self(text.into()))
    }

    postgres_types::accepts!(TEXT);
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Name {
    fn borrow(&self) -> &str {
        self
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl JsonSchema for Name {
    fn schema_name() -> Cow<'static, str> {
        "Name".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "1 to 128 bytes of UTF-8 without control characters.",
            "type": "string", "minLength": 1, "maxLength": 128, "pattern": "^[^\\u0000-\\u001f\\u007f-\\u009f]+$",
        })
    }
}

/// A whole number from `LOW` to `HIGH`, both within 2^53.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Bounded<const LOW: i64, const HIGH: i64>(i64);

pub type Amount = Bounded<0, 1_000_000_000_000_000>;

impl<const LOW: i64, const HIGH: i64> Bounded<LOW, HIGH> {
    pub const MIN: Self = Self(LOW);

    pub fn new(number: i64) -> Option<Self> {
        (LOW..=HIGH).contains(&number).then_some(Self(number))
    }

    pub fn get(self) -> i64 {
        self.0
    }
}

impl<'de, const LOW: i64, const HIGH: i64> Deserialize<'de> for Bounded<LOW, HIGH> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_i64(Self::MIN)
    }
}

impl<const LOW: i64, const HIGH: i64> de::Visitor<'_> for Bounded<LOW, HIGH> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a whole number from {LOW} to {HIGH}")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self, E> {
        Self::new(number).ok_or_else(|| E::custom(format_args!("must be {}", &self as &dyn de::Expected)))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self, E> {
        self.visit_i64(number.try_into().unwrap_or(i64::MAX))
    }

    /// Some JSON writers spell a whole number 5.0 or 1e9.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self, E> {
        self.visit_i64(if number.fract() == 0.0 { number as i64 } else { i64::MAX })
    }
}

impl<const LOW: i64, const HIGH: i64> ToSql for Bounded<LOW, HIGH> {
    fn to_sql(&self, ty: &Type, out: &mut bytes::BytesMut) -> Result<postgres_types::IsNull, BoxedError> {
        self.0.to_sql(ty, out)
    }

    postgres_types::accepts!(INT8);
    postgres_types::to_sql_checked!();
}

impl<const LOW: i64, const HIGH: i64> JsonSchema for Bounded<LOW, HIGH> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("From{LOW}To{HIGH}").into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "integer", "minimum": LOW, "maximum": HIGH})
    }
}

/// A moment from 1970 on, kept to the millisecond and written as RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    const END_MS: i64 = 32_503_680_000_000;

    /// Times outside the years 1970 to 2999 become the nearest one inside.
    pub fn from_ms(ms: i64) -> Self {
        Self(ms.clamp(0, Self::END_MS))
    }

    pub fn ms(self) -> i64 {
        self.0
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or_default()
    }

    /// For Postgres: the driver converts this with a subtraction, and a `Timestamp` by building and rounding a span.
    fn system(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.0.unsigned_abs())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.parse::<Timestamp>().map(Timestamp::as_millisecond) {
            Ok(ms) if (0..Self::END_MS).contains(&ms) => Ok(Self(ms)),
            _ => Err(de::Error::custom("must be an RFC 3339 time such as 2027-01-02T10:00:00Z, from 1970 to 2999")),
        }
    }
}

impl ToSql for Time {
    fn to_sql(&self, ty: &Type, out: &mut bytes::BytesMut) -> Result<postgres_types::IsNull, BoxedError> {
        self.system().to_sql(ty, out)
    }

    postgres_types::accepts!(TIMESTAMPTZ);
    postgres_types::to_sql_checked!();
}

impl FromSql<'_> for Time {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, BoxedError> {
        let since_epoch = SystemTime::from_sql(ty, raw)?.duration_since(SystemTime::UNIX_EPOCH)?;
        Ok(Self::from_ms(since_epoch.as_millis().try_into()?))
    }

    postgres_types::accepts!(TIMESTAMPTZ);
}

type BoxedError = Box<dyn std::error::Error + Send + Sync>;

impl JsonSchema for Time {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

/// A local date, or a month as its first day. It counts days as Postgres does, from 2000-01-01, with `-infinity` the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Day(i32);

impl Day {
    const FROM_1970: i32 = 10_957;

    pub fn of(date: Date) -> Self {
        Self(day_number(date) - Self::FROM_1970)
    }

    pub fn date(self) -> Date {
        date_of(self.0.saturating_add(Self::FROM_1970))
    }
}

impl ToSql for Day {
    fn to_sql(&self, ty: &Type, out: &mut bytes::BytesMut) -> Result<postgres_types::IsNull, BoxedError> {
        self.0.to_sql(ty, out)
    }

    postgres_types::accepts!(DATE);
    postgres_types::to_sql_checked!();
}

impl FromSql<'_> for Day {
    fn from_sql(ty: &Type, raw: &[u8]) -> Result<Self, BoxedError> {
        i32::from_sql(ty, raw).map(Self)
    }

    postgres_types::accepts!(DATE);
}

/// A date as SQL and Lua exchange it: days since 1970-01-01.
pub fn day_number(date: Date) -> i32 {
    (date.duration_since(Date::constant(1970, 1, 1)).as_hours() / 24) as i32
}

pub fn date_of(day_number: i32) -> Date {
    Date::constant(1970, 1, 1).saturating_add(jiff::SignedDuration::from_hours(i64::from(day_number) * 24))
}

/// Random bytes that are fit for secrets, as hex.
pub fn random_hex<const BYTES: usize>() -> String {
    hex::encode(rand::random::<[u8; BYTES]>())
}
