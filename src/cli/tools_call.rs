//! `holdfast tools call`, which runs one tool with no model and prints its result.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;

use clap::Args;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::screen::{TerminalWriter, TextStyle, print_json, print_line, write_stdout};
use super::settings::{CliSettings, SettingsFlags};
use super::signals::SignalListener;
use super::{CliResult, agents};
use crate::agent::{AgentDefinition, AgentOverrides, ExecutionContext};
use crate::node::{SingleCall, SingleCallResult};
use crate::text::read_text_from;

const MAX_ARGUMENT_BYTES: u64 = 16 << 20;
const EXIT_CANCELLED: u8 = 130;

#[derive(Args)]
#[command(
    after_help = "Exit codes: 0 the tool succeeded, 1 it failed or could not be called, 2 bad flags, 130 cancelled"
)]
pub struct ToolsCallFlags {
    /// A built-in tool, one from `tools list`, or SERVER_TOOL for an MCP server's
    name: String,
    /// The arguments, as a JSON object. With `-`, they are read from standard input
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// A folder of yours for the tool to work in [default: the agent's, else a new one that is kept if it gets files]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// An agent.yaml, its folder, or a name from `agents list` [default: ./agent.yaml, else a built-in agent]
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
    /// The context, as a JSON object [default: the defaults of the agent's context_schema]
    #[arg(long, value_name = "JSON")]
    context: Option<String>,
    /// Print the result and any error as JSON
    #[arg(long)]
    json: bool,
    /// Where the bundled tools' Python and the call's files are kept [default: holdfast in your data home]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A file of settings [default: ./holdfast.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ToolsCallFlags {
    pub fn settings_flags(&self) -> SettingsFlags {
        let mut flags = SettingsFlags::default();
        flags.agent.extend(self.agent.clone());
        flags.data_dir = self.data_dir.clone();
        flags.config = self.config.clone();
        flags
    }
}

pub async fn run(flags: ToolsCallFlags) -> CliResult<ExitCode> {
    let args = if flags.arguments == "-" {
        let text = read_text_from(std::io::stdin(), MAX_ARGUMENT_BYTES);
        parse_object("the arguments", &text.map_err(|error| format!("cannot read standard input: {error}"))?)?
    } else {
        parse_object("the arguments", &flags.arguments)?
    };
    let settings = CliSettings::load_without_access(flags.settings_flags())?;
    let agent = load_agent(&settings, flags.workspace)?;
    let context = context_for(&agent, flags.context.as_deref())?;
    let call = SingleCall { agent, placeholder_model: agents::scripted_model(), name: flags.name, args, context };

    let mut signals = SignalListener::listen()?;
    signals.exit_on_hangup()?;
    let cancel = CancellationToken::new();
    let mut running = pin!(call.run(settings.node, cancel.clone()));
    // The first signal lets the tool stop and its files be kept. A second one does not wait for that.
    let mut result = signals.unless_signalled(&mut running).await;
    if result.is_none() {
        cancel.cancel();
        result = signals.unless_signalled(running).await;
    }
    let Some(result) = result.transpose()? else { return Ok(EXIT_CANCELLED.into()) };
    print_result(&result, flags.json)?;
    Ok(match result.error {
        _ if cancel.is_cancelled() => EXIT_CANCELLED.into(),
        Some(_) => ExitCode::FAILURE,
        None => ExitCode::SUCCESS,
    })
}

fn parse_object(what: &str, text: &str) -> CliResult<Map<String, Value>> {
    match serde_json::from_str(text) {
        Ok(Value::Object(object)) => Ok(object),
        Ok(_) => Err(format!(r#"{what} must be a JSON object, such as '{{"name": "value"}}'"#)),
        Err(error) => Err(format!(r#"{what} must be valid JSON, such as '{{"name": "value"}}': {error}"#)),
    }
}

fn load_agent(settings: &CliSettings, workspace: Option<PathBuf>) -> CliResult<AgentDefinition> {
    let [mut agent] = agents::load_without_model(settings)?.try_into().map_err(|several: Vec<AgentDefinition>| {
        let names: Vec<_> = several.iter().map(|agent| format!("`{}`", agent.name)).collect();
        format!("the settings name the agents {}; choose one with --agent", names.join(", "))
    })?;
    let mut overrides = AgentOverrides { workspace, ..AgentOverrides::default() };
    overrides.canonicalize_folders()?;
    overrides.apply(&mut agent);
    Ok(agent)
}

/// Most tools use no context, so the schema's required values are demanded only if a context is given.
fn context_for(agent: &AgentDefinition, given: Option<&str>) -> CliResult<ExecutionContext> {
    let given = given.map(|text| parse_object("--context", text)).transpose()?;
    match (&agent.context_schema, given) {
        (Some(schema), Some(given)) => schema.with_user_id().check(given),
        (Some(schema), None) => Ok(schema.defaults()),
        (None, given) => Ok(given.unwrap_or_default()),
    }
}

fn print_result(result: &SingleCallResult, as_json: bool) -> CliResult {
    let SingleCallResult { content, error, files, notes } = result;
    let mut stderr = TerminalWriter::stderr();
    notes.iter().for_each(|note| stderr.line(TextStyle::Warn, note));
    if as_json {
        let mut object = json!({"content": content, "error": error});
        if let Some(folder) = files {
            object["files"] = folder.to_string_lossy().into();
        }
        print_json(object);
    } else if let Some(error) = error {
        stderr.line(TextStyle::Plain, &format!("holdfast: {}: {}", <&str>::from(error.code), content.trim_end()));
    } else if std::io::stdout().is_terminal() {
        print_line(content.trim_end_matches('\n'));
    } else {
        write_stdout(content.as_bytes())?;
    }
    if let Some(folder) = files {
        stderr.line(TextStyle::Plain, &format!("The call's files are in {}", folder.display()));
    }
    Ok(())
}
