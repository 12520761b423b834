//! The door to models.
//!
//! [`Model::attempt`] makes one request and says what should follow a failure; the caller records it and does the
//! waiting. Whatever a server sends, an [`Answer`] keeps the invariants of [`ToolCall`](crate::protocol::ToolCall),
//! can be stored and sent again, and a [`Failure`] holds no key.

mod anthropic;
mod body;
mod chat;
mod custom;
mod draft;
pub(crate) mod endpoint;
pub(crate) mod exchange;
mod fault;
mod json;
mod remote;
mod repair;
mod responses;
pub(crate) mod retry;
mod scripted;
#[cfg(test)]
mod tests;
mod utf8;
mod wire;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use body::Encodings;

use self::custom::Custom;
use self::draft::Draft;
use self::endpoint::Env;
use self::fault::Fault;
use self::remote::Remote;
use self::scripted::Scripts;
use crate::agent::{BadSetting, ModelConfig, Provider};
use crate::extension::{DynProvider, Scope};
use crate::protocol::{ModelCall, Reply, ToolSpec, Try, Turn};

/// An agent's model, with its fallbacks.
pub struct Model {
    /// In the order of trying. Never empty.
    chain: Vec<Candidate>,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub scope: &'a Scope,
    pub system: &'a str,
    pub turns: &'a [Arc<Turn>],
    pub tools: &'a [ToolSpec],
    pub cache: &'a Encodings,
}

/// A piece of a reply that is still being written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
}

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
    /// Checks the settings and reads keys from the environment. Touches neither the network nor the disk.
    ///
    /// A `custom` provider answers in place of the first model.
    pub(crate) fn new(config: &ModelConfig, custom: Option<Arc<dyn DynProvider>>) -> Result<Self, BadSetting> {
        Self::with_env(config, custom, &|name| std::env::var(name).ok())
    }

    fn with_env(
        config: &ModelConfig,
        mut custom: Option<Arc<dyn DynProvider>>,
        env: Env<'_>,
    ) -> Result<Self, BadSetting> {
        let configs = std::iter::successors(Some(config), |config| config.fallback.as_deref());
        let chain = configs.enumerate().map(|(depth, config)| {
            Candidate::new(config, custom.take(), env)
                .map_err(|bad| BadSetting::new(format!("model.{}{}", "fallback.".repeat(depth), bad.key), bad.message))
        });
        Ok(Self { chain: chain.collect::<Result<_, _>>()? })
    }

    /// Whether the first model takes images and PDFs. A fallback that does not gets a note in their place.
    pub fn sees_images(&self) -> bool {
        match &self.chain[0].source {
            Source::Remote(remote) => remote.sees_images(),
            Source::Scripts { vision, .. } => *vision,
            Source::Custom(custom) => custom.vision,
        }
    }

    /// That of the first model.
    pub fn context_window(&self) -> Option<u32> {
        self.chain[0].context_window
    }

    /// The name that the record of a try has.
    pub fn label(&self, at: Try) -> &str {
        &self.chain[self.place(at)].label
    }

    /// The try may have been recorded under a configuration with more fallbacks.
    fn place(&self, at: Try) -> usize {
        (at.model as usize).min(self.chain.len() - 1)
    }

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
        let retry = retry::wait(fault, failures, candidate.max_retries)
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

/// Shows the names alone, since the rest holds keys.
impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.chain.iter().map(|candidate| &candidate.label)).finish()
    }
}

struct Candidate {
    label: String,
    context_window: Option<u32>,
    max_retries: u32,
    source: Source,
}

enum Source {
    Remote(Box<Remote>),
    Scripts { scripts: Scripts, vision: bool },
    Custom(Custom),
}

impl Candidate {
    fn new(config: &ModelConfig, custom: Option<Arc<dyn DynProvider>>, env: Env<'_>) -> Result<Self, BadSetting> {
        let context_window = config.context_window;
        let max_retries = config.max_retries.unwrap_or(5);
        if let Some(provider) = custom {
            let (label, source) = (format!("custom:{}", config.name), Source::Custom(Custom::new(provider, config)));
            return Ok(Self { label, context_window, max_retries, source });
        }
        let remote = |wire| Remote::new(wire, config, env).map(|remote| Source::Remote(Box::new(remote)));
        let source = match &config.provider {
            Provider::OpenAi => remote(&chat::Chat)?,
            Provider::OpenAiResponses => remote(&responses::Responses)?,
            Provider::Anthropic => remote(&anthropic::Messages)?,
            Provider::Scripted(text) => {
                Source::Scripts { scripts: Scripts::parse(text)?, vision: config.vision.unwrap_or(true) }
            }
        };
        Ok(Self { label: config.label(), context_window, max_retries, source })
    }
}
