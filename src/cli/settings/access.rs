//! The settings that say who may use the server. No error from here quotes a value, which may be a key in the wrong place.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::http::HeaderValue;
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Outcome, Sources};
use crate::api::http::Access;
use crate::auth::{ApiKeys, Digest, Jwks, Jwt, RateLimit, Signer, Users};
use crate::core::protocol::Owner;

const API_KEYS: &str = "HOLDFAST_API_KEYS";
const JWT_SECRET: &str = "HOLDFAST_JWT_SECRET";
const CORS_ORIGINS: &str = "HOLDFAST_CORS_ORIGINS";
const DEFAULT_REQUESTS_PER_MINUTE: u32 = 6000;

pub const KEYS: [&str; 10] = [
    "api_keys",
    "jwks_url",
    "jwt_issuer",
    "jwt_audience",
    "jwt_user_claim",
    "jwt_roles_claim",
    "jwt_admin_role",
    "requests_per_minute",
    "cors_origins",
    "adopt_keyless_threads",
];

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    api_keys: Vec<KeyEntry>,
    jwks_url: Option<String>,
    jwt_issuer: Option<String>,
    jwt_audience: Option<String>,
    jwt_user_claim: Option<String>,
    jwt_roles_claim: Option<String>,
    jwt_admin_role: Option<String>,
    requests_per_minute: Option<u32>,
    cors_origins: Vec<String>,
    adopt_keyless_threads: Option<String>,
}

/// There is no field for the key itself, because agents may be able to read the file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `user`, and `key_env` or `key_sha256`")]
struct KeyEntry {
    user: String,
    role: Option<String>,
    key_env: Option<String>,
    key_sha256: Option<String>,
}

#[derive(Default)]
pub struct AccessSettings {
    pub http: Access,
    /// The user who gets the threads that were made without keys.
    pub adopter: Option<Owner>,
    /// The variables that hold keys, the JWT secret or those of webhooks.
    pub secret_variables: Vec<String>,
}

/// The error does not quote a value of the wrong type.
pub(super) fn read_quietly<T: DeserializeOwned>(from: &Sources, table: toml::Table) -> Outcome<T> {
    serde_path_to_error::deserialize(table).map_err(|error| {
        let message = error.inner().message();
        let quotes_a_value = message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid"));
        let message = quotes_a_value.map_or(message.to_owned(), |(_, wanted)| format!("expected {wanted}"));
        format!("{}: {}: {message}", from.file.display(), error.path())
    })
}

pub(super) fn resolve(from: &Sources, table: toml::Table) -> Outcome<AccessSettings> {
    let file: File = read_quietly(from, table)?;
    let users = Users { keys: api_keys(from, &file.api_keys)?, jwt: jwt(from, &file)? };
    let rate = match from.text("requests_per_minute", None, file.requests_per_minute) {
        Some(given) => given.parse(|text| text.parse().or(Err("expected a whole number, or 0 for no limit")))?,
        None if users.exist() => DEFAULT_REQUESTS_PER_MINUTE,
        None => 0,
    };
    let adopter = from.text("adopt_keyless_threads", None, file.adopt_keyless_threads).map(|given| {
        given.parse(|name| match users.exist() {
            true => Owner::named(name, false),
            false => Err("this server has no users; set keys or JWT as well".into()),
        })
    });
    let rate_limit = NonZeroU32::new(rate).map(RateLimit::new);
    let cors_origins = origins(from, file.cors_origins)?;
    let named = file.api_keys.into_iter().filter_map(|entry| entry.key_env);
    Ok(AccessSettings {
        adopter: adopter.transpose()?,
        http: Access { users, rate_limit, cors_origins },
        secret_variables: named.chain([API_KEYS.into(), JWT_SECRET.into()]).collect(),
    })
}

fn api_keys(from: &Sources, in_file: &[KeyEntry]) -> Outcome<ApiKeys> {
    let mut keys = ApiKeys::default();
    let mut add = |entry: Outcome<(Digest, Owner)>| entry.and_then(|(key, owner)| keys.add(key, owner));
    match from.variable(API_KEYS) {
        Some(list) => {
            for (entry, number) in list.trim().trim_end_matches(',').split(',').zip(1..) {
                add(listed_key(entry)).map_err(|why| format!("{API_KEYS}, entry {number}: {why}"))?;
            }
        }
        None => {
            for (index, entry) in in_file.iter().enumerate() {
                add(entry.read(from)).map_err(|why| format!("{}: api_keys[{index}]: {why}", from.file.display()))?;
            }
        }
    }
    Ok(keys)
}

fn listed_key(entry: &str) -> Outcome<(Digest, Owner)> {
    match entry.split(':').map(str::trim).collect::<Vec<_>>()[..] {
        [user, key] => Ok((Digest::of_key(key)?, owner(user, None)?)),
        [user, key, role] => Ok((Digest::of_key(key)?, owner(user, Some(role))?)),
        _ => Err("expected user:key or user:key:admin".into()),
    }
}

impl KeyEntry {
    fn read(&self, from: &Sources) -> Outcome<(Digest, Owner)> {
        let key = match (&self.key_env, &self.key_sha256) {
            (Some(name), None) => {
                Digest::of_key(from.variable(name).ok_or("the variable that key_env names is not set")?.trim())?
            }
            (None, Some(hex)) => Digest::from_hex(hex.trim()).map_err(|why| format!("key_sha256: {why}"))?,
            _ => return Err("give one of key_env and key_sha256".into()),
        };
        Ok((key, owner(&self.user, self.role.as_deref())?))
    }
}

fn owner(user: &str, role: Option<&str>) -> Outcome<Owner> {
    match role.map(str::to_ascii_lowercase).as_deref() {
        None | Some("user") => Owner::named(user, false),
        Some("admin") => Owner::named(user, true),
        Some(_) => Err("the role is `user` or `admin`".into()),
    }
}

fn jwt(from: &Sources, file: &File) -> Outcome<Option<Jwt>> {
    let signer = match (from.variable(JWT_SECRET), from.text("jwks_url", None, file.jwks_url.as_ref())) {
        (Some(secret), None) => Some(Signer::secret(secret.trim()).map_err(|why| format!("{JWT_SECRET}: {why}"))?),
        (None, Some(url)) => Some(Signer::Jwks(Arc::new(url.parse(Jwks::new)?))),
        (Some(_), Some(url)) => return Err(format!("{}: {JWT_SECRET} is set too; use one of them", url.origin)),
        (None, None) => None,
    };
    let word = |key: &str, in_file: &Option<String>| {
        let check = |text: &str| match text {
            // Whoever set this believes that the server checks tokens.
            _ if signer.is_none() => Err(format!("this needs {JWT_SECRET} or jwks_url")),
            "" => Err("it is empty".into()),
            _ => Ok(text.to_owned()),
        };
        from.text(key, None, in_file.as_ref()).map(|given| given.parse(check)).transpose()
    };
    let issuer = word("jwt_issuer", &file.jwt_issuer)?;
    let audience = word("jwt_audience", &file.jwt_audience)?;
    let user_claim = word("jwt_user_claim", &file.jwt_user_claim)?.unwrap_or("sub".into());
    let roles_claim = word("jwt_roles_claim", &file.jwt_roles_claim)?.unwrap_or("roles".into());
    let admin_role = word("jwt_admin_role", &file.jwt_admin_role)?.unwrap_or("admin".into());
    if matches!(signer, Some(Signer::Jwks(_))) && issuer.is_none() {
        return Err(
            "jwks_url needs jwt_issuer too, since a provider may sign for all its customers with one key".into()
        );
    }
    Ok(signer.map(|signer| Jwt { signer, issuer, audience, user_claim, roles_claim, admin_role }))
}

fn origins(from: &Sources, in_file: Vec<String>) -> Outcome<Vec<HeaderValue>> {
    let (list, place) = match from.variable(CORS_ORIGINS) {
        Some(list) => (list.split_terminator(',').map(Into::into).collect(), CORS_ORIGINS.to_owned()),
        None => (in_file, format!("{}: cors_origins", from.file.display())),
    };
    let bad =
        |number| format!("{place}, entry {number}: expected an origin such as https://app.example, with no path or *");
    list.iter().zip(1..).map(|(text, number)| origin(text).ok_or_else(|| bad(number))).collect()
}

/// As a browser would send it: in lower case, and with no default port.
fn origin(text: &str) -> Option<HeaderValue> {
    let url = Url::parse(text).ok()?;
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let origin = format!("{}://{}{port}", url.scheme(), url.host_str()?);
    let is_bare = url.as_str().trim_end_matches('/') == origin && !origin.contains('*');
    origin.parse().ok().filter(|_| is_bare)
}
