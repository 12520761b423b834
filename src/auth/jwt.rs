//! JSON Web Tokens. The key decides which algorithms are taken, never the token.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation, decode, decode_header};
use serde_json::Value;

use super::{Jwks, Proven, unauthorized};
use crate::core::protocol::{Error, Owner, Timestamp};

/// For clocks that differ.
const LEEWAY_SECONDS: u32 = 30;
/// RFC 7518, section 3.2.
const MIN_SECRET_BYTES: usize = 32;

pub struct Jwt {
    pub signer: Signer,
    pub issuer: Option<String>,
    /// Without one, a token that names an audience is for somebody else.
    pub audience: Option<String>,
    pub user_claim: String,
    pub roles_claim: String,
    pub admin_role: String,
}

pub enum Signer {
    Secret(Arc<Key>),
    Jwks(Arc<Jwks>),
}

pub struct Key {
    pub(super) id: Option<String>,
    pub(super) algorithms: Vec<Algorithm>,
    pub(super) decoding: DecodingKey,
}

impl Signer {
    pub fn secret(secret: &str) -> Result<Self, String> {
        let decoding = DecodingKey::from_secret(secret.as_bytes()).ok().filter(|_| secret.len() >= MIN_SECRET_BYTES);
        let short = || format!("a secret is at least {MIN_SECRET_BYTES} bytes; make one with `openssl rand -hex 32`");
        let algorithms = AlgorithmFamily::Hmac.algorithms().to_vec();
        Ok(Self::Secret(Arc::new(Key { id: None, algorithms, decoding: decoding.ok_or_else(short)? })))
    }
}

impl Jwt {
    pub(super) async fn verify(&self, token: &[u8]) -> Result<Proven, Error> {
        let header = decode_header(token).map_err(refusal)?;
        let key = match &self.signer {
            Signer::Secret(key) => key.clone(),
            Signer::Jwks(jwks) => jwks.key(&header, Instant::now()).await?,
        };
        let claims: Value = decode(token, &key.decoding, &self.validation(&key)).map_err(refusal)?.claims;
        let name = match claim(&claims, &self.user_claim) {
            Some(Value::String(name)) => name.clone(),
            Some(Value::Number(number)) if !number.is_f64() => number.to_string(),
            _ => return Err(unauthorized(format!("the token names no user in `{}`", self.user_claim))),
        };
        let admin = match claim(&claims, &self.roles_claim) {
            Some(Value::Array(roles)) => roles.iter().any(|role| *role == self.admin_role),
            Some(Value::String(roles)) => roles.split(' ').any(|role| role == self.admin_role),
            _ => false,
        };
        let owner = Owner::named(&name, admin).map_err(|why| unauthorized(format!("in the token, {why}")))?;
        let end = claims["exp"].as_f64().unwrap_or_default() + f64::from(LEEWAY_SECONDS);
        let seconds = (end - Timestamp::now().0 as f64 / 1000.0).clamp(0.0, u32::MAX.into());
        Ok(Proven { owner, remaining: Some(Duration::from_secs_f64(seconds)) })
    }

    /// `exp` is required from the start. The library would let a token leave out the other two.
    fn validation(&self, key: &Key) -> Validation {
        let mut validation = Validation::default();
        (validation.algorithms, validation.leeway) = (key.algorithms.clone(), LEEWAY_SECONDS.into());
        validation.validate_nbf = true;
        if let Some(issuer) = &self.issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        if let Some(audience) = &self.audience {
            validation.set_audience(&[audience]);
            validation.required_spec_claims.insert("aud".into());
        }
        validation
    }
}

/// By its whole name, which may be a URL, or else by a path such as `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, |value, step| value.get(step)))
}

/// In our own words, since the library's may quote the token.
fn refusal(error: jsonwebtoken::errors::Error) -> Error {
    unauthorized(match error.kind() {
        ErrorKind::ExpiredSignature => "the token has expired".into(),
        ErrorKind::ImmatureSignature => "the token is not valid yet".into(),
        ErrorKind::InvalidIssuer => "the token's `iss` is not the server's jwt_issuer".into(),
        ErrorKind::InvalidAudience => "the token's `aud` is not the server's jwt_audience".into(),
        ErrorKind::InvalidSignature => "the token's signature is wrong".into(),
        ErrorKind::InvalidAlgorithm => "the token's `alg` is not one that the server's key is for".into(),
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            format!("the token has no valid `{name}`")
        }
        _ => String::from("this is neither one of the server's keys nor a signed JWT"),
    })
}
