//! Credentials that expire and are fetched again: a key from a command, an AWS role, or Google's default credentials.
//!
//! They are kept only in memory. However many requests need one at the same time, it is fetched once.

pub mod aws;
mod aws_profile;
mod command;
pub mod google;
mod token_service;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use object_store::aws::AwsCredential;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::fault::Fault;
use crate::agent::KeyCommand;

/// The longest that one fetch may take, with all of its steps.
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// A credential is renewed this long before it expires, or halfway through its life if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
/// No credential is kept for longer than this, whatever expiry it states.
const MAX_LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// How many secrets are remembered for redaction. A slow request may be refused long after its key was replaced.
const REMEMBERED_SECRETS: usize = 16;

pub enum Source {
    Command(KeyCommand),
    Aws(aws::Source),
    Google(google::Source),
}

/// Not `Debug`, so that it cannot be logged by mistake.
#[derive(Clone, PartialEq)]
pub enum Credential {
    Key(String),
    Aws(Arc<AwsCredential>),
}

/// A credential as its source hands it out.
pub struct Issued {
    credential: Credential,
    lifetime: Duration,
}

/// Why no credential could be had. The message holds no secret.
#[derive(Clone, Debug)]
pub struct FetchError {
    message: String,
    kind: FetchErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum FetchErrorKind {
    Permanent,
    Transient,
    /// This is an outage if the source has worked before. Otherwise there is probably nothing there.
    NoAnswer,
}

impl FetchError {
    fn permanent(message: impl Into<String>) -> Self {
        Self { message: message.into(), kind: FetchErrorKind::Permanent }
    }

    fn context(self, context: &str) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

type Fetch = Shared<BoxFuture<'static, Result<Credential, FetchError>>>;

/// A source of credentials, and the last one that it gave.
pub struct Renewing {
    source: Arc<Source>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    held: Option<Held>,
    /// The fetch that is under way, which every request that needs a credential waits for.
    fetch: Option<Fetch>,
    has_worked: bool,
    secrets: VecDeque<String>,
}

struct Held {
    credential: Credential,
    renew_at: Instant,
    expires_at: Instant,
}

impl Renewing {
    pub fn new(source: Source) -> Self {
        Self { source: Arc::new(source), state: Arc::default() }
    }

    /// A credential that is not about to expire.
    pub async fn current(&self) -> Result<Credential, Fault> {
        let fetch = {
            let mut state = self.state.lock();
            if let Some(held) = state.held.as_ref().filter(|held| Instant::now() < held.renew_at) {
                return Ok(held.credential.clone());
            }
            state.fetch.get_or_insert_with(|| self.start_fetch()).clone()
        };
        fetch.await.map_err(|error| match error.kind {
            FetchErrorKind::Transient => Fault::passing(error.message),
            FetchErrorKind::NoAnswer if self.state.lock().has_worked => Fault::passing(error.message),
            FetchErrorKind::NoAnswer | FetchErrorKind::Permanent => Fault::lasting(error.message),
        })
    }

    /// Forgets a credential that a server has refused, unless another request has had it replaced already.
    pub fn forget(&self, refused: &Credential) {
        self.state.lock().held.take_if(|held| held.credential == *refused);
    }

    /// The secrets in the latest credentials.
    pub fn secrets(&self) -> Vec<String> {
        self.state.lock().secrets.iter().cloned().collect()
    }

    /// The fetch is a task of its own, so it ends on time even if every request that waits for it is cancelled.
    fn start_fetch(&self) -> Fetch {
        let source = Arc::clone(&self.source);
        let state = Arc::clone(&self.state);
        let task = tokio::spawn(async move {
            let outcome = source.fetch().await;
            state.lock().record(outcome)
        });
        task.map(|ended| ended.unwrap_or_else(|_| Err(FetchError::permanent("the fetch of credentials was stopped"))))
            .boxed()
            .shared()
    }
}

impl State {
    fn record(&mut self, outcome: Result<Issued, FetchError>) -> Result<Credential, FetchError> {
        self.fetch = None;
        let now = Instant::now();
        let Issued { credential, lifetime } = match outcome {
            Ok(issued) => issued,
            Err(error) => {
                // An early renewal that fails leaves a credential that still works. It is tried again halfway to expiry.
                let held = self.held.as_mut().filter(|held| now < held.expires_at).ok_or(error)?;
                held.renew_at = now + (held.expires_at - now) / 2;
                return Ok(held.credential.clone());
            }
        };
        let secrets = match &credential {
            Credential::Key(key) => vec![key],
            Credential::Aws(aws) => [&aws.secret_key].into_iter().chain(&aws.token).collect(),
        };
        self.secrets.retain(|known| !secrets.contains(&known));
        self.secrets.extend(secrets.into_iter().cloned());
        self.secrets.drain(..self.secrets.len().saturating_sub(REMEMBERED_SECRETS));

        let lifetime = lifetime.min(MAX_LIFETIME);
        let expires_at = now + lifetime;
        let renew_at = expires_at - RENEWAL_MARGIN.min(lifetime / 2);
        self.held = Some(Held { credential: credential.clone(), renew_at, expires_at });
        self.has_worked = true;
        Ok(credential)
    }
}

impl Source {
    async fn fetch(&self) -> Result<Issued, FetchError> {
        let (name, fetch) = match self {
            Self::Command(command) => ("api_key_command", command::fetch_key(command).boxed()),
            Self::Aws(source) => ("AWS credentials", source.fetch().boxed()),
            Self::Google(source) => ("Google credentials", source.fetch().boxed()),
        };
        let outcome = timeout(FETCH_TIMEOUT, fetch).await.unwrap_or_else(|_| {
            let message = format!("timed out after {} s", FETCH_TIMEOUT.as_secs());
            Err(FetchError { message, kind: FetchErrorKind::NoAnswer })
        });
        outcome.map_err(|error| error.context(name))
    }
}

/// The time from now until `expiry`, or zero if it has passed.
fn time_until(expiry: jiff::Timestamp) -> Duration {
    expiry.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default()
}

/// Whether the text can go into a header as one word.
fn is_token(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn issued(key: &str, seconds: u64) -> Result<Issued, FetchError> {
        Ok(Issued { credential: Credential::Key(key.into()), lifetime: Duration::from_secs(seconds) })
    }

    #[test]
    fn a_credential_is_renewed_before_it_expires() {
        for (lifetime, margin) in [(3600, 300), (60, 30), (0, 0), (u64::MAX, 300)] {
            let mut state = State::default();
            assert!(state.record(issued("key", lifetime)).is_ok());
            let held = state.held.unwrap();
            assert_eq!(held.expires_at - held.renew_at, Duration::from_secs(margin), "{lifetime}");
        }
    }

    #[test]
    fn a_failed_renewal_leaves_the_old_credential_until_it_expires() {
        for (lifetime, is_kept) in [(3600, true), (0, false)] {
            let mut state = State::default();
            assert!(state.record(issued("old", lifetime)).is_ok());
            let outcome = state.record(Err(FetchError::permanent("down")));
            assert_eq!(outcome.ok() == Some(Credential::Key("old".into())), is_kept);
        }
    }
}
