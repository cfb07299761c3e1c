//! Passes: short-lived JWTs that let a site check an admission without calling weir.

use bytes::Bytes;
use jsonwebtoken::{
    Algorithm, EncodingKey, Header,
    jwk::{Jwk, JwkSet, PublicKeyUse, ThumbprintHash},
};
use serde::Serialize;

use crate::{
    error::{Error, Result},
    value::Time,
};

const MAX_LIFE_SECONDS: i64 = 60;
/// Libraries refuse a token that was issued in their future, so a pass is dated this much earlier.
const CLOCK_SKEW_SECONDS: i64 = 10;

pub struct Passes {
    key: EncodingKey,
    header: Header,
    pub jwks: Bytes,
}

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'static str,
    sub: &'a str,
    aud: &'a str,
    iat: i64,
    exp: i64,
}

impl Passes {
    pub fn new(pkcs8: &[u8]) -> anyhow::Result<Self> {
        let (key, mut header) = (EncodingKey::from_ec_der(pkcs8), Header::new(Algorithm::ES256));
        let mut public = Jwk::from_encoding_key(&key, header.alg)?;
        header.kid = Some(public.thumbprint(ThumbprintHash::SHA256)?);
        (public.common.key_id, public.common.public_key_use) = (header.kid.clone(), Some(PublicKeyUse::Signature));
        Ok(Self { key, header, jwks: serde_json::to_vec(&JwkSet { keys: vec![public] })?.into() })
    }

    /// A pass that ends no later than `until`.
    pub fn issue(&self, room: &str, member: &str, now: Time, until: Time) -> Result<String> {
        let now = now.ms() / 1000;
        let iat = now - CLOCK_SKEW_SECONDS;
        let claims =
            Claims { iss: "weir", sub: member, aud: room, iat, exp: (until.ms() / 1000).min(now + MAX_LIFE_SECONDS) };
        jsonwebtoken::encode(&self.header, &claims, &self.key).map_err(Error::internal)
    }
}
