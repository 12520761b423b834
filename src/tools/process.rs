//! `process`: reads a background process's output, waits for it, sends it input or stops it. The part of `execute` that
//! starts such a process is here too.
//!
//! A result's last line says whether the process still runs.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::file_access::DeclaredFileAccess;
use super::handler::{
    ProcessContext, Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, TouchedFiles,
    parse_arguments,
};
use super::schema::built_in_spec;
use crate::core::journal::ProcessEnd;
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec};
use crate::sandbox::shell::{BackgroundProcess, BackgroundRequest, NetworkNeed, Shell, ShellCommand};
use crate::sandbox::{Sandbox, SandboxError};

/// How long a start, or input without a `wait`, waits for the first output.
const FIRST_OUTPUT_WAIT: Duration = Duration::from_secs(1);
const NO_LOOPBACK_NOTE: &str = "[On this server, other commands cannot reach the ports that the process listens on.]\n";

pub(super) struct ProcessTool {
    pub max_wait: Duration,
}

#[derive(Deserialize)]
struct ProcessArguments {
    id: f64,
    wait: Option<f64>,
    #[serde(default)]
    input: String,
    #[serde(default)]
    stop: bool,
}

impl ToolHandler for ProcessTool {
    fn spec(&self) -> ToolSpec {
        let wait = format!("Seconds to wait, unless the process ends sooner. At most {}", self.max_wait.as_secs_f64());
        built_in_spec(
            "process",
            "Get what a background process has printed since the last call, and its exit code once it has ended. The \
             call first sends `input`, then waits, and then stops the process, if you ask for those.",
            &["id"],
            json!({
                "id": {"type": "integer", "minimum": 0, "description": "The number that execute gave"},
                "wait": {"type": "number", "minimum": 0, "description": wait},
                "input": {"type": "string", "description": "Text for its standard input. End a line with a line break"},
                "stop": {"type": "boolean", "description": "Kill it, with all its children"},
            }),
        )
    }

    /// A crash takes the process with it, so a second run only reports the loss.
    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::Idempotent
    }

    /// The process may be a shell, so its input can do whatever a command can.
    fn acts_as_command(&self, args: &Value) -> bool {
        args["input"].as_str().is_some_and(|input| !input.is_empty())
    }

    fn file_access(&self, _args: &ToolArgs, _sandbox: &Sandbox) -> DeclaredFileAccess {
        DeclaredFileAccess::MayChangeAnything
    }

    fn hits_interrupt_rule(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        Ok(self.acts_as_command(&args) && sandbox.permissions().interrupts_commands())
    }

    fn run(&self, args: Value, mut context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async move {
            let ProcessArguments { id, wait, input, stop } = parse_arguments(args)?;
            let id = id as u32;
            let Some(process) = context.processes.live.get(id) else {
                return recorded_result(id, !input.is_empty(), &mut context.processes).await;
            };
            check_access(id, &process, !input.is_empty(), &context)?;
            // The process may be a shell, so its input could use a network that was approved for another command.
            let uses_network = !input.is_empty() && process.has_network && process.end().is_none();
            if uses_network && context.connections.access.stop_if_closed(NetworkNeed::InputTo(id)) {
                return Err(awaits_approval());
            }
            let wait =
                wait.map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).min(self.max_wait));
            let mut text = String::new();
            let mut unsent_bytes = 0;
            if !input.is_empty() {
                context.connections.enter_shared_sandbox().await?;
                text = process.take_output();
                let sent = context.cancel.run_until_cancelled(process.send_input(input.as_bytes())).await;
                unsent_bytes = sent.map_or(0, |sent| input.len() - sent);
            }
            let waiting = async {
                match wait {
                    Some(wait) => _ = tokio::time::timeout(wait, process.wait_for_end()).await,
                    None if input.is_empty() => {}
                    None => _ = tokio::time::timeout(FIRST_OUTPUT_WAIT, process.wait_for_output()).await,
                }
            };
            let waiting = context.processes.draining.run_until_cancelled(waiting);
            let is_cancelled = context.cancel.run_until_cancelled(waiting).await.is_none();
            if stop {
                process.stop(ProcessEnd::Stopped {}).await;
            }
            // The end is read first, so that no output comes after a result that reports the end.
            let end = process.end();
            text = with_line_break(text + &process.take_output());
            if unsent_bytes > 0 {
                text += &unsent_note(unsent_bytes);
            }
            let mut output = match end {
                Some(end) => ended_result(id, text, &end),
                None if is_cancelled => {
                    SandboxError::new(ToolErrorCode::Cancelled, format!("{text}[Cancelled while it ran]")).into()
                }
                None => ToolCallOutput::text(format!("{text}[Running as process {id}]")),
            };
            if unsent_bytes > 0 {
                output.error.get_or_insert(ToolErrorCode::ToolFailed.into());
            }
            Ok(ToolCallOutput { touched: TouchedFiles::Anything, ..output })
        })
    }
}

/// Starts `command`, which the model wrote as `written`, and returns its first output.
pub(super) async fn start_in_background(
    shell: &Shell,
    command: ShellCommand<'_>,
    written: String,
    context: &mut ToolCallContext,
) -> Result<ToolCallOutput> {
    let last_used_id = last_used_id(&mut context.processes).await?;
    let mounts = command.mounts.with_read_only(&context.processes.read_only_mounts);
    let command = ShellCommand { mounts: &mounts, ..command };
    let gate = context.connections.enter_shared_sandbox().await?;
    let request = BackgroundRequest {
        command: written,
        starter: context.processes.agent_path.clone(),
        fork: context.processes.fork,
        gate,
    };
    let (id, process) = context.processes.live.start(shell, command, request, last_used_id, &context.cancel).await?;
    // The start of a process whose network is closed has waited already.
    if context.connections.access.closed().is_none() {
        let first_output = tokio::time::timeout(FIRST_OUTPUT_WAIT, process.wait_for_output());
        let _ = context.cancel.run_until_cancelled(first_output).await;
    }
    let end = process.end();
    let mut text = process.take_output();
    (context.on_output)(&text);
    text = with_line_break(text);
    if let Some(code) = end.as_ref().and_then(ProcessEnd::exit_code) {
        text += &format!("[It has already ended, with exit code {code}]\n");
    } else if !process.shares_loopback {
        text += NO_LOOPBACK_NOTE;
    }
    Ok(ToolCallOutput::text(format!("{text}[Running as process {id}]")))
}

/// Keeps an agent from reaching, through another agent's process, what its own commands could not reach. An agent may
/// always read and stop what it has delegated, since the subagent answers to it.
fn check_access(id: u32, process: &Arc<BackgroundProcess>, has_input: bool, context: &ToolCallContext) -> Result<()> {
    let sandbox = &context.sandbox;
    let caller = &context.processes.agent_path;
    if process.fork != context.processes.fork {
        let message = format!("Process {id} was started in another copy of the files, so you cannot use it.");
        return Err(SandboxError::new(ToolErrorCode::PolicyDenied, message));
    }
    if has_input {
        sandbox.check_command_approval()?;
    }
    let mounts = sandbox.mounts().with_read_only(&context.processes.read_only_mounts);
    let is_confined_alike =
        || sandbox.shell().is_some_and(|shell| process.is_confined_as(shell, &mounts, sandbox.permissions()));
    if process.starter == *caller || (!has_input && process.starter.starts_with(caller)) || is_confined_alike() {
        return Ok(());
    }
    let action = if has_input { "send it input" } else { "use it" };
    let message =
        format!("Process {id} was started by an agent with another sandbox than yours, so you cannot {action}.");
    Err(SandboxError::new(ToolErrorCode::PolicyDenied, message))
}

/// Returns the highest id that the thread has used, on any of its branches.
async fn last_used_id(processes: &mut ProcessContext) -> Result<u32> {
    let stored = match processes.last_stored_id.take() {
        Some(query) => query.await,
        None => Some(0),
    };
    let unreadable = || SandboxError::new(ToolErrorCode::IoError, "The thread's processes could not be looked up.");
    Ok(stored.ok_or_else(unreadable)?.max(processes.recorded.last_id()))
}

/// Answers for a process that this node does not have.
async fn recorded_result(id: u32, has_input: bool, processes: &mut ProcessContext) -> Result<ToolCallOutput> {
    if let Some(end) = processes.recorded.end_of(id) {
        let note = if has_input { "[The process has ended, so it took no input]\n" } else { "" };
        let mut output = ended_result(id, note.into(), end);
        if has_input {
            output.error.get_or_insert(ToolErrorCode::ToolFailed.into());
        }
        return Ok(output);
    }
    if (1..=last_used_id(processes).await?).contains(&id) {
        let message =
            format!("Process {id} is gone: it ended long ago, or the thread was rewound to before its start.");
        return Err(SandboxError::new(ToolErrorCode::ProcessLost, message));
    }
    let running = processes.live.running_ids();
    let hint = if running.is_empty() { "None is running".into() } else { format!("These are running: {running:?}") };
    Err(SandboxError::new(ToolErrorCode::NotFound, format!("There is no process {id}. {hint}.")))
}

fn ended_result(id: u32, text: String, end: &ProcessEnd) -> ToolCallOutput {
    let exit = format!("[Exit code {}]", end.exit_code().unwrap_or_default());
    match end {
        ProcessEnd::Exited { .. } => ToolCallOutput::text(format!("{text}{exit}")),
        ProcessEnd::Stopped {} => ToolCallOutput::text(format!("{text}[Stopped]\n{exit}")),
        ProcessEnd::OverLimit { limit } => {
            SandboxError::new(ToolErrorCode::LimitExceeded, format!("{text}[Stopped at a limit: {limit}]")).into()
        }
        ProcessEnd::Lost { cause } => {
            let cause = cause.explanation();
            let message = format!("{text}Process {id} was lost, because {cause}. Start it again if you need it.");
            SandboxError::new(ToolErrorCode::ProcessLost, message).into()
        }
    }
}

/// Ends a call that has been stopped before it did anything. The model never sees this, since a person is asked instead.
pub(super) fn awaits_approval() -> SandboxError {
    SandboxError::new(ToolErrorCode::PolicyDenied, "The call needs an approval to use the network.")
}

fn unsent_note(bytes: usize) -> String {
    format!("[The process is not reading its input, so the last {bytes} bytes of it were not sent]\n")
}

/// Ends the text with a line break, unless it is empty or has one already.
pub(super) fn with_line_break(mut text: String) -> String {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text
}
