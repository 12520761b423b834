//! Asks the user to decide the interrupts of a pause. No answer is a default.

use serde_json::Value;

use super::approval_card::{self, ApprovalCard, InterruptPosition};
use super::form::field_value;
use super::keyboard::{KeyboardInput, KeyboardReader};
use crate::cli::client::json_items;
use crate::cli::screen::{TerminalSize, TerminalWriter, TextStyle, wrap};
use crate::cli::signals::SignalListener;
use crate::core::protocol::{ApprovalScope, Decision};
use crate::text::harmless;

/// One answer that the prompt can offer. The user may type any of its three fields.
struct DecisionOption {
    /// The kind of decision, as the API names it.
    kind: &'static str,
    key: &'static str,
    word: &'static str,
}

const DECISION_OPTIONS: [DecisionOption; 4] = [
    DecisionOption { kind: "approve", key: "y", word: "yes" },
    DecisionOption { kind: "reject", key: "n", word: "no" },
    DecisionOption { kind: "edit", key: "e", word: "edit" },
    DecisionOption { kind: "respond", key: "r", word: "respond" },
];

/// Why the prompt ended without a decision.
pub enum NoDecisionReason {
    /// The user cancelled the turn.
    Cancel,
    /// The pause stays, to be decided later.
    Later,
    /// The terminal could not be read.
    Failed(String),
}

/// Shows an interrupt, and reads the user's decision on it.
pub struct ApprovalPrompt<'a> {
    pub screen: &'a mut TerminalWriter,
    pub keyboard: &'a KeyboardReader,
    pub signals: &'a mut SignalListener,
}

pub fn allows_decision(interrupt: &Value, decision: &str) -> bool {
    json_items(&interrupt["allowed_decisions"]).iter().any(|allowed| allowed == decision)
}

/// Returns the interrupts that the thread's owner decides, which are those without reviewers.
pub fn own_interrupts(interrupts: &[Value]) -> Vec<&Value> {
    interrupts.iter().filter(|interrupt| json_items(&interrupt["reviewers"]).is_empty()).collect()
}

impl ApprovalPrompt<'_> {
    /// Asks until the user gives a decision that the interrupt allows.
    pub async fn decide(
        &mut self,
        interrupt: &Value,
        position: InterruptPosition,
    ) -> Result<Decision, NoDecisionReason> {
        let TerminalSize { columns: width, rows: height } = self.screen.size();
        let card = ApprovalCard::new(interrupt, position, width, false);
        approval_card::draw(self.screen, &card.rows);
        let is_question = interrupt["kind"] == "question";
        let offered: Vec<_> =
            DECISION_OPTIONS.iter().filter(|option| allows_decision(interrupt, option.kind)).collect();
        let mut keys: Vec<_> = offered.iter().map(|option| format!("[{}]{}", option.key, &option.word[1..])).collect();
        let has_scopes = !json_items(&interrupt["scopes"]).is_empty();
        keys.extend(has_scopes.then(|| "[a]lways".to_owned()));
        let prompt = if is_question { "╰ Your answer: ".into() } else { format!("╰ {} [v]iew: ", keys.join(" ")) };
        // The answer needs one more row, hence `>=`.
        if card.rows.len() + wrap(&prompt, width).len() >= height && !is_question {
            let warning = format!("! These {} rows do not fit the screen. v shows them from the top.", card.rows.len());
            self.screen.line(TextStyle::Bad, &warning);
        }
        loop {
            let line = self.read_line(&prompt, "").await?;
            let answer = line.trim().to_lowercase();
            if is_question && !answer.is_empty() {
                return Ok(Decision::Respond { message: line });
            }
            let chosen =
                offered.iter().find(|option| [option.kind, option.key, option.word].contains(&answer.as_str()));
            let decision = match chosen.map(|option| option.kind) {
                Some("approve") => Some(Decision::Approve {}),
                Some("reject") => {
                    Some(Decision::Reject { message: self.read_optional_line("  Why not? (optional) ").await? })
                }
                Some("edit") => self.edit(interrupt).await?,
                Some(_) if interrupt["form"].is_object() => Some(self.fill_in(&interrupt["form"]).await?),
                Some(_) => {
                    self.read_optional_line("  Its result: ").await?.map(|message| Decision::Respond { message })
                }
                None if has_scopes && matches!(&*answer, "a" | "always") => self.choose_scope(interrupt).await?,
                None if matches!(&*answer, "v" | "view") => {
                    self.show_in_pages(interrupt, position).await?;
                    None
                }
                None => {
                    self.screen
                        .line(TextStyle::Dim, "Answer, and press Enter. Ctrl-C cancels the turn; Ctrl-D leaves it.");
                    None
                }
            };
            if let Some(decision) = decision {
                return Ok(decision);
            }
        }
    }

    /// Asks what to approve for the rest of the thread. Returns `None` if the user goes back.
    async fn choose_scope(&mut self, interrupt: &Value) -> Result<Option<Decision>, NoDecisionReason> {
        let choices = [
            (ApprovalScope::Call, "call", "this same [c]all"),
            (ApprovalScope::Tool, "tool", "every call of this [t]ool"),
        ];
        let is_offered = |word: &str| json_items(&interrupt["scopes"]).iter().any(|scope| scope == word);
        let offered: Vec<_> = choices.into_iter().filter(|(_, word, _)| is_offered(word)).collect();
        let labels: Vec<_> = offered.iter().map(|(_, _, label)| *label).collect();
        let question = format!("  For the rest of the thread, approve {}: ", labels.join(" or "));
        let answer = self.read_line(&question, "").await?.trim().to_lowercase();
        let chosen = offered.into_iter().find(|(_, word, _)| answer == *word || answer == word[..1]);
        Ok(chosen.map(|(scope, _, _)| Decision::ApproveAlways { scope }))
    }

    /// Asks for each field of a form. A field that is left empty gets its default.
    async fn fill_in(&mut self, form: &Value) -> Result<Decision, NoDecisionReason> {
        let mut values = serde_json::Map::new();
        for (name, field) in form["properties"].as_object().into_iter().flatten() {
            let prompt = format!("  {}: ", harmless::visible(name).replace('\n', " "));
            if let Some(typed) = self.read_optional_line(&prompt).await? {
                values.insert(name.clone(), field_value(field, &typed));
            }
        }
        Ok(Decision::Respond { message: Value::Object(values).to_string() })
    }

    /// Lets the user edit the call's arguments. A command of one plain line is edited directly, and anything else as
    /// JSON. Returns `None` if the user clears the line, which goes back to the prompt.
    async fn edit(&mut self, interrupt: &Value) -> Result<Option<Decision>, NoDecisionReason> {
        let mut args = interrupt["args"].as_object().cloned().unwrap_or_default();
        let is_plain = |command: &&str| !command.contains('\n') && harmless::visible(command) == *command;
        if let Some(command) = interrupt["args"]["command"].as_str().filter(is_plain) {
            let edited = self.read_line("  $ ", command).await?;
            let is_empty = edited.trim().is_empty();
            args.insert("command".into(), edited.into());
            return Ok((!is_empty).then_some(Decision::Edit { args }));
        }
        let mut json = harmless::json(&interrupt["args"].to_string());
        loop {
            json = self.read_line("  Arguments: ", &json).await?;
            match serde_json::from_str(&json) {
                Ok(args) => return Ok(Some(Decision::Edit { args })),
                Err(_) if json.trim().is_empty() => return Ok(None),
                Err(error) => self.screen.line(TextStyle::Bad, &format!("  That is no JSON object: {error}")),
            }
        }
    }

    async fn show_in_pages(&mut self, interrupt: &Value, position: InterruptPosition) -> Result<(), NoDecisionReason> {
        let TerminalSize { columns: width, rows: height } = self.screen.size();
        let card = ApprovalCard::new(interrupt, position, width, true);
        let mut rows_left = card.rows.len();
        for page in card.rows.chunks(height.saturating_sub(3).max(1)) {
            approval_card::draw(self.screen, page);
            rows_left -= page.len();
            if rows_left > 0
                && self
                    .read_optional_line(&format!("  {rows_left} more rows. Enter goes on, q stops: "))
                    .await?
                    .is_some()
            {
                break;
            }
        }
        Ok(())
    }

    /// Returns `None` for a blank line.
    pub async fn read_optional_line(&mut self, prompt: &str) -> Result<Option<String>, NoDecisionReason> {
        let line = self.read_line(prompt, "").await?;
        Ok(if line.trim().is_empty() { None } else { Some(line) })
    }

    pub async fn read_line(&mut self, prompt: &str, initial: &str) -> Result<String, NoDecisionReason> {
        match self.keyboard.ask(prompt, initial, self.signals).await.map_err(NoDecisionReason::Failed)? {
            KeyboardInput::Line(line) => Ok(line),
            KeyboardInput::Interrupt => Err(NoDecisionReason::Cancel),
            KeyboardInput::EndOfInput => Err(NoDecisionReason::Later),
        }
    }
}
