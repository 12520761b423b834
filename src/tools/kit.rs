//! The checks that every call passes, before it is planned and again when it runs.

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::entry::{Entry, lacking_of};
use super::rehearsal::Rehearsal;
use super::roster::Roster;
use super::tool::{Context, Output, Reach, Result, Tool};
use super::{catalog, client, hooks, oversize};
use crate::core::journal::RemoteTask;
use crate::core::protocol::{Args, Block, DecisionKind, ToolCall, ToolError, ToolErrorCode, ToolSpec};
use crate::extension::{Hooks, ToolRequest};
use crate::sandbox::{Sandbox, SandboxError};

/// What is to become of a call.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Refuse {
        error: ToolError,
        message: String,
    },
    /// The client is to run it.
    Client,
    Allow {
        reach: Reach,
        /// The decisions open to the person who has to be asked first.
        ask: Option<Vec<DecisionKind>>,
        /// Whether the person's answer is the result.
        question: bool,
        /// Whether the result is the agent's answer.
        direct: bool,
    },
}

/// The judgement of one call.
#[derive(Clone, Debug, PartialEq)]
pub struct Review {
    pub verdict: Verdict,
    /// The arguments to approve and to run, where conversion made them differ from the model's.
    pub converted: Option<Args>,
}

/// A tool, as an operator is told of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub spec: ToolSpec,
    pub attached: bool,
    pub tags: Vec<String>,
    /// The decisions that it allows, if it asks whatever its arguments are.
    pub ask: Option<Vec<DecisionKind>>,
    /// A sentence for each thing that keeps it from running.
    pub lacking: Vec<String>,
}

/// The tools of one agent for one execution. `loaded` is always the agent's selection from the catalog, by name.
#[derive(Clone)]
pub struct Kit {
    roster: Arc<Roster>,
    /// Those of the attached tools.
    specs: Arc<[ToolSpec]>,
}

impl Kit {
    pub(super) fn new(mut roster: Roster) -> Self {
        if !roster.catalog.is_empty() {
            roster.attached.extend(catalog::entries(&roster));
        }
        Self::of(roster)
    }

    fn of(roster: Roster) -> Self {
        Self { specs: roster.attached.iter().map(|entry| entry.spec.clone()).collect(), roster: Arc::new(roster) }
    }

    /// May block. The error is for the client.
    pub fn check_client_tools(&self, tools: &[ToolSpec]) -> std::result::Result<(), String> {
        client::check(tools, &self.roster)
    }

    /// A name that the agent has gained since the tools were checked stays the agent's.
    pub fn with_client_tools(&self, tools: &[ToolSpec]) -> Cow<'_, Self> {
        if tools.is_empty() {
            return Cow::Borrowed(self);
        }
        Cow::Owned(Self::of(self.roster.with_client_tools(tools)))
    }

    /// The attached tools, and then the loaded. Always in the same order, so that a provider's prompt cache hits.
    pub fn specs(&self, loaded: &[String]) -> Cow<'_, [ToolSpec]> {
        if loaded.is_empty() {
            return Cow::Borrowed(&self.specs);
        }
        let loaded = self.roster.catalog.iter().map(|entry| &entry.spec).filter(|spec| loaded.contains(&spec.name));
        self.specs.iter().chain(loaded.take(self.roster.free_slots())).cloned().collect()
    }

    /// Judges the calls of one reply, in their order, so that nobody is asked to approve one that cannot work. It does
    /// I/O only where a call asks, or for `interrupt` rules and requirements that have not yet been met.
    pub async fn review_reply(&self, calls: &[&ToolCall], loaded: &[String], sandbox: &Arc<Sandbox>) -> Vec<Review> {
        let mut reviews = Vec::new();
        for call in calls {
            let entry = self.entry(&call.name).filter(|_| self.roster.runs_tools);
            let args = entry.map_or(Cow::Borrowed(&call.args), |entry| entry.convert(&call.args));
            reviews.push(match self.judge(call, &args, loaded, sandbox).await {
                Ok(verdict) => Review { verdict, converted: matches!(args, Cow::Owned(_)).then(|| args.into_owned()) },
                Err(error) => self.refusal(&error, sandbox),
            });
        }
        for (position, error) in self.rehearse(calls, &reviews, sandbox).await {
            reviews[position] = self.refusal(&error, sandbox);
        }
        reviews
    }

    /// Judges a reply that has one call.
    #[cfg(test)]
    pub async fn review(&self, call: &ToolCall, loaded: &[String], sandbox: &Arc<Sandbox>) -> Verdict {
        self.review_reply(&[call], loaded, sandbox).await.remove(0).verdict
    }

    fn refusal(&self, error: &SandboxError, sandbox: &Sandbox) -> Review {
        let message =
            oversize::shorten(&sandbox.hide_host_paths(&error.message), self.roster.result_bytes).into_owned();
        Review { verdict: Verdict::Refuse { error: error.code.into(), message }, converted: None }
    }

    /// The calls that would ask a person and then fail, each by its position and with its error.
    async fn rehearse(
        &self,
        calls: &[&ToolCall],
        reviews: &[Review],
        sandbox: &Arc<Sandbox>,
    ) -> Vec<(usize, SandboxError)> {
        let asks = |review: &Review| matches!(review.verdict, Verdict::Allow { ask: Some(_), .. });
        // A custom executor's commands change files that are fetched only when the next call runs.
        let Some(last) = reviews.iter().rposition(asks).filter(|_| sandbox.remote_shell().is_none()) else {
            return Vec::new();
        };
        let mut steps = Vec::new();
        for (position, (call, review)) in calls.iter().zip(reviews).enumerate().take(last + 1) {
            if let Some(entry) = self.entry(&call.name).filter(|_| !matches!(review.verdict, Verdict::Refuse { .. })) {
                let args = Value::Object(review.converted.as_ref().unwrap_or(&call.args).clone());
                steps.push((position, Arc::clone(&entry.tool), args, asks(review)));
            }
        }
        // A refusal passes neither an approval nor middleware, so it may show only what `read_file` shows unasked.
        let reading_is_free = self.entry("read_file").is_some_and(|entry| self.asks(entry).is_none());
        let mut rehearsal = Rehearsal::new(reading_is_free && self.roster.middleware.is_empty());
        let sandbox = sandbox.approved();
        let rehearsing = tokio::task::spawn_blocking(move || {
            let mut failures = Vec::new();
            for (position, tool, args, asks) in steps {
                if rehearsal.has_lost_track() {
                    break;
                }
                let failure = tool.rehearse(args, &sandbox, &mut rehearsal).err();
                failures.extend(failure.filter(|_| asks).map(|error| (position, error)));
            }
            failures
        });
        rehearsing.await.unwrap_or_default()
    }

    /// Converts arguments that a person has edited, as the model's were converted. Those of a delegation stay as they
    /// are, because the subagent takes its task from the journal.
    pub fn convert<'a>(&self, name: &str, args: &'a Args) -> Cow<'a, Args> {
        match self.entry(name) {
            Some(entry) if self.roster.runs_tools && entry.tool.reach() != Reach::Delegates => entry.convert(args),
            _ => Cow::Borrowed(args),
        }
    }

    async fn judge(&self, call: &ToolCall, args: &Args, loaded: &[String], sandbox: &Arc<Sandbox>) -> Result<Verdict> {
        if !self.roster.runs_tools {
            return Ok(Verdict::Allow { reach: Reach::Reads, ask: None, question: false, direct: true });
        }
        let name = &call.name;
        let entry = self.find(&call.name)?;
        if !loaded.contains(name) && !self.specs.iter().any(|spec| spec.name == *name) {
            let message = format!("{name} is not loaded. Load it with load_tools, and call it in your next reply.");
            return Err(SandboxError::new(ToolErrorCode::UnknownTool, message));
        }
        entry.check_available().await?;
        if let Some(why) = &call.malformed {
            return Err(SandboxError::invalid(format!(
                "The arguments could not be used: {why}. Call {name} again with one valid JSON object."
            )));
        }
        let args = entry.admit(args, sandbox)?;
        if entry.traits.client {
            return Ok(Verdict::Client);
        }
        let ask = match self.asks(entry) {
            None if !self.roster.auto_approve && meets_guard(&entry.tool, args, sandbox).await => {
                Some(DecisionKind::ALL.into())
            }
            ask => ask,
        };
        Ok(Verdict::Allow {
            reach: entry.tool.reach(),
            ask,
            question: entry.traits.question,
            direct: entry.traits.direct,
        })
    }

    /// What the call would do to a file, as a unified diff.
    pub async fn preview(&self, name: &str, args: &Args, sandbox: &Arc<Sandbox>) -> Option<String> {
        let entry = self.find(name).ok()?;
        let args = entry.admit(&self.convert(name, args), sandbox).ok()?;
        let tool = Arc::clone(&entry.tool);
        let sandbox = sandbox.approved();
        tokio::task::spawn_blocking(move || tool.preview(args, &sandbox).ok()?).await.ok()?
    }

    /// What has to be in the journal before the call runs, and is not yet.
    pub fn announce(&self, name: &str, args: &Args, context: &Context) -> Option<RemoteTask> {
        let entry = self.find(name).ok().filter(|_| self.reach(name) == Some(Reach::Repeatable))?;
        entry.tool.announce(&entry.admit(&self.convert(name, args), &context.sandbox).ok()?, context)
    }

    /// Checks the call again, since a person may have edited it, and runs it. Its tool need not still be loaded.
    pub async fn run(&self, name: &str, args: &Args, mut context: Context) -> Output {
        if context.approved || self.roster.auto_approve {
            context.sandbox = context.sandbox.approved();
        }
        let sandbox = Arc::clone(&context.sandbox);
        let call_id = context.call_id.clone();
        let middleware = Hooks::of(&self.roster.middleware);
        let cancel = context.cancel.clone();
        // Set once the call starts, where there is middleware to see its result.
        let mut started = None;
        let attempt = async {
            if !self.roster.runs_tools {
                return Ok(Output::text(json!({"name": name, "args": args}).to_string()));
            }
            let entry = self.find(name)?;
            entry.check_available().await?;
            let args = entry.admit(&self.convert(name, args), &sandbox)?;
            let mut request = None;
            if let Some(middleware) = middleware {
                let scope = context.scope.clone();
                let args = args.as_object().cloned().unwrap_or_default();
                let request = request.insert(ToolRequest { scope, id: call_id.clone(), name: name.into(), args });
                hooks::before(middleware, request, &cancel).await?;
            }
            if cancel.is_cancelled() {
                return Err(SandboxError::new(ToolErrorCode::Cancelled, "The call was cancelled before it started."));
            }
            started = request;
            entry.tool.run(args, context).await
        };
        let mut output = match AssertUnwindSafe(attempt).catch_unwind().await {
            Ok(result) => result.unwrap_or_else(Output::from),
            Err(_) => Output::crashed(),
        };
        if output.error.is_some() {
            for block in &mut output.content {
                if let Block::Text(text) = block {
                    *text = sandbox.hide_host_paths(text);
                }
            }
        }
        match started.filter(|_| output.delegate.is_none()) {
            Some(request) => self.conclude(request, output, sandbox, &cancel).await,
            None => oversize::bound(output, self.roster.result_bytes, sandbox, call_id).await,
        }
    }

    /// Passes a result through the middleware, and bounds it. That of a delegation comes here once its subagent ends.
    pub async fn conclude(
        &self,
        call: ToolRequest,
        mut output: Output,
        sandbox: Arc<Sandbox>,
        cancel: &CancellationToken,
    ) -> Output {
        if let Some(middleware) = Hooks::of(&self.roster.middleware) {
            output = hooks::after(middleware, &call, output, cancel).await;
        }
        oversize::bound(output, self.roster.result_bytes, sandbox, call.id).await
    }

    pub fn reach(&self, name: &str) -> Option<Reach> {
        let entry = self.entry(name)?;
        Some(if self.roster.runs_tools { entry.tool.reach() } else { Reach::Reads })
    }

    /// A digest of a tool's schema, command and network, if there is such a tool. That of a built-in one is empty, so
    /// that an upgrade never changes it.
    pub fn definition(&self, name: &str) -> Option<String> {
        self.entry(name).map(Entry::digest)
    }

    pub async fn list(&self) -> Vec<Listed> {
        let entries: Vec<&Entry> = self.roster.entries().collect();
        let lacking = lacking_of(&entries).await;
        let listed = entries.into_iter().zip(lacking).enumerate().map(|(position, (entry, lacking))| Listed {
            spec: entry.spec.clone(),
            attached: position < self.specs.len(),
            tags: entry.traits.tags.clone(),
            ask: self.asks(entry),
            lacking,
        });
        listed.collect()
    }

    /// Apart from `interrupt` rules.
    fn asks(&self, entry: &Entry) -> Option<Vec<DecisionKind>> {
        let of_execute = self.roster.approvals.get("execute").filter(|_| entry.traits.asks_as_execute);
        match self.roster.approvals.get(&entry.spec.name).or(of_execute) {
            _ if entry.traits.question => Some(vec![DecisionKind::Reject, DecisionKind::Respond]),
            _ if self.roster.auto_approve => None,
            Some(decisions) => (!decisions.is_empty()).then(|| decisions.clone()),
            None => entry.traits.asks.then(|| DecisionKind::ALL.into()),
        }
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        self.roster.entries().find(|entry| entry.spec.name == name)
    }

    fn find(&self, name: &str) -> Result<&Entry> {
        self.entry(name).ok_or_else(|| {
            let name = oversize::shorten(name, 100);
            let hint = catalog::hint(&name, self.roster.entries());
            let names: Vec<&str> = self.specs.iter().map(|spec| spec.name.as_str()).collect();
            let message = format!("There is no tool named {name:?}.{hint} The tools are: {}.", names.join(", "));
            SandboxError::new(ToolErrorCode::UnknownTool, message)
        })
    }
}

/// A call that is going to fail meets none. Should it come to one after all, it is refused there.
async fn meets_guard(tool: &Arc<dyn Tool>, args: Value, sandbox: &Arc<Sandbox>) -> bool {
    if !sandbox.permissions().interrupts() {
        return false;
    }
    let tool = Arc::clone(tool);
    let sandbox = sandbox.approved();
    tokio::task::spawn_blocking(move || tool.meets_guard(args, &sandbox).unwrap_or(false)).await.unwrap_or(true)
}
