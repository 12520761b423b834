//! The door to models.
//!
//! [`Model::attempt`] makes one request and says what should follow a failure; the caller records it and does the
//! waiting. Whatever a server sends, an [`Answer`] keeps the invariants of [`ToolCall`](crate::core::protocol::ToolCall),
//! can be stored and sent again, and a [`Failure`] holds no key.

mod address;
mod anthropic;
mod attempt;
mod authentication;
mod body;
mod chat;
mod credentials;
mod custom;
mod draft;
pub(crate) mod endpoint;
pub(crate) mod exchange;
mod fault;
mod json;
mod remote;
mod repair;
mod request_fields;
mod responses;
pub(crate) mod retry;
mod scripted;
#[cfg(test)]
mod tests;
mod utf8;
mod wire;

use std::sync::Arc;

pub use attempt::{Answer, Attempt, Cause, Failure};
pub use body::Encodings;
pub use fault::Blame;

use self::custom::Custom;
use self::endpoint::Env;
use self::remote::Remote;
use self::scripted::Scripts;
use crate::agent::{BadSetting, ModelConfig, Provider, WireFormat};
use crate::core::protocol::{ToolSpec, Try, Turn};
use crate::extension::{DynProvider, Scope};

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

impl Model {
    /// Checks the settings and reads keys from the environment. Makes no request, and runs no command.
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
    policy: retry::Policy,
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
        let policy = retry::Policy::of(config);
        if let Some(provider) = custom {
            let label = format!("custom:{}", config.name);
            let source = Source::Custom(Custom::new(provider, config));
            return Ok(Self { label, context_window, policy, source });
        }
        let source = match (&config.provider, config.provider.row()) {
            (Provider::Scripted(text), _) => {
                Source::Scripts { scripts: Scripts::parse(text)?, vision: config.vision.unwrap_or(true) }
            }
            (_, Some(row)) => Source::Remote(Box::new(Remote::new(row, config, env)?)),
            (_, None) => return Err(BadSetting::new("provider", "this provider has no row in the table of providers")),
        };
        Ok(Self { label: config.label(), context_window, policy, source })
    }
}

fn wire_of(format: WireFormat) -> &'static dyn wire::Wire {
    match format {
        WireFormat::Chat => &chat::Chat,
        WireFormat::Responses => &responses::Responses,
        WireFormat::Messages => &anthropic::Messages,
    }
}
