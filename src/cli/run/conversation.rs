//! The interactive conversation, which alternates between a prompt and a turn. An error ends only the turn.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::ExitCode;

use super::keyboard::{ChatPrompt, KeyboardInput};
use super::session::ThreadSession;
use super::slash_commands::{self, ConversationStep};
use super::terminal::{EXIT_CANCELLED, EXIT_DECISION_NEEDED, TerminalIo};
use super::turn::{OutputMode, TurnEnd, TurnRunner};
use super::{RunFlags, banner};
use crate::cli::CliResult;
use crate::cli::screen::TextStyle;

pub async fn run(session: &mut ThreadSession, terminal: &mut TerminalIo, flags: &RunFlags) -> CliResult<ExitCode> {
    let greeting = async {
        banner::show(session, &mut terminal.screen).await?;
        terminal.screen.line(TextStyle::Dim, "/help lists the commands. Ctrl-C cancels a turn, and Ctrl-D leaves.");
        slash_commands::show_recent_messages(session, &mut terminal.screen).await
    };
    let Some(greeted) = terminal.signals.unless_signalled(greeting).await else { return Ok(EXIT_CANCELLED.into()) };
    greeted?;
    let mut chat = ChatPrompt::new(&terminal.screen, history_file(session))?;
    let mut next = flags.prompt.clone().map_or(ConversationStep::Join, ConversationStep::Send);
    while !terminal.signals.exit_requested {
        let step_result = match next {
            ConversationStep::Leave => break,
            ConversationStep::Read => {
                terminal.screen.line(TextStyle::Plain, "");
                match chat.read(&mut terminal.signals).await? {
                    KeyboardInput::Line(line) => {
                        let handling = slash_commands::handle_line(&line, session, &mut terminal.screen, flags);
                        terminal.signals.unless_signalled(handling).await.unwrap_or(Ok(ConversationStep::Read))
                    }
                    KeyboardInput::Interrupt => {
                        terminal.screen.line(TextStyle::Dim, "Ctrl-D or /exit leaves.");
                        Ok(ConversationStep::Read)
                    }
                    KeyboardInput::EndOfInput => Ok(ConversationStep::Leave),
                }
            }
            ConversationStep::Join | ConversationStep::Send(_) | ConversationStep::Retry => {
                match run_turn(session, terminal, next).await {
                    Ok(Some(TurnEnd::Paused(pause))) => {
                        pause.explain(terminal, session).await;
                        return Ok(EXIT_DECISION_NEEDED.into());
                    }
                    ended => ended.map(|_| ConversationStep::Read),
                }
            }
        };
        next = step_result.unwrap_or_else(|reason| {
            terminal.screen.line(TextStyle::Bad, &reason);
            ConversationStep::Read
        });
    }
    let path = format!("/threads/{}", session.thread);
    if let Some(Ok(_)) = terminal.signals.unless_signalled(session.api.get(&path)).await {
        terminal.screen.line(TextStyle::Dim, &format!("To go on: {}", session.resume_command()));
    }
    Ok(if terminal.signals.exit_requested { EXIT_CANCELLED.into() } else { ExitCode::SUCCESS })
}

/// Retries the failed turn, or finishes any unfinished turn and then sends the message that `next` holds.
async fn run_turn(
    session: &ThreadSession,
    terminal: &mut TerminalIo,
    next: ConversationStep,
) -> CliResult<Option<TurnEnd>> {
    if let ConversationStep::Retry = next {
        let failed =
            terminal.signals.unless_signalled(session.failed_execution_id()).await.ok_or("Nothing was retried.")??;
        let end = TurnRunner::new(session, terminal, OutputMode::Streamed).retry(&failed).await?;
        report_turn_end(terminal, Some(&end));
        return Ok(Some(end));
    }
    let mut end = None;
    let unfinished =
        terminal.signals.unless_signalled(session.unfinished_execution()).await.ok_or("Nothing was sent.")?;
    if let Some(execution) = unfinished? {
        end = Some(TurnRunner::new(session, terminal, OutputMode::Streamed).join(&execution, Vec::new()).await?);
        report_turn_end(terminal, end.as_ref());
    }
    if let ConversationStep::Send(message) = next {
        if matches!(end, Some(TurnEnd::Paused(_))) || terminal.signals.exit_requested {
            terminal.screen.line(TextStyle::Warn, "Your message was not sent.");
        } else {
            end = Some(TurnRunner::new(session, terminal, OutputMode::Streamed).start(&message).await?);
            report_turn_end(terminal, end.as_ref());
        }
    }
    Ok(end)
}

fn report_turn_end(terminal: &mut TerminalIo, end: Option<&TurnEnd>) {
    match end {
        Some(TurnEnd::Completed { answer, is_shown: false }) => terminal.screen.line(TextStyle::Plain, answer),
        Some(TurnEnd::Failed(reason)) => {
            terminal.screen.line(TextStyle::Bad, &format!("The turn failed: {reason}"));
            terminal.screen.line(TextStyle::Dim, "/retry goes on from there.");
        }
        Some(TurnEnd::Cancelled) => terminal.screen.line(TextStyle::Warn, "Cancelled. The thread is kept."),
        _ => {}
    }
}

/// Returns the path of the prompt's history. The file is in the data directory, where no agent can read it.
fn history_file(session: &ThreadSession) -> Option<PathBuf> {
    let folder = session.location.settings(None).ok()?.node.paths.data_dir;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    Some(folder.join("history"))
}
