//! Puts a pause to the person, or says how to answer it later. No answer is a default.

use serde_json::Value;

use super::card::{self, Card};
use super::keyboard::{Keyboard, Typed};
use super::session::{Session, quoted};
use crate::cli::client::{list, text};
use crate::cli::screen::{Screen, Tone, wrap};
use crate::cli::signals::Signals;
use crate::core::protocol::Decision;
use crate::text::harmless;

/// Each decision, with its key and its word.
const CHOICES: [(&str, &str, &str); 4] =
    [("approve", "y", "yes"), ("reject", "n", "no"), ("edit", "e", "edit"), ("respond", "r", "respond")];

/// Why there is no decision.
pub enum Undecided {
    Cancel,
    Later,
    Failed(String),
}

pub struct Dialogue<'a> {
    pub screen: &'a mut Screen,
    pub keyboard: &'a Keyboard,
    pub signals: &'a mut Signals,
}

pub fn allows(interrupt: &Value, decision: &str) -> bool {
    list(&interrupt["allowed_decisions"]).iter().any(|it| it == decision)
}

impl Dialogue<'_> {
    /// `place` is its index, and how many there are.
    pub async fn decide(&mut self, interrupt: &Value, place: (usize, usize)) -> Result<Decision, Undecided> {
        let (width, height) = self.screen.size();
        let card = Card::new(interrupt, place, width, false);
        card::draw(self.screen, &card.rows);
        let is_question = interrupt["kind"] == "question";
        let offered: Vec<_> = CHOICES.iter().filter(|(kind, ..)| allows(interrupt, kind)).collect();
        let keys: Vec<_> = offered.iter().map(|(_, key, word)| format!("[{key}]{}", &word[1..])).collect();
        let prompt = if is_question { "╰ Your answer: ".into() } else { format!("╰ {} [v]iew: ", keys.join(" ")) };
        // One more row is for the answer.
        if card.rows.len() + wrap(&prompt, width).len() >= height && !is_question {
            let warning = format!("! These {} rows do not fit the screen. v shows them from the top.", card.rows.len());
            self.screen.line(Tone::Bad, &warning);
        }
        loop {
            let line = self.line(&prompt, "").await?;
            let answer = line.trim().to_lowercase();
            if is_question && !answer.is_empty() {
                return Ok(Decision::Respond { message: line });
            }
            let chosen = offered.iter().find(|(kind, key, word)| [kind, key, word].iter().any(|it| **it == answer));
            let decision = match chosen.map(|(kind, ..)| *kind) {
                Some("approve") => Some(Decision::Approve {}),
                Some("reject") => Some(Decision::Reject { message: self.words("  Why not? (optional) ").await? }),
                Some("edit") => self.edit(interrupt).await?,
                Some(_) => self.words("  Its result: ").await?.map(|message| Decision::Respond { message }),
                None if matches!(&*answer, "v" | "view") => self.page(interrupt, place).await.map(|()| None)?,
                None => {
                    self.screen.line(Tone::Dim, "Answer, and press Enter. Ctrl-C cancels the turn; Ctrl-D leaves it.");
                    None
                }
            };
            if let Some(decision) = decision {
                return Ok(decision);
            }
        }
    }

    /// A command of one plain line is edited as it is, and all else as JSON. An empty line goes back.
    async fn edit(&mut self, interrupt: &Value) -> Result<Option<Decision>, Undecided> {
        let mut args = interrupt["args"].as_object().cloned().unwrap_or_default();
        let is_plain = |command: &&str| !command.contains('\n') && harmless::visible(command) == *command;
        if let Some(command) = interrupt["args"]["command"].as_str().filter(is_plain) {
            let edited = self.line("  $ ", command).await?;
            let is_empty = edited.trim().is_empty();
            args.insert("command".into(), edited.into());
            return Ok((!is_empty).then_some(Decision::Edit { args }));
        }
        let mut json = harmless::json(&interrupt["args"].to_string());
        loop {
            json = self.line("  Arguments: ", &json).await?;
            match serde_json::from_str(&json) {
                Ok(args) => return Ok(Some(Decision::Edit { args })),
                Err(_) if json.trim().is_empty() => return Ok(None),
                Err(error) => self.screen.line(Tone::Bad, &format!("  That is no JSON object: {error}")),
            }
        }
    }

    async fn page(&mut self, interrupt: &Value, place: (usize, usize)) -> Result<(), Undecided> {
        let (width, height) = self.screen.size();
        let card = Card::new(interrupt, place, width, true);
        let mut left = card.rows.len();
        for page in card.rows.chunks(height.saturating_sub(3).max(1)) {
            card::draw(self.screen, page);
            left -= page.len();
            if left > 0 && self.words(&format!("  {left} more rows. Enter goes on, q stops: ")).await?.is_some() {
                break;
            }
        }
        Ok(())
    }

    async fn words(&mut self, prompt: &str) -> Result<Option<String>, Undecided> {
        Ok(Some(self.line(prompt, "").await?).filter(|line| !line.trim().is_empty()))
    }

    async fn line(&mut self, prompt: &str, initial: &str) -> Result<String, Undecided> {
        match self.keyboard.ask(prompt, initial, self.signals).await.map_err(Undecided::Failed)? {
            Typed::Line(line) => Ok(line),
            Typed::Interrupt => Err(Undecided::Cancel),
            Typed::End => Err(Undecided::Later),
        }
    }
}

/// Shows what waits, and the commands that go on. They name the interrupts, so they can answer no later pause.
pub fn explain(screen: &mut Screen, session: &Session, interrupts: &[Value]) {
    for (place, interrupt) in interrupts.iter().enumerate() {
        let card = Card::new(interrupt, (place, interrupts.len()), screen.size().0, false);
        card::draw(screen, &card.rows);
        screen.parts(&[(Tone::Warn, "╰ "), (Tone::Dim, text(&interrupt["id"]))]);
    }
    let decide = |interrupt: &Value| {
        let forms = [("approve", "approve"), ("respond", "respond:YOUR ANSWER"), ("reject", "reject")];
        let form = forms.iter().find(|(kind, _)| allows(interrupt, kind)).map_or("edit:JSON", |(_, form)| form);
        format!(" --decide {}", quoted(&format!("{}={form}", text(&interrupt["id"]))))
    };
    let command = session.resume_command();
    screen.line(Tone::Plain, &format!("A decision is needed. To make it at a terminal:\n  {command}"));
    let decisions: String = interrupts.iter().map(decide).collect();
    screen.line(Tone::Plain, &format!("Or without one (`reject:REASON` refuses):\n  {command}{decisions}"));
}
