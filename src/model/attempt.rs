//! One request to a model, and what should follow its failure.

use std::time::{Duration, Instant};

use super::draft::Draft;
use super::fault::{self, Fault};
use super::{Delta, Model, Request, Source, retry};
use crate::protocol::{ModelCall, Reply, Try};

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
    /// The conversation is too long for this model. `next` then names only a fallback.
    pub overflow: bool,
    /// What to try next, and how long to wait first. `None` means give up.
    pub next: Option<(Try, Duration)>,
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
        let outcome = written.and_then(|()| draft.finish(request.turns, maker));
        Attempt { call, outcome: outcome.map_err(|fault| self.failure(place, at.failures, &fault)) }
    }

    fn failure(&self, place: usize, failures: u32, fault: &Fault) -> Failure {
        let candidate = &self.chain[place];
        let model = place as u32;
        let retry = retry::wait(fault, failures, candidate.policy.max_retries.unwrap_or(5))
            .map(|wait| (Try { model, failures: failures.saturating_add(1) }, wait));
        let fallback = self.chain.get(place + 1).map(|_| (Try { model: model + 1, failures: 0 }, Duration::ZERO));
        let secrets = match &candidate.source {
            Source::Remote(remote) => remote.secrets(),
            Source::Scripts { .. } | Source::Custom(_) => &[],
        };
        Failure {
            message: format!("{}: {}", candidate.label, fault.public_message(secrets)),
            retryable: fault.kind == fault::Kind::Passing,
            overflow: fault.kind == fault::Kind::Overflow,
            next: retry.or(fallback),
        }
    }
}
