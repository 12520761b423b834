//! Hooks that run your code before and after each model call and tool call, and before an agent stops.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

use super::{BoxError, ModelReply, ModelRequest, Scope};

/// Hooks around each model call and tool call, and before the agent stops. Every hook does nothing by default.
///
/// Middleware runs after the built-in steps, in the order in which it was added. Whenever a step runs again, as after a
/// retry or a crash, its hooks run again too. No hook can lift a `permissions` rule, and the tool calls that a hook
/// adds go through the same policy as the model's calls.
pub trait Middleware: Send + Sync + 'static {
    /// Runs before every request to the model, including a request for a summary. A change applies only to this
    /// request. An error fails the execution.
    fn before_model(&self, request: &mut ModelRequest) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = request;
        async { Ok(()) }
    }

    /// Runs after the reply's text has streamed, but before the reply is stored and its tool calls are checked against
    /// the policy. It does not run for summaries. A change to the reply's `usage` is not stored. An error fails the
    /// execution.
    fn after_model(&self, reply: &mut ModelReply, scope: &Scope) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (reply, scope);
        async { Ok(()) }
    }

    /// Judges a tool call before anyone is asked about it, and again if a person edits its arguments. If several hooks
    /// decide, the strictest decision wins. An error denies the call, and the model is shown the error's text.
    fn before_approval(&self, call: &ToolRequest) -> impl Future<Output = Result<ToolDecision, BoxError>> + Send {
        let _ = call;
        async { Ok(ToolDecision::Abstain) }
    }

    /// Runs before a tool call. The call has already passed the policy and any approval, which is why this hook cannot
    /// change the arguments. An error refuses the call, and the model is shown the error's text.
    fn before_tool(&self, call: &ToolRequest) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = call;
        async { Ok(()) }
    }

    /// Runs after a tool call, before its result is cut to the size limit and stored. An error replaces the result.
    fn after_tool(
        &self,
        call: &ToolRequest,
        output: &mut ToolOutput,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (call, output);
        async { Ok(()) }
    }

    /// Checks the agent's answer, once that is stored. An error's text goes to the model as a user's message, and the
    /// model goes on. After five such rounds, the execution fails with `check_failed`. This does not run for the
    /// built-in `general-purpose` subagent.
    fn before_stop(&self, output: &str, scope: &Scope) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (output, scope);
        async { Ok(()) }
    }
}

/// What [`Middleware::before_approval`] decides about a call, from the mildest decision to the strictest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolDecision {
    /// The agent's settings decide whether a person is asked.
    #[default]
    Abstain,
    /// Nobody is asked, unless a `permissions` rule requires it.
    Allow,
    /// A person is asked, even under `auto_approve`, and is shown this reason.
    Ask(String),
    /// The call does not run, and the model is shown this reason.
    Deny(String),
}

/// A tool call that is about to run, or has run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolRequest {
    /// The thread, the execution and the agent that the call belongs to.
    pub scope: Scope,
    /// The id of the call.
    pub id: String,
    /// The name of the tool.
    pub name: String,
    /// The arguments that the call runs with, after any edit by a person.
    pub args: Map<String, Value>,
}

/// The result of a tool call. Any images in the result are left unchanged.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolOutput {
    /// The text that the model will read.
    pub text: String,
    /// Whether the call failed.
    pub is_error: bool,
}

/// Runs an agent's middleware in order, and stops at the first error. A panic counts as an error.
#[derive(Clone, Copy)]
pub(crate) struct MiddlewareChain<'a>(&'a [Arc<dyn DynMiddleware>]);

impl<'a> MiddlewareChain<'a> {
    pub fn new(middleware: &'a [Arc<dyn DynMiddleware>]) -> Self {
        Self(middleware)
    }

    /// Returns `None` if there is no middleware, so that the caller can skip preparing the hooks' arguments.
    pub fn if_any(middleware: &'a [Arc<dyn DynMiddleware>]) -> Option<Self> {
        (!middleware.is_empty()).then_some(Self(middleware))
    }

    pub async fn before_model(self, request: &mut ModelRequest) -> Result<(), String> {
        for middleware in self.0 {
            run_hook(async { middleware.before_model(request).await }).await?;
        }
        Ok(())
    }

    pub async fn after_model(self, reply: &mut ModelReply, scope: &Scope) -> Result<(), String> {
        for middleware in self.0 {
            run_hook(async { middleware.after_model(reply, scope).await }).await?;
        }
        Ok(())
    }

    /// Returns the strictest decision. If several hooks ask, their reasons are joined.
    pub async fn before_approval(self, call: &ToolRequest) -> ToolDecision {
        let mut strictest = ToolDecision::Abstain;
        for middleware in self.0 {
            let decision = run_hook(async { middleware.before_approval(call).await }).await;
            strictest = match (strictest, decision.unwrap_or_else(ToolDecision::Deny)) {
                (_, denial @ ToolDecision::Deny(_)) => return denial,
                (ToolDecision::Ask(first), ToolDecision::Ask(second)) => {
                    ToolDecision::Ask(format!("{first}\n{second}"))
                }
                (earlier @ ToolDecision::Ask(_), _) | (earlier, ToolDecision::Abstain) => earlier,
                (_, later) => later,
            };
        }
        strictest
    }

    pub async fn before_tool(self, call: &ToolRequest) -> Result<(), String> {
        for middleware in self.0 {
            run_hook(async { middleware.before_tool(call).await }).await?;
        }
        Ok(())
    }

    pub async fn after_tool(self, call: &ToolRequest, output: &mut ToolOutput) -> Result<(), String> {
        for middleware in self.0 {
            run_hook(async { middleware.after_tool(call, output).await }).await?;
        }
        Ok(())
    }

    pub async fn before_stop(self, output: &str, scope: &Scope) -> Result<(), String> {
        for middleware in self.0 {
            run_hook(async { middleware.before_stop(output, scope).await }).await?;
        }
        Ok(())
    }
}

/// Awaits a hook, and turns its error or its panic into a message.
async fn run_hook<T>(hook: impl Future<Output = Result<T, BoxError>>) -> Result<T, String> {
    match AssertUnwindSafe(hook).catch_unwind().await {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("the middleware panicked".into()),
    }
}

type HookFuture<'a, T = ()> = BoxFuture<'a, Result<T, BoxError>>;

/// A [`Middleware`] that can be used as a trait object.
pub(crate) trait DynMiddleware: Send + Sync {
    fn before_model<'a>(&'a self, request: &'a mut ModelRequest) -> HookFuture<'a>;
    fn after_model<'a>(&'a self, reply: &'a mut ModelReply, scope: &'a Scope) -> HookFuture<'a>;
    fn before_approval<'a>(&'a self, call: &'a ToolRequest) -> HookFuture<'a, ToolDecision>;
    fn before_tool<'a>(&'a self, call: &'a ToolRequest) -> HookFuture<'a>;
    fn after_tool<'a>(&'a self, call: &'a ToolRequest, output: &'a mut ToolOutput) -> HookFuture<'a>;
    fn before_stop<'a>(&'a self, output: &'a str, scope: &'a Scope) -> HookFuture<'a>;
}

impl<M: Middleware> DynMiddleware for M {
    fn before_model<'a>(&'a self, request: &'a mut ModelRequest) -> HookFuture<'a> {
        Box::pin(Middleware::before_model(self, request))
    }

    fn after_model<'a>(&'a self, reply: &'a mut ModelReply, scope: &'a Scope) -> HookFuture<'a> {
        Box::pin(Middleware::after_model(self, reply, scope))
    }

    fn before_approval<'a>(&'a self, call: &'a ToolRequest) -> HookFuture<'a, ToolDecision> {
        Box::pin(Middleware::before_approval(self, call))
    }

    fn before_tool<'a>(&'a self, call: &'a ToolRequest) -> HookFuture<'a> {
        Box::pin(Middleware::before_tool(self, call))
    }

    fn after_tool<'a>(&'a self, call: &'a ToolRequest, output: &'a mut ToolOutput) -> HookFuture<'a> {
        Box::pin(Middleware::after_tool(self, call, output))
    }

    fn before_stop<'a>(&'a self, output: &'a str, scope: &'a Scope) -> HookFuture<'a> {
        Box::pin(Middleware::before_stop(self, output, scope))
    }
}
