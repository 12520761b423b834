//! A tool's handler, together with everything that the executor needs to know about the tool.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::arguments;
use super::handler::{Result, ToolHandler};
use super::schema::ArgumentValidator;
use crate::agent::{self, ToolRequirements};
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec};
use crate::sandbox::{Sandbox, SandboxError};

const DIGEST_CHARS: usize = 16;

/// A tool as the registry holds it.
pub(super) struct RegisteredTool {
    pub spec: ToolSpec,
    pub handler: Arc<dyn ToolHandler>,
    pub attributes: ToolAttributes,
    validator: ArgumentValidator,
    /// Once the tool's requirements have been met, they are not checked again.
    requirements_met: AtomicBool,
}

/// The properties that decide how a tool is offered, approved and run. The default describes a built-in tool.
#[derive(Default)]
pub(super) struct ToolAttributes {
    /// What the tool does with its arguments, such as its command, if the operator can change that. It goes into the
    /// digest.
    pub action: Option<Value>,
    pub tags: Vec<String>,
    pub requires: ToolRequirements,
    /// Whether the tool needs a shell that the agent does not have.
    pub lacks_shell: bool,
    /// Set if the tool needs a network that it cannot have, and says why.
    pub lacks_network: Option<String>,
    /// Whether a call needs an approval if `interrupt_on` has no rule for this tool.
    pub needs_approval_by_default: bool,
    /// If `interrupt_on` has no rule for this tool, use the rule for `execute`.
    pub inherits_execute_rule: bool,
    /// Whether a person supplies the result.
    pub is_question: bool,
    /// Whether the client supplies the result.
    pub runs_on_client: bool,
    /// Whether one of the application's workers supplies the result.
    pub runs_on_worker: bool,
    /// Whether the arguments are passed on without being validated against the schema.
    pub skips_validation: bool,
    /// Whether the result is the agent's answer.
    pub return_direct: bool,
}

impl RegisteredTool {
    pub fn new(handler: impl ToolHandler + 'static, attributes: ToolAttributes) -> Arc<Self> {
        let requirements_met = AtomicBool::new(attributes.requires == ToolRequirements::default());
        Arc::new(Self {
            spec: handler.spec(),
            handler: Arc::new(handler),
            attributes,
            validator: ArgumentValidator::default(),
            requirements_met,
        })
    }

    pub fn built_in(handler: impl ToolHandler + 'static) -> Arc<Self> {
        Self::new(handler, ToolAttributes::default())
    }

    pub fn is_built_in(&self) -> bool {
        self.attributes.action.is_none() && !self.attributes.runs_on_client
    }

    /// Converts each argument that has only one plausible meaning under the tool's schema.
    pub fn convert_arguments<'a>(&self, args: &'a ToolArgs) -> Cow<'a, ToolArgs> {
        arguments::convert(&self.spec, self.is_built_in(), args)
    }

    /// Validates the arguments, and returns them in the form that the handler takes. Does no I/O.
    pub fn validate_arguments(&self, args: &ToolArgs, sandbox: &Sandbox) -> Result<Value> {
        self.handler.check_misdirected(args)?;
        let args = if self.attributes.skips_validation {
            args.clone().into()
        } else {
            self.validator.validate(&self.spec, args)?
        };
        self.handler.check(&args, sandbox)?;
        Ok(args)
    }

    /// Returns the requirements that still have to be checked.
    fn pending_requirements(&self) -> ToolRequirements {
        if self.requirements_met.load(Ordering::Relaxed) {
            ToolRequirements::default()
        } else {
            self.attributes.requires.clone()
        }
    }

    /// Remembers whether the requirements were met, and adds a missing shell or network to the unmet requirements.
    fn record_unmet(&self, mut unmet: Vec<String>) -> Vec<String> {
        self.requirements_met.store(unmet.is_empty(), Ordering::Relaxed);
        if self.attributes.lacks_shell {
            unmet.push("It is a command, and the agent's shell is off, cannot be confined on this server, or is a custom executor.".into());
        }
        if let Some(reason) = &self.attributes.lacks_network {
            unmet.push(format!("It has a `network`, but {reason}."));
        }
        unmet
    }

    /// Fails if the tool cannot run on this server.
    pub async fn check_available(&self) -> Result<()> {
        match unmet_requirements_of_each(&[self]).await.concat().as_slice() {
            [] => Ok(()),
            unmet => Err(SandboxError::new(ToolErrorCode::Unavailable, self.unavailable_message(unmet))),
        }
    }

    /// Joins the unmet requirements into a sentence for the model.
    pub fn unavailable_message(&self, unmet: &[String]) -> String {
        let reasons: Vec<&str> = unmet.iter().map(|reason| reason.trim_end_matches('.')).collect();
        format!("{} is unavailable: {}.", self.spec.name, reasons.join("; "))
    }

    /// Returns a digest of the tool's schema and action, which is empty for a built-in tool. The order of a schema's
    /// keys makes no difference.
    pub fn digest(&self) -> String {
        let Some(action) = &self.attributes.action else { return String::new() };
        let mut definition = Value::Array(vec![self.spec.parameters.clone(), action.clone()]);
        definition.sort_all_objects();
        blake3::hash(definition.to_string().as_bytes()).to_hex()[..DIGEST_CHARS].into()
    }
}

/// Returns, for each tool in order, one sentence for each reason why it cannot run.
pub(super) async fn unmet_requirements_of_each(tools: &[&RegisteredTool]) -> Vec<Vec<String>> {
    let pending: Vec<_> = tools.iter().map(|tool| tool.pending_requirements()).collect();
    let mut unmet_by_tool = vec![Vec::new(); tools.len()];
    if pending.iter().any(|requires| *requires != ToolRequirements::default()) {
        let checked = tokio::task::spawn_blocking(move || agent::missing_requirements(&pending)).await;
        unmet_by_tool =
            checked.unwrap_or_else(|_| vec![vec!["Its requirements could not be checked.".into()]; tools.len()]);
    }
    tools.iter().zip(unmet_by_tool).map(|(tool, unmet)| tool.record_unmet(unmet)).collect()
}
