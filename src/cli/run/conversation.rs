//! `--interactive`: a prompt, a turn, and a prompt again. An error ends the turn, and not the conversation.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::ExitCode;

use super::commands::{self, Next};
use super::keyboard::{Chat, Typed};
use super::session::Session;
use super::turn::{End, Output, Turn};
use super::{CANCELLED, Console, DECISION_NEEDED, Flags, approval, opening};
use crate::cli::Outcome;
use crate::cli::screen::Tone;

pub async fn run(session: &mut Session, console: &mut Console, flags: &Flags) -> Outcome<ExitCode> {
    let greeting = async {
        opening::show(session, &mut console.screen).await?;
        console.screen.line(Tone::Dim, "/help lists the commands. Ctrl-C cancels a turn, and Ctrl-D leaves.");
        commands::recall(session, &mut console.screen).await
    };
    let Some(greeted) = console.signals.unless_stopped(greeting).await else { return Ok(CANCELLED.into()) };
    greeted?;
    let mut chat = Chat::new(&console.screen, history_file(session))?;
    let mut next = flags.prompt.clone().map_or(Next::Join, Next::Send);
    while !console.signals.leaving {
        let stepped = match next {
            Next::Leave => break,
            Next::Read => {
                console.screen.line(Tone::Plain, "");
                match chat.read(&mut console.signals).await? {
                    Typed::Line(line) => {
                        let done = commands::perform(&line, session, &mut console.screen, flags);
                        console.signals.unless_stopped(done).await.unwrap_or(Ok(Next::Read))
                    }
                    Typed::Interrupt => {
                        console.screen.line(Tone::Dim, "Ctrl-D or /exit leaves.");
                        Ok(Next::Read)
                    }
                    Typed::End => Ok(Next::Leave),
                }
            }
            Next::Join | Next::Send(_) | Next::Retry => match turn(session, console, next).await {
                Ok(Some(End::Paused(interrupts))) => {
                    approval::explain(&mut console.screen, session, &interrupts);
                    return Ok(DECISION_NEEDED.into());
                }
                ended => ended.map(|_| Next::Read),
            },
        };
        next = stepped.unwrap_or_else(|why| {
            console.screen.line(Tone::Bad, &why);
            Next::Read
        });
    }
    let path = format!("/threads/{}", session.thread);
    if let Some(Ok(_)) = console.signals.unless_stopped(session.api.get(&path)).await {
        console.screen.line(Tone::Dim, &format!("To go on: {}", session.resume_command()));
    }
    Ok(if console.signals.leaving { CANCELLED.into() } else { ExitCode::SUCCESS })
}

/// Finishes any turn that the thread is at, and then sends the message, if there is one.
async fn turn(session: &Session, console: &mut Console, next: Next) -> Outcome<Option<End>> {
    if let Next::Retry = next {
        let failed = console.signals.unless_stopped(session.failed()).await.ok_or("Nothing was retried.")??;
        let end = Turn::new(session, console, Output::Streamed).retry(&failed).await?;
        report(console, Some(&end));
        return Ok(Some(end));
    }
    let mut end = None;
    let unfinished = console.signals.unless_stopped(session.unfinished()).await.ok_or("Nothing was sent.")?;
    if let Some(execution) = unfinished? {
        end = Some(Turn::new(session, console, Output::Streamed).join(&execution, Vec::new()).await?);
        report(console, end.as_ref());
    }
    if let Next::Send(message) = next {
        if matches!(end, Some(End::Paused(_))) || console.signals.leaving {
            console.screen.line(Tone::Warn, "Your message was not sent.");
        } else {
            end = Some(Turn::new(session, console, Output::Streamed).start(&message).await?);
            report(console, end.as_ref());
        }
    }
    Ok(end)
}

fn report(console: &mut Console, end: Option<&End>) {
    match end {
        Some(End::Completed(answer, false)) => console.screen.line(Tone::Plain, answer),
        Some(End::Failed(why)) => {
            console.screen.line(Tone::Bad, &format!("The turn failed: {why}"));
            console.screen.line(Tone::Dim, "/retry goes on from there.");
        }
        Some(End::Cancelled) => console.screen.line(Tone::Warn, "Cancelled. The thread is kept."),
        _ => {}
    }
}

/// In the data directory, where no agent sees it.
fn history_file(session: &Session) -> Option<PathBuf> {
    let folder = session.place.settings(None).ok()?.runtime.paths.data_dir;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    Some(folder.join("history"))
}
