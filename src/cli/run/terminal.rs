//! How `holdfast run` communicates with its user: the screen, the keyboard, signals and exit codes.

use super::keyboard::KeyboardReader;
use crate::cli::screen::TerminalWriter;
use crate::cli::signals::SignalListener;

pub const EXIT_DECISION_NEEDED: u8 = 3;
/// This is the code with which a shell reports Ctrl-C.
pub const EXIT_CANCELLED: u8 = 130;

/// The terminal's output and input.
pub struct TerminalIo {
    pub screen: TerminalWriter,
    /// This is `None` if there is no user to ask.
    pub keyboard: Option<KeyboardReader>,
    pub signals: SignalListener,
}
