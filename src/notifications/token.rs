//! Inbox tokens: signed, expiring, and good for one recipient's inbox, so that a browser never holds a key.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    http::{Access, Api, Call, Json, headers},
    store::{Caller, Postgres},
    value::{Bounded, Name, Time},
};

#[derive(Clone)]
pub struct Tokens(Arc<(EncodingKey, DecodingKey, Validation)>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Claims {
    #[serde(rename = "sub")]
    pub recipient: Name,
    exp: i64,
}

impl Claims {
    pub fn time_left(&self) -> Duration {
        let ms = self.exp.saturating_mul(1000).saturating_sub(Timestamp::now().as_millisecond());
        Duration::from_millis(ms.max(0).unsigned_abs())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TokenRequest {
    /// How long it lasts: an hour by default, and at most 30 days.
    ttl_seconds: Option<Bounded<1, 2_592_000>>,
}

#[derive(Serialize, JsonSchema)]
struct InboxToken {
    token: String,
    expires_at: Time,
}

impl Tokens {
    pub async fn load(postgres: &Postgres) -> anyhow::Result<Self> {
        let secret: Vec<u8> = postgres.value("SELECT secret FROM weir.inbox_secrets", &[]).await?;
        // Expiry is checked in `verify`, to the millisecond and with no leeway.
        let mut validation = Validation::new(Algorithm::HS256);
        validation.validate_exp = false;
        Ok(Self(Arc::new((EncodingKey::from_secret(&secret)?, DecodingKey::from_secret(&secret)?, validation))))
    }

    pub fn routes(&self, api: &mut Api) {
        let summary = "Make a token that opens this recipient's inbox, and nothing else";
        api.route("POST /v1/recipients/{recipient}/tokens", Access::USAGE, self, issue, summary);
    }

    /// Checks the token in a query, or else the one in the `Authorization` header. All of a recipient's tokens
    /// count as one caller.
    pub fn verify<B, Q>(&self, call: &Call<B, Q>, in_query: Option<&str>) -> Result<Claims> {
        let bearer = call.header("authorization").and_then(headers::bearer);
        let (_, key, validation) = &*self.0;
        match jsonwebtoken::decode::<Claims>(in_query.or(bearer).unwrap_or_default(), key, validation) {
            Ok(token) if token.claims.time_left().is_zero() => {
                Err(Error::new(401, "token_expired", "this token has expired; get a new one"))
            }
            Ok(token) => {
                Caller::keyless(&token.claims.recipient).adopt();
                Ok(token.claims)
            }
            Err(_) => {
                let detail = "send an inbox token, from POST /v1/recipients/{recipient}/tokens, as Bearer or ?token=";
                Err(Error::new(401, "unauthorized", detail))
            }
        }
    }
}

async fn issue(tokens: Tokens, call: Call<Option<Json<TokenRequest>>>) -> Result<Json<InboxToken>> {
    let ttl_seconds = call.body.as_ref().and_then(|body| body.0.ttl_seconds).map_or(3600, Bounded::get);
    // Rounded up, so that it lasts at least as long as was asked.
    let claims = Claims { recipient: call.path("recipient")?, exp: Timestamp::now().as_second() + 1 + ttl_seconds };
    let token = jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &tokens.0.0).map_err(Error::internal)?;
    Ok(Json(InboxToken { token, expires_at: Time::from_ms(claims.exp * 1000) }))
}
