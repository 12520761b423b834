//! The crate as a program embeds it, through its public API alone. Tests run on a current-thread runtime.

mod backend;
mod documents;
mod middleware;
mod provider;
mod runs;
mod tools;
mod workers;

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::TryStreamExt;
use holdfast::{
    Agent, Builder, Completion, Error, EventBody, Holdfast, ModelReply, ModelRequest, Outcome, Pause, Provider,
    ProviderError, Run, TextSink, Tool, ToolErrorCode,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// A provider that returns its replies in order, and then "Done.". It keeps each request.
#[derive(Clone, Default)]
struct Script {
    replies: Arc<Mutex<VecDeque<Result<ModelReply, ProviderError>>>>,
    requests: Arc<Mutex<Vec<ModelRequest>>>,
}

impl Script {
    fn new(replies: impl IntoIterator<Item = ModelReply>) -> Self {
        Self::failing(replies.into_iter().map(Ok))
    }

    fn failing(replies: impl IntoIterator<Item = Result<ModelReply, ProviderError>>) -> Self {
        Self { replies: Arc::new(Mutex::new(replies.into_iter().collect())), ..Self::default() }
    }

    fn agent(&self, name: &str) -> Agent {
        Agent::new(name).description("Works.").provider(self.clone()).set("discover_skills", false)
    }

    #[track_caller]
    fn request(&self, number: usize) -> ModelRequest {
        self.requests.lock()[number].clone()
    }
}

impl Provider for Script {
    async fn reply(&self, request: &ModelRequest, _: &mut TextSink<'_>) -> Result<ModelReply, ProviderError> {
        self.requests.lock().push(request.clone());
        self.replies.lock().pop_front().unwrap_or_else(|| Ok(ModelReply::new("Done.")))
    }
}

/// What code of the test's own was asked to do, in order.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn push(&self, line: impl Into<String>) {
        self.0.lock().push(line.into());
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}

fn call(name: &str, args: Value) -> ModelReply {
    ModelReply::new("").call(name, args.as_object().unwrap().clone())
}

fn task(subagent: &str) -> ModelReply {
    call("task", json!({"subagent_type": subagent, "description": "Work."}))
}

/// Returns a tool whose result is its name.
fn tool(name: &'static str) -> Tool {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Nothing {}
    Tool::new(name, "Does nothing.", move |_: Nothing, _| async move { Ok(name) })
}

fn in_memory(agent: Agent) -> Builder {
    Holdfast::builder().agent(agent).in_memory()
}

async fn start(agent: Agent) -> Holdfast {
    in_memory(agent).start().await.unwrap()
}

#[track_caller]
fn completed(outcome: Result<Outcome, Error>) -> Completion {
    let Ok(Outcome::Completed(done)) = outcome else { panic!("{outcome:?}") };
    done
}

#[track_caller]
fn paused(outcome: Result<Outcome, Error>) -> Pause {
    let Ok(Outcome::Paused(pause)) = outcome else { panic!("{outcome:?}") };
    pause
}

/// Returns the error and the text of each call of a run that completes, including the calls of subagents.
async fn results(run: Run) -> (Vec<Option<ToolErrorCode>>, Vec<String>) {
    let events: Vec<_> = run.stream().try_collect().await.unwrap();
    assert_eq!(events.last().unwrap().body.name(), "execution_completed", "{events:#?}");
    let result = |event: holdfast::Event| match event.body {
        EventBody::ToolCallCompleted { error, content, .. } => Some((error.map(|error| error.code), content)),
        _ => None,
    };
    events.into_iter().filter_map(result).unzip()
}
