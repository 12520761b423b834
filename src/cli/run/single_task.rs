//! Runs a single task. Standard output gets the answer or the events, and nothing else.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use super::pause_notice::PendingPause;
use super::session::ThreadSession;
use super::terminal::{EXIT_CANCELLED, EXIT_DECISION_NEEDED, TerminalIo};
use super::turn::{OutputMode, TurnEnd, TurnRunner};
use super::{RunFlags, banner};
use crate::cli::CliResult;
use crate::cli::screen::{self, TerminalWriter, TextStyle};
use crate::task::run_blocking;

/// This is half of what a request may hold, which leaves room for JSON escapes.
const MAX_PROMPT_BYTES: u64 = 16 << 20;

pub async fn run(session: &ThreadSession, terminal: &mut TerminalIo, flags: &RunFlags) -> CliResult<ExitCode> {
    let output = if flags.json {
        OutputMode::Json
    } else if shares_a_terminal() {
        OutputMode::Streamed
    } else {
        OutputMode::ProgressOnly
    };
    let prepared = terminal.signals.unless_signalled(choose_action(session, &mut terminal.screen, flags)).await;
    let end = match prepared.transpose()? {
        None => TurnEnd::Cancelled,
        Some(SingleTaskAction::Send(prompt)) => TurnRunner::new(session, terminal, output).start(&prompt).await?,
        Some(SingleTaskAction::Retry(failed)) => TurnRunner::new(session, terminal, output).retry(&failed).await?,
        Some(SingleTaskAction::Join(execution)) => {
            TurnRunner::new(session, terminal, output).join(&execution, flags.decide.clone()).await?
        }
        Some(SingleTaskAction::Blocked(execution)) => {
            terminal.screen.line(TextStyle::Warn, "The prompt was not sent, since the thread waits for a decision.");
            TurnEnd::Paused(PendingPause::of(&execution))
        }
    };
    match end {
        TurnEnd::Completed { answer, is_shown } => {
            if output != OutputMode::Json && !is_shown {
                print_answer(&answer)?;
            }
            Ok(ExitCode::SUCCESS)
        }
        TurnEnd::Failed(reason) => Err(format!("{reason}\nTo try again: {} --retry", session.resume_command())),
        TurnEnd::Paused(pause) => {
            pause.explain(terminal, session).await;
            Ok(EXIT_DECISION_NEEDED.into())
        }
        TurnEnd::Cancelled => {
            terminal.screen.line(TextStyle::Warn, "Cancelled.");
            Ok(EXIT_CANCELLED.into())
        }
    }
}

/// What the command does, given its flags and the state of the thread.
enum SingleTaskAction {
    /// Send this prompt.
    Send(String),
    /// Continue this unfinished execution.
    Join(serde_json::Value),
    /// Retry the failed execution that has this id.
    Retry(String),
    /// Send nothing, because this execution is paused and waits for a decision.
    Blocked(serde_json::Value),
}

async fn choose_action(
    session: &ThreadSession,
    screen: &mut TerminalWriter,
    flags: &RunFlags,
) -> CliResult<SingleTaskAction> {
    let mut decided = HashSet::new();
    if let Some((id, _)) = flags.decide.iter().find(|(id, _)| !decided.insert(id)) {
        return Err(format!("--decide: {id} is given twice"));
    }
    let unfinished = if flags.thread.is_some() { session.unfinished_execution().await? } else { None };
    let is_paused = unfinished.as_ref().is_some_and(|execution| execution["status"] == "interrupted");
    if !flags.decide.is_empty() && !is_paused {
        return Err(format!("thread {} waits for no decision", session.thread));
    }
    let action = match (unfinished, flags.prompt.as_deref()) {
        _ if flags.retry => SingleTaskAction::Retry(session.failed_execution_id().await?),
        (Some(execution), None) => SingleTaskAction::Join(execution),
        (Some(execution), Some(_)) if is_paused => return Ok(SingleTaskAction::Blocked(execution)),
        (Some(_), Some(_)) => {
            let command = session.resume_command();
            return Err(format!("the prompt was not sent, since a turn is unfinished; go on with it: {command}"));
        }
        (None, None) if io::stdin().is_terminal() => SingleTaskAction::Send(String::new()),
        (None, None | Some("-")) => SingleTaskAction::Send(run_blocking(read_prompt).await?),
        (None, Some(prompt)) => SingleTaskAction::Send(prompt.into()),
    };
    if matches!(&action, SingleTaskAction::Send(prompt) if prompt.trim().is_empty()) {
        return Err("there is no prompt; give one as an argument or on standard input, or pass --interactive".into());
    }
    if !flags.json {
        banner::show(session, screen).await?;
        if matches!(action, SingleTaskAction::Join(_)) {
            screen.line(TextStyle::Dim, "Going on with the unfinished turn. No new prompt is read.");
        }
        screen.line(TextStyle::Plain, "");
    }
    Ok(action)
}

fn read_prompt() -> CliResult<String> {
    let mut bytes = Vec::new();
    let read = io::stdin().take(MAX_PROMPT_BYTES + 1).read_to_end(&mut bytes);
    if read.map_err(|error| format!("cannot read standard input: {error}"))? as u64 > MAX_PROMPT_BYTES {
        return Err(format!("the prompt is over {} MiB; put it in a file in the workspace", MAX_PROMPT_BYTES >> 20));
    }
    let (prompt, is_malformed) = encoding_rs::UTF_8.decode_with_bom_removal(&bytes);
    if is_malformed {
        return Err("standard input is not UTF-8 text".into());
    }
    Ok(prompt.trim_end_matches(['\r', '\n']).into())
}

/// Whether standard output and standard error are the same terminal. If so, the answer can be shown as it streams, and
/// need not be printed again.
fn shares_a_terminal() -> bool {
    let Ok(stdout) = rustix::fs::fstat(io::stdout()) else { return false };
    let Ok(stderr) = rustix::fs::fstat(io::stderr()) else { return false };
    io::stdout().is_terminal() && stdout.st_rdev == stderr.st_rdev
}

fn print_answer(answer: &str) -> CliResult {
    let mut stdout = TerminalWriter::stdout();
    if !stdout.is_terminal() {
        screen::write_stdout(answer.as_bytes())?;
        return Ok(());
    }
    stdout.append(TextStyle::Plain, answer);
    stdout.end_line();
    Ok(())
}
