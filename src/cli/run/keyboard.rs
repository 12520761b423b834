//! Reading lines from the person. The terminal is left as it was found, however the reading ends.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use rustix::termios::{OptionalActions, QueueSelector, Termios, tcflush, tcgetattr, tcgetpgrp, tcsetattr};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{Behavior, CompletionType, Config, Context, Editor};

use super::commands;
use crate::cli::Outcome;
use crate::cli::screen::{Screen, is_dumb};
use crate::cli::signals::Signals;
use crate::runtime::blocking;

const HISTORY_LINES: usize = 1000;

pub enum Typed {
    Line(String),
    /// Ctrl-C.
    Interrupt,
    /// Ctrl-D, the end of the input, or a signal to leave.
    End,
}

pub struct Keyboard {
    /// `None` for a pipe.
    found: Option<Termios>,
    has_colour: bool,
}

/// The prompt of a conversation, which has a history. Its editor keeps keys that were typed ahead.
pub struct Chat {
    keyboard: Keyboard,
    editor: Option<LineEditor>,
    history: Option<PathBuf>,
}

type LineEditor = Editor<Commands, FileHistory>;

impl Keyboard {
    /// Only where a person sees `screen` and can answer. A job in the background would be stopped for asking.
    pub fn attended(screen: &Screen) -> Option<Self> {
        let is_behind = tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp());
        (io::stdin().is_terminal() && screen.is_terminal() && !is_behind).then(|| Self::new(screen))
    }

    fn new(screen: &Screen) -> Self {
        Self { found: tcgetattr(io::stdin()).ok(), has_colour: screen.has_colour }
    }

    /// No key that was pressed before the question appears is part of its answer.
    pub async fn ask(&self, prompt: &str, initial: &str, signals: &mut Signals) -> Outcome<Typed> {
        let editor = self.editor()?;
        tcflush(io::stdin(), QueueSelector::IFlush).map_err(|error| format!("cannot use the terminal: {error}"))?;
        Ok(self.read(editor, (prompt, initial), signals).await?.0)
    }

    fn editor(&self) -> Outcome<LineEditor> {
        // Standard output may be a file that is to hold the answer alone.
        let behavior = if self.found.is_some() { Behavior::PreferTerm } else { Behavior::Stdio };
        let config = Config::builder().behavior(behavior).completion_type(CompletionType::List);
        let editor = config.max_history_size(HISTORY_LINES).and_then(|config| Editor::with_config(config.build()));
        let mut editor = editor.map_err(|error| format!("cannot use the terminal: {error}"))?;
        editor.set_helper(Some(Commands));
        Ok(editor)
    }

    async fn read(
        &self,
        mut editor: LineEditor,
        (prompt, initial): (&str, &str),
        signals: &mut Signals,
    ) -> Outcome<(Typed, Option<LineEditor>)> {
        let styled = if self.has_colour { format!("\x1b[1;36m{prompt}\x1b[0m") } else { prompt.into() };
        let mut prompt = (prompt.to_owned(), styled);
        let initial = initial.to_owned();
        if is_dumb() {
            // The editor would write it to standard output.
            let _ = write!(io::stderr(), "{}", std::mem::take(&mut prompt).0);
        }
        signals.forget_interrupt();
        let reading = blocking(move || (editor.readline_with_initial(&prompt, (&initial, "")), editor));
        let Some((line, editor)) = signals.unless_stopped(reading).await else {
            // The read cannot be called off, so there can be no other.
            signals.leaving = true;
            self.restore();
            return Ok((Typed::End, None));
        };
        let typed = match line {
            Ok(line) => Typed::Line(line),
            Err(ReadlineError::Interrupted) => Typed::Interrupt,
            Err(ReadlineError::Eof) => Typed::End,
            Err(error) => return Err(format!("cannot read what was typed: {error}")),
        };
        Ok((typed, Some(editor)))
    }

    fn restore(&self) {
        if let Some(found) = &self.found {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, found);
            let paste_mode_off = if is_dumb() || !io::stderr().is_terminal() { "" } else { "\x1b[?2004l" };
            let _ = writeln!(io::stderr(), "{paste_mode_off}");
        }
    }
}

impl Chat {
    /// It works without a history that can be read or written.
    pub fn new(screen: &Screen, history: Option<PathBuf>) -> Outcome<Self> {
        let keyboard = Keyboard::new(screen);
        let mut editor = keyboard.editor()?;
        let history = history.filter(|_| keyboard.found.is_some());
        if let Some(file) = &history {
            let _ = editor.load_history(file);
        }
        Ok(Self { keyboard, editor: Some(editor), history })
    }

    pub async fn read(&mut self, signals: &mut Signals) -> Outcome<Typed> {
        let Some(editor) = self.editor.take() else { return Ok(Typed::End) };
        let (typed, editor) = self.keyboard.read(editor, ("> ", ""), signals).await?;
        self.editor = editor;
        if let (Typed::Line(line), Some(editor)) = (&typed, &mut self.editor)
            && !line.starts_with(' ')
            && editor.add_history_entry(line).unwrap_or_default()
            && let Some(file) = &self.history
        {
            let _ = editor.append_history(file);
        }
        Ok(typed)
    }
}

/// Completes the names of commands.
struct Commands;

impl Completer for Commands {
    type Candidate = String;

    fn complete(&self, line: &str, end: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let names = commands::ALL.iter().map(|(name, ..)| *name);
        Ok((0, names.filter(|name| end > 0 && name.starts_with(&line[..end])).map(Into::into).collect()))
    }
}

impl rustyline::hint::Hinter for Commands {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Commands {}
impl rustyline::validate::Validator for Commands {}
impl rustyline::Helper for Commands {}
