//! Numbers and names as pages and links write them.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Any text as it is written in a path, a query or a cookie's name.
pub fn encoded(text: &str) -> Cow<'_, str> {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).into()
}

/// A whole number or a decimal, with the digits of its whole part grouped.
pub fn grouped(number: impl ToString) -> String {
    let mut text = number.to_string();
    let (start, end) = (usize::from(text.starts_with('-')), text.find('.').unwrap_or(text.len()));
    (start + 1..end).rev().skip(2).step_by(3).for_each(|place| text.insert(place, ','));
    text
}
