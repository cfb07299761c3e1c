//! What callers say in headers: bearer tokens, cookies, and whether they came over HTTPS.

use poem::{Request, http::header};

/// The token in an `Authorization` header.
pub fn bearer(authorization: &str) -> Option<&str> {
    let (scheme, token) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// The value of the first cookie of that name. Those of other applications on the host arrive too, and need not be text.
pub fn cookie<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    let headers = request.headers().get_all(header::COOKIE);
    let mut pairs = headers.iter().flat_map(|list| list.as_bytes().split(|&byte| byte == b';'));
    pairs.find_map(|pair| str::from_utf8(pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"=")?).ok())
}

/// Whether the browser used HTTPS, so that a cookie may be `Secure`. In a list from several proxies, its scheme is first.
pub fn is_https(request: &Request) -> bool {
    let says_https = |name| request.header(name).is_some_and(|value| value.starts_with("https"));
    says_https("x-forwarded-proto") || says_https("origin")
}
