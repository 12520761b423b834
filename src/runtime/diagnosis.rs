//! Tries each thing that a server would need, without serving or running anything.

use std::sync::Arc;
use std::time::Duration;

use super::{Location, Options};
use crate::agent::{Definition, Isolation, RemoteProtocol};
use crate::core::protocol::{Block, Try, Turn};
use crate::db::Db;
use crate::model::{Encodings, Request};
use crate::remote::Remote;
use crate::worker::{Agent, Storage, blocking};

const MODEL_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    Fine,
    Warning,
    Problem,
}

/// For a warning or a problem, `text` ends with the remedy.
#[derive(Debug)]
pub struct Finding {
    pub severity: Severity,
    pub subject: &'static str,
    pub text: String,
}

/// Opens and migrates the database as a start would, and asks each agent's model for one word.
pub async fn diagnose(options: &Options, definitions: Vec<Definition>, report: &mut dyn FnMut(Finding)) {
    let mut say = |severity, subject, text| report(Finding { severity, subject, text });
    let layout = match options.layout() {
        Ok(layout) => layout,
        Err(why) => return say(Severity::Problem, "folders", why),
    };
    say(Severity::Fine, "folders", options.paths.data_dir.display().to_string());
    match (Db::open(&options.database, options.lease).await, &options.database) {
        (Ok(db), location) => {
            say(Severity::Fine, "database", location.to_string());
            match (Storage::open(options.storage.clone(), &db).await, &options.storage.bucket) {
                (Ok(_), Some(bucket)) => say(Severity::Fine, "contents", bucket.to_string()),
                (Ok(_), None) => {}
                (Err(why), _) => say(Severity::Problem, "contents", why),
            }
        }
        (Err(error), Location::Sqlite(_)) => {
            say(Severity::Problem, "database", format!("{error}; check the file, or name another with --database"));
        }
        (Err(error), Location::Postgres(_)) => {
            let remedy = "check that the server runs, that the database exists and that the user may create tables";
            say(Severity::Problem, "database", format!("{error}; {remedy}"));
        }
    }
    for definition in definitions {
        let name = definition.name.clone();
        let layout = layout.clone();
        let agent = match blocking(move || Agent::open(definition, layout)).await {
            Ok(agent) => agent,
            Err(error) => {
                say(Severity::Problem, "agent", error.to_string());
                continue;
            }
        };
        say(Severity::Fine, "agent", name);
        match &agent.shell {
            Ok(None) => say(Severity::Fine, "sandbox", "the agent has no shell".into()),
            Ok(Some(shell)) => {
                let severity = if shell.isolation() == Isolation::None { Severity::Warning } else { Severity::Fine };
                say(severity, "sandbox", format!("isolation: {}", shell.isolation().as_str()));
                for note in [shell.notes(), agent.view.notes(shell)].concat() {
                    say(Severity::Warning, "sandbox", note);
                }
            }
            Err(why) => say(Severity::Problem, "sandbox", format!("the shell is off: {why}")),
        }
        if let Ok(catalog) = agent.view.catalog() {
            say(Severity::Fine, "skills", format!("{} found", catalog.skills.len()));
            for warning in catalog.warnings {
                say(Severity::Warning, "skills", format!("{}: {}", warning.path, warning.message));
            }
        }
        for warning in agent.toolbox.open().await.1 {
            say(Severity::Problem, "tools", warning);
        }
        let mut agents = vec![&agent];
        while let Some(agent) = agents.pop() {
            for remote in agent.remotes.iter() {
                let (severity, text) = try_remote(remote).await;
                say(severity, "remote", format!("{}: {text}", remote.config.name));
            }
            agents.extend(agent.subagents().map(Arc::as_ref));
        }
        let models = std::iter::successors(Some(&agent.definition.model), |model| model.fallback.as_deref());
        for (config, model) in models.zip(0..) {
            let (severity, text) = match config.provider {
                crate::agent::Provider::Scripted(_) => (Severity::Fine, "replies from its script".into()),
                _ => try_model(&agent, Try { model, ..Try::default() }).await,
            };
            say(severity, "model", format!("{} {text}", config.label()));
        }
    }
}

async fn try_remote(remote: &Remote) -> (Severity, String) {
    match remote.probe().await {
        Ok(RemoteProtocol::Holdfast) => (Severity::Fine, format!("{} on a Holdfast", remote.config.agent)),
        Ok(RemoteProtocol::LangGraph) => (Severity::Fine, format!("{} on a LangGraph server", remote.config.agent)),
        Err(failure) => (Severity::Problem, format!("{}; check the subagent's url, agent and key", failure.message)),
    }
}

async fn try_model(agent: &Agent, at: Try) -> (Severity, String) {
    let turns = [Arc::new(Turn::User(vec![Block::Text("Say OK.".into())]))];
    let request = Request {
        scope: &Default::default(),
        system: "Answer in one word.",
        turns: &turns,
        tools: &[],
        cache: &Encodings::default(),
    };
    let remedy = "check the model's name, base_url and key";
    match tokio::time::timeout(MODEL_PATIENCE, agent.model.attempt(request, at, &mut |_| {})).await {
        Ok(attempt) => match attempt.outcome {
            Ok(_) => (Severity::Fine, format!("answered in {} ms", attempt.call.duration_ms)),
            Err(failure) => (Severity::Problem, format!("failed: {}; {remedy}", failure.message)),
        },
        Err(_) => (Severity::Problem, format!("did not answer in {} s; {remedy}", MODEL_PATIENCE.as_secs())),
    }
}
