//! A closure as a tool.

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

type Function = dyn Fn(Value, Scope) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

/// A tool that runs in your process, outside the sandbox.
///
/// A call that a crash cuts is never run again, unless the tool is [`read_only`](Self::read_only). A cancel drops its
/// future.
#[derive(Clone)]
pub struct Tool {
    pub(crate) spec: ToolSpec,
    pub(crate) function: Arc<Function>,
    pub(crate) tags: Vec<String>,
    pub(crate) approval: bool,
    pub(crate) read_only: bool,
    pub(crate) return_direct: bool,
    pub(crate) on_demand: bool,
}

impl Tool {
    /// The parameters' schema is derived from `A`, with its doc comments. Text goes to the model as it is, any other
    /// result as JSON, and an error as an `error` result.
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
        // Some providers follow no `$ref`.
        let settings = SchemaSettings::draft2020_12().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
        let mut parameters = settings.into_generator().into_root_schema_for::<A>();
        parameters.remove("title");
        // Some refuse an object that lists none.
        parameters.ensure_object().entry("properties").or_insert_with(|| Value::Object(Default::default()));
        let call = move |args: Value, scope| {
            let running = serde_json::from_value(args).map(|args| function(args, scope));
            async move {
                let result = serde_json::to_value(running?.await?)?;
                Ok(if let Value::String(text) = result { text } else { result.to_string() })
            }
            .boxed()
        };
        let spec = ToolSpec { name: name.into(), description: description.into(), parameters: parameters.into() };
        let (tags, approval, read_only, return_direct, on_demand) = Default::default();
        Self { spec, function: Arc::new(call), tags, approval, read_only, return_direct, on_demand }
    }

    /// Each call waits for a decision, unless the agent's `interrupt_on` or `auto_approve` says otherwise.
    pub fn needs_approval(self) -> Self {
        Self { approval: true, ..self }
    }

    /// It changes nothing, so its calls may overlap, and run again after a crash.
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// Its result is the agent's answer, where all calls of the reply are to such tools and succeed.
    pub fn return_direct(self) -> Self {
        Self { return_direct: true, ..self }
    }

    /// It lies in the catalog until the model loads it.
    pub fn on_demand(self) -> Self {
        Self { on_demand: true, ..self }
    }

    /// Adds a word by which `search_tools` finds it, and a registry selects it.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tool").field("name", &self.spec.name).finish_non_exhaustive()
    }
}
