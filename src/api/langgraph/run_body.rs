//! The body in which a client asks for a run, and the checks of that body.

use serde::Deserialize;
use serde_json::{Value, json};

use super::assistant_id::{resolve_assistant, resolve_even_if_deleted};
use super::checkpoint_ref::CheckpointRef;
use super::decisions::InterruptAnswer;
use super::errors::{refuse_if_set, unsupported};
use super::input::GraphInput;
use super::run_control::MultitaskStrategy;
use super::run_request::{CheckedRunRequest, RunAction};
use super::run_settings::{RunSettings, RunnableConfig};
use crate::core::protocol::{Metadata, Owner, RequestError, ThreadId};
use crate::engine::Engine;

const END_NODE: &str = "__end__";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RunBody {
    assistant_id: Option<String>,
    /// Only a run in a batch names its thread here.
    pub thread_id: Option<ThreadId>,
    input: Value,
    command: Option<GraphCommand>,
    config: Option<RunnableConfig>,
    context: Option<Metadata>,
    metadata: Option<Metadata>,
    checkpoint: Option<CheckpointRef>,
    checkpoint_id: Option<String>,
    stream_mode: Option<StreamModeNames>,
    stream_subgraphs: Option<bool>,
    multitask_strategy: Option<MultitaskStrategy>,
    if_not_exists: Option<IfNotExists>,
    on_completion: Option<OnCompletion>,
    on_disconnect: Option<OnDisconnect>,
    after_seconds: Option<f64>,
    interrupt_before: Value,
    interrupt_after: Value,
    feedback_keys: Value,
    langsmith_tracer: Value,
    webhook: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "struct Command")]
pub struct GraphCommand {
    pub resume: Option<InterruptAnswer>,
    pub goto: Value,
    pub update: Value,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a name or a list of names")]
enum StreamModeNames {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum IfNotExists {
    Create,
    Reject,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum OnCompletion {
    #[serde(alias = "complete")]
    Delete,
    #[serde(alias = "continue")]
    Keep,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum OnDisconnect {
    Cancel,
    Continue,
}

impl RunBody {
    /// Returns the body of a run that carries out a command on a paused thread.
    pub fn of_command(
        agent: Option<String>,
        command: GraphCommand,
        config: Option<RunnableConfig>,
        metadata: Option<Metadata>,
    ) -> Self {
        Self { assistant_id: agent, command: Some(command), config, metadata, ..Self::default() }
    }

    /// Finds the agent, and refuses whatever Holdfast does not support.
    pub async fn check(self, engine: &Engine, owner: &Owner) -> Result<CheckedRunRequest, RequestError> {
        let use_interrupt_on = "to have a person approve calls, set interrupt_on in agent.yaml";
        refuse_if_set("interrupt_before", &self.interrupt_before, use_interrupt_on)?;
        refuse_if_set("interrupt_after", &self.interrupt_after, use_interrupt_on)?;
        refuse_if_set("feedback_keys", &self.feedback_keys, "it does not talk to LangSmith")?;
        refuse_if_set("langsmith_tracer", &self.langsmith_tracer, "it exports traces by OpenTelemetry")?;
        if self.after_seconds.is_some_and(|seconds| seconds != 0.0) {
            return Err(unsupported("`after_seconds`", "create the run when it is due, or use a cron"));
        }
        let assistant = self.assistant_id.ok_or_else(|| RequestError::invalid("assistant_id is needed"))?;
        let action = run_action(self.input, self.command.unwrap_or_default())?;
        let is_start = matches!(action, RunAction::Start(_));
        let assistant = if is_start {
            resolve_assistant(engine, owner, &assistant).await?
        } else {
            resolve_even_if_deleted(engine, owner, &assistant).await?
        };

        let config = self.config.unwrap_or_default();
        let checkpoint =
            self.checkpoint.unwrap_or_default().into_main_agent_id()?.or(self.checkpoint_id).or(config.checkpoint_id());
        let rules = engine.agents().run_rules(owner, assistant.agent()).await?;
        let mut defaults = RunSettings::of_assistant(&assistant.labels())?;
        // A paused execution keeps the context that it has, whatever has become of its assistant.
        if !is_start {
            defaults.keep_only_agent_settings(&rules);
        }
        let settings = RunSettings::new(config, self.context.unwrap_or_default()).over_assistant(defaults, &rules);
        settings.refuse_model_settings(&rules)?;
        let max_replies = settings.max_replies();
        let context = settings.into_context(&rules);

        let metadata = self.metadata.unwrap_or_default();
        let multitask = self.multitask_strategy.unwrap_or_default();
        let modes = match self.stream_mode {
            None => Vec::new(),
            Some(StreamModeNames::One(name)) => vec![name],
            Some(StreamModeNames::Many(names)) => names,
        };
        let kwargs = json!({"stream_mode": modes, "subgraphs": self.stream_subgraphs.unwrap_or_default()});
        let labels = [("metadata", json!(metadata)), ("multitask_strategy", json!(multitask)), ("kwargs", kwargs)];
        Ok(CheckedRunRequest {
            action,
            agent: assistant.agent().to_owned(),
            graph_id: assistant.graph_id().to_owned(),
            context: (!context.is_empty()).then_some(context),
            metadata,
            checkpoint,
            multitask,
            creates_thread: self.if_not_exists == Some(IfNotExists::Create),
            keeps_thread: self.on_completion == Some(OnCompletion::Keep),
            labels: labels.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            webhook: self.webhook.filter(|given| !given.is_empty()),
            max_replies,
            cancels_on_disconnect: self.on_disconnect == Some(OnDisconnect::Cancel),
        })
    }
}

fn run_action(input: Value, command: GraphCommand) -> Result<RunAction, RequestError> {
    let GraphCommand { resume, goto, update } = command;
    refuse_if_set("command.update", &update, "send messages as input, and change files through the thread's state")?;
    let goes_to_end = goto == END_NODE || goto == json!([END_NODE]);
    if !goes_to_end {
        refuse_if_set("command.goto", &goto, "an agent has no nodes to go to, apart from `__end__`")?;
    }
    let input = GraphInput::parse(input)?;
    if (goes_to_end || resume.is_some()) && !input.is_empty() {
        return Err(unsupported("`input` together with `command`", "send one at a time"));
    }
    match resume {
        Some(_) if goes_to_end => {
            Err(unsupported("`command.resume` together with `command.goto`", "send one at a time"))
        }
        Some(answer) => Ok(RunAction::Resume(answer)),
        None if goes_to_end => Ok(RunAction::CancelPause),
        None => Ok(RunAction::Start(input)),
    }
}
