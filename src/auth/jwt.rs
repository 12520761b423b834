//! Verifies JSON Web Tokens. The key decides which algorithms are accepted; the token never does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation, decode, decode_header};
use serde_json::Value;

use super::credential::{AuthenticatedUser, VerificationKey, unauthorized};
use super::jwks::JwksClient;
use crate::core::protocol::{Owner, RequestError, Timestamp, UserRole};

/// The allowance for clocks that differ.
const LEEWAY_SECONDS: u32 = 30;
/// The minimum that RFC 7518, section 3.2, requires.
const MIN_SECRET_BYTES: usize = 32;

/// Verifies a token, and reads the user and the roles from its claims.
pub struct JwtVerifier {
    pub signer: JwtKeySource,
    pub issuer: Option<String>,
    /// If the server has no audience, a token that names an audience is meant for somebody else.
    pub audience: Option<String>,
    pub user_claim: String,
    pub roles_claim: String,
    pub admin_role: String,
    /// This has no default, because an issuer may already give a role named `service` to clients that must not act for
    /// every user.
    pub service_role: Option<String>,
}

/// Where the keys that verify tokens come from.
pub enum JwtKeySource {
    Secret(Arc<VerificationKey>),
    Jwks(Arc<JwksClient>),
}

impl JwtKeySource {
    pub fn secret(secret: &str) -> Result<Self, String> {
        let too_short =
            || format!("a secret is at least {MIN_SECRET_BYTES} bytes; make one with `openssl rand -hex 32`");
        if secret.len() < MIN_SECRET_BYTES {
            return Err(too_short());
        }
        let decoding = DecodingKey::from_secret(secret.as_bytes()).map_err(|_| too_short())?;
        let algorithms = AlgorithmFamily::Hmac.algorithms().to_vec();
        Ok(Self::Secret(Arc::new(VerificationKey { id: None, algorithms, decoding })))
    }
}

impl JwtVerifier {
    pub(super) async fn verify(&self, token: &[u8]) -> Result<AuthenticatedUser, RequestError> {
        let header = decode_header(token).map_err(describe_jwt_error)?;
        let key = match &self.signer {
            JwtKeySource::Secret(key) => key.clone(),
            JwtKeySource::Jwks(jwks) => jwks.key(&header, Instant::now()).await?,
        };
        let claims: Value = decode(token, &key.decoding, &self.validation(&key)).map_err(describe_jwt_error)?.claims;
        let name = match claim(&claims, &self.user_claim) {
            Some(Value::String(name)) => name.clone(),
            Some(Value::Number(number)) if !number.is_f64() => number.to_string(),
            _ => return Err(unauthorized(format!("the token names no user in `{}`", self.user_claim))),
        };
        let has_role = |wanted: &String| match claim(&claims, &self.roles_claim) {
            Some(Value::Array(roles)) => roles.iter().any(|role| role == wanted),
            Some(Value::String(roles)) => roles.split(' ').any(|role| role == wanted),
            _ => false,
        };
        let role = if has_role(&self.admin_role) {
            UserRole::Admin
        } else if self.service_role.as_ref().is_some_and(has_role) {
            UserRole::Service
        } else {
            UserRole::User
        };
        let owner = Owner::named(&name, role).map_err(|cause| unauthorized(format!("in the token, {cause}")))?;
        let expires_at = claims["exp"].as_f64().unwrap_or_default() + f64::from(LEEWAY_SECONDS);
        let seconds = (expires_at - Timestamp::now().0 as f64 / 1000.0).clamp(0.0, u32::MAX.into());
        Ok(AuthenticatedUser { owner, valid_for: Some(Duration::from_secs_f64(seconds)) })
    }

    /// The library requires `exp` by default, but would let a token leave out `iss` and `aud`.
    fn validation(&self, key: &VerificationKey) -> Validation {
        let mut validation = Validation {
            algorithms: key.algorithms.clone(),
            leeway: LEEWAY_SECONDS.into(),
            validate_nbf: true,
            ..Validation::default()
        };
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

/// Finds a claim by its whole name, which may be a URL, or else by a path such as `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    claims.get(name).or_else(|| name.split('.').try_fold(claims, |value, step| value.get(step)))
}

/// Describes the error in our own words, because the library's message may quote the token.
fn describe_jwt_error(error: jsonwebtoken::errors::Error) -> RequestError {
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
