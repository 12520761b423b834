//! The settings that say who may use the server. No error from here quotes a value, because the value may be a key that
//! was put in the wrong place.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::http::HeaderValue;
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::sources::SettingSources;
use crate::api::http::ApiAccessPolicy;
use crate::auth::{ApiKeyDigest, ApiKeys, Authenticator, JwksClient, JwtKeySource, JwtVerifier, UserRateLimiter};
use crate::cli::CliResult;
use crate::core::protocol::{Metadata, Owner, TrustedNames, UserAttributes, UserRole, check_trusted_name};

const API_KEYS: &str = "HOLDFAST_API_KEYS";
const JWT_SECRET: &str = "HOLDFAST_JWT_SECRET";
const JWT_CONTEXT_CLAIMS: &str = "HOLDFAST_JWT_CONTEXT_CLAIMS";
const TRUSTED_CONTEXT: &str = "HOLDFAST_TRUSTED_CONTEXT";
const TENANT_CONTEXT: &str = "HOLDFAST_TENANT_CONTEXT";
const CORS_ORIGINS: &str = "HOLDFAST_CORS_ORIGINS";
const DEFAULT_REQUESTS_PER_MINUTE: u32 = 6000;

pub const KEYS: [&str; 15] = [
    "api_keys",
    "jwks_url",
    "jwt_issuer",
    "jwt_audience",
    "jwt_user_claim",
    "jwt_roles_claim",
    "jwt_admin_role",
    "jwt_service_role",
    "jwt_groups_claim",
    "jwt_context_claims",
    "trusted_context",
    "tenant_context",
    "requests_per_minute",
    "cors_origins",
    "adopt_keyless_threads",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct AccessFileSettings {
    api_keys: Vec<ApiKeyEntry>,
    jwks_url: Option<String>,
    jwt_issuer: Option<String>,
    jwt_audience: Option<String>,
    jwt_user_claim: Option<String>,
    jwt_roles_claim: Option<String>,
    jwt_admin_role: Option<String>,
    jwt_service_role: Option<String>,
    jwt_groups_claim: Option<String>,
    jwt_context_claims: Option<ContextClaims>,
    trusted_context: Vec<String>,
    tenant_context: Option<BTreeSet<String>>,
    requests_per_minute: Option<u32>,
    cors_origins: Vec<String>,
    adopt_keyless_threads: Option<String>,
}

/// The value of `jwt_context_claims`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of claims, or a table with a claim for each name")]
enum ContextClaims {
    /// Each value has the name of its claim.
    Listed(Vec<String>),
    ByName(BTreeMap<String, String>),
}

/// One entry of `api_keys`. It has no field for the key itself, because agents may be able to read the file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `user`, and `key_env` or `key_sha256`")]
struct ApiKeyEntry {
    user: String,
    role: Option<String>,
    key_env: Option<String>,
    key_sha256: Option<String>,
    #[serde(default)]
    groups: Vec<String>,
    #[serde(default)]
    context: Metadata,
}

/// Who may use the server, and which environment variables must be kept from agents.
#[derive(Default)]
pub struct AccessSettings {
    pub http: ApiAccessPolicy,
    /// The user who gets the threads that were made without keys.
    pub adopter: Option<Owner>,
    /// The names of the variables that hold API keys, the JWT secret or webhook secrets.
    pub secret_variables: Vec<String>,
}

/// Deserializes keys of the settings file. Unlike serde's own error, the error does not quote a value of the wrong
/// type.
pub(super) fn deserialize_without_quoting<T: DeserializeOwned>(
    sources: &SettingSources,
    table: toml::Table,
) -> CliResult<T> {
    serde_path_to_error::deserialize(table).map_err(|error| {
        let message = error.inner().message();
        let message = match message.rsplit_once(", expected ") {
            Some((_, expected)) if message.starts_with("invalid") => format!("expected {expected}"),
            _ => message.to_owned(),
        };
        format!("{}: {}: {message}", sources.file.display(), error.path())
    })
}

pub(super) fn resolve(sources: &SettingSources, table: toml::Table) -> CliResult<AccessSettings> {
    let file: AccessFileSettings = deserialize_without_quoting(sources, table)?;
    let users = Authenticator { keys: api_keys(sources, &file.api_keys)?, jwt: jwt(sources, &file)? };
    let trusted_names = trusted_names(sources, &file, users.jwt.as_ref())?;
    let rate = match sources.raw_setting("requests_per_minute", None, file.requests_per_minute) {
        Some(raw) => raw.parse(|text| text.parse().or(Err("expected a whole number, or 0 for no limit")))?,
        None if users.is_enabled() => DEFAULT_REQUESTS_PER_MINUTE,
        None => 0,
    };
    let adopter = sources.raw_setting("adopt_keyless_threads", None, file.adopt_keyless_threads).map(|raw| {
        raw.parse(|name| {
            if users.is_enabled() {
                Owner::named(name, UserRole::User)
            } else {
                Err("this server has no users; set keys or JWT as well".into())
            }
        })
    });
    let rate_limit = NonZeroU32::new(rate).map(UserRateLimiter::new);
    let cors_origins = cors_origins_from(sources, file.cors_origins)?;
    let key_variables = file.api_keys.into_iter().filter_map(|entry| entry.key_env);
    Ok(AccessSettings {
        adopter: adopter.transpose()?,
        http: ApiAccessPolicy { users, trusted_names, rate_limit, cors_origins, ..ApiAccessPolicy::default() },
        secret_variables: key_variables.chain([API_KEYS.into(), JWT_SECRET.into()]).collect(),
    })
}

fn api_keys(sources: &SettingSources, in_file: &[ApiKeyEntry]) -> CliResult<ApiKeys> {
    let mut keys = ApiKeys::default();
    let mut add = |entry: CliResult<(ApiKeyDigest, Owner)>| entry.and_then(|(key, owner)| keys.add(key, owner));
    match sources.variable(API_KEYS) {
        Some(list) => {
            for (entry, number) in list.trim().trim_end_matches(',').split(',').zip(1..) {
                add(parse_listed_key(entry)).map_err(|reason| format!("{API_KEYS}, entry {number}: {reason}"))?;
            }
        }
        None => {
            for (index, entry) in in_file.iter().enumerate() {
                add(entry.read(sources))
                    .map_err(|reason| format!("{}: api_keys[{index}]: {reason}", sources.file.display()))?;
            }
        }
    }
    Ok(keys)
}

fn parse_listed_key(entry: &str) -> CliResult<(ApiKeyDigest, Owner)> {
    match entry.split(':').map(str::trim).collect::<Vec<_>>()[..] {
        [user, key] => Ok((ApiKeyDigest::of_key(key)?, parse_owner(user, None)?)),
        [user, key, role] => Ok((ApiKeyDigest::of_key(key)?, parse_owner(user, Some(role))?)),
        _ => Err("expected user:key or user:key:role".into()),
    }
}

impl ApiKeyEntry {
    fn read(&self, sources: &SettingSources) -> CliResult<(ApiKeyDigest, Owner)> {
        let key = match (&self.key_env, &self.key_sha256) {
            (Some(name), None) => ApiKeyDigest::of_key(
                sources.variable(name).ok_or("the variable that key_env names is not set")?.trim(),
            )?,
            (None, Some(hex)) => {
                ApiKeyDigest::from_hex(hex.trim()).map_err(|reason| format!("key_sha256: {reason}"))?
            }
            _ => return Err("give one of key_env and key_sha256".into()),
        };
        let attributes = UserAttributes::new(self.groups.clone(), self.context.clone())?;
        Ok((key, parse_owner(&self.user, self.role.as_deref())?.with_attributes(attributes)))
    }
}

fn parse_owner(user: &str, role: Option<&str>) -> CliResult<Owner> {
    let role = role.map_or(Ok(UserRole::User), str::parse).or(Err("the role is `user`, `service` or `admin`"))?;
    Owner::named(user, role)
}

fn jwt(sources: &SettingSources, file: &AccessFileSettings) -> CliResult<Option<JwtVerifier>> {
    let signer = match (sources.variable(JWT_SECRET), sources.raw_setting("jwks_url", None, file.jwks_url.as_ref())) {
        (Some(secret), None) => {
            Some(JwtKeySource::secret(secret.trim()).map_err(|reason| format!("{JWT_SECRET}: {reason}"))?)
        }
        (None, Some(url)) => Some(JwtKeySource::Jwks(Arc::new(url.parse(JwksClient::new)?))),
        (Some(_), Some(url)) => return Err(format!("{}: {JWT_SECRET} is set too; use one of them", url.origin)),
        (None, None) => None,
    };
    let jwt_setting = |key: &str, in_file: &Option<String>| {
        let check = |text: &str| match text {
            // Whoever set this believes that the server checks tokens, so ignoring the setting would mislead them.
            _ if signer.is_none() => Err(format!("this needs {JWT_SECRET} or jwks_url")),
            "" => Err("it is empty".into()),
            _ => Ok(text.to_owned()),
        };
        sources.raw_setting(key, None, in_file.as_ref()).map(|raw| raw.parse(check)).transpose()
    };
    let issuer = jwt_setting("jwt_issuer", &file.jwt_issuer)?;
    let audience = jwt_setting("jwt_audience", &file.jwt_audience)?;
    let user_claim = jwt_setting("jwt_user_claim", &file.jwt_user_claim)?.unwrap_or("sub".into());
    let roles_claim = jwt_setting("jwt_roles_claim", &file.jwt_roles_claim)?.unwrap_or("roles".into());
    let admin_role = jwt_setting("jwt_admin_role", &file.jwt_admin_role)?.unwrap_or("admin".into());
    let service_role = jwt_setting("jwt_service_role", &file.jwt_service_role)?;
    let groups_claim = jwt_setting("jwt_groups_claim", &file.jwt_groups_claim)?;
    let context_claims = context_claims(sources, file.jwt_context_claims.as_ref(), signer.is_some())?;
    if matches!(signer, Some(JwtKeySource::Jwks(_))) && issuer.is_none() {
        return Err(
            "jwks_url needs jwt_issuer too, since a provider may sign for all its customers with one key".into()
        );
    }
    Ok(signer.map(|signer| JwtVerifier {
        signer,
        issuer,
        audience,
        user_claim,
        roles_claim,
        admin_role,
        service_role,
        groups_claim,
        context_claims,
    }))
}

/// Returns the claim of each value of the trusted context, by the value's name.
fn context_claims(
    sources: &SettingSources,
    in_file: Option<&ContextClaims>,
    accepts_tokens: bool,
) -> CliResult<BTreeMap<String, String>> {
    let variable = sources.variable(JWT_CONTEXT_CLAIMS);
    let origin = match variable {
        Some(_) => JWT_CONTEXT_CLAIMS.to_owned(),
        None => format!("{}: jwt_context_claims", sources.file.display()),
    };
    let parse_entry = |entry: &str| {
        let (name, claim) = entry.split_once('=').unwrap_or((entry, entry));
        (name.trim().to_owned(), claim.trim().to_owned())
    };
    let claims: BTreeMap<_, _> = match (variable, in_file) {
        (Some(list), _) => list.trim().split_terminator(',').map(parse_entry).collect(),
        (None, Some(ContextClaims::Listed(claims))) => claims.iter().map(|it| (it.clone(), it.clone())).collect(),
        (None, Some(ContextClaims::ByName(claims))) => claims.clone(),
        (None, None) => BTreeMap::new(),
    };
    if !claims.is_empty() && !accepts_tokens {
        return Err(format!("{origin}: this needs {JWT_SECRET} or jwks_url"));
    }
    if claims.values().any(String::is_empty) {
        return Err(format!("{origin}: the name of a claim is empty"));
    }
    claims.keys().try_for_each(|name| check_trusted_name(name)).map_err(|reason| format!("{origin}: {reason}"))?;
    Ok(claims)
}

/// Returns the names that `trusted_context` lists, and those that any key or token has a value for.
fn trusted_names(
    sources: &SettingSources,
    file: &AccessFileSettings,
    jwt: Option<&JwtVerifier>,
) -> CliResult<TrustedNames> {
    let listed_in = |variable: &str| -> Option<BTreeSet<String>> {
        Some(sources.variable(variable)?.trim().split_terminator(',').map(|name| name.trim().to_owned()).collect())
    };
    let mut names = listed_in(TRUSTED_CONTEXT).unwrap_or_else(|| file.trusted_context.iter().cloned().collect());
    names
        .iter()
        .try_for_each(|name| check_trusted_name(name))
        .map_err(|reason| format!("trusted_context: {reason}"))?;
    names.extend(file.api_keys.iter().flat_map(|entry| entry.context.keys().cloned()));
    names.extend(jwt.iter().flat_map(|jwt| jwt.context_claims.keys().cloned()));
    let of_tenant = listed_in(TENANT_CONTEXT).or_else(|| file.tenant_context.clone());
    TrustedNames::new(names, of_tenant).map_err(|reason| format!("tenant_context: {reason}"))
}

fn cors_origins_from(sources: &SettingSources, in_file: Vec<String>) -> CliResult<Vec<HeaderValue>> {
    let (list, setting_name) = match sources.variable(CORS_ORIGINS) {
        Some(list) => (list.split_terminator(',').map(Into::into).collect(), CORS_ORIGINS.to_owned()),
        None => (in_file, format!("{}: cors_origins", sources.file.display())),
    };
    let invalid_entry = |number| {
        format!("{setting_name}, entry {number}: expected an origin such as https://app.example, with no path or *")
    };
    list.iter().zip(1..).map(|(text, number)| parse_origin(text).ok_or_else(|| invalid_entry(number))).collect()
}

/// Returns the origin as a browser would send it: in lower case, and with no default port.
fn parse_origin(text: &str) -> Option<HeaderValue> {
    let url = Url::parse(text).ok()?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let origin = format!("{}://{}{port}", url.scheme(), url.host_str()?);
    let is_bare = url.as_str().trim_end_matches('/') == origin && !origin.contains('*');
    if is_bare { origin.parse().ok() } else { None }
}
