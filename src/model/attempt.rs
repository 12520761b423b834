//! One request to a model, and why it failed if it did.

use std::time::{Duration, Instant};

use super::draft::Draft;
use super::fault::{Blame, Fault, Kind, Reached};
use super::{Delta, Model, Request, Source};
use crate::core::protocol::{ModelCall, Reply, Try};

#[derive(Debug)]
pub struct Attempt {
    pub call: ModelCall,
    pub outcome: Result<Answer, Failure>,
}

#[derive(Debug, PartialEq)]
pub struct Answer {
    /// May have neither text nor calls.
    pub reply: Reply,
    /// Whether the reply stopped at the limit on tokens.
    pub cut: bool,
    pub warnings: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Failure {
    /// The provider's own words where it gave any: bounded, and without secrets.
    pub message: String,
    /// Whether the same request may succeed later.
    pub retryable: bool,
    pub cause: Cause,
    /// The wait that the server asks for.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The server is overloaded, limits the rate, or sends nothing.
    Unavailable,
    /// Nothing answers at its address.
    Unreachable,
    /// A reply began and broke off. Each such try may be billed, so it is not repeated for long.
    Interrupted,
    /// The reply is empty or malformed.
    Unusable,
    /// The conversation is too long for this model.
    Overflow,
    /// The provider refuses something in the request.
    Refused(Blame),
    /// Such as a wrong key. No change to the request helps.
    Permanent,
}

impl Failure {
    /// For a reply that the provider took for a good one.
    pub fn unusable(model: &str, why: &str) -> Self {
        Self { message: format!("{model}: {why}"), retryable: true, cause: Cause::Unusable, retry_after: None }
    }
}

impl Model {
    /// Asks once. Dropping the future stops the request.
    pub async fn attempt(
        &self,
        request: Request<'_>,
        at: Try,
        on_delta: &mut (dyn FnMut(Delta<'_>) + Send),
    ) -> Attempt {
        let started = Instant::now();
        let place = self.place(at);
        let candidate = &self.chain[place];

        let mut draft = Draft::new(on_delta);
        let (written, maker) = match &candidate.source {
            Source::Remote(remote) => (remote.ask(request, &mut draft).await, Some(remote.maker())),
            Source::Scripts { scripts, .. } => (scripts.play(request.turns, &mut draft).await, None),
            Source::Custom(custom) => (custom.ask(request, &mut draft).await, None),
        };
        let call = ModelCall {
            model: candidate.label.clone(),
            usage: draft.usage,
            estimated_tokens: 0,
            duration_ms: u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX),
        };
        let has_begun = draft.bytes() > 0;
        if has_begun || written.as_ref().err().is_none_or(|fault| fault.reached == Reached::Server) {
            candidate.policy.note_answer();
        }
        let outcome = written.and_then(|()| draft.finish(request.turns, maker));
        Attempt { call, outcome: outcome.map_err(|fault| self.failure(place, &fault, has_begun)) }
    }

    fn failure(&self, place: usize, fault: &Fault, has_begun: bool) -> Failure {
        let candidate = &self.chain[place];
        let secrets = match &candidate.source {
            Source::Remote(remote) => remote.secrets(),
            Source::Scripts { .. } | Source::Custom(_) => Vec::new(),
        };
        let cause = match (fault.kind, fault.reached) {
            (Kind::Passing, Reached::Nobody) => Cause::Unreachable,
            (Kind::Passing, Reached::Unknown) if has_begun => Cause::Interrupted,
            (Kind::Passing, _) => Cause::Unavailable,
            (Kind::Malformed, _) => Cause::Unusable,
            (Kind::Overflow, _) => Cause::Overflow,
            (Kind::Lasting, _) => fault.blame.map_or(Cause::Permanent, Cause::Refused),
        };
        Failure {
            message: format!("{}: {}", candidate.label, fault.public_message(&secrets)),
            retryable: matches!(fault.kind, Kind::Passing | Kind::Malformed),
            cause,
            retry_after: fault.retry_after,
        }
    }
}
