//! Opens the session of `holdfast run`, and chooses between a single task and a conversation.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use super::flags::RunFlags;
use super::keyboard::KeyboardReader;
use super::session::ThreadSession;
use super::terminal::{EXIT_CANCELLED, TerminalIo};
use super::{conversation, single_task};
use crate::cli::CliResult;
use crate::cli::screen::TerminalWriter;
use crate::cli::signals::{self, SignalListener};

/// The longest time from a SIGTERM to the exit.
const SIGTERM_EXIT_TIMEOUT: Duration = Duration::from_secs(15);

pub async fn run(flags: RunFlags) -> CliResult<ExitCode> {
    signals::exit_after_sigterm(SIGTERM_EXIT_TIMEOUT, EXIT_CANCELLED)?;
    let mut signals = SignalListener::listen()?;
    signals.exit_on_hangup()?;
    flags.location.start_logging()?;
    let has_task = flags.prompt.is_some() || flags.json || flags.retry || !flags.decide.is_empty();
    let at_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let interactive = flags.interactive || (at_terminal && !has_task);
    let screen = if interactive { TerminalWriter::stdout() } else { TerminalWriter::stderr() };
    let keyboard = if flags.json { None } else { KeyboardReader::if_attended(&screen) };

    let Some(session) = signals.unless_signalled(ThreadSession::open(&flags)).await else {
        return Ok(EXIT_CANCELLED.into());
    };
    let mut session = session?;
    let mut terminal = TerminalIo { screen, keyboard, signals };
    let result = if interactive {
        conversation::run(&mut session, &mut terminal, &flags).await
    } else {
        single_task::run(&session, &mut terminal, &flags).await
    };
    terminal.screen.end_line();
    session.close().await;
    result
}
