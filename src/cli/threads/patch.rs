//! Downloads a thread's patch, and shows it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};

use clap::Args;

use crate::cli::CliResult;
use crate::cli::client::{ApiClient, ApiProblem, url_encode};
use crate::cli::run::diff_style;
use crate::cli::screen::{self, TerminalWriter, TextStyle};
use crate::core::protocol::ThreadId;
use crate::export::spool_archive;

/// The most lines that `/diff` shows.
const MAX_CONVERSATION_LINES: usize = 2000;

#[derive(Args, Default)]
pub struct PatchFlags {
    /// Start from this checkpoint [default: the files that the thread was given]
    #[arg(long, value_name = "CHECKPOINT")]
    from: Option<String>,
    /// Include ignored paths, such as those that .gitignore names
    #[arg(long)]
    ignored: bool,
}

/// A whole patch, in a temporary file. Nothing uses a patch sooner, since git would take the start of one for all of it.
pub struct DownloadedPatch {
    file: File,
    /// The lines with which the patch says what it leaves out.
    pub notes: Vec<String>,
    pub has_changes: bool,
}

impl DownloadedPatch {
    pub async fn of(api: &ApiClient, id: &ThreadId, flags: &PatchFlags) -> Result<Self, ApiProblem> {
        let from = flags.from.as_ref().map(|from| format!("&from={}", url_encode(from))).unwrap_or_default();
        let response = api.download(&format!("/threads/{id}/patch?ignored={}{from}", flags.ignored)).await?;
        let patch = spool_archive(response.body).await.and_then(|file| Self::read(file).map_err(unreadable));
        patch.map_err(|detail| ApiProblem { code: "unavailable".into(), detail })
    }

    fn read(file: File) -> io::Result<Self> {
        let mut notes = Vec::new();
        for line in BufReader::new(from_start(&file)?).split(b'\n') {
            match line?.strip_prefix(b"# ") {
                Some(note) => notes.push(String::from_utf8_lossy(note).into()),
                None => return Ok(Self { file, notes, has_changes: true }),
            }
        }
        Ok(Self { file, notes, has_changes: false })
    }

    /// Returns a handle at the patch's start. All handles share one position.
    pub fn open(&self) -> io::Result<File> {
        from_start(&self.file)
    }

    /// Writes the exact bytes to standard output, unless that is a terminal.
    pub fn print(&self, screen: &mut TerminalWriter) -> CliResult {
        if screen.is_terminal() {
            return self.show(screen, usize::MAX).map(drop).map_err(unreadable);
        }
        let mut reader = BufReader::new(self.open().map_err(unreadable)?);
        loop {
            let piece = reader.fill_buf().map_err(unreadable)?;
            let length = piece.len();
            if length == 0 || !screen::write_stdout(piece)? {
                return Ok(());
            }
            reader.consume(length);
        }
    }

    /// Shows the patch to a person, without the contents of binary files. Returns whether it showed all of it.
    fn show(&self, screen: &mut TerminalWriter, max_lines: usize) -> io::Result<bool> {
        let mut is_in_binary = false;
        let mut shown = 0;
        for line in BufReader::new(self.open()?).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            let begins_file = line.starts_with("diff --git ");
            if is_in_binary && !begins_file || line.starts_with("index ") {
                continue;
            }
            if shown == max_lines {
                return Ok(false);
            }
            shown += 1;
            is_in_binary = line == "GIT binary patch";
            let style = match line.chars().next() {
                _ if begins_file => TextStyle::Bold,
                Some('#') => TextStyle::Dim,
                _ => diff_style(&line),
            };
            screen.line(style, &line);
        }
        if !self.has_changes {
            screen.line(TextStyle::Dim, "There are no changes to show.");
        }
        Ok(true)
    }
}

/// Shows the start of a thread's patch within a conversation.
pub async fn show_changes(api: &ApiClient, id: &ThreadId, screen: &mut TerminalWriter) -> CliResult {
    let patch = match DownloadedPatch::of(api, id, &PatchFlags::default()).await {
        // The first message creates the thread.
        Err(problem) if problem.code == "not_found" => return Err("Nothing has changed yet.".into()),
        patch => patch?,
    };
    if !patch.show(screen, MAX_CONVERSATION_LINES).map_err(unreadable)? {
        screen.line(TextStyle::Dim, &format!("… and more, which `holdfast threads patch {id}` prints"));
    }
    Ok(())
}

fn from_start(file: &File) -> io::Result<File> {
    let mut handle = file.try_clone()?;
    handle.rewind().map(|()| handle)
}

fn unreadable(error: io::Error) -> String {
    format!("cannot read a temporary file: {error}")
}
