//! A tool, with all that the door knows of it.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::arguments;
use super::schema::Schema;
use super::tool::{Result, Tool};
use crate::agent::{self, Requirements};
use crate::core::protocol::{Args, ToolErrorCode, ToolSpec};
use crate::sandbox::{Sandbox, SandboxError};

const DIGEST_LETTERS: usize = 16;

pub(super) struct Entry {
    pub spec: ToolSpec,
    pub tool: Arc<dyn Tool>,
    pub traits: Traits,
    schema: Schema,
    /// Once its requirements have been met, they are not looked at again.
    met: AtomicBool,
}

/// The default is that of a built-in tool.
#[derive(Default)]
pub(super) struct Traits {
    /// What it does with its arguments, where that is the operator's to change.
    pub action: Option<Value>,
    pub tags: Vec<String>,
    pub requires: Requirements,
    /// Whether it needs a shell that is not there.
    pub lacks_shell: bool,
    /// Why it cannot have the network that it needs.
    pub lacks_network: Option<String>,
    /// Whether it asks, where the agent's approvals do not say.
    pub asks: bool,
    /// Whether, where they do not, it goes by what they say of `execute`.
    pub asks_as_execute: bool,
    /// Whether a person gives its result.
    pub question: bool,
    /// Whether the client gives its result.
    pub client: bool,
    /// Whether its arguments are passed on without a look at its schema.
    pub unchecked: bool,
    /// Whether its result is the agent's answer.
    pub direct: bool,
}

impl Entry {
    pub fn new(tool: impl Tool + 'static, traits: Traits) -> Arc<Self> {
        let met = AtomicBool::new(traits.requires == Requirements::default());
        Arc::new(Self { spec: tool.spec(), tool: Arc::new(tool), traits, schema: Schema::default(), met })
    }

    pub fn built_in(tool: impl Tool + 'static) -> Arc<Self> {
        Self::new(tool, Traits::default())
    }

    pub fn is_built_in(&self) -> bool {
        self.traits.action.is_none() && !self.traits.client
    }

    /// Converts the arguments that have one plain meaning under the tool's schema.
    pub fn convert<'a>(&self, args: &'a Args) -> Cow<'a, Args> {
        arguments::convert(&self.spec, self.is_built_in(), args)
    }

    /// Gives the arguments as the tool takes them. Does no I/O.
    pub fn admit(&self, args: &Args, sandbox: &Sandbox) -> Result<Value> {
        self.tool.redirect(args)?;
        let args = if self.traits.unchecked { args.clone().into() } else { self.schema.validate(&self.spec, args)? };
        self.tool.check(&args, sandbox)?;
        Ok(args)
    }

    /// A sentence for each thing that keeps it from running.
    pub async fn lacking(&self) -> Vec<String> {
        lacking_of(&[self]).await.concat()
    }

    /// Adds what the sandbox lacks to the requirements that are `lacking`.
    fn complete(&self, mut lacking: Vec<String>) -> Vec<String> {
        self.met.store(lacking.is_empty(), Ordering::Relaxed);
        if self.traits.lacks_shell {
            lacking.push("It is a command, and the agent's shell is off, cannot be confined on this server, or is a custom executor.".into());
        }
        lacking.extend(self.traits.lacks_network.as_ref().map(|why| format!("It has a `network`, but {why}.")));
        lacking
    }

    pub async fn check_available(&self) -> Result<()> {
        match self.lacking().await.as_slice() {
            [] => Ok(()),
            lacking => Err(SandboxError::new(ToolErrorCode::Unavailable, self.unavailable(lacking))),
        }
    }

    pub fn unavailable(&self, lacking: &[String]) -> String {
        let reasons: Vec<&str> = lacking.iter().map(|reason| reason.trim_end_matches('.')).collect();
        format!("{} is unavailable: {}.", self.spec.name, reasons.join("; "))
    }

    /// Empty for a built-in tool. The order of a schema's keys makes no difference.
    pub fn digest(&self) -> String {
        let Some(action) = &self.traits.action else { return String::new() };
        let mut whole = Value::Array(vec![self.spec.parameters.clone(), action.clone()]);
        whole.sort_all_objects();
        blake3::hash(whole.to_string().as_bytes()).to_hex()[..DIGEST_LETTERS].into()
    }
}

/// What each lacks, in order.
pub(super) async fn lacking_of(entries: &[&Entry]) -> Vec<Vec<String>> {
    let unmet = |entry: &&Entry| match entry.met.load(Ordering::Relaxed) {
        true => Requirements::default(),
        false => entry.traits.requires.clone(),
    };
    let unmet: Vec<_> = entries.iter().map(unmet).collect();
    let mut found = vec![Vec::new(); entries.len()];
    if unmet.iter().any(|requires| *requires != Requirements::default()) {
        let checked = tokio::task::spawn_blocking(move || agent::lacking_each(&unmet)).await;
        found = checked.unwrap_or_else(|_| vec![vec!["Its requirements could not be checked.".into()]; entries.len()]);
    }
    entries.iter().zip(found).map(|(entry, lacking)| entry.complete(lacking)).collect()
}
