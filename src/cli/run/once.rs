//! One task. Standard output gets the answer or the events, and nothing else.

use std::collections::HashSet;
use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use super::session::Session;
use super::turn::{End, Output, Turn};
use super::{CANCELLED, Console, DECISION_NEEDED, Flags, approval, opening};
use crate::cli::Outcome;
use crate::cli::client::list;
use crate::cli::screen::{self, Screen, Tone};
use crate::runtime::blocking;

/// Half of what a request may hold, which leaves room for escapes.
const MAX_PROMPT_BYTES: u64 = 16 << 20;

pub async fn run(session: &Session, console: &mut Console, flags: &Flags) -> Outcome<ExitCode> {
    let output = match flags.json {
        true => Output::Json,
        false if shares_a_terminal() => Output::Streamed,
        false => Output::Progress,
    };
    let prepared = console.signals.unless_stopped(prepare(session, &mut console.screen, flags)).await;
    let end = match prepared.transpose()? {
        None => End::Cancelled,
        Some(Task::Send(prompt)) => Turn::new(session, console, output).start(&prompt).await?,
        Some(Task::Retry(failed)) => Turn::new(session, console, output).retry(&failed).await?,
        Some(Task::Join(execution)) => {
            Turn::new(session, console, output).join(&execution, flags.decide.clone()).await?
        }
        Some(Task::Blocked(execution)) => {
            console.screen.line(Tone::Warn, "The prompt was not sent, since the thread waits for a decision.");
            End::Paused(list(&execution["interrupts"]).into())
        }
    };
    match end {
        End::Completed(answer, is_shown) => {
            if output != Output::Json && !is_shown {
                print(&answer)?;
            }
            Ok(ExitCode::SUCCESS)
        }
        End::Failed(why) => Err(format!("{why}\nTo try again: {} --retry", session.resume_command())),
        End::Paused(interrupts) => {
            approval::explain(&mut console.screen, session, &interrupts);
            Ok(DECISION_NEEDED.into())
        }
        End::Cancelled => {
            console.screen.line(Tone::Warn, "Cancelled.");
            Ok(CANCELLED.into())
        }
    }
}

enum Task {
    Send(String),
    Join(serde_json::Value),
    /// With the id of the execution that failed.
    Retry(String),
    /// There is a prompt, and a pause in its way.
    Blocked(serde_json::Value),
}

async fn prepare(session: &Session, screen: &mut Screen, flags: &Flags) -> Outcome<Task> {
    let mut decided = HashSet::new();
    if let Some((id, _)) = flags.decide.iter().find(|(id, _)| !decided.insert(id)) {
        return Err(format!("--decide: {id} is given twice"));
    }
    let unfinished = if flags.thread.is_some() { session.unfinished().await? } else { None };
    let is_paused = unfinished.as_ref().is_some_and(|execution| execution["status"] == "interrupted");
    if !flags.decide.is_empty() && !is_paused {
        return Err(format!("thread {} waits for no decision", session.thread));
    }
    let task = match (unfinished, flags.prompt.as_deref()) {
        _ if flags.retry => Task::Retry(session.failed().await?),
        (Some(execution), None) => Task::Join(execution),
        (Some(execution), Some(_)) if is_paused => return Ok(Task::Blocked(execution)),
        (Some(_), Some(_)) => {
            let command = session.resume_command();
            return Err(format!("the prompt was not sent, since a turn is unfinished; go on with it: {command}"));
        }
        (None, None) if io::stdin().is_terminal() => Task::Send(String::new()),
        (None, None | Some("-")) => Task::Send(blocking(read_prompt).await?),
        (None, Some(prompt)) => Task::Send(prompt.into()),
    };
    if matches!(&task, Task::Send(prompt) if prompt.trim().is_empty()) {
        return Err("there is no prompt; give one as an argument or on standard input, or pass --interactive".into());
    }
    if !flags.json {
        opening::show(session, screen).await?;
        if matches!(task, Task::Join(_)) {
            screen.line(Tone::Dim, "Going on with the unfinished turn. No new prompt is read.");
        }
        screen.line(Tone::Plain, "");
    }
    Ok(task)
}

fn read_prompt() -> Outcome<String> {
    let mut bytes = Vec::new();
    let read = io::stdin().take(MAX_PROMPT_BYTES + 1).read_to_end(&mut bytes);
    if read.map_err(|error| format!("cannot read standard input: {error}"))? as u64 > MAX_PROMPT_BYTES {
        return Err(format!("the prompt is over {} MiB; put it in a file in the workspace", MAX_PROMPT_BYTES >> 20));
    }
    let prompt = String::from_utf8(bytes).map_err(|_| "standard input is not UTF-8 text")?;
    Ok(prompt.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

/// Then the answer may show as it comes, and need not be printed again.
fn shares_a_terminal() -> bool {
    let devices = (rustix::fs::fstat(io::stdout()), rustix::fs::fstat(io::stderr()));
    io::stdout().is_terminal() && matches!(devices, (Ok(out), Ok(err)) if out.st_rdev == err.st_rdev)
}

fn print(answer: &str) -> Outcome {
    let mut stdout = Screen::stdout();
    if !stdout.is_terminal() {
        return screen::put(answer.as_bytes()).map(drop);
    }
    stdout.flow(Tone::Plain, answer);
    stdout.settle();
    Ok(())
}
