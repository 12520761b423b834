//! What a person is asked to approve, as rows of the screen.
//!
//! Nothing is cut, and nothing is invisible. Every row begins with a mark of ours, so no text can pass for a prompt,
//! and a row that only goes on has another mark than a new line.

use serde_json::Value;

use crate::cli::client::text;
use crate::cli::screen::{Screen, Tone, wrap};
use crate::core::protocol::Timestamp;
use crate::text::harmless;

/// The arguments that a preview stands for.
const PREVIEWED: [&str; 3] = ["content", "old_string", "new_string"];

pub struct Card {
    pub rows: Vec<Row>,
    width: usize,
}

pub struct Row {
    mark: &'static str,
    tone: Tone,
    text: String,
}

impl Card {
    /// `whole` also shows the arguments that a preview stands for, since a preview may be cut.
    pub fn new(interrupt: &Value, (place, count): (usize, usize), width: usize, whole: bool) -> Self {
        let mut card = Self { rows: Vec::new(), width: width.saturating_sub(3).max(8) };
        let is_question = interrupt["kind"] == "question";
        let title = [
            Some(match text(&interrupt["kind"]) {
                "question" => "A question".into(),
                "client_tool" => format!("Waiting for the app to run {}", text(&interrupt["name"])),
                _ => format!("Approve {}?", text(&interrupt["name"])),
            }),
            interrupt["subagent_name"].as_str().map(|name| format!("from {name}")),
            seconds_left(interrupt).map(countdown),
            (count > 1).then(|| format!("{} of {count}", place + 1)),
        ];
        card.add(Tone::Bold, &title.into_iter().flatten().collect::<Vec<_>>().join(" · "));
        card.rows[0].mark = "╭ ";

        let preview = interrupt["preview"].as_str();
        for (name, value) in interrupt["args"].as_object().into_iter().flatten() {
            match value.as_str() {
                _ if preview.is_some() && !whole && PREVIEWED.contains(&name.as_str()) => {}
                Some(question) if is_question => card.add(Tone::Plain, question),
                Some(command) if name == "command" && interrupt["name"] == "execute" => {
                    card.add(Tone::Warn, &format!("$ {}", command.replace('\n', "\n  ")));
                }
                Some(lines) => card.add(Tone::Plain, &format!("{name}: {}", lines.replace('\n', "\n  "))),
                None => card.add(Tone::Plain, &format!("{name}: {value}")),
            }
        }
        for (number, line) in preview.unwrap_or_default().split_terminator('\n').enumerate() {
            card.add(if number < 2 { Tone::Dim } else { diff_tone(line) }, line);
        }
        card
    }

    fn add(&mut self, tone: Tone, lines: &str) {
        for line in harmless::visible(lines).replace('\t', "    ").split('\n') {
            let rows = wrap(line, self.width).into_iter().enumerate();
            self.rows.extend(rows.map(|(place, text)| Row { mark: if place == 0 { "│ " } else { "┆ " }, tone, text }));
        }
    }
}

/// The whole seconds until an interrupt expires, if it does.
pub fn seconds_left(interrupt: &Value) -> Option<i64> {
    let expiry: jiff::Timestamp = interrupt["expires_at"].as_str()?.parse().ok()?;
    Some(((expiry.as_millisecond() - Timestamp::now().0) / 1000).max(0))
}

fn countdown(seconds: i64) -> String {
    match seconds {
        ..120 => format!("expires in {seconds} s"),
        120..7200 => format!("expires in {} min", seconds / 60),
        _ => format!("expires in {} h", seconds / 3600),
    }
}

pub fn draw(screen: &mut Screen, rows: &[Row]) {
    rows.iter().for_each(|row| screen.parts(&[(Tone::Warn, row.mark), (row.tone, &row.text)]));
}

pub fn diff_tone(line: &str) -> Tone {
    match line.chars().next() {
        Some('+') => Tone::Good,
        Some('-') => Tone::Bad,
        Some('@') => Tone::Accent,
        Some('[') => Tone::Warn,
        _ => Tone::Plain,
    }
}
