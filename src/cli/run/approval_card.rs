//! Lays out what the user is asked to approve, as rows of the screen.
//!
//! Nothing is truncated, and no character is invisible. Every row begins with a border mark, so that no text from the
//! model can look like a prompt. A row that continues a wrapped line has a different mark from a row that begins a
//! line.

use serde_json::Value;

use super::form::describe_field;
use crate::cli::client::{json_items, json_str};
use crate::cli::screen::{TerminalWriter, TextStyle, wrap};
use crate::core::protocol::Timestamp;
use crate::text::harmless;

/// The arguments that are left out if the interrupt has a preview, which shows the same change.
const PREVIEWED_ARGUMENTS: [&str; 3] = ["content", "old_string", "new_string"];

/// Which of a pause's interrupts a card shows.
#[derive(Clone, Copy)]
pub struct InterruptPosition {
    /// The index of the interrupt, from 0.
    pub index: usize,
    /// The number of interrupts in the pause.
    pub count: usize,
}

/// The rows that show one interrupt.
pub struct ApprovalCard {
    pub rows: Vec<ApprovalCardRow>,
    width: usize,
}

pub struct ApprovalCardRow {
    mark: &'static str,
    style: TextStyle,
    text: String,
}

impl ApprovalCard {
    /// With `show_all_arguments`, the card also shows the arguments that the preview covers, since a preview may be
    /// truncated.
    pub fn new(interrupt: &Value, position: InterruptPosition, width: usize, show_all_arguments: bool) -> Self {
        let InterruptPosition { index, count } = position;
        let is_question = interrupt["kind"] == "question";
        let reviewers: Vec<_> = json_items(&interrupt["reviewers"]).iter().map(json_str).collect();
        let title = [
            Some(match json_str(&interrupt["kind"]) {
                "question" => "A question".into(),
                "authorization" => format!("Sign in to {}", json_str(&interrupt["server"])),
                "elicitation" => format!("The MCP server {} asks", json_str(&interrupt["server"])),
                "client_tool" => format!("Waiting for the app to run {}", json_str(&interrupt["name"])),
                _ if !reviewers.is_empty() => {
                    format!("Waiting for {} to review {}", reviewers.join(" or "), json_str(&interrupt["name"]))
                }
                _ => format!("Approve {}?", json_str(&interrupt["name"])),
            }),
            interrupt["subagent_name"].as_str().map(|name| format!("from {name}")),
            countdown(interrupt),
            (count > 1).then(|| format!("{} of {count}", index + 1)),
        ];
        let mut card = Self::titled(&title.into_iter().flatten().collect::<Vec<_>>().join(" · "), width);

        if let Some(message) = interrupt["message"].as_str() {
            card.add_lines(TextStyle::Plain, message);
            for (name, field) in interrupt["form"]["properties"].as_object().into_iter().flatten() {
                card.add_lines(TextStyle::Dim, &describe_field(name, field, &interrupt["form"]));
            }
            // A link is not wrapped, so that it can be clicked or copied whole. It has no space and no control character.
            let link = interrupt["url"].as_str().map(|url| harmless::visible(url).replace(char::is_whitespace, ""));
            card.rows.extend(link.map(|text| ApprovalCardRow { mark: "│ ", style: TextStyle::Accent, text }));
            return card;
        }
        if let Some(reason) = interrupt["reason"].as_str() {
            card.add_lines(TextStyle::Warn, &format!("Reason: {}", reason.replace('\n', "\n  ")));
        }
        let preview = interrupt["preview"].as_str();
        for (name, value) in interrupt["args"].as_object().into_iter().flatten() {
            match value.as_str() {
                _ if preview.is_some() && !show_all_arguments && PREVIEWED_ARGUMENTS.contains(&name.as_str()) => {}
                Some(question) if is_question => card.add_lines(TextStyle::Plain, question),
                Some(command) if name == "command" && interrupt["name"] == "execute" => {
                    card.add_lines(TextStyle::Warn, &format!("$ {}", command.replace('\n', "\n  ")));
                }
                Some(lines) => card.add_lines(TextStyle::Plain, &format!("{name}: {}", lines.replace('\n', "\n  "))),
                None => card.add_lines(TextStyle::Plain, &format!("{name}: {value}")),
            }
        }
        for (number, line) in preview.unwrap_or_default().split_terminator('\n').enumerate() {
            card.add_lines(if number < 2 { TextStyle::Dim } else { diff_style(line) }, line);
        }
        if let hosts @ [_, ..] = json_items(&interrupt["hosts"]) {
            let hosts = hosts.iter().map(json_str).collect::<Vec<_>>().join(", ");
            card.add_lines(
                TextStyle::Bold,
                &format!("If you approve, it runs with the network and can reach: {hosts}"),
            );
        }
        card
    }

    /// Returns a card without rows, for a screen of this width.
    pub fn empty(width: usize) -> Self {
        Self { rows: Vec::new(), width: width.saturating_sub(3).max(8) }
    }

    pub fn titled(title: &str, width: usize) -> Self {
        let mut card = Self::empty(width);
        card.add_lines(TextStyle::Bold, title);
        card.rows[0].mark = "╭ ";
        card
    }

    /// Adds a heading. It has a mark of its own, so that no line of a file can pass for one.
    pub fn add_section(&mut self, heading: &str) {
        let first_row = self.rows.len();
        self.add_lines(TextStyle::Bold, heading);
        self.rows[first_row].mark = "├ ";
    }

    pub fn add_lines(&mut self, style: TextStyle, lines: &str) {
        for line in harmless::visible(lines).replace('\t', "    ").split('\n') {
            let rows = wrap(line, self.width).into_iter().enumerate();
            self.rows.extend(rows.map(|(index, text)| ApprovalCardRow {
                mark: if index == 0 { "│ " } else { "┆ " },
                style,
                text,
            }));
        }
    }
}

/// Returns the whole seconds until an interrupt expires, or `None` if it never expires.
pub fn seconds_left(interrupt: &Value) -> Option<i64> {
    let expiry: jiff::Timestamp = interrupt["expires_at"].as_str()?.parse().ok()?;
    Some(((expiry.as_millisecond() - Timestamp::now().0) / 1000).max(0))
}

/// Says when an interrupt expires, or returns `None` if it never does.
pub fn countdown(interrupt: &Value) -> Option<String> {
    seconds_left(interrupt).map(|seconds| match seconds {
        ..120 => format!("expires in {seconds} s"),
        120..7200 => format!("expires in {} min", seconds / 60),
        _ => format!("expires in {} h", seconds / 3600),
    })
}

pub fn draw(screen: &mut TerminalWriter, rows: &[ApprovalCardRow]) {
    rows.iter().for_each(|row| screen.styled_line(&[(TextStyle::Warn, row.mark), (row.style, &row.text)]));
}

/// Returns the style for a line of a unified diff.
pub fn diff_style(line: &str) -> TextStyle {
    match line.chars().next() {
        Some('+') => TextStyle::Good,
        Some('-') => TextStyle::Bad,
        Some('@') => TextStyle::Accent,
        Some('[') => TextStyle::Warn,
        _ => TextStyle::Plain,
    }
}
