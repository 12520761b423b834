//! Decides for each call of a reply whether it runs, asks a person, or is refused.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use super::{ToolCallReview, ToolCallVerdict, ToolExecutor};
use crate::agent::{NetworkAllowList, PROCESS, ToolReviewers};
use crate::core::protocol::{DecisionKind, ToolArgs, ToolCall, ToolErrorCode};
use crate::sandbox::{Sandbox, SandboxError};
use crate::tools::dry_run::DryRun;
use crate::tools::handler::{Result, ToolEffectScope, ToolHandler};
use crate::tools::lasting_writes::{self, LastingWrite};
use crate::tools::middleware::HookApproval;
use crate::tools::registered_tool::RegisteredTool;
use crate::tools::result_limit;

/// A call that takes part in the dry run of a reply.
struct DryRunCall {
    /// The call's position in the reply.
    position: usize,
    handler: Arc<dyn ToolHandler>,
    args: Value,
    needs_approval: bool,
}

impl ToolExecutor {
    /// Reviews the calls of one reply in order, so that nobody is asked to approve a call that cannot work.
    ///
    /// This does I/O only for calls that need an approval, for `interrupt` rules, for requirements that have not yet
    /// been met, and for hooks.
    pub async fn review_reply(
        &self,
        calls: &[&ToolCall],
        loaded: &[String],
        sandbox: &Arc<Sandbox>,
    ) -> Vec<ToolCallReview> {
        let mut reviews = Vec::new();
        for call in calls {
            let args = match self.registry.get(&call.name) {
                Some(tool) if self.registry.runs_tools => tool.convert_arguments(&call.args),
                _ => Cow::Borrowed(&call.args),
            };
            let review = match (self.decide(call, &args, loaded, sandbox).await, args) {
                (Ok(review), Cow::Owned(converted)) => ToolCallReview { converted: Some(converted), ..review },
                (Ok(review), Cow::Borrowed(_)) => review,
                (Err(error), _) => self.refusal(&error, sandbox),
            };
            reviews.push(review);
        }
        for (position, error) in self.dry_run(calls, &reviews, sandbox).await {
            reviews[position] = self.refusal(&error, sandbox);
        }
        reviews
    }

    /// Reviews a reply that has one call.
    #[cfg(test)]
    pub async fn review(&self, call: &ToolCall, loaded: &[String], sandbox: &Arc<Sandbox>) -> ToolCallVerdict {
        self.review_reply(&[call], loaded, sandbox).await.remove(0).verdict
    }

    /// Decides what should happen to one call, without regard to the other calls of its reply.
    async fn decide(
        &self,
        call: &ToolCall,
        args: &ToolArgs,
        loaded: &[String],
        sandbox: &Arc<Sandbox>,
    ) -> Result<ToolCallReview> {
        if !self.registry.runs_tools {
            return Ok(ToolCallReview::from(ToolCallVerdict::Allow {
                effect_scope: ToolEffectScope::ReadOnly,
                allowed_decisions: None,
                is_question: false,
                return_direct: true,
            }));
        }
        let name = &call.name;
        let tool = self.require_tool(name)?;
        if !loaded.contains(name) && !self.attached_specs.iter().any(|spec| spec.name == *name) {
            let message = format!("{name} is not loaded. Load it with load_tools, and call it in your next reply.");
            return Err(SandboxError::new(ToolErrorCode::UnknownTool, message));
        }
        if !self.is_replayed(call) {
            tool.check_available().await?;
        }
        if let Some(reason) = &call.malformed {
            return Err(SandboxError::invalid(format!(
                "The arguments could not be used: {reason}. Call {name} again with one valid JSON object."
            )));
        }
        let args = tool.validate_arguments(args, sandbox)?;
        let HookApproval { is_allowed, reason_to_ask } = self.middleware.judge(&call.id, name, &args).await?;
        if tool.attributes.runs_on_client {
            let Some(reason) = reason_to_ask else { return Ok(ToolCallVerdict::Client.into()) };
            let message = format!("A hook wants this call approved, which a tool of the app cannot be: {reason}");
            return Err(SandboxError::new(ToolErrorCode::PolicyDenied, message));
        }
        let execute = if tool.handler.acts_as_command(&args) { self.registry.get("execute") } else { None };
        let mut decisions = execute.into_iter().chain([tool]).find_map(|tool| self.registry.approval_decisions(tool));
        let lasting_write = self.lasting_write(tool, &args, sandbox).await;
        if lasting_write == Some(LastingWrite::Store) && !self.registry.is_exempt(tool) {
            decisions.get_or_insert_with(DecisionKind::all);
        }
        let reviewers = self.reviewers_of_call(tool, &args)?;
        if let Some(reviewers) = &reviewers {
            decisions = Some(reviewers.allowed_among(decisions.as_deref()));
        }
        // A question has no result unless it is asked, so no hook lifts it. Nor does a hook stand in for reviewers.
        let lifted = decisions.take_if(|_| is_allowed && !tool.attributes.is_question && reviewers.is_none());
        if decisions.is_none()
            && (reason_to_ask.is_some()
                || lasting_write == Some(LastingWrite::HostFolder)
                || !self.registry.auto_approve && hits_interrupt_rule(&tool.handler, args, sandbox).await)
        {
            decisions = Some(lifted.unwrap_or_else(DecisionKind::all));
        }
        let verdict = ToolCallVerdict::Allow {
            effect_scope: execute.unwrap_or(tool).handler.effect_scope(),
            allowed_decisions: decisions,
            is_question: tool.attributes.is_question,
            return_direct: tool.attributes.return_direct,
        };
        // A test has no users, so its recorded decisions stand in for the reviewers.
        let reviewers = reviewers.filter(|_| self.registry.replay.is_none());
        let reviewers = reviewers.map(|reviewers| reviewers.groups).unwrap_or_default();
        Ok(ToolCallReview { verdict, converted: None, reason_to_ask, reviewers })
    }

    /// Returns whether a test answers the call from its record.
    fn is_replayed(&self, call: &ToolCall) -> bool {
        self.registry.replay.as_ref().is_some_and(|replay| replay.answers(&call.id, &call.name, &call.args))
    }

    /// Returns where a call would write outside the thread, under `review: effects`.
    async fn lasting_write(&self, tool: &RegisteredTool, args: &Value, sandbox: &Arc<Sandbox>) -> Option<LastingWrite> {
        let stores = self.registry.guarded_stores.as_deref()?;
        let access = tool.handler.file_access(args.as_object()?, sandbox);
        let is_command = tool.handler.command_network(sandbox).is_some() || tool.handler.acts_as_command(args);
        lasting_writes::find(access, is_command, stores, sandbox).await
    }

    /// Returns the hosts that the command of a call may reach, or `None` if the tool starts no command.
    pub fn command_network<'a>(&'a self, name: &str, sandbox: &'a Sandbox) -> Option<&'a NetworkAllowList> {
        self.registry.get(name).filter(|_| self.registry.runs_tools)?.handler.command_network(sandbox)
    }

    /// Returns whether a call that starts no command can still do whatever a command can.
    pub fn acts_as_command(&self, name: &str, args: &ToolArgs) -> bool {
        // The arguments of other tools can be large, and are not copied.
        let tool = self.registry.get(name).filter(|_| name == PROCESS);
        tool.is_some_and(|tool| tool.handler.acts_as_command(&Value::Object(args.clone())))
    }

    /// Returns who decides on a call, unless that is the thread's owner. A call that acts as a command needs a reviewer
    /// of both its own tool and `execute`.
    pub(super) fn reviewers_of_call(&self, tool: &RegisteredTool, args: &Value) -> Result<Option<ToolReviewers>> {
        let execute = self.registry.get("execute").filter(|_| tool.handler.acts_as_command(args));
        let own = self.registry.reviewers(tool);
        let Some(of_execute) = execute.and_then(|execute| self.registry.reviewers(execute)) else {
            return Ok(own.cloned());
        };
        let reviewers = of_execute.narrowed_by(own.unwrap_or(of_execute)).ok_or_else(|| {
            let message =
                format!("This call acts as a command, and no group reviews both {} and execute.", tool.spec.name);
            SandboxError::new(ToolErrorCode::PolicyDenied, message)
        })?;
        Ok(Some(reviewers))
    }

    /// Fails if a person has edited a call into one that others must decide on. `asked` are the groups that were asked
    /// about the call, of which there are none if the thread's owner was.
    pub fn check_reviewers_of_edit(&self, name: &str, args: &ToolArgs, asked: &[String]) -> Result<()> {
        let Some(tool) = self.registry.get(name).filter(|_| self.registry.replay.is_none()) else { return Ok(()) };
        let Some(needed) = self.reviewers_of_call(tool, &Value::Object(args.clone()))? else { return Ok(()) };
        if !asked.is_empty() && asked.iter().all(|group| needed.groups.contains(group)) {
            return Ok(());
        }
        let message =
            "The edited call did not run, because it needs reviewers who have not seen it. Make it as a new call.";
        Err(SandboxError::new(ToolErrorCode::PolicyDenied, message))
    }

    /// Has the hooks judge arguments that a person has edited, and fails if a hook denies them. A hook that asks is
    /// satisfied, since that person has approved these very arguments.
    pub async fn judge_edit(&self, call_id: &str, name: &str, args: &ToolArgs, sandbox: &Sandbox) -> Result<()> {
        if self.middleware.chain().is_none() {
            return Ok(());
        }
        let judging = async {
            let args = self.require_tool(name)?.validate_arguments(&self.convert_arguments(name, args), sandbox)?;
            self.middleware.judge(call_id, name, &args).await
        };
        judging.await.map(drop).map_err(|error| SandboxError::new(error.code, self.refusal_text(&error, sandbox)))
    }

    fn refusal(&self, error: &SandboxError, sandbox: &Sandbox) -> ToolCallReview {
        ToolCallVerdict::Refuse { error: error.code.into(), message: self.refusal_text(error, sandbox) }.into()
    }

    fn refusal_text(&self, error: &SandboxError, sandbox: &Sandbox) -> String {
        result_limit::shorten(&sandbox.hide_host_paths(&error.message), self.registry.max_result_bytes).into_owned()
    }

    /// Returns the position and the error of each call that would fail after a person had approved it.
    async fn dry_run(
        &self,
        calls: &[&ToolCall],
        reviews: &[ToolCallReview],
        sandbox: &Arc<Sandbox>,
    ) -> Vec<(usize, SandboxError)> {
        // A custom executor's commands change files that are fetched only when the next call runs.
        if sandbox.remote_shell().is_some() || calls.iter().any(|call| self.is_replayed(call)) {
            return Vec::new();
        }
        let Some(last_to_approve) = reviews.iter().rposition(ToolCallReview::needs_approval) else {
            return Vec::new();
        };
        let mut dry_run_calls = Vec::new();
        for (position, (call, review)) in calls.iter().zip(reviews).enumerate().take(last_to_approve + 1) {
            if !matches!(review.verdict, ToolCallVerdict::Refuse { .. })
                && let Some(tool) = self.registry.get(&call.name)
            {
                dry_run_calls.push(DryRunCall {
                    position,
                    handler: Arc::clone(&tool.handler),
                    args: Value::Object(review.converted.as_ref().unwrap_or(&call.args).clone()),
                    needs_approval: review.needs_approval(),
                });
            }
        }
        // A refusal passes through neither an approval nor middleware. It may therefore reveal only what `read_file`
        // would show without them.
        let read_file = self.registry.get("read_file");
        let reads_without_approval = read_file.is_some_and(|tool| self.registry.approval_decisions(tool).is_none());
        let mut dry_run = DryRun::new(reads_without_approval && self.middleware.chain().is_none());
        let sandbox = sandbox.approved();
        let task = tokio::task::spawn_blocking(move || {
            let mut failures = Vec::new();
            for call in dry_run_calls {
                if dry_run.is_abandoned() {
                    break;
                }
                if let Err(error) = call.handler.dry_run(call.args, &sandbox, &mut dry_run)
                    && call.needs_approval
                {
                    failures.push((call.position, error));
                }
            }
            failures
        });
        task.await.unwrap_or_default()
    }
}

/// Returns whether the call would reach a path that an `interrupt` rule guards. A call that is going to fail counts as
/// reaching no such path. If it reaches one after all, the sandbox refuses it there.
pub(super) async fn hits_interrupt_rule(handler: &Arc<dyn ToolHandler>, args: Value, sandbox: &Arc<Sandbox>) -> bool {
    if !sandbox.permissions().interrupts() {
        return false;
    }
    let handler = Arc::clone(handler);
    let sandbox = sandbox.approved();
    let task = tokio::task::spawn_blocking(move || handler.hits_interrupt_rule(args, &sandbox).unwrap_or(false));
    task.await.unwrap_or(true)
}
