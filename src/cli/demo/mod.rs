//! `holdfast demo`: a client that has a real server fix a real folder, and kills the server before it approves the diff.

mod project;
mod server;

use std::path::Path;

use clap::Args;
use futures_util::StreamExt;
use project::DemoProject;
use serde_json::{Value, json};
use server::DemoServer;

use super::client::{json_items, json_str};
use super::run::diff_style;
use super::screen::{TerminalWriter, TextStyle, print_line};
use super::signals::SignalListener;
use super::{CliResult, agents, init};
use crate::agent;

const TASK: &str = "`sh test.sh` fails. Fix it, and add a line to CHANGES.md.";
const THREAD_ID: &str = "demo";
const MAX_STEPS: u32 = 20;
const SHOWN_LINES: usize = 6;
const SHOWN_COLUMNS: usize = 110;

#[derive(Args)]
pub struct DemoFlags {
    /// A real model [default: that of the provider whose key is set, such as ANTHROPIC_API_KEY; else scripted replies]
    #[arg(long, value_name = "PROVIDER:NAME", env = "HOLDFAST_MODEL")]
    model: Option<String>,
}

pub async fn run(flags: DemoFlags) -> CliResult {
    let folder = tempfile::Builder::new().prefix("holdfast-demo-").tempdir();
    let folder = folder.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let mut signals = SignalListener::listen()?;
    let model = match flags.model.filter(|text| !text.trim().is_empty()) {
        Some(text) => {
            agents::parse_model_flag(&text, Path::new(""))?;
            Some(text)
        }
        None => agent::model_from_env().map(|model| model.label()),
    };
    tokio::select! {
        result = run_demo(folder.path(), model.as_deref()) => result,
        () = signals.next() => Err("stopped".into()),
    }
}

async fn run_demo(folder: &Path, model: Option<&str>) -> CliResult {
    match model {
        Some(model) => {
            print_line(format_args!("The model is {model}. The demo approves its changes, to a temporary folder."))
        }
        None => print_line(format_args!(
            "No model is set, so the replies are scripted. The server, the sandbox, the approval and the restart are \
             real.\nFor a real model, {}.",
            agents::HOW_TO_SET_A_MODEL
        )),
    }
    let project = DemoProject::create(&folder.join("project"))?;
    write_agent(folder)?;
    let server = DemoServer::start(folder, model).await?;
    let sandbox = server.get("/agents/demo").await?["sandbox"].take();
    let Some(isolation) = sandbox["isolation"].as_str() else {
        return Err(format!(
            "the demo needs a sandbox for its commands: {}",
            sandbox["notes"][0].as_str().unwrap_or_default()
        ));
    };
    print_line(format_args!("\nThe server is at {}, on SQLite. Commands run under {isolation}.", server.url));
    print_line(format_args!("With `review: effects`, the agent works on a copy of {}.", project.folder.display()));

    print_line(format_args!("\nPOST /api/v1/executions  \"{TASK}\""));
    let mut last_event =
        post_and_show_events(&server, "/executions", json!({"input": TASK, "thread_id": THREAD_ID})).await?;
    let execution = format!("/executions/{}", last_event["execution_id"].as_str().unwrap_or_default());
    show_changes(&last_event);

    server.kill().await?;
    let server = DemoServer::start(folder, model).await?;
    let status = server.get(&execution).await?["status"].take();
    print_line(format_args!("\nkill -9. A new server is at {}, and has the execution as {status}.", server.url));
    print_line(project.describe()?);

    while let Some(interrupts) = last_event["interrupts"].as_array() {
        let approve = |interrupt: &Value| Some((interrupt["id"].as_str()?.to_owned(), json!({"type": "approve"})));
        let decisions: serde_json::Map<_, _> = interrupts.iter().filter_map(approve).collect();
        print_line(format_args!("\nPOST /api/v1{execution}/resume  approve"));
        last_event =
            post_and_show_events(&server, &format!("{execution}/resume"), json!({"decisions": decisions})).await?;
    }
    server.kill().await?;
    if last_event["type"] != "execution_completed" {
        return Err(format!(
            "the execution did not complete: {}",
            last_event["error"]["message"].as_str().unwrap_or("it was cut")
        ));
    }
    print_line(format_args!("\n{}", project.describe()?));
    print_line("Next: in a folder of yours, `holdfast init` writes an agent, and `holdfast run` talks with it.");
    Ok(())
}

/// Writes the demo's agent, which works on a staged copy of the project.
fn write_agent(folder: &Path) -> CliResult {
    let write = |name: &str, content: &str| {
        init::create_new_file(&folder.join(name), content)
            .map_err(|error| format!("cannot write the demo's {name}: {error}"))
    };
    let definition = json!({
        "name": "demo",
        "model": "scripted:script.yaml",
        "workspace": "../project",
        "review": "effects",
        "limits": {"max_steps": MAX_STEPS},
    });
    write("agent/agent.yaml", &definition.to_string())?;
    write("agent/script.yaml", include_str!("script.yaml"))?;
    write("holdfast.toml", "")
}

/// Shows the diff that a pause asks about, if it asks about one.
fn show_changes(pause: &Value) {
    let mut screen = TerminalWriter::stdout();
    for interrupt in json_items(&pause["interrupts"]).iter().filter(|interrupt| interrupt["kind"] == "changes") {
        screen.line(TextStyle::Plain, "\nNo step asked. This is the one question, with the real diff:\n");
        for line in json_str(&interrupt["preview"]).lines() {
            screen.line(diff_style(line), &format!("  {line}"));
        }
        for path in json_items(&interrupt["changes"]["ignored_paths"]) {
            screen.line(TextStyle::Dim, &format!("  {} is ignored, so it stays in the thread.", json_str(path)));
        }
    }
}

/// Posts a request, shows the events that it streams, and returns the last event.
async fn post_and_show_events(server: &DemoServer, path: &str, body: Value) -> CliResult<Value> {
    let mut events = std::pin::pin!(server.stream(path, body).await?);
    let mut last_event = Value::Null;
    while let Some(event) = events.next().await {
        last_event = event?;
        show_event(&last_event);
    }
    Ok(last_event)
}

fn show_event(event: &Value) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let call = |call: &Value| format!("{} {}", text(&call["name"]), call["args"]);
    let kind = text(&event["type"]);
    let detail = match kind.as_str() {
        // The whole text follows in a later event.
        "message_delta" | "reasoning_delta" | "tool_output_delta" => return,
        "message_completed" if text(&event["message"]["content"]).is_empty() => return,
        "message_completed" => text(&event["message"]["content"]),
        "tool_call_started" => call(event),
        "tool_call_completed" => format!("{}\n{}", text(&event["status"]), text(&event["content"])),
        "execution_interrupted" => {
            event["interrupts"].as_array().into_iter().flatten().map(call).collect::<Vec<_>>().join("\n")
        }
        "changes_written" => json_items(&event["paths"]).iter().map(json_str).collect::<Vec<_>>().join(", "),
        "execution_failed" => text(&event["error"]["message"]),
        "model_retry" => text(&event["reason"]),
        _ => text(&event["message"]),
    };
    let mut lines = detail.lines().map(|line| match line.char_indices().nth(SHOWN_COLUMNS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    });
    print_line(format!("  {kind:<22} {}", lines.next().unwrap_or_default()).trim_end());
    for line in lines.by_ref().take(SHOWN_LINES) {
        print_line(format!("  {:<22} {line}", "").trim_end());
    }
    if lines.next().is_some() {
        print_line(format!("  {:<22} …", ""));
    }
}
