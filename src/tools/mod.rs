//! The door to tools.
//!
//! Every call passes [`Toolbox`], which validates it against the schema, applies policy, runs it, bounds the result and
//! strips host paths from errors. A call that fails is an [`Output`] that the model can act on.

mod delete;
mod diff;
mod document;
mod download;
mod edit;
mod execute;
mod glob;
mod grep;
mod image;
mod ls;
mod oversize;
mod read;
mod scan;
mod schema;
#[cfg(test)]
mod tests;
mod todos;
mod tool;
mod write;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::Value;

pub use self::image::image_block;
use crate::agent::SandboxConfig;
use crate::protocol::{Args, Block, DecisionKind, ToolCall, ToolError, ToolErrorCode, ToolSpec};
use crate::sandbox::{Sandbox, SandboxError};
use schema::Schema;
pub use tool::{Context, Output, Touched};
use tool::{Result, Tool};

pub struct Options {
    /// Without it, the only tool is `write_todos`.
    pub deep_agent: bool,
    /// Without it, there is no `execute`.
    pub shell: Option<SandboxConfig>,
    /// The tools that ask a person, with the decisions that each allows.
    pub approvals: BTreeMap<String, Vec<DecisionKind>>,
    /// Nothing asks, and so `interrupt` rules allow.
    pub auto_approve: bool,
    pub sees_images: bool,
    pub context_window: Option<u32>,
}

/// What is to become of a call.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Refuse {
        error: ToolError,
        message: String,
    },
    Allow {
        /// Whether it may overlap other calls, and run again after a crash.
        reads_only: bool,
        /// The decisions open to the person who has to be asked first.
        ask: Option<Vec<DecisionKind>>,
    },
}

/// The tools of one agent.
pub struct Toolbox {
    specs: Vec<ToolSpec>,
    /// In the order of `specs`.
    tools: Vec<(Arc<dyn Tool>, Schema)>,
    approvals: BTreeMap<String, Vec<DecisionKind>>,
    auto_approve: bool,
    result_bytes: usize,
}

impl Toolbox {
    pub fn new(options: Options) -> Self {
        let result_bytes = oversize::limit(options.context_window);
        let mut tools: Vec<Arc<dyn Tool>> = Vec::new();
        if options.deep_agent {
            tools.extend::<[Arc<dyn Tool>; _]>([
                Arc::new(ls::Ls),
                Arc::new(read::ReadFile { result_bytes, sees_images: options.sees_images }),
                Arc::new(write::WriteFile),
                Arc::new(edit::EditFile),
                Arc::new(delete::Delete),
                Arc::new(glob::Glob),
                Arc::new(grep::Grep),
                Arc::new(download::DownloadFiles),
            ]);
            if let Some(config) = options.shell {
                tools.push(Arc::new(execute::Execute { timeout: config.timeout, max_timeout: config.max_timeout }));
            }
        }
        tools.push(Arc::new(todos::WriteTodos));
        Self {
            specs: tools.iter().map(|tool| tool.spec()).collect(),
            tools: tools.into_iter().map(|tool| (tool, Schema::default())).collect(),
            approvals: options.approvals,
            auto_approve: options.auto_approve,
            result_bytes,
        }
    }

    /// Always in the same order, so that a provider's prompt cache hits.
    pub fn specs(&self) -> &[ToolSpec] {
        &self.specs
    }

    /// Judges a call, so that nobody is asked to approve one that cannot run. Only `interrupt` rules make it do I/O.
    pub async fn review(&self, call: &ToolCall, sandbox: &Arc<Sandbox>) -> Verdict {
        let admitted = match &call.malformed {
            Some(why) => self.position(&call.name).and(Err(SandboxError::invalid(format!(
                "The arguments could not be used: {why}. Call {} again with one valid JSON object.",
                call.name
            )))),
            None => self.admit(&call.name, &call.args, sandbox),
        };
        match admitted {
            Ok((tool, args)) => {
                let ask = match self.approvals.get(&call.name) {
                    _ if self.auto_approve => None,
                    Some(decisions) => Some(decisions.clone()),
                    None => meets_guard(tool, args, sandbox).await.then(|| DecisionKind::ALL.into()),
                };
                Verdict::Allow { reads_only: tool.reads_only(), ask }
            }
            Err(SandboxError { code, message }) => {
                let message = oversize::shorten(&sandbox.hide_host_paths(&message), self.result_bytes).into_owned();
                Verdict::Refuse { error: code.into(), message }
            }
        }
    }

    /// What the call would do to a file, as a unified diff. There is none for a call that would fail.
    pub async fn preview(&self, name: &str, args: &Args, sandbox: &Arc<Sandbox>) -> Option<String> {
        let (tool, args) = self.admit(name, args, sandbox).ok()?;
        let (tool, sandbox) = (Arc::clone(tool), sandbox.approved());
        tokio::task::spawn_blocking(move || tool.preview(args, &sandbox).ok()?).await.ok()?
    }

    /// Checks the call again, since a person may have edited it, and runs it.
    pub async fn run(&self, name: &str, args: &Args, mut context: Context) -> Output {
        if context.approved || self.auto_approve {
            context.sandbox = context.sandbox.approved();
        }
        let (sandbox, call_id) = (Arc::clone(&context.sandbox), context.call_id.clone());
        let attempt = async {
            let (tool, args) = self.admit(name, args, &sandbox)?;
            if context.cancel.is_cancelled() {
                return Err(SandboxError::new(ToolErrorCode::Cancelled, "The call was cancelled before it started."));
            }
            tool.run(args, context).await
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
        oversize::bound(output, self.result_bytes, sandbox, call_id).await
    }

    fn admit(&self, name: &str, args: &Args, sandbox: &Sandbox) -> Result<(&Arc<dyn Tool>, Value)> {
        let position = self.position(name)?;
        let (tool, schema) = &self.tools[position];
        let args = schema.validate(&self.specs[position], args)?;
        tool.check(&args, sandbox)?;
        Ok((tool, args))
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.specs.iter().position(|spec| spec.name == name).ok_or_else(|| {
            let name = oversize::shorten(name, 100);
            let names: Vec<&str> = self.specs.iter().map(|spec| spec.name.as_str()).collect();
            let scored = names.iter().map(|known| (strsim::jaro_winkler(&name.to_lowercase(), known), known));
            let nearest = scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0));
            let hint = nearest.map(|(_, known)| format!(" Did you mean {known}?")).unwrap_or_default();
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
    let (tool, sandbox) = (Arc::clone(tool), sandbox.approved());
    tokio::task::spawn_blocking(move || tool.meets_guard(args, &sandbox).unwrap_or(false)).await.unwrap_or(true)
}
