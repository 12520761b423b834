//! Verifies JSON Web Tokens. The key decides which algorithms are accepted; the token never does.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation, decode, decode_header};
use serde_json::Value;

use super::credential::{AuthenticatedUser, CredentialError, VerificationKey, unauthorized};
use super::jwks::JwksClient;
use crate::core::protocol::{ErrorCode, Owner, RequestError, Timestamp, UserAttributes, UserRole};

/// The allowance for clocks that differ.
const LEEWAY_SECONDS: u32 = 30;
/// The minimum that RFC 7518, section 3.2, requires.
const MIN_SECRET_BYTES: usize = 32;

/// Verifies a token, and reads the user, the roles, the groups and the trusted context from its claims.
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
    /// This has no default either, because users can choose their own groups at some issuers.
    pub groups_claim: Option<String>,
    /// The claim that holds each value of the trusted context, by the value's name.
    pub context_claims: BTreeMap<String, String>,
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
    pub(super) async fn verify(&self, token: &[u8]) -> Result<AuthenticatedUser, CredentialError> {
        let header = decode_header(token).map_err(refuse_token)?;
        let key = match &self.signer {
            JwtKeySource::Secret(key) => key.clone(),
            JwtKeySource::Jwks(jwks) => jwks.key(&header, Instant::now()).await.map_err(|error| match error.code {
                ErrorCode::Unauthorized => CredentialError::Wrong(error),
                _ => CredentialError::Unusable(error),
            })?,
        };
        let claims: Value = decode(token, &key.decoding, &self.validation(&key)).map_err(refuse_token)?.claims;
        let name = claim(&claims, &self.user_claim).and_then(as_name);
        let name = name.ok_or_else(|| unauthorized(format!("the token names no user in `{}`", self.user_claim)))?;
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
        let bad_claim = |cause: String| unauthorized(format!("in the token, {cause}"));
        let attributes = self.attributes(&claims).map_err(bad_claim)?;
        let owner = Owner::named(&name, role).map_err(bad_claim)?.with_stated_attributes(attributes);
        let expires_at = claims["exp"].as_f64().unwrap_or_default() + f64::from(LEEWAY_SECONDS);
        let seconds = (expires_at - Timestamp::now().0 as f64 / 1000.0).clamp(0.0, u32::MAX.into());
        Ok(AuthenticatedUser { owner, valid_for: Some(Duration::from_secs_f64(seconds)) })
    }

    /// A text is one group. If it were split into words, a member of "Former Admins" would be in "Admins".
    fn attributes(&self, claims: &Value) -> Result<UserAttributes, String> {
        let listed = match self.groups_claim.as_ref().and_then(|name| claim(claims, name)) {
            Some(Value::Array(groups)) => groups.as_slice(),
            Some(only) => std::slice::from_ref(only),
            None => &[],
        };
        let groups = listed.iter().filter_map(as_name).filter(|group| !group.is_empty());
        let context =
            self.context_claims.iter().filter_map(|(name, path)| Some((name.clone(), claim(claims, path)?.clone())));
        UserAttributes::new(groups.collect(), context.collect())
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

/// Reads the name of a user or of a group, which is text or an integer.
fn as_name(value: &Value) -> Option<String> {
    match value {
        Value::String(name) => Some(name.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

/// The library checks the claims only after the signature, so a fault in a claim shows that the token is genuine.
fn refuse_token(error: jsonwebtoken::errors::Error) -> CredentialError {
    match error.kind() {
        ErrorKind::ExpiredSignature
        | ErrorKind::ImmatureSignature
        | ErrorKind::InvalidIssuer
        | ErrorKind::InvalidAudience
        | ErrorKind::MissingRequiredClaim(_)
        | ErrorKind::InvalidClaimFormat(_) => CredentialError::Unusable(describe_jwt_error(&error)),
        _ => CredentialError::Wrong(describe_jwt_error(&error)),
    }
}

/// Describes the error in our own words, because the library's message may quote the token.
fn describe_jwt_error(error: &jsonwebtoken::errors::Error) -> RequestError {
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
