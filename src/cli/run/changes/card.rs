//! Lays out a `changes` interrupt as rows of a card: the title, the files, what stays in the thread, and the diffs.

use serde_json::Value;

use super::files::{ChangedFiles, is_cut, short_path};
use super::outcome::name_paths;
use crate::cli::client::{ApiClient, json_items, json_str};
use crate::cli::run::approval_card::{self, ApprovalCard, countdown, diff_style};
use crate::cli::screen::{TerminalWriter, TextStyle};
use crate::text::pluralize;

/// How many files are listed before the diffs.
pub const LISTED_FILES: usize = 30;

pub fn file_count(interrupt: &Value) -> usize {
    interrupt["changes"]["files"].as_u64().unwrap_or_default() as usize
}

/// Returns the top of the card. It lists the first of `files`, and `where_the_rest_is` says how to see the others.
pub fn summary(interrupt: &Value, files: &[Value], where_the_rest_is: &str, width: usize) -> ApprovalCard {
    let changes = &interrupt["changes"];
    let count = pluralize(file_count(interrupt), "changed file");
    let reviewers: Vec<_> = json_items(&interrupt["reviewers"]).iter().map(json_str).collect();
    let question = if reviewers.is_empty() {
        format!("Write {count} to the folder?")
    } else {
        format!("Waiting for {} to review {count}", reviewers.join(" or "))
    };
    let lines = format!("+{} -{}", changes["additions"], changes["deletions"]);
    let title: Vec<_> = [Some(question), Some(lines), countdown(interrupt)].into_iter().flatten().collect();
    let mut card = ApprovalCard::titled(&title.join(" · "), width);

    let listed = &files[..files.len().min(LISTED_FILES)];
    for (index, file) in listed.iter().enumerate() {
        add_list_row(&mut card, index, file);
    }
    if let unlisted @ 1.. = file_count(interrupt).saturating_sub(listed.len()) {
        card.add_lines(TextStyle::Warn, &format!("… and {unlisted} more. {where_the_rest_is}"));
    }
    for (field, cause) in [("ignored_paths", "ignored"), ("protected_paths", "protected")] {
        if let paths @ [_, ..] = json_items(&changes[field]) {
            let names = name_paths(paths, paths.len());
            card.add_lines(TextStyle::Dim, &format!("Stays in the thread, since it is {cause}: {names}"));
        }
    }
    if let Some(reason) = interrupt["reason"].as_str() {
        card.add_lines(TextStyle::Warn, &format!("Reason: {}", reason.replace('\n', "\n  ")));
    }
    card
}

/// Adds a file's row of the list. The name comes last, so that it cannot pass for another column.
pub fn add_list_row(card: &mut ApprovalCard, index: usize, file: &Value) {
    let count = |sign: char, field: &str| match file[field].as_u64() {
        Some(lines @ 1..) => format!("{sign}{lines}"),
        _ => String::new(),
    };
    let change = json_str(&file["change"]);
    let style = match change {
        "added" => TextStyle::Good,
        "removed" => TextStyle::Bad,
        _ => TextStyle::Plain,
    };
    let counts = format!("{:>5} {:>5}", count('+', "additions"), count('-', "deletions"));
    card.add_lines(style, &format!("{:>3}  {change:8} {counts}  {}", index + 1, short_path(&file["path"])));
}

/// Returns the rows that show one file's diff, under a heading.
pub fn diff(index: usize, file: &Value, width: usize) -> ApprovalCard {
    let mut card = ApprovalCard::empty(width);
    card.add_section(&format!("{}  {}  {}", index + 1, json_str(&file["change"]), short_path(&file["path"])));
    if let Some(note) = describe_mode(file) {
        card.add_lines(TextStyle::Warn, &note);
    }
    let mut is_in_hunks = false;
    for line in json_str(&file["patch"]).split_terminator('\n') {
        is_in_hunks |= line.starts_with("@@");
        // Before the first hunk, only a note in brackets says more than the heading does.
        if is_in_hunks || line.starts_with('[') {
            card.add_lines(diff_style(line), line);
        }
    }
    card
}

/// Says what a file's lines do not show: that it is a link or a program, or stops being one.
fn describe_mode(file: &Value) -> Option<String> {
    let noun = |mode: &str| match mode {
        "120000" => "a link",
        "100755" => "an executable file",
        _ => "an ordinary file",
    };
    match (file["old_mode"].as_str(), file["new_mode"].as_str()) {
        (Some(old), Some(new)) if old != new => Some(format!("It was {}, and becomes {}.", noun(old), noun(new))),
        (None, Some(mode @ "100755")) | (_, Some(mode @ "120000")) => Some(format!("It is {}.", noun(mode))),
        _ => None,
    }
}

/// Shows changes that nobody is here to decide. `execution` is the execution's path in the API.
pub async fn show_waiting_changes(screen: &mut TerminalWriter, api: &ApiClient, execution: &str, interrupt: &Value) {
    const AT_A_TERMINAL: &str = "The review at a terminal shows everything.";

    let mut files = ChangedFiles::new(api, execution);
    let loaded = files.load(LISTED_FILES).await;
    let mut card = summary(interrupt, &files.loaded, AT_A_TERMINAL, screen.size().columns);
    if let Err(reason) = loaded {
        card.add_lines(TextStyle::Bad, &reason);
    }
    let preview = json_str(&interrupt["preview"]);
    preview.split_terminator('\n').for_each(|line| card.add_lines(diff_style(line), line));
    if is_cut(preview) {
        card.add_lines(TextStyle::Warn, AT_A_TERMINAL);
    }
    approval_card::draw(screen, &card.rows);
}
