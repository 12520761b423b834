//! Drives the state machine as a driver would. Entries are written in their stored form, which later versions must
//! still read.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{SimulatedModel, SimulatedPrompt};
use crate::core::journal::{HistoryRepair, JournalEntry, ModelReminder, ModelRetry};
use crate::core::machine::{DriverEffect, DriverStatus, MachineState};
use crate::core::protocol::FrameId;
use crate::core::protocol::{Content, ConversationTurn, ExecutionId, ModelCall, Role, ToolSpec};
use crate::model::{ModelAttemptRequest, RequestBodyCache, convert};

const REPAIRS: [HistoryRepair; 11] = [
    HistoryRepair::Reasoning,
    HistoryRepair::StrictShape,
    HistoryRepair::NewPdfs,
    HistoryRepair::NewImages,
    HistoryRepair::AllPdfs,
    HistoryRepair::AllImages,
    HistoryRepair::NewResults,
    HistoryRepair::UnansweredInput,
    HistoryRepair::PlainRecord,
    HistoryRepair::LastStep,
    HistoryRepair::AllButTask,
];

#[derive(Clone, Copy, Debug)]
pub enum ThreadEvent {
    /// The model replies or a call ends. An idle thread gets a message.
    Advance,
    Cancel,
    Steer,
    Summarise,
    /// The model fails, and the next one takes over the step.
    FallBack,
    /// The request fails, and is made again with a change to the history.
    Repair,
    EditMemory,
    /// Middleware starts or stops rewording the first message of each request.
    ToggleMiddleware,
    /// Another node takes the thread, with nothing but the stored state.
    Restart,
}

impl ThreadEvent {
    /// Returns each event as many times as its weight in the random choice.
    pub fn weighted() -> Vec<Self> {
        let twice = [Self::Cancel, Self::Steer, Self::Summarise, Self::FallBack, Self::FallBack].repeat(2);
        [
            vec![Self::Advance; 30],
            twice,
            vec![Self::Repair, Self::Repair, Self::EditMemory, Self::ToggleMiddleware, Self::Restart],
        ]
        .concat()
    }
}

pub struct SimulatedThread {
    state: MachineState,
    models: Vec<SimulatedModel>,
    rng: Rng,
    entries: usize,
    requests: usize,
    has_memory: bool,
    has_middleware: bool,
}

impl SimulatedThread {
    pub fn new(models: Vec<SimulatedModel>, rng: Rng) -> Self {
        let state = MachineState::default();
        Self { state, models, rng, entries: 0, requests: 0, has_memory: false, has_middleware: false }
    }

    pub fn requests(&self) -> usize {
        self.requests
    }

    /// Applies one event to the thread. The error is a model's refusal of a request.
    pub fn apply_event(&mut self, event: ThreadEvent) -> Result<(), String> {
        let effect = self.state.effects().into_iter().next();
        let call = ModelCall::default();
        match (event, effect) {
            (ThreadEvent::EditMemory, _) => self.has_memory = !self.has_memory,
            (ThreadEvent::ToggleMiddleware, _) => self.has_middleware = !self.has_middleware,
            (ThreadEvent::Restart, _) => {
                self.state = serde_json::from_value(json!(self.state)).unwrap();
                self.models.iter_mut().for_each(|model| model.body_cache = RequestBodyCache::default());
            }
            (_, None) => self.start(),
            (ThreadEvent::Steer, _) => {
                let input = [self.user_message()];
                self.record(json!({"steered": {"input": input}}));
            }
            (ThreadEvent::Cancel, Some(effect)) => {
                self.record(json!({"cancel_requested": {}}));
                match effect {
                    DriverEffect::AskModel { .. } => {
                        let text = self.pick(["", " ", "So far"]);
                        self.record(json!({"model_stopped": {"message_id": "m", "text": text, "call": call}}));
                    }
                    DriverEffect::RunCall { call_id, .. } => self.finish_call(&call_id),
                    _ => {}
                }
            }
            (ThreadEvent::Summarise, Some(DriverEffect::AskModel { .. })) => {
                let turns = &self.state.frame(FrameId::MAIN).unwrap().history.turns;
                let cut_points = (1..=turns.len())
                    .filter(|index| !turns.get(*index).is_some_and(|turn| matches!(**turn, ConversationTurn::Tool(_))));
                let dropped = self.rng.choice(cut_points.collect::<Vec<_>>());
                self.record(json!({"compacted": {"dropped": dropped, "summary": "So far.", "call": call}}));
            }
            (ThreadEvent::FallBack, Some(DriverEffect::AskModel { retry, .. })) => {
                let retry = json!({"at": {"model": retry.at.model + 1, "failures": 0}, "delay_ms": 0});
                self.record(json!({"model_failed": {"message": "down", "retryable": true, "retry": retry}}));
            }
            (ThreadEvent::Repair, Some(DriverEffect::AskModel { mut retry, .. })) => {
                retry.repairs.extend(self.rng.choice(REPAIRS));
                self.record(json!({"model_failed": {"message": "refused", "retryable": false, "retry": retry}}));
            }
            (_, Some(DriverEffect::AskModel { retry, .. })) => self.ask(&retry)?,
            (_, Some(DriverEffect::RunCall { call_id, .. })) => self.finish_call(&call_id),
            (_, Some(effect)) => panic!("nothing here leads to {effect:?}"),
        }
        loop {
            let idle = self.state.effects().is_empty();
            let Some(entry) = self.state.decide(DriverStatus { idle, leaving: false, undoable: false }) else {
                return Ok(());
            };
            self.state.apply(&entry).unwrap();
        }
    }

    /// Applies an entry to the state. If no execution is running, the entry begins a new execution.
    fn record(&mut self, fact: Value) {
        self.entries += 1;
        let new_id = ExecutionId(uuid::Uuid::from_u128(self.entries as u128));
        let execution = self.state.current_execution().map_or(new_id, |current| current.id);
        self.state.apply(&JournalEntry::for_main_agent(execution, serde_json::from_value(fact).unwrap())).unwrap();
    }

    fn start(&mut self) {
        // An input may bring a conversation along, even one that begins or ends with a reply.
        let reply = json!({"id": "m", "turn": {"assistant": {"parts": [{"text": "Hello."}]}}});
        let input = match self.rng.u8(..10) {
            0 => vec![reply, self.user_message()],
            1 => vec![self.user_message(), reply],
            _ => vec![self.user_message()],
        };
        self.record(json!({"requested": {"agent": "a", "input": input}}));
        let setup = json!({"instructions": "Be brief.", "max_steps": 8, "topology": {}});
        let request = self.state.current_execution().unwrap().requested_at;
        self.record(json!({"started": {"request": request, "setup": setup}}));
    }

    fn user_message(&mut self) -> Value {
        json!({"id": "m", "turn": {"user": self.blocks()}})
    }

    fn blocks(&mut self) -> Value {
        let text = json!({"text": format!("Words {}.", self.entries)});
        let image = json!({"image": {"media_type": self.pick(["image/png", "image/tiff"]), "data": "AA=="}});
        match self.rng.u8(..10) {
            0 => json!([image]),
            1 => json!([text, image, {"pdf": {"data": "AA=="}}]),
            2 => json!([{"text": " "}]),
            _ => json!([text]),
        }
    }

    fn pick<const N: usize>(&mut self, choices: [&'static str; N]) -> &'static str {
        choices[self.rng.usize(..N)]
    }

    fn finish_call(&mut self, call_id: &str) {
        if self.rng.u8(..6) == 0 {
            self.record(json!({"tools_loaded": {"names": ["plot"]}}));
        }
        let error = (self.rng.u8(..5) == 0).then(|| json!({"code": "timeout", "retryable": true}));
        let result = json!({"call_id": call_id, "name": "ls", "content": self.blocks(), "error": error});
        self.record(json!({"call_finished": {"result": result}}));
    }

    fn ask(&mut self, retry: &ModelRetry) -> Result<(), String> {
        let model = retry.at.model as usize % self.models.len();
        let reminder =
            (self.rng.u8(..5) == 0).then(|| ModelReminder { text: "It is late.".into(), ..ModelReminder::default() });
        let frame = self.state.frame(FrameId::MAIN).unwrap();
        let names = ["ls"].into_iter().chain(frame.loaded_tools.iter().map(String::as_str));
        // The machine makes the same changes to the history once there is a reply.
        let mut history = frame.history.clone();
        for repair in &retry.repairs {
            history.repair(*repair);
        }
        reminder.iter().for_each(|reminder| history.add_reminder(reminder));
        let prompt = SimulatedPrompt {
            system: if self.has_memory { "Be brief. The user likes tea." } else { "Be brief." }.into(),
            tools: names.map(tool).collect(),
            turns: if self.has_middleware { reword_first_message(&history.turns) } else { history.turns },
            is_strict: history.strict_shape,
        };
        self.requests += 1;
        let mut reply = self.models[model].ask(&prompt, self.requests, &mut self.rng)?;
        if self.rng.u8(..15) == 0 {
            // Store the reply as releases did before they recorded digests.
            reply.prefix = None;
            self.models[model].last_exchange = None;
        }
        let plans = vec![json!({"run": "reads"}); reply.calls().count()];
        let call = ModelCall::default();
        let replied = json!({"message_id": "m", "reply": reply, "call": call, "plans": plans, "reminder": reminder});
        self.record(json!({"model_replied": replied}));
        Ok(())
    }
}

fn tool(name: &str) -> ToolSpec {
    let properties = json!({"paths": {"type": "array"}, "depth": {"type": ["integer", "null"], "exclusiveMinimum": 0}});
    let parameters = json!({"anyOf": [{"properties": properties}], "additionalProperties": false});
    ToolSpec { name: name.into(), description: "Works.".into(), parameters }
}

fn reword_first_message(turns: &[Arc<ConversationTurn>]) -> Vec<Arc<ConversationTurn>> {
    let request = ModelAttemptRequest {
        scope: &Default::default(),
        system: "",
        turns,
        tools: &[],
        cache: &RequestBodyCache::default(),
    };
    let mut messages = convert::to_public_request(request).messages;
    if let Some(first) = messages.iter_mut().find(|message| message.role == Role::User) {
        first.content = Content::Text("[redacted]".into());
    }
    convert::turns_from_public(messages, turns)
}
