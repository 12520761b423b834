//! Fetches an issuer's public keys from its JWKS URL, and caches them.
//!
//! The keys are fetched again when they are old, or when a token names an unknown key, but never twice within
//! [`MIN_FETCH_INTERVAL`], whatever callers send. If a fetch fails, the cached keys stay in force.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use parking_lot::Mutex;
use reqwest::{Client, Url};
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;

use super::credential::{VerificationKey, unauthorized};
use crate::core::protocol::{ErrorCode, RequestError};
use crate::net::{is_local_url, root_cause};

/// How long a key that the issuer has withdrawn may still be accepted.
const CACHE_LIFETIME: Duration = Duration::from_secs(300);
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(10);
/// This is shorter than [`MIN_FETCH_INTERVAL`], so that the requests that waited for one fetch do not start another.
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1 << 20;

/// The public keys of one issuer of tokens, from its JSON Web Key Set.
pub struct JwksClient {
    url: Url,
    cache: Mutex<JwksCache>,
    /// The time of the last attempt to fetch. The lock is held during a fetch.
    last_attempt: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

#[derive(Default)]
struct JwksCache {
    keys: Vec<Arc<VerificationKey>>,
    fetched_at: Option<Instant>,
    last_fetch_failed: bool,
}

impl JwksCache {
    fn find(&self, header: &Header) -> Option<Arc<VerificationKey>> {
        let is_match = |key: &&Arc<VerificationKey>| {
            key.algorithms.contains(&header.alg) && (header.kid.is_none() || key.id == header.kid)
        };
        self.keys.iter().find(is_match).cloned()
    }
}

impl JwksClient {
    pub fn new(url: &str) -> Result<Self, String> {
        let is_safe = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_local_url(url));
        let url = Url::parse(url).ok().filter(is_safe).ok_or("expected an https:// URL, or http:// on loopback")?;
        Ok(Self { url, cache: Mutex::default(), last_attempt: Arc::default() })
    }

    /// Fetches the keys, and returns how many of them can verify a token.
    pub async fn probe(&self) -> Result<usize, String> {
        self.fetch().await.map(|keys| keys.len())
    }

    /// Returns the key that a token's header names, and fetches the keys first if necessary.
    pub(super) async fn key(
        self: &Arc<Self>,
        header: &Header,
        now: Instant,
    ) -> Result<Arc<VerificationKey>, RequestError> {
        if let Some(last_attempt) = self.lock_for_fetch(header, now).await
            && last_attempt.is_none_or(|time| now >= time + MIN_FETCH_INTERVAL)
        {
            // The fetch runs in a task of its own, so that a caller who disconnects does not waste the attempt.
            tokio::spawn(self.clone().refresh(last_attempt, now)).await.map_err(RequestError::internal)?;
        }
        let cache = self.cache.lock();
        match cache.find(header) {
            Some(key) => Ok(key),
            None if cache.last_fetch_failed => Err(RequestError::new(
                ErrorCode::Unavailable,
                "the keys of the token's issuer cannot be fetched; try again",
            )),
            None => Err(unauthorized("the issuer has no key with the token's `kid` and `alg`")),
        }
    }

    /// Takes the lock on fetching, unless this request can go on with the cached key.
    async fn lock_for_fetch(&self, header: &Header, now: Instant) -> Option<OwnedMutexGuard<Option<Instant>>> {
        let is_cached;
        let is_fresh;
        {
            let cache = self.cache.lock();
            is_cached = cache.find(header).is_some();
            is_fresh = cache.fetched_at.is_some_and(|time| now < time + CACHE_LIFETIME);
        }
        if !is_cached {
            Some(self.last_attempt.clone().lock_owned().await)
        } else if is_fresh {
            None
        } else {
            // One request waits for the fresh keys, and the other requests go on with the cached keys.
            self.last_attempt.clone().try_lock_owned().ok()
        }
    }

    async fn refresh(self: Arc<Self>, mut last_attempt: OwnedMutexGuard<Option<Instant>>, now: Instant) {
        *last_attempt = Some(now);
        match self.fetch().await {
            Ok(keys) => *self.cache.lock() = JwksCache { keys, fetched_at: Some(now), last_fetch_failed: false },
            Err(cause) => {
                tracing::warn!(cause, "cannot fetch jwks_url; the keys that are known stay in force");
                self.cache.lock().last_fetch_failed = true;
            }
        }
    }

    /// The error does not quote the URL, which may hold a secret.
    async fn fetch(&self) -> Result<Vec<Arc<VerificationKey>>, String> {
        // A redirect could lead away from https.
        let mut builder = Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(FETCH_TIMEOUT);
        // Firewalls in front of issuers refuse a request that has no user agent.
        builder = builder.user_agent(concat!("holdfast/", env!("CARGO_PKG_VERSION")));
        if is_local_url(&self.url) {
            builder = builder.no_proxy();
        }
        if self.url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        let failed = |error: reqwest::Error| root_cause(&error);
        // Building the client blocks, because it reads the system's certificates.
        let client = tokio::task::spawn_blocking(|| builder.build()).await.map_err(|error| error.to_string())?;
        let mut response = client.map_err(failed)?.get(self.url.clone()).send().await.map_err(failed)?;
        if !response.status().is_success() {
            return Err(format!("it answered {}", response.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_BYTES {
                return Err(format!("its answer is larger than {} MiB", MAX_BYTES >> 20));
            }
        }
        let (json, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(&body);
        let set: Value = if is_malformed { Value::Null } else { serde_json::from_str(&json).unwrap_or_default() };
        let keys = set["keys"].as_array().ok_or("its answer is not JSON with a list of `keys`")?;
        Ok(keys.iter().filter_map(signing_key).map(Arc::new).collect())
    }
}

/// Returns `None` for a key of another use or kind, so that such a key does not spoil the set. A symmetric key is
/// skipped too, because a published secret is no secret.
fn signing_key(json: &Value) -> Option<VerificationKey> {
    let jwk: Jwk = serde_json::from_value(json.clone()).ok()?;
    let mut algorithms = match &jwk.algorithm {
        AlgorithmParameters::RSA(_) => AlgorithmFamily::Rsa.algorithms().to_vec(),
        AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => vec![Algorithm::ES256],
        AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => vec![Algorithm::ES384],
        AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => vec![Algorithm::EdDSA],
        _ => return None,
    };
    algorithms.retain(|algorithm| jwk.common.key_algorithm.is_none_or(|named| named == (*algorithm).into()));
    let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature)) && !algorithms.is_empty();
    let decoding = match &jwk.algorithm {
        AlgorithmParameters::RSA(key) => {
            DecodingKey::from_rsa_raw_components(&rsa_integer(&key.n)?, &rsa_integer(&key.e)?)
        }
        _ => DecodingKey::from_jwk(&jwk).ok()?,
    };
    signs.then_some(VerificationKey { id: jwk.common.key_id, algorithms, decoding })
}

/// Decodes an RSA modulus or exponent. Some issuers add base64 padding, or a leading zero byte (RFC 7518, section
/// 6.3.1.1), with which no signature would verify.
fn rsa_integer(text: &str) -> Option<Vec<u8>> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?;
    Some(bytes.into_iter().skip_while(|byte| *byte == 0).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Default)]
    struct MockIssuerState {
        response: String,
        fetches: usize,
    }

    type MockIssuer = Arc<Mutex<MockIssuerState>>;

    fn set(ids: &[&str]) -> String {
        let key = |id| json!({"kty": "RSA", "kid": id, "n": "AQAB", "e": "AQAB"});
        json!({"keys": ids.iter().map(key).collect::<Vec<_>>()}).to_string()
    }

    #[tokio::test]
    async fn keys_are_rotated_and_outlast_an_outage_with_few_fetches() {
        let issuer = MockIssuer::default();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let jwks = Arc::new(JwksClient::new(&format!("http://{}/", listener.local_addr().unwrap())).unwrap());
        let answer = async |axum::extract::State(issuer): axum::extract::State<MockIssuer>,
                            headers: axum::http::HeaderMap| {
            assert!(headers.contains_key("user-agent"));
            let mut issuer = issuer.lock();
            issuer.fetches += 1;
            issuer.response.clone()
        };
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(answer).with_state(issuer.clone())).into_future(),
        );

        let start = Instant::now();
        let down = || "<html>".to_owned();
        let refused = Some(ErrorCode::Unauthorized);
        let unavailable = Some(ErrorCode::Unavailable);
        let steps = [
            (0, down(), "a", unavailable, 1),
            (9, set(&["a"]), "a", unavailable, 1),
            (10, set(&["a"]), "a", None, 2),
            (19, set(&["a", "b"]), "b", refused, 2),
            (20, set(&["a", "b"]), "b", None, 3),
            (319, set(&["b"]), "a", None, 3),
            (320, set(&["b"]), "a", refused, 4),
            (9000, down(), "b", None, 5),
            (9001, down(), "b", None, 5),
            (9002, down(), "c", unavailable, 5),
        ];
        for (second, published, id, refusal, fetches) in steps {
            issuer.lock().response = published;
            let header = Header { kid: Some(id.into()), ..Header::new(Algorithm::RS256) };
            let requests = (0..8).map(|_| jwks.key(&header, start + Duration::from_secs(second)));
            let first = futures_util::future::join_all(requests).await.remove(0);
            assert_eq!(
                (first.err().map(|error| error.code), issuer.lock().fetches),
                (refusal, fetches),
                "at {second} s"
            );
        }
    }

    #[test]
    fn a_keys_kind_pins_its_algorithms() {
        let algorithms = |json: Value| signing_key(&json).map(|key| key.algorithms);
        let rsa = |field: &str, value: &str| algorithms(json!({"kty": "RSA", "n": "AQAB", "e": "AQAB", field: value}));
        assert_eq!(rsa("alg", "PS256"), Some(vec![Algorithm::PS256]));
        assert_eq!([rsa("alg", "HS256"), rsa("alg", "RSA-OAEP"), rsa("use", "enc")], [None, None, None]);
        assert_eq!(
            algorithms(json!({"kty": "EC", "crv": "P-384", "x": "AQAB", "y": "AQAB"})),
            Some(vec![Algorithm::ES384])
        );
        assert_eq!(algorithms(json!({"kty": "oct", "k": "AQAB"})), None);
    }
}
