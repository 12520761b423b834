//! `holdfast run`: one task, or a conversation. Both are clients of the HTTP API, here or on a server.

mod approval;
mod card;
mod choices;
mod commands;
mod conversation;
mod flags;
mod keyboard;
mod once;
mod opening;
mod progress;
mod session;
mod turn;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

pub use flags::Flags;
use keyboard::Keyboard;
use session::Session;

use super::Outcome;
use super::screen::Screen;
use super::signals::{self, Signals};

const DECISION_NEEDED: u8 = 3;
/// As a shell reports Ctrl-C.
const CANCELLED: u8 = 130;
/// From SIGTERM to the exit, at most.
const LAST_WORD: Duration = Duration::from_secs(15);

/// The ways to and from the person.
struct Console {
    screen: Screen,
    /// `None` where nobody can be asked.
    keyboard: Option<Keyboard>,
    signals: Signals,
}

pub async fn run(flags: Flags) -> Outcome<ExitCode> {
    signals::exit_after_sigterm(LAST_WORD, CANCELLED)?;
    let mut signals = Signals::listen()?;
    signals.leave_on_hangup()?;
    flags.place.start_logging()?;
    let has_task = flags.prompt.is_some() || flags.json || flags.retry || !flags.decide.is_empty();
    let at_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let interactive = flags.interactive || (at_terminal && !has_task);
    let screen = if interactive { Screen::stdout() } else { Screen::stderr() };
    let keyboard = Keyboard::attended(&screen).filter(|_| !flags.json);

    let Some(session) = signals.unless_stopped(Session::open(&flags)).await else { return Ok(CANCELLED.into()) };
    let mut session = session?;
    let mut console = Console { screen, keyboard, signals };
    let outcome = match interactive {
        true => conversation::run(&mut session, &mut console, &flags).await,
        false => once::run(&session, &mut console, &flags).await,
    };
    console.screen.settle();
    session.close().await;
    outcome
}
