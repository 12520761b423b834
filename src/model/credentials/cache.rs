//! Keeps a credential in memory, and renews it before it expires.
//!
//! However many requests need a credential at the same time, it is fetched only once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::aws::AwsCredentialSource;
use super::command;
use super::credential::{CredentialError, CredentialErrorKind, IssuedCredential, ProviderCredential};
use super::google::GoogleCredentialSource;
use crate::agent::KeyCommand;
use crate::model::error::AttemptError;

/// The longest that one fetch may take, with all of its steps.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);

/// A credential is renewed this long before it expires, or halfway through its lifetime if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);

/// No credential is kept for longer than this, whatever expiry it states.
const MAX_LIFETIME: Duration = Duration::from_secs(12 * 3600);

/// The number of secrets that are remembered for redaction. A slow request may be refused long after its key was
/// replaced.
const REMEMBERED_SECRETS: usize = 16;

/// A source of credentials that expire and can be fetched again.
pub enum RenewableSource {
    Command(KeyCommand),
    Aws(AwsCredentialSource),
    Google(GoogleCredentialSource),
}

type SharedCredentialFetch = Shared<BoxFuture<'static, Result<ProviderCredential, CredentialError>>>;

/// A source of credentials, and the latest credential that was fetched from it.
pub struct CredentialCache {
    source: Arc<RenewableSource>,
    state: Arc<Mutex<CredentialCacheState>>,
}

#[derive(Default)]
struct CredentialCacheState {
    cached: Option<CachedCredential>,
    /// The fetch that is in progress. Every request that needs a credential waits for this fetch.
    fetch: Option<SharedCredentialFetch>,
    has_worked: bool,
    secrets: VecDeque<String>,
}

struct CachedCredential {
    credential: ProviderCredential,
    renew_at: Instant,
    expires_at: Instant,
}

impl CredentialCache {
    pub fn new(source: RenewableSource) -> Self {
        Self { source: Arc::new(source), state: Arc::default() }
    }

    /// Returns a credential that is not about to expire, and fetches a new credential first if necessary.
    pub async fn get(&self) -> Result<ProviderCredential, AttemptError> {
        let fetch = {
            let mut state = self.state.lock();
            if let Some(cached) = state.cached.as_ref().filter(|cached| Instant::now() < cached.renew_at) {
                return Ok(cached.credential.clone());
            }
            state.fetch.get_or_insert_with(|| self.start_fetch()).clone()
        };
        fetch.await.map_err(|error| match error.kind {
            CredentialErrorKind::Transient => AttemptError::transient(error.message),
            CredentialErrorKind::NoResponse if self.state.lock().has_worked => AttemptError::transient(error.message),
            CredentialErrorKind::NoResponse | CredentialErrorKind::Permanent => AttemptError::permanent(error.message),
        })
    }

    /// Discards a credential that a server has refused, unless another request has already replaced it.
    pub fn invalidate(&self, refused: &ProviderCredential) {
        self.state.lock().cached.take_if(|cached| cached.credential == *refused);
    }

    /// Returns the secrets in the latest credentials.
    pub fn secrets(&self) -> Vec<String> {
        self.state.lock().secrets.iter().cloned().collect()
    }

    /// Starts a fetch in a task of its own, so that the fetch ends on time even if every request that waits for it is
    /// cancelled.
    fn start_fetch(&self) -> SharedCredentialFetch {
        let source = Arc::clone(&self.source);
        let state = Arc::clone(&self.state);
        let task = tokio::spawn(async move {
            let outcome = source.fetch().await;
            state.lock().record_fetch(outcome)
        });
        task.map(|joined| {
            joined.unwrap_or_else(|_| Err(CredentialError::permanent("the fetch of credentials was stopped")))
        })
        .boxed()
        .shared()
    }
}

impl CredentialCacheState {
    /// Records the outcome of a fetch, and returns the credential that the waiting requests should use.
    fn record_fetch(
        &mut self,
        outcome: Result<IssuedCredential, CredentialError>,
    ) -> Result<ProviderCredential, CredentialError> {
        self.fetch = None;
        let now = Instant::now();
        let IssuedCredential { credential, lifetime } = match outcome {
            Ok(issued) => issued,
            Err(error) => {
                // If an early renewal fails, the old credential still works. The next renewal is tried halfway to its
                // expiry.
                let cached = self.cached.as_mut().filter(|cached| now < cached.expires_at).ok_or(error)?;
                cached.renew_at = now + (cached.expires_at - now) / 2;
                return Ok(cached.credential.clone());
            }
        };
        let secrets = match &credential {
            ProviderCredential::Key(key) => vec![key],
            ProviderCredential::Aws(aws) => [&aws.secret_key].into_iter().chain(&aws.token).collect(),
        };
        self.secrets.retain(|known| !secrets.contains(&known));
        self.secrets.extend(secrets.into_iter().cloned());
        self.secrets.drain(..self.secrets.len().saturating_sub(REMEMBERED_SECRETS));

        let lifetime = lifetime.min(MAX_LIFETIME);
        let expires_at = now + lifetime;
        let renew_at = expires_at - RENEWAL_MARGIN.min(lifetime / 2);
        self.cached = Some(CachedCredential { credential: credential.clone(), renew_at, expires_at });
        self.has_worked = true;
        Ok(credential)
    }
}

impl RenewableSource {
    async fn fetch(&self) -> Result<IssuedCredential, CredentialError> {
        let (name, fetch) = match self {
            Self::Command(command) => ("api_key_command", command::fetch_key(command).boxed()),
            Self::Aws(source) => ("AWS credentials", source.fetch().boxed()),
            Self::Google(source) => ("Google credentials", source.fetch().boxed()),
        };
        let outcome = timeout(FETCH_TIMEOUT, fetch).await.unwrap_or_else(|_| {
            let message = format!("timed out after {} s", FETCH_TIMEOUT.as_secs());
            Err(CredentialError { message, kind: CredentialErrorKind::NoResponse })
        });
        outcome.map_err(|error| error.context(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn issued(key: &str, seconds: u64) -> Result<IssuedCredential, CredentialError> {
        Ok(IssuedCredential { credential: ProviderCredential::Key(key.into()), lifetime: Duration::from_secs(seconds) })
    }

    #[test]
    fn a_credential_is_renewed_before_it_expires() {
        for (lifetime, margin) in [(3600, 300), (60, 30), (0, 0), (u64::MAX, 300)] {
            let mut state = CredentialCacheState::default();
            assert!(state.record_fetch(issued("key", lifetime)).is_ok());
            let cached = state.cached.unwrap();
            assert_eq!(cached.expires_at - cached.renew_at, Duration::from_secs(margin), "{lifetime}");
        }
    }

    #[test]
    fn a_failed_renewal_leaves_the_old_credential_until_it_expires() {
        for (lifetime, is_kept) in [(3600, true), (0, false)] {
            let mut state = CredentialCacheState::default();
            assert!(state.record_fetch(issued("old", lifetime)).is_ok());
            let outcome = state.record_fetch(Err(CredentialError::permanent("down")));
            assert_eq!(outcome.ok() == Some(ProviderCredential::Key("old".into())), is_kept);
        }
    }
}
