//! Pages through the changes, and reads the user's decision on them. No answer is a default.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::card::{self, LISTED_FILES, file_count};
use super::choice::chosen_files;
use super::files::ChangedFiles;
use crate::cli::CliResult;
use crate::cli::client::ApiClient;
use crate::cli::run::approval::{ApprovalPrompt, NoDecisionReason, allows_decision};
use crate::cli::run::approval_card::{self, ApprovalCard};
use crate::cli::screen::TextStyle;
use crate::cli::signals::SignalListener;
use crate::core::protocol::Decision;
use crate::text::pluralize;

/// The rows that a page leaves free, for its prompt and for some of what came before it.
const SPARE_ROWS: usize = 3;
const HELP: &str = "y writes all the files, and p those that you pick. n writes none, and tells the agent why.
d shows all the diffs, and l the list. A number or a path shows that file's diff.
Ctrl-C cancels the turn, and Ctrl-D leaves the decision for later. Neither writes anything.";

/// How the paging of some rows ended.
#[derive(PartialEq)]
enum PagingEnd {
    Shown,
    Skipped,
    Stopped,
}

pub struct ChangesPrompt<'a> {
    prompt: ApprovalPrompt<'a>,
    interrupt: &'a Value,
    files: ChangedFiles<'a>,
    /// How many rows have been drawn since the user last answered.
    rows_on_page: usize,
}

impl<'a> ChangesPrompt<'a> {
    /// `execution` is the path in the API of the execution that has the interrupt.
    pub fn new(prompt: ApprovalPrompt<'a>, api: &'a ApiClient, execution: &str, interrupt: &'a Value) -> Self {
        Self { prompt, interrupt, files: ChangedFiles::new(api, execution), rows_on_page: 0 }
    }

    /// Shows the files and their diffs, and asks until the user decides.
    pub async fn decide(mut self) -> Result<Decision, NoDecisionReason> {
        let count = file_count(self.interrupt);
        self.load(LISTED_FILES).await?;
        let summary = card::summary(self.interrupt, &self.files.loaded, "l lists them all.", self.width());
        if self.page(&summary, "the list").await? == PagingEnd::Stopped {
            self.warn_of_unseen_diffs();
        } else {
            self.show_diffs(0..count).await?;
        }
        let can_approve = allows_decision(self.interrupt, "approve");
        let can_pick = allows_decision(self.interrupt, "edit") && count > 1;
        let can_reject = allows_decision(self.interrupt, "reject");
        let keys = [(can_approve, "[y]es "), (can_pick, "[p]ick "), (can_reject, "[n]o ")];
        let keys: String = keys.into_iter().filter(|(is_offered, _)| *is_offered).map(|(_, key)| key).collect();
        let question = format!("╰ Write {}? {keys}[d]iff [l]ist, or a file's number: ", pluralize(count, "file"));
        loop {
            let line = self.read_line(&question).await?;
            match line.trim().to_lowercase().as_str() {
                "y" | "yes" | "approve" if can_approve => return Ok(Decision::Approve {}),
                "n" | "no" | "reject" if can_reject => {
                    let message = self.prompt.read_optional_line("  What should the agent do? (optional) ").await?;
                    return Ok(Decision::Reject { message });
                }
                "p" | "pick" if can_pick => {
                    if let Some(decision) = self.pick().await? {
                        return Ok(decision);
                    }
                }
                "d" | "diff" | "v" | "view" => self.show_diffs(0..count).await?,
                "l" | "list" => self.show_list(0..count).await?,
                "" | "?" | "help" => self.prompt.screen.line(TextStyle::Dim, HELP),
                _ => match self.find_files(&line).await? {
                    Some(chosen) => self.show_diffs(chosen).await?,
                    None => self.prompt.screen.line(TextStyle::Dim, HELP),
                },
            }
        }
    }

    /// Asks which files to write. Returns `None` if the user goes back.
    async fn pick(&mut self) -> Result<Option<Decision>, NoDecisionReason> {
        let line = self.read_line("  Which files? Give numbers, ranges such as 2-4, or paths: ").await?;
        let Some(chosen) = self.find_files(&line).await? else { return Ok(None) };
        self.show_list(chosen.iter().copied()).await?;
        let count = format!("{} of {}", chosen.len(), pluralize(file_count(self.interrupt), "file"));
        let answer = self.read_line(&format!("  Write these {count}, and keep the rest in the thread? [y/n] ")).await?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            return Ok(None);
        }
        let paths: Value = chosen.into_iter().map(|index| self.files.loaded[index]["path"].clone()).collect();
        Ok(Some(Decision::Edit { args: Map::from_iter([("paths".into(), paths)]) }))
    }

    /// Returns the indexes of the files that the user named. Returns `None` if there are none, and then says why.
    async fn find_files(&mut self, typed: &str) -> Result<Option<BTreeSet<usize>>, NoDecisionReason> {
        if typed.trim().is_empty() {
            return Ok(None);
        }
        self.load(usize::MAX).await?;
        let chosen = chosen_files(typed, &self.files.loaded);
        let chosen = chosen.inspect_err(|reason| self.prompt.screen.line(TextStyle::Bad, reason));
        Ok(chosen.ok().filter(|chosen| !chosen.is_empty()))
    }

    async fn show_list(&mut self, indexes: impl IntoIterator<Item = usize>) -> Result<(), NoDecisionReason> {
        for index in indexes {
            self.load(index + 1).await?;
            let Some(file) = self.files.loaded.get(index) else { break };
            let mut row = ApprovalCard::empty(self.width());
            card::add_list_row(&mut row, index, file);
            if self.page(&row, "the list").await? != PagingEnd::Shown {
                break;
            }
        }
        Ok(())
    }

    async fn show_diffs(&mut self, indexes: impl IntoIterator<Item = usize>) -> Result<(), NoDecisionReason> {
        for index in indexes {
            let Some(file) = unless_cancelled(self.prompt.signals, self.files.whole_file(index)).await? else { break };
            let name = format!("file {} of {}", index + 1, file_count(self.interrupt));
            if self.page(&card::diff(index, &file, self.width()), &name).await? == PagingEnd::Stopped {
                self.warn_of_unseen_diffs();
                break;
            }
        }
        Ok(())
    }

    fn warn_of_unseen_diffs(&mut self) {
        self.prompt.screen.line(TextStyle::Warn, "! The rest of the diff was not shown. d shows all of it.");
    }

    /// Draws the rows, and waits for the user whenever the screen is full. `name` says what the rows are.
    async fn page(&mut self, card: &ApprovalCard, name: &str) -> Result<PagingEnd, NoDecisionReason> {
        for row in card.rows.chunks(1) {
            if self.rows_on_page >= self.prompt.screen.size().rows.saturating_sub(SPARE_ROWS).max(1) {
                let answer = self.read_line(&format!("  Enter goes on, s skips {name}, q stops: ")).await?;
                match answer.trim().to_lowercase().as_str() {
                    "" => {}
                    "s" | "skip" => return Ok(PagingEnd::Skipped),
                    _ => return Ok(PagingEnd::Stopped),
                }
            }
            approval_card::draw(self.prompt.screen, row);
            self.rows_on_page += 1;
        }
        Ok(PagingEnd::Shown)
    }

    async fn read_line(&mut self, question: &str) -> Result<String, NoDecisionReason> {
        self.rows_on_page = 0;
        self.prompt.read_line(question, "").await
    }

    async fn load(&mut self, count: usize) -> Result<(), NoDecisionReason> {
        unless_cancelled(self.prompt.signals, self.files.load(count)).await
    }

    fn width(&self) -> usize {
        self.prompt.screen.size().columns
    }
}

/// Waits for a request, which Ctrl-C cuts short.
async fn unless_cancelled<T>(
    signals: &mut SignalListener,
    request: impl Future<Output = CliResult<T>>,
) -> Result<T, NoDecisionReason> {
    signals.unless_signalled(request).await.ok_or(NoDecisionReason::Cancel)?.map_err(NoDecisionReason::Failed)
}
