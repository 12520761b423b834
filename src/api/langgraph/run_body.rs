//! What a client asks of a run, and the run that comes of it.

use std::num::NonZeroU64;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::assistants::{assistant_id, resolve};
use super::state::CheckpointRef;
use super::{input, refuse, unsupported};
use crate::core::protocol::{Error, Metadata, Owner, Run, ThreadId};
use crate::runtime::{AgentInfo, Multitask, NewRun, RunNote, Runtime, ScheduledRun};

/// The keys of `configurable` that say where a run goes, and are no context.
const PLACE_KEYS: [&str; 6] = ["thread_id", "checkpoint_id", "checkpoint_ns", "run_id", "assistant_id", "graph_id"];
/// The keys by which graphs usually let a run choose its model or its prompt, in lower case and with no `_`.
const MODEL_KEYS: [&str; 11] = [
    "model",
    "modelname",
    "modelid",
    "modelprovider",
    "llm",
    "temperature",
    "topp",
    "maxtokens",
    "reasoningeffort",
    "systemprompt",
    "systemmessage",
];
const END: &str = "__end__";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RunBody {
    assistant_id: Option<String>,
    /// Only in a batch.
    pub thread_id: Option<ThreadId>,
    input: Value,
    command: Option<Command>,
    config: Option<Config>,
    context: Option<Metadata>,
    metadata: Option<Metadata>,
    checkpoint: Option<CheckpointRef>,
    checkpoint_id: Option<String>,
    stream_mode: Option<Names>,
    stream_subgraphs: Option<bool>,
    multitask_strategy: Option<Multitask>,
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
#[serde(default)]
struct Command {
    resume: Value,
    goto: Value,
    update: Value,
}

#[derive(Default, Deserialize)]
struct Config {
    configurable: Option<Metadata>,
    recursion_limit: Option<NonZeroU64>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a name or a list of names")]
enum Names {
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

/// A body that asks for nothing unsupported.
pub struct Order {
    action: Action,
    agent: String,
    context: Metadata,
    metadata: Metadata,
    checkpoint: Option<String>,
    multitask: Multitask,
    creates: bool,
    keeps: bool,
    labels: Metadata,
    max_replies: Option<u64>,
    webhook: Option<String>,
    pub cancels_on_disconnect: bool,
}

enum Action {
    /// With the `input` and the `files`.
    Start(Map<String, Value>),
    Resume(Value),
    End,
}

impl RunBody {
    pub fn check(self, runtime: &Runtime) -> Result<Order, Error> {
        let gates = "to have a person approve calls, set interrupt_on in agent.yaml";
        refuse("interrupt_before", &self.interrupt_before, gates)?;
        refuse("interrupt_after", &self.interrupt_after, gates)?;
        refuse("feedback_keys", &self.feedback_keys, "it does not talk to LangSmith")?;
        refuse("langsmith_tracer", &self.langsmith_tracer, "it exports traces by OpenTelemetry")?;
        if self.after_seconds.is_some_and(|seconds| seconds != 0.0) {
            return Err(unsupported("`after_seconds`", "create the run when it is due, or use a cron"));
        }
        let assistant = self.assistant_id.ok_or_else(|| Error::invalid("assistant_id is needed"))?;
        let AgentInfo { name: agent, model, .. } = resolve(runtime, &assistant)?;

        let config = self.config.unwrap_or_default();
        let mut configurable = config.configurable.unwrap_or_default();
        let configured = configurable.get("checkpoint_id").and_then(Value::as_str).map(str::to_owned);
        let checkpoint = self.checkpoint.unwrap_or_default().of_main_agent()?.or(self.checkpoint_id).or(configured);
        configurable.retain(|name, _| !PLACE_KEYS.contains(&name.as_str()));
        let schema = runtime.context_schema(&agent)?.unwrap_or_default();
        refuse_model_settings("config.configurable", &configurable, &model, &schema)?;
        self.context.iter().try_for_each(|context| refuse_model_settings("context", context, &model, &schema))?;
        let mut context = runtime.context_among(&agent, configurable)?;
        context.extend(self.context.unwrap_or_default());

        let metadata = self.metadata.unwrap_or_default();
        let multitask = self.multitask_strategy.unwrap_or_default();
        let modes = match self.stream_mode {
            None => Vec::new(),
            Some(Names::One(name)) => vec![name],
            Some(Names::Many(names)) => names,
        };
        let kwargs = json!({"stream_mode": modes, "subgraphs": self.stream_subgraphs.unwrap_or_default()});
        let labels = [("metadata", json!(metadata)), ("multitask_strategy", json!(multitask)), ("kwargs", kwargs)];
        Ok(Order {
            action: action(self.input, self.command.unwrap_or_default())?,
            agent,
            context,
            metadata,
            checkpoint,
            multitask,
            creates: self.if_not_exists == Some(IfNotExists::Create),
            keeps: self.on_completion == Some(OnCompletion::Keep),
            labels: labels.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            webhook: self.webhook.filter(|given| !given.is_empty()),
            // In a graph, a reply is one step and its calls are another.
            max_replies: config.recursion_limit.map(|steps| steps.get().div_ceil(2)),
            cancels_on_disconnect: self.on_disconnect == Some(OnDisconnect::Cancel),
        })
    }
}

/// Refuses a choice of model or prompt, which would have no effect. It may repeat the agent's own `model`, and a key
/// that the agent's context `schema` declares is context.
fn refuse_model_settings(place: &str, settings: &Metadata, model: &str, schema: &Value) -> Result<(), Error> {
    let (provider, name) = model.split_once(':').unwrap_or_default();
    for (key, value) in settings.iter().filter(|(key, _)| schema["properties"].get(key.as_str()).is_none()) {
        let plain_key = key.to_lowercase().replace('_', "");
        let repeats_model = value.as_str().is_some_and(|given| match plain_key.as_str() {
            "modelprovider" => given == provider,
            _ => given == model || given == name || given.split_once('/') == Some((provider, name)),
        });
        if MODEL_KEYS.contains(&plain_key.as_str()) && !repeats_model {
            let instead = format!("this agent uses {model}; set the model and the prompt in its agent.yaml");
            refuse(&format!("{place}.{key:.64}"), value, &instead)?;
        }
    }
    Ok(())
}

fn action(given: Value, Command { resume, goto, update }: Command) -> Result<Action, Error> {
    refuse("command.update", &update, "send messages as input, and change files through the thread's state")?;
    let ends = goto == END || goto == json!([END]);
    if !ends {
        refuse("command.goto", &goto, "an agent has no nodes to go to, apart from `__end__`")?;
    }
    let fields = input::start_fields(given)?;
    let has_command = ends || !resume.is_null();
    if has_command {
        fields.values().try_for_each(|field| refuse("input` together with `command", field, "send one at a time"))?;
    }
    match (ends, resume.is_null()) {
        (true, false) => Err(unsupported("`command.resume` together with `command.goto`", "send one at a time")),
        (true, true) => Ok(Action::End),
        (false, false) => Ok(Action::Resume(resume)),
        (false, true) => Ok(Action::Start(fields)),
    }
}

/// The UIs list threads by these.
fn listed_by(agent: &str) -> Metadata {
    Metadata::from_iter([("graph_id".into(), json!(agent)), ("assistant_id".into(), json!(assistant_id(agent)))])
}

impl Order {
    /// As the fields of a schedule, and what makes runs of its firings.
    pub fn repeated(self) -> Result<(Metadata, ScheduledRun), Error> {
        let Self { action, agent, context, metadata, checkpoint, multitask, mut labels, webhook, .. } = self;
        let (Action::Start(mut fields), None) = (action, checkpoint) else {
            return Err(unsupported("a command or a checkpoint in a cron", "give it input"));
        };
        if fields.remove("files").is_some_and(|files| files != json!({})) {
            return Err(unsupported("`files` in a cron", "put them in its thread, or in a store mount"));
        }
        if multitask == Multitask::Rollback {
            return Err(unsupported("`rollback` in a cron", "use `interrupt`"));
        }
        // A run then shows its execution's, which also names the schedule.
        labels.remove("metadata");
        let run = ScheduledRun {
            labels,
            thread_metadata: listed_by(&agent),
            max_replies: self.max_replies,
            ..ScheduledRun::default()
        };
        let more = [
            ("agent", json!(agent)),
            ("context", json!(Some(context).filter(|it| !it.is_empty()))),
            ("metadata", json!(metadata)),
            ("on_busy", json!(multitask)),
            ("webhook", json!(webhook)),
        ];
        fields.extend(more.map(|(name, value)| (name.into(), value)));
        Ok((fields, run))
    }

    /// Without a thread, it gets one of its own.
    pub async fn begin(self, runtime: &Runtime, owner: &Owner, thread: Option<ThreadId>) -> Result<Run, Error> {
        let Self { action, agent, context, metadata, checkpoint, multitask, creates, keeps, labels, webhook, .. } =
            self;
        let note = RunNote { labels, temporary: thread.is_none() && !keeps, max_replies: self.max_replies };
        match (action, thread) {
            (Action::Start(mut request), thread) => {
                let thread_metadata = listed_by(&agent);
                request.extend(webhook.map(|given| ("webhook".into(), given.into())));
                request.extend([("agent".into(), agent.into()), ("metadata".into(), metadata.into())]);
                request.extend((!context.is_empty()).then(|| ("context".into(), context.into())));
                let new = NewRun {
                    creates: creates || thread.is_none(),
                    thread_id: thread.unwrap_or_else(ThreadId::random),
                    request,
                    checkpoint,
                    multitask,
                    thread_metadata,
                    note,
                };
                runtime.start_run(owner, new).await
            }
            (_, None) => Err(Error::invalid("a command needs a thread that is paused")),
            (Action::Resume(resume), Some(thread)) => {
                let (execution, pending) = runtime.pause(owner, &thread, checkpoint.as_deref()).await?;
                let decisions = input::decisions(&resume, &pending)?;
                runtime.resume_run(owner, execution, decisions, (context, note), webhook).await
            }
            (Action::End, Some(thread)) => {
                let (execution, _) = runtime.pause(owner, &thread, checkpoint.as_deref()).await?;
                runtime.abandon_pause(owner, execution, note, webhook).await
            }
        }
    }
}
