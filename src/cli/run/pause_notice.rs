//! Explains how to decide a pause later, where nobody is at a terminal to decide it now.

use serde_json::{Value, json};

use super::approval::{allows_decision, own_interrupts};
use super::approval_card::{self, ApprovalCard, InterruptPosition};
use super::changes::show_waiting_changes;
use super::session::{ThreadSession, shell_quote};
use super::terminal::TerminalIo;
use crate::cli::client::{json_items, json_str, url_encode};
use crate::cli::screen::TextStyle;

/// An execution that waits for decisions.
pub struct PendingPause {
    /// The execution's path in the API.
    pub execution: String,
    pub interrupts: Vec<Value>,
}

impl PendingPause {
    pub fn of(execution: &Value) -> Self {
        Self {
            execution: format!("/executions/{}", url_encode(json_str(&execution["id"]))),
            interrupts: json_items(&execution["interrupts"]).into(),
        }
    }

    /// Shows the interrupts that wait, and the commands that would decide them. The commands name the interrupts by id,
    /// so they cannot answer a later pause by mistake.
    pub async fn explain(&self, terminal: &mut TerminalIo, session: &ThreadSession) {
        let TerminalIo { screen, signals, .. } = terminal;
        for (index, interrupt) in self.interrupts.iter().enumerate() {
            if interrupt["kind"] == "changes" {
                signals.unless_signalled(show_waiting_changes(screen, &session.api, &self.execution, interrupt)).await;
            } else {
                let position = InterruptPosition { index, count: self.interrupts.len() };
                let card = ApprovalCard::new(interrupt, position, screen.size().columns, false);
                approval_card::draw(screen, &card.rows);
            }
            screen.styled_line(&[(TextStyle::Warn, "╰ "), (TextStyle::Dim, json_str(&interrupt["id"]))]);
        }
        let command = session.resume_command();
        let own = own_interrupts(&self.interrupts);
        if own.is_empty() {
            screen.line(TextStyle::Plain, &format!("A reviewer must decide. To go on after that:\n  {command}"));
            return;
        }
        screen.line(TextStyle::Plain, &format!("A decision is needed. To make it at a terminal:\n  {command}"));
        let decisions: String = own.iter().map(|interrupt| decide_flag(interrupt)).collect();
        screen.line(TextStyle::Plain, &format!("Or without one (`reject:REASON` refuses):\n  {command}{decisions}"));
        if own.iter().any(|interrupt| interrupt["kind"] == "changes") {
            let example = json!({"paths": ["/workspace/src"]});
            let hint = format!("These changes are not in the folder yet. `edit:{example}` writes only those paths.");
            screen.line(TextStyle::Plain, &hint);
        }
        if own.iter().any(|interrupt| !json_items(&interrupt["scopes"]).is_empty()) {
            let hint = "`approve_always:call` or `approve_always:tool` approves for the rest of the thread.";
            screen.line(TextStyle::Plain, hint);
        }
    }
}

/// Returns the `--decide` flag that gives the usual answer to an interrupt.
fn decide_flag(interrupt: &Value) -> String {
    let forms = [("approve", "approve"), ("respond", "respond:YOUR ANSWER"), ("reject", "reject")];
    let form = forms.iter().find(|(kind, _)| allows_decision(interrupt, kind)).map_or("edit:JSON", |(_, form)| form);
    let form = if interrupt["form"].is_object() { "respond:JSON" } else { form };
    format!(" --decide {}", shell_quote(&format!("{}={form}", json_str(&interrupt["id"]))))
}
