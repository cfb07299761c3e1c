//! The cookie `weir_{room}`, which holds a visitor's ticket.

use poem::Request;

use crate::{http::headers, text::encoded};

/// As long as an ended ticket is kept. Closing the browser loses no place.
const MAX_AGE_SECONDS: u32 = 7 * 86_400;

pub fn token<'a>(request: &'a Request, room: &str) -> Option<&'a str> {
    headers::cookie(request, &format!("weir_{}", encoded(room)))
}

pub fn set(request: &Request, room: &str, token: &str) -> String {
    let secure = if headers::is_https(request) { "; Secure" } else { "" };
    format!("weir_{}={token}; Path=/; Max-Age={MAX_AGE_SECONDS}; HttpOnly; SameSite=Lax{secure}", encoded(room))
}
