//! One request of a client that holds the conversation itself. It sends all that it has, and the thread tells what that
//! means: new input, answers to a pause, or a repeat that changes nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::json;

use super::executions::Riders;
use super::input::{self, InputMessage, TextOr};
use super::known::{Known, Resent};
use super::{Runtime, Watch};
use crate::core::journal::{Client, Fact, Lineage};
use crate::core::protocol::{
    Decision, Error, ErrorCode, Execution, ExecutionErrorCode, Interrupt, InterruptKind, Metadata, Owner, Position,
    ThreadId,
};
use crate::db::{ExecutionFilter, ExecutionRow};
use crate::worker::blocking;

const MAX_NOTES_BYTES: usize = 256 << 10;
const MAX_ANSWER_BYTES: usize = 1 << 20;
/// A request that loses a race is read again, and is then most often a repeat.
const TRIES: usize = 3;
const UNANSWERED: &str = "The user went on, and the app sent no result for this call.";

/// Makes a decision of a client's answer, given what was asked. The error says what is wrong with the answer.
pub type Answer = Box<dyn Fn(&Interrupt) -> Result<Decision, String> + Send + Sync>;

pub struct Exchange {
    pub agent: String,
    pub thread_id: ThreadId,
    /// Oldest first, each with an id.
    pub messages: Vec<Said>,
    /// By the id of the interrupt. `None` for one that the client gives up.
    pub answers: BTreeMap<String, Option<Answer>>,
    /// By the id of the call. Only those that a pause waits for are read.
    pub results: HashMap<String, Result<String, String>>,
    pub client: Arc<Client>,
    pub context: Option<Metadata>,
}

pub struct Said {
    pub id: String,
    pub by_user: bool,
    /// What cannot be translated is a fault only in the user's last message, if that is new.
    pub message: Result<InputMessage, String>,
}

pub enum Joined {
    /// Its events until the next pause or the end.
    Moving {
        watch: Box<Watch>,
        /// Where they begin, if the client may have missed some before.
        missed_until: Option<Position>,
    },
    /// Nothing is under way, and this is how the last execution stands.
    Still { last: Option<Box<Execution>>, head: Position },
}

impl Runtime {
    pub async fn exchange(&self, owner: &Owner, exchange: Exchange) -> Result<Joined, Error> {
        if exchange.client.notes.len() > MAX_NOTES_BYTES {
            let detail = format!("the context, state and system messages are larger than {MAX_NOTES_BYTES} bytes");
            return Err(Error::invalid(detail));
        }
        let agent = self.served(&exchange.agent)?;
        if !exchange.client.tools.is_empty() {
            let kit = agent.toolbox.open().await.0;
            let client = exchange.client.clone();
            blocking(move || kit.check_client_tools(&client.tools)).await.map_err(Error::invalid)?;
        }
        for _ in 1..TRIES {
            match self.try_exchange(owner, &exchange).await {
                Err(Error {
                    code: ErrorCode::NotInterrupted | ErrorCode::InvalidDecisions | ErrorCode::ThreadBusy,
                    ..
                }) => {}
                settled => return settled,
            }
        }
        self.try_exchange(owner, &exchange).await
    }

    async fn try_exchange(&self, owner: &Owner, exchange: &Exchange) -> Result<Joined, Error> {
        // In this order, so that the execution is no older than any message that is known.
        let known = self.known(owner, &exchange.thread_id).await?;
        let (latest, head) = self.latest(owner, &exchange.thread_id).await?;
        // Giving up is a client's only way past an interrupt that a rewind has taken away.
        if let Some((stray, _)) = exchange.answers.iter().find(|(id, it)| it.is_some() && !known.has_interrupt(id)) {
            return Err(Error::undecided(format!("`{stray:.64}` is not the id of an interrupt of this thread")));
        }
        let input = exchange.new_input(&known).await?;
        if let Some(paused) = latest.as_ref().map(|row| &row.execution).filter(|it| !it.interrupts.is_empty())
            && let Some(decisions) = exchange.decisions(paused, !input.is_empty())?
        {
            let mut more = vec![Fact::ClientDeclared(exchange.client.clone())];
            if !input.is_empty() {
                more.push(Fact::Steered { input: blocking(move || input::messages(TextOr::Other(input))).await? });
            }
            let riders = Riders { from_client: Some(more), webhook: None };
            let resumed = self.decide(owner.clone(), paused.id, decisions, riders).await?;
            return Ok(Joined::Moving { watch: Box::new(resumed.watch), missed_until: None });
        }
        if !input.is_empty() {
            return self.begin(owner, exchange, input, (known, false)).await;
        }
        // A front end tries again by sending the same messages.
        let failure = latest.as_ref().and_then(|row| row.execution.error.as_ref());
        if failure.is_some_and(|error| error.code == ExecutionErrorCode::ModelError)
            && let Some(Said { message: Ok(last), .. }) = exchange.messages.iter().rfind(|it| it.by_user)
        {
            return self.begin(owner, exchange, vec![last.clone()], (known, true)).await;
        }
        match latest {
            Some(row) if row.execution.status.is_moving() => {
                let subscription = self.join(&row).await?;
                let first = row.head.plus(1);
                let watch = self.acknowledge(row.execution.id, row.thread, subscription, first, first).watch;
                Ok(Joined::Moving { watch: Box::new(watch), missed_until: Some(row.head) })
            }
            Some(row) => Ok(Joined::Still { head: row.head, last: Some(Box::new(row.execution)) }),
            None => Ok(Joined::Still { last: None, head }),
        }
    }

    /// The active execution, or else the last one unless a rewind has undone it, and the thread's head.
    async fn latest(&self, owner: &Owner, id: &ThreadId) -> Result<(Option<ExecutionRow>, Position), Error> {
        let mut reader = self.node.db.read().await?;
        let mut conn = reader.conn();
        let Some(thread) = conn.thread(owner, id).await? else { return Ok((None, Position::default())) };
        if let Some(active) = conn.unfinished(thread.key).await?.iter().find(|it| !it.cancelling) {
            return Ok((conn.execution(owner, active.id).await?, thread.head));
        }
        let filter = ExecutionFilter { thread: Some(thread.key), ..ExecutionFilter::default() };
        let last = conn.executions(owner, filter, i64::MAX, 1).await?.pop();
        let rewinds = conn.rewinds(thread.key).await?;
        Ok((last.filter(|row| Lineage::of(row.head, &rewinds).contains(row.changed_at)), thread.head))
    }

    /// Such a client has no way to cancel, so new input takes the place of what is running.
    async fn begin(
        &self,
        owner: &Owner,
        exchange: &Exchange,
        input: Vec<InputMessage>,
        (known, again): (Known, bool),
    ) -> Result<Joined, Error> {
        let Exchange { agent, thread_id, context, client, .. } = exchange;
        let on_busy = if again { "reject" } else { "interrupt" };
        let request =
            json!({"input": input, "agent": agent, "thread_id": thread_id, "context": context, "on_busy": on_busy});
        let request = serde_json::from_value(request).map_err(Error::internal)?;
        let resent = Resent { known, again, client: Some(client.clone()).filter(|it| **it != Client::default()) };
        let started = self.start_resent(owner.clone(), request, resent).await?;
        Ok(Joined::Moving { watch: Box::new(started.watch), missed_until: None })
    }
}

impl Exchange {
    /// Only an empty thread takes an assistant's words from a client. Later, those that it lacks are of replies that
    /// were cut off.
    async fn new_input(&self, known: &Known) -> Result<Vec<InputMessage>, Error> {
        let asked = self.messages.iter().rposition(|it| it.by_user).filter(|last| !known.has(&self.messages[*last].id));
        let Some(asked) = asked else { return Ok(Vec::new()) };
        let Said { id, message, .. } = &self.messages[asked];
        let last = message.clone().map_err(|why| Error::invalid(format!("message {id:.256}: {why}")))?;
        let is_new = |it: &&Said| if it.by_user { !known.has(&it.id) } else { known.is_empty() };
        let earlier: Vec<_> =
            self.messages[..asked].iter().filter(is_new).filter_map(|it| it.message.clone().ok()).collect();
        // A message that was refused comes again with each later one, and must not have them all refused.
        let is_valid = |it: &InputMessage| input::message(it.clone()).is_ok();
        Ok(blocking(move || earlier.into_iter().filter(is_valid).chain([last]).collect()).await)
    }

    /// `None` where it answers nothing of this pause, and need not.
    fn decisions(&self, paused: &Execution, has_input: bool) -> Result<Option<BTreeMap<String, Decision>>, Error> {
        let (calls, asked): (Vec<_>, Vec<_>) =
            paused.interrupts.iter().partition(|it| it.kind == InterruptKind::ClientTool);
        let is_answered = match asked.is_empty() {
            true => calls.iter().any(|it| self.results.contains_key(&it.tool_call_id)),
            false => has_input || asked.iter().any(|it| self.answers.contains_key(&it.id)),
        };
        if !is_answered {
            return Ok(None);
        }
        if paused.agent != self.agent {
            return Err(Error::undecided(format!("the pause is that of the agent `{}`", paused.agent)));
        }
        let mut decisions = BTreeMap::new();
        for interrupt @ Interrupt { id, name, .. } in asked {
            let answer = self
                .answers
                .get(id)
                .ok_or_else(|| Error::undecided(format!("interrupt {id} ({name}) has no answer")))?;
            let decision = answer.as_ref().map_or(Ok(Decision::Reject { message: None }), |answer| answer(interrupt));
            let decision = decision.map_err(|why| Error::undecided(format!("interrupt {id} ({name}): {why}")))?;
            decisions.insert(id.clone(), decision);
        }
        for Interrupt { id, tool_call_id, .. } in calls {
            let decision = match self.results.get(tool_call_id).cloned() {
                Some(Ok(message)) => Decision::Respond { message },
                Some(Err(message)) => Decision::Reject { message: Some(message) },
                None if has_input => Decision::Reject { message: Some(UNANSWERED.into()) },
                None => continue,
            };
            decisions.insert(id.clone(), decision);
        }
        // A refusal would be for good, since the client sends the same result with every later request.
        for decision in decisions.values_mut() {
            if let Decision::Respond { message } | Decision::Reject { message: Some(message) } = decision
                && message.len() > MAX_ANSWER_BYTES
            {
                message.replace_range(message.floor_char_boundary(MAX_ANSWER_BYTES).., "\n[The rest was cut off.]");
            }
        }
        Ok(Some(decisions))
    }
}
