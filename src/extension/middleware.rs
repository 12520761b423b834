//! Your code around each model call and tool call.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::{Map, Value};

use super::{BoxError, ModelReply, ModelRequest, Scope};

/// Hooks that run after the built-in steps, in the order in which they were added. Each does nothing by default.
///
/// A hook runs again where its step does, as after a retry or a crash. It can narrow what the agent does, but not widen
/// it: calls that it adds are judged as the model's are.
pub trait Middleware: Send + Sync + 'static {
    /// Sees all that goes to the model, also a request for a summary. A change holds for this request alone. An error
    /// fails the execution.
    fn before_model(&self, request: &mut ModelRequest) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = request;
        async { Ok(()) }
    }

    /// Before the reply is stored and its calls are judged, but after its text has streamed. An error fails the
    /// execution. A change to its `usage` is not stored. It does not see summaries.
    fn after_model(&self, reply: &mut ModelReply, scope: &Scope) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (reply, scope);
        async { Ok(()) }
    }

    /// After the policy and any approval, which is why it cannot change the arguments. An error refuses the call, and
    /// is what the model is told.
    fn before_tool(&self, call: &ToolRequest) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = call;
        async { Ok(()) }
    }

    /// Before the result is bounded and stored. An error takes the result's place.
    fn after_tool(
        &self,
        call: &ToolRequest,
        output: &mut ToolOutput,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        let _ = (call, output);
        async { Ok(()) }
    }
}

/// A call that is about to run, or has run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolRequest {
    /// Whose call it is.
    pub scope: Scope,
    /// The id of the call.
    pub id: String,
    /// The name of the tool.
    pub name: String,
    /// Those that it runs with, after any edit by a person.
    pub args: Map<String, Value>,
}

/// What a call gave. Any images stay as they are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ToolOutput {
    /// What the model will read.
    pub text: String,
    /// Whether the call failed.
    pub is_error: bool,
}

/// An agent's middleware, run in order up to the first error. A panic counts as one.
#[derive(Clone, Copy)]
pub(crate) struct Hooks<'a>(&'a [Arc<dyn DynMiddleware>]);

impl<'a> Hooks<'a> {
    /// `None` where there is no middleware, so that nothing is prepared for it.
    pub fn of(middleware: &'a [Arc<dyn DynMiddleware>]) -> Option<Self> {
        (!middleware.is_empty()).then_some(Self(middleware))
    }

    pub async fn before_model(self, request: &mut ModelRequest) -> Result<(), String> {
        for middleware in self.0 {
            contain(async { middleware.before_model(request).await }).await?;
        }
        Ok(())
    }

    pub async fn after_model(self, reply: &mut ModelReply, scope: &Scope) -> Result<(), String> {
        for middleware in self.0 {
            contain(async { middleware.after_model(reply, scope).await }).await?;
        }
        Ok(())
    }

    pub async fn before_tool(self, call: &ToolRequest) -> Result<(), String> {
        for middleware in self.0 {
            contain(async { middleware.before_tool(call).await }).await?;
        }
        Ok(())
    }

    pub async fn after_tool(self, call: &ToolRequest, output: &mut ToolOutput) -> Result<(), String> {
        for middleware in self.0 {
            contain(async { middleware.after_tool(call, output).await }).await?;
        }
        Ok(())
    }
}

async fn contain(hook: impl Future<Output = Result<(), BoxError>>) -> Result<(), String> {
    match AssertUnwindSafe(hook).catch_unwind().await {
        Ok(verdict) => verdict.map_err(|error| error.to_string()),
        Err(_) => Err("the middleware panicked".into()),
    }
}

type Hook<'a> = BoxFuture<'a, Result<(), BoxError>>;

pub(crate) trait DynMiddleware: Send + Sync {
    fn before_model<'a>(&'a self, request: &'a mut ModelRequest) -> Hook<'a>;
    fn after_model<'a>(&'a self, reply: &'a mut ModelReply, scope: &'a Scope) -> Hook<'a>;
    fn before_tool<'a>(&'a self, call: &'a ToolRequest) -> Hook<'a>;
    fn after_tool<'a>(&'a self, call: &'a ToolRequest, output: &'a mut ToolOutput) -> Hook<'a>;
}

impl<M: Middleware> DynMiddleware for M {
    fn before_model<'a>(&'a self, request: &'a mut ModelRequest) -> Hook<'a> {
        Box::pin(Middleware::before_model(self, request))
    }

    fn after_model<'a>(&'a self, reply: &'a mut ModelReply, scope: &'a Scope) -> Hook<'a> {
        Box::pin(Middleware::after_model(self, reply, scope))
    }

    fn before_tool<'a>(&'a self, call: &'a ToolRequest) -> Hook<'a> {
        Box::pin(Middleware::before_tool(self, call))
    }

    fn after_tool<'a>(&'a self, call: &'a ToolRequest, output: &'a mut ToolOutput) -> Hook<'a> {
        Box::pin(Middleware::after_tool(self, call, output))
    }
}
