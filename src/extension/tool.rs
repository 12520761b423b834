//! Turns an async closure into a tool.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{BoxError, Scope};
use crate::core::protocol::ToolSpec;

type ToolFunction = dyn Fn(Value, Scope) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

/// A tool that runs in your process, outside the sandbox.
///
/// A call that is interrupted by a crash is never run again, unless the tool is [`read_only`](Self::read_only) or
/// [`idempotent`](Self::idempotent). On a cancel, Holdfast drops the call's future.
#[derive(Clone)]
pub struct Tool {
    pub(crate) spec: ToolSpec,
    pub(crate) function: Arc<ToolFunction>,
    pub(crate) tags: Vec<String>,
    pub(crate) needs_approval: bool,
    pub(crate) read_only: bool,
    pub(crate) idempotent: bool,
    pub(crate) return_direct: bool,
    pub(crate) on_demand: bool,
}

impl Tool {
    /// Creates a tool from an async function.
    ///
    /// The schema of the parameters is derived from `A`, and includes its doc comments. If the function returns text,
    /// the model receives that text unchanged. Any other value is sent as JSON, and an error is sent as an `error`
    /// result.
    pub fn new<A, R, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(A, Scope) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: Serialize,
        F: Future<Output = Result<R, BoxError>> + Send + 'static,
    {
        let call = move |args: Value, scope| {
            let running = serde_json::from_value(args).map(|args| function(args, scope));
            async move {
                let result = serde_json::to_value(running?.await?)?;
                Ok(if let Value::String(text) = result { text } else { result.to_string() })
            }
            .boxed()
        };
        let spec = ToolSpec { name: name.into(), description: description.into(), parameters: parameter_schema::<A>() };
        Self {
            spec,
            function: Arc::new(call),
            tags: Vec::new(),
            needs_approval: false,
            read_only: false,
            idempotent: false,
            return_direct: false,
            on_demand: false,
        }
    }

    /// Makes each call wait for a person's decision, unless the agent's `interrupt_on` or `auto_approve` says
    /// otherwise.
    pub fn needs_approval(self) -> Self {
        Self { needs_approval: true, ..self }
    }

    /// Declares that the tool changes nothing. Its calls may then run concurrently, and may run again after a crash.
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// Declares that a call takes effect once however often it runs with the same [`Scope::call_id`]. It then runs again
    /// after a crash.
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }

    /// Makes the tool's result the agent's answer. This applies only if all calls in the model's reply are to such
    /// tools, and all of them succeed.
    pub fn return_direct(self) -> Self {
        Self { return_direct: true, ..self }
    }

    /// Keeps the tool in the catalog, and out of requests, until the model loads it.
    pub fn on_demand(self) -> Self {
        Self { on_demand: true, ..self }
    }

    /// Adds a tag, by which `search_tools` can find the tool and a registry can select it.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }
}

/// Derives the JSON Schema of a tool's parameters, in a form that every provider accepts.
fn parameter_schema<A: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    // Some providers do not resolve `$ref`.
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = settings.into_generator().into_root_schema_for::<A>();
    schema.remove("title");
    // Some providers refuse an object schema that has no `properties`.
    schema.ensure_object().entry("properties").or_insert_with(|| Value::Object(Default::default()));
    schema.into()
}

impl fmt::Debug for Tool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tool").field("name", &self.spec.name).finish_non_exhaustive()
    }
}
