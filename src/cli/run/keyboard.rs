//! Reads lines from the user. However a read ends, the terminal is left in the mode that it was found in.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use rustix::termios::{OptionalActions, QueueSelector, Termios, tcflush, tcgetattr, tcsetattr};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{Behavior, CompletionType, Config, Context, Editor};

use super::slash_commands;
use crate::cli::CliResult;
use crate::cli::screen::{TerminalWriter, is_background_job, is_dumb_terminal};
use crate::cli::signals::SignalListener;
use crate::task::run_blocking;

const HISTORY_LINES: usize = 1000;

pub enum KeyboardInput {
    Line(String),
    /// The user pressed Ctrl-C.
    Interrupt,
    /// The user pressed Ctrl-D, the input ended, or a signal asked the program to exit.
    EndOfInput,
}

/// Reads single lines from standard input, with line editing.
pub struct KeyboardReader {
    /// The terminal's mode before any read, or `None` if standard input is not a terminal.
    original_mode: Option<Termios>,
    has_colour: bool,
}

/// The prompt of a conversation, which has a history. It reuses one editor, which keeps the keys that were typed ahead.
pub struct ChatPrompt {
    keyboard: KeyboardReader,
    editor: Option<LineEditor>,
    history: Option<PathBuf>,
}

type LineEditor = Editor<SlashCommandCompleter, FileHistory>;

impl KeyboardReader {
    /// Returns a reader only if a user can see `screen` and answer.
    pub fn if_attended(screen: &TerminalWriter) -> Option<Self> {
        (io::stdin().is_terminal() && screen.is_terminal() && !is_background_job()).then(|| Self::new(screen))
    }

    fn new(screen: &TerminalWriter) -> Self {
        Self { original_mode: tcgetattr(io::stdin()).ok(), has_colour: screen.has_colour }
    }

    /// Asks a question, with `initial` already typed in. Keys that were pressed before the question appeared are
    /// discarded.
    pub async fn ask(&self, prompt: &str, initial: &str, signals: &mut SignalListener) -> CliResult<KeyboardInput> {
        let editor = self.new_editor()?;
        tcflush(io::stdin(), QueueSelector::IFlush).map_err(|error| format!("cannot use the terminal: {error}"))?;
        let (input, _) = self.read(editor, prompt, initial, signals).await?;
        Ok(input)
    }

    /// Returns whether the user has entered a line since the last question. The line is left unread.
    pub fn has_line(&self) -> bool {
        rustix::io::ioctl_fionread(io::stdin()).is_ok_and(|bytes| bytes > 0)
    }

    fn new_editor(&self) -> CliResult<LineEditor> {
        // The editor writes to the terminal itself, because standard output may be a file that should hold only the
        // answer.
        let behavior = if self.original_mode.is_some() { Behavior::PreferTerm } else { Behavior::Stdio };
        let config = Config::builder().behavior(behavior).completion_type(CompletionType::List);
        let editor = config.max_history_size(HISTORY_LINES).and_then(|config| Editor::with_config(config.build()));
        let mut editor = editor.map_err(|error| format!("cannot use the terminal: {error}"))?;
        editor.set_helper(Some(SlashCommandCompleter));
        Ok(editor)
    }

    /// Reads one line, and hands the editor back unless a signal interrupted the read.
    async fn read(
        &self,
        mut editor: LineEditor,
        prompt: &str,
        initial: &str,
        signals: &mut SignalListener,
    ) -> CliResult<(KeyboardInput, Option<LineEditor>)> {
        let styled = if self.has_colour { format!("\x1b[1;36m{prompt}\x1b[0m") } else { prompt.into() };
        let mut prompt = (prompt.to_owned(), styled);
        let initial = initial.to_owned();
        if is_dumb_terminal() {
            // On a dumb terminal, the editor would write the prompt to standard output.
            let _ = write!(io::stderr(), "{}", std::mem::take(&mut prompt).0);
        }
        signals.discard_pending_interrupt();
        let reading = run_blocking(move || (editor.readline_with_initial(&prompt, (&initial, "")), editor));
        let Some((line, editor)) = signals.unless_signalled(reading).await else {
            // The blocking read cannot be cancelled, so no other read is possible and the program must exit.
            signals.exit_requested = true;
            self.restore();
            return Ok((KeyboardInput::EndOfInput, None));
        };
        let typed = match line {
            Ok(line) => KeyboardInput::Line(line),
            Err(ReadlineError::Interrupted) => KeyboardInput::Interrupt,
            Err(ReadlineError::Eof) => KeyboardInput::EndOfInput,
            Err(error) => return Err(format!("cannot read what was typed: {error}")),
        };
        Ok((typed, Some(editor)))
    }

    fn restore(&self) {
        if let Some(original_mode) = &self.original_mode {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, original_mode);
            let paste_mode_off = if is_dumb_terminal() || !io::stderr().is_terminal() { "" } else { "\x1b[?2004l" };
            let _ = writeln!(io::stderr(), "{paste_mode_off}");
        }
    }
}

impl ChatPrompt {
    /// Creates the prompt. It also works if the history file cannot be read or written.
    pub fn new(screen: &TerminalWriter, history: Option<PathBuf>) -> CliResult<Self> {
        let keyboard = KeyboardReader::new(screen);
        let mut editor = keyboard.new_editor()?;
        let history = if keyboard.original_mode.is_some() { history } else { None };
        if let Some(file) = &history {
            let _ = editor.load_history(file);
        }
        Ok(Self { keyboard, editor: Some(editor), history })
    }

    pub async fn read(&mut self, signals: &mut SignalListener) -> CliResult<KeyboardInput> {
        let Some(editor) = self.editor.take() else { return Ok(KeyboardInput::EndOfInput) };
        let (typed, editor) = self.keyboard.read(editor, "> ", "", signals).await?;
        self.editor = editor;
        if let (KeyboardInput::Line(line), Some(editor)) = (&typed, &mut self.editor)
            && !line.starts_with(' ')
            && editor.add_history_entry(line).unwrap_or_default()
            && let Some(file) = &self.history
        {
            let _ = editor.append_history(file);
        }
        Ok(typed)
    }
}

/// Completes the names of slash commands.
struct SlashCommandCompleter;

impl Completer for SlashCommandCompleter {
    type Candidate = String;

    fn complete(&self, line: &str, end: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let names = slash_commands::SLASH_COMMANDS.iter().map(|command| command.name);
        Ok((0, names.filter(|name| end > 0 && name.starts_with(&line[..end])).map(Into::into).collect()))
    }
}

impl rustyline::hint::Hinter for SlashCommandCompleter {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for SlashCommandCompleter {}
impl rustyline::validate::Validator for SlashCommandCompleter {}
impl rustyline::Helper for SlashCommandCompleter {}
