//! A front end's request in the engine's terms, and the rules that find its new input and its decisions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;

use super::interrupts::decision_from_payload;
use crate::core::conversation::ConversationIds;
use crate::core::protocol::{
    ClientDeclaration, Decision, Execution, InputMessage, Interrupt, InterruptKind, Metadata, RequestError, ThreadId,
};
use crate::engine::commands::check_message;
use crate::task::run_blocking;

const MAX_DECISION_MESSAGE_BYTES: usize = 1 << 20;
const NO_RESULT_MESSAGE: &str = "The user went on, and the app sent no result for this call.";

/// Everything that a front end sent for one run. Most of it is usually in the thread already.
pub struct AgUiRequest {
    pub agent: String,
    pub thread_id: ThreadId,
    /// The user's and the assistant's messages, oldest first.
    pub messages: Vec<FrontEndMessage>,
    /// The answers to interrupts, by the interrupt's id.
    pub answers: BTreeMap<String, FrontEndAnswer>,
    /// The results of the front end's own tools, by the call's id. Only the results that a pause waits for are read.
    pub tool_results: HashMap<String, Result<String, String>>,
    pub client: Arc<ClientDeclaration>,
    pub context: Option<Metadata>,
}

/// A message of the user or of the assistant, as the front end sent it.
pub struct FrontEndMessage {
    pub id: String,
    pub is_from_user: bool,
    /// The message, or the reason why it cannot be translated. That reason fails the request only if this is the user's
    /// last message and the thread does not have it yet.
    pub translated: Result<InputMessage, String>,
}

/// What a front end says about one interrupt.
pub enum FrontEndAnswer {
    /// The user answered, and the payload holds the answer.
    Resolved(Value),
    /// The front end gives the interrupt up.
    Cancelled,
}

impl AgUiRequest {
    /// Refuses an answer to an interrupt that the thread does not have.
    ///
    /// Such an interrupt may still be cancelled, since that is a client's only way past one that a rewind has removed.
    pub fn check_interrupt_ids(&self, known: &ConversationIds) -> Result<(), RequestError> {
        for (id, answer) in &self.answers {
            if matches!(answer, FrontEndAnswer::Resolved(_)) && !known.has_interrupt(id) {
                return Err(RequestError::invalid_decisions(format!(
                    "`{id:.64}` is not the id of an interrupt of this thread"
                )));
            }
        }
        Ok(())
    }

    pub fn last_user_message(&self) -> Option<&FrontEndMessage> {
        self.messages.iter().rfind(|message| message.is_from_user)
    }

    /// Returns the messages that the thread lacks, up to the user's last message. There are none if the thread has that
    /// one.
    ///
    /// Only an empty thread takes assistant messages from a client. Later on, any assistant message that the thread
    /// lacks is a reply that was cut off.
    pub async fn new_input(&self, known: &ConversationIds) -> Result<Vec<InputMessage>, RequestError> {
        let Some(last_index) = self.messages.iter().rposition(|message| message.is_from_user) else {
            return Ok(Vec::new());
        };
        let FrontEndMessage { id, translated, .. } = &self.messages[last_index];
        if known.has_message(id) {
            return Ok(Vec::new());
        }
        let last = translated.clone().map_err(|why| RequestError::invalid(format!("message {id:.256}: {why}")))?;
        let earlier: Vec<_> = self.messages[..last_index]
            .iter()
            .filter(|message| if message.is_from_user { !known.has_message(&message.id) } else { known.is_empty() })
            .filter_map(|message| message.translated.clone().ok())
            .collect();
        // A message that was refused comes again with every later request, and must not get all of those refused.
        let is_valid = |message: &InputMessage| check_message(message.clone()).is_ok();
        Ok(run_blocking(move || earlier.into_iter().filter(is_valid).chain([last]).collect()).await)
    }

    /// Returns the decisions for a paused execution, by the interrupt's id. Returns `None` if the request answers
    /// nothing in this pause and does not have to, or if its new input replaces a pause that is only for reviewers.
    pub fn decisions(
        &self,
        paused: &Execution,
        has_input: bool,
    ) -> Result<Option<BTreeMap<String, Decision>>, RequestError> {
        let (client_calls, for_user): (Vec<_>, Vec<_>) =
            paused.interrupts.iter().partition(|interrupt| interrupt.kind == InterruptKind::ClientTool);
        let concerns_pause = if for_user.is_empty() {
            client_calls.iter().any(|interrupt| self.tool_results.contains_key(&interrupt.tool_call_id))
        } else {
            has_input || for_user.iter().any(|interrupt| self.answers.contains_key(&interrupt.id))
        };
        if !concerns_pause {
            return Ok(None);
        }
        if paused.agent != self.agent {
            return Err(RequestError::invalid_decisions(format!("the pause is that of the agent `{}`", paused.agent)));
        }
        let is_given_up =
            |interrupt: &Interrupt| matches!(self.answers.get(&interrupt.id), Some(FrontEndAnswer::Cancelled));
        if has_input
            && paused.interrupts.iter().all(|interrupt| !interrupt.reviewers.is_empty() && is_given_up(interrupt))
        {
            return Ok(None);
        }
        let mut decisions = BTreeMap::new();
        for interrupt in for_user {
            // A client must answer every interrupt, so cancelling one is how it leaves that one to the reviewers.
            let is_resolved = matches!(self.answers.get(&interrupt.id), Some(FrontEndAnswer::Resolved(_)));
            if interrupt.reviewers.is_empty() || is_resolved {
                decisions.insert(interrupt.id.clone(), self.user_decision(interrupt)?);
            }
        }
        for Interrupt { id, tool_call_id, .. } in client_calls {
            let decision = match self.tool_results.get(tool_call_id).cloned() {
                Some(Ok(message)) => Decision::Respond { message },
                Some(Err(message)) => Decision::Reject { message: Some(message) },
                None if has_input => Decision::Reject { message: Some(NO_RESULT_MESSAGE.into()) },
                None => continue,
            };
            decisions.insert(id.clone(), decision);
        }
        decisions.values_mut().for_each(truncate_message);
        Ok(Some(decisions))
    }

    fn user_decision(&self, interrupt: &Interrupt) -> Result<Decision, RequestError> {
        let Interrupt { id, name, .. } = interrupt;
        match self.answers.get(id) {
            None => Err(RequestError::invalid_decisions(format!("interrupt {id} ({name}) has no answer"))),
            Some(FrontEndAnswer::Cancelled) => Ok(Decision::Reject { message: None }),
            Some(FrontEndAnswer::Resolved(payload)) => decision_from_payload(interrupt, payload)
                .map_err(|why| RequestError::invalid_decisions(format!("interrupt {id} ({name}): {why}"))),
        }
    }
}

/// Shortens a message that is too long. Refusing it would block the thread permanently, since the client sends the same
/// result with every later request.
fn truncate_message(decision: &mut Decision) {
    if let Decision::Respond { message } | Decision::Reject { message: Some(message) } = decision
        && message.len() > MAX_DECISION_MESSAGE_BYTES
    {
        message.replace_range(message.floor_char_boundary(MAX_DECISION_MESSAGE_BYTES).., "\n[The rest was cut off.]");
    }
}
