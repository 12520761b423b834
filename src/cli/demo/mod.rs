//! `holdfast demo`: a client that takes a real server through a whole execution, and kills it half-way.

mod server;

use std::path::Path;

use clap::Args;
use futures_util::StreamExt;
use serde_json::{Value, json};
use server::Server;

use super::signals::Signals;
use super::{Outcome, agents, init, say};
use crate::agent;

const TASK: &str = "Tally these items: rope, anchor, rope, sail, anchor, rope.";
const THREAD: &str = "demo";
const MAX_STEPS: u32 = 20;
const SHOWN_LINES: usize = 6;
const SHOWN_COLUMNS: usize = 110;

#[derive(Args)]
pub struct Flags {
    /// A real model [default: that of the provider whose key is set, such as ANTHROPIC_API_KEY; else scripted replies]
    #[arg(long, value_name = "PROVIDER:NAME", env = "HOLDFAST_MODEL")]
    model: Option<String>,
}

pub async fn run(flags: Flags) -> Outcome {
    let folder = tempfile::Builder::new().prefix("holdfast-demo-").tempdir();
    let folder = folder.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let mut signals = Signals::listen()?;
    let model = match flags.model.filter(|text| !text.trim().is_empty()) {
        Some(text) => agents::named_model(&text, Path::new("")).map(|_| Some(text))?,
        None => agent::model_from_env().map(|model| model.label()),
    };
    tokio::select! {
        outcome = tell(folder.path(), model.as_deref()) => outcome,
        () = signals.next() => Err("stopped".into()),
    }
}

async fn tell(folder: &Path, model: Option<&str>) -> Outcome {
    match model {
        Some(model) => say(format_args!("The model is {model}. The demo approves its commands, in the sandbox.")),
        None => say(format_args!(
            "No model is set, so the replies are scripted. The server, the sandbox, the approval and the restart are \
             real.\nFor a real model, {}.",
            agents::HOW_TO_SET_A_MODEL
        )),
    }
    write_agent(folder)?;
    let server = Server::start(folder, model).await?;
    let sandbox = server.get("/agents/demo").await?["sandbox"].take();
    let Some(isolation) = sandbox["isolation"].as_str() else {
        return Err(format!(
            "the demo needs a sandbox for its commands: {}",
            sandbox["notes"][0].as_str().unwrap_or_default()
        ));
    };
    say(format_args!("\nThe server is at {}, on SQLite. Commands run under {isolation}.", server.url));

    say(format_args!("\nPOST /api/v1/executions  \"{TASK}\""));
    let mut last = follow(&server, "/executions", json!({"input": TASK, "thread_id": THREAD})).await?;
    let execution = format!("/executions/{}", last["execution_id"].as_str().unwrap_or_default());

    server.kill().await?;
    let server = Server::start(folder, model).await?;
    let status = server.get(&execution).await?["status"].take();
    say(format_args!("\nkill -9. A new server is at {}, and has the execution as {status}.", server.url));

    while let Some(interrupts) = last["interrupts"].as_array() {
        let approve = |interrupt: &Value| Some((interrupt["id"].as_str()?.to_owned(), json!({"type": "approve"})));
        let decisions: serde_json::Map<_, _> = interrupts.iter().filter_map(approve).collect();
        say(format_args!("\nPOST /api/v1{execution}/resume  approve"));
        last = follow(&server, &format!("{execution}/resume"), json!({"decisions": decisions})).await?;
    }
    let files = server.get(&format!("/threads/{THREAD}/files/workspace")).await?;
    server.kill().await?;
    if last["type"] != "execution_completed" {
        return Err(format!(
            "the execution did not complete: {}",
            last["error"]["message"].as_str().unwrap_or("it was cut")
        ));
    }
    let paths = files["items"].as_array().into_iter().flatten().filter_map(|file| file["path"].as_str());
    say(format_args!("\nThe thread's files: {}", paths.collect::<Vec<_>>().join(", ")));
    say("Next: `holdfast init` writes an agent of your own, and `holdfast serve` serves it.");
    Ok(())
}

/// Only commands ask, so that the story has one pause.
fn write_agent(folder: &Path) -> Outcome {
    let write = |name: &str, content: &str| {
        init::create(&folder.join(name), content).map_err(|error| format!("cannot write the demo's {name}: {error}"))
    };
    let definition = json!({
        "name": "demo",
        "model": "scripted:script.yaml",
        "skills": ["skills"],
        "interrupt_on": {"write_file": false, "edit_file": false},
        "limits": {"max_steps": MAX_STEPS},
    });
    write("agent/agent.yaml", &definition.to_string())?;
    write("agent/skills/tally/SKILL.md", include_str!("SKILL.md"))?;
    write("agent/skills/tally/scripts/tally.sh", include_str!("tally.sh"))?;
    write("holdfast.toml", "")?;

    // The `skills/` beside an agent.yaml is readable at its own path, which every tier's shell knows.
    let skill = folder.canonicalize().map_err(|error| error.to_string())?.join("agent/skills/tally");
    let script = skill.join("scripts/tally.sh").to_string_lossy().replace('\'', r"'\''");
    let quoted = |text: String| Value::from(text).to_string();
    let replies = include_str!("script.yaml")
        .replace("{skill}", &quoted(skill.join("SKILL.md").to_string_lossy().into_owned()))
        .replace("{command}", &quoted(format!("sh '{script}' items.txt")));
    write("agent/script.yaml", &replies)
}

/// Shows the events that a request streams, and gives the last.
async fn follow(server: &Server, path: &str, body: Value) -> Outcome<Value> {
    let mut events = std::pin::pin!(server.stream(path, body).await?);
    let mut last = Value::Null;
    while let Some(event) = events.next().await {
        last = event?;
        show(&last);
    }
    Ok(last)
}

fn show(event: &Value) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let call = |call: &Value| format!("{} {}", text(&call["name"]), call["args"]);
    let kind = text(&event["type"]);
    let detail = match kind.as_str() {
        // Their text follows whole.
        "message_delta" | "reasoning_delta" | "tool_output_delta" => return,
        "message_completed" if text(&event["message"]["content"]).is_empty() => return,
        "message_completed" => text(&event["message"]["content"]),
        "tool_call_started" => call(event),
        "tool_call_completed" => format!("{}\n{}", text(&event["status"]), text(&event["content"])),
        "execution_interrupted" => {
            event["interrupts"].as_array().into_iter().flatten().map(call).collect::<Vec<_>>().join("\n")
        }
        "execution_failed" => text(&event["error"]["message"]),
        "model_retry" => text(&event["reason"]),
        _ => text(&event["message"]),
    };
    let mut lines = detail.lines().map(|line| match line.char_indices().nth(SHOWN_COLUMNS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    });
    say(format!("  {kind:<22} {}", lines.next().unwrap_or_default()).trim_end());
    for line in lines.by_ref().take(SHOWN_LINES).collect::<Vec<_>>().into_iter().chain(lines.next().map(|_| "…".into()))
    {
        say(format!("  {:<22} {line}", "").trim_end());
    }
}
