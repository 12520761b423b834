//! Drives the machine as a worker would. Entries are written in their stored form, which later versions keep reading.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Prompt, StandIn};
use crate::core::journal::{Entry, FrameId, Reminder, Repair, Retry};
use crate::core::machine::{Circumstances, Effect, State};
use crate::core::protocol::{Content, ExecutionId, ModelCall, Role, ToolSpec, Turn};
use crate::model::{Encodings, Request, exchange};

const REPAIRS: [Repair; 11] = [
    Repair::Reasoning,
    Repair::StrictShape,
    Repair::NewPdfs,
    Repair::NewImages,
    Repair::AllPdfs,
    Repair::AllImages,
    Repair::NewResults,
    Repair::UnansweredInput,
    Repair::PlainRecord,
    Repair::LastStep,
    Repair::AllButTask,
];

#[derive(Clone, Copy, Debug)]
pub enum Happening {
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
    /// Middleware begins or ceases to reword the first message of each request.
    ToggleMiddleware,
    /// Another node takes the thread, with nothing but the stored state.
    Restart,
}

impl Happening {
    /// Each as often as it should happen.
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

pub struct Thread {
    state: State,
    stand_ins: Vec<StandIn>,
    rng: Rng,
    entries: usize,
    requests: usize,
    remembers: bool,
    has_middleware: bool,
}

impl Thread {
    pub fn new(stand_ins: Vec<StandIn>, rng: Rng) -> Self {
        let state = State::default();
        Self { state, stand_ins, rng, entries: 0, requests: 0, remembers: false, has_middleware: false }
    }

    pub fn requests(&self) -> usize {
        self.requests
    }

    /// The error is a model's refusal.
    pub fn happen(&mut self, happening: Happening) -> Result<(), String> {
        let effect = self.state.effects().into_iter().next();
        let call = ModelCall::default();
        match (happening, effect) {
            (Happening::EditMemory, _) => self.remembers = !self.remembers,
            (Happening::ToggleMiddleware, _) => self.has_middleware = !self.has_middleware,
            (Happening::Restart, _) => {
                self.state = serde_json::from_value(json!(self.state)).unwrap();
                self.stand_ins.iter_mut().for_each(|stand_in| stand_in.encodings = Encodings::default());
            }
            (_, None) => self.start(),
            (Happening::Steer, _) => {
                let input = [self.user_message()];
                self.record(json!({"steered": {"input": input}}));
            }
            (Happening::Cancel, Some(effect)) => {
                self.record(json!({"cancel_requested": {}}));
                match effect {
                    Effect::AskModel { .. } => {
                        let text = self.pick(["", " ", "So far"]);
                        self.record(json!({"model_stopped": {"message_id": "m", "text": text, "call": call}}));
                    }
                    Effect::RunCall { call_id, .. } => self.finish_call(&call_id),
                    _ => {}
                }
            }
            (Happening::Summarise, Some(Effect::AskModel { .. })) => {
                let turns = &self.state.frame(FrameId::MAIN).unwrap().history.turns;
                let places =
                    (1..=turns.len()).filter(|at| !turns.get(*at).is_some_and(|it| matches!(**it, Turn::Tool(_))));
                let dropped = self.rng.choice(places.collect::<Vec<_>>());
                self.record(json!({"compacted": {"dropped": dropped, "summary": "So far.", "call": call}}));
            }
            (Happening::FallBack, Some(Effect::AskModel { retry, .. })) => {
                let retry = json!({"at": {"model": retry.at.model + 1, "failures": 0}, "delay_ms": 0});
                self.record(json!({"model_failed": {"message": "down", "retryable": true, "retry": retry}}));
            }
            (Happening::Repair, Some(Effect::AskModel { mut retry, .. })) => {
                retry.repairs.extend(self.rng.choice(REPAIRS));
                self.record(json!({"model_failed": {"message": "refused", "retryable": false, "retry": retry}}));
            }
            (_, Some(Effect::AskModel { retry, .. })) => self.ask(&retry)?,
            (_, Some(Effect::RunCall { call_id, .. })) => self.finish_call(&call_id),
            (_, Some(effect)) => panic!("nothing here leads to {effect:?}"),
        }
        loop {
            let idle = self.state.effects().is_empty();
            let Some(entry) = self.state.decide(Circumstances { idle, leaving: false, undoable: false }) else {
                return Ok(());
            };
            self.state.apply(&entry).unwrap();
        }
    }

    /// The one place where entries are made. One with no execution under way begins a new one.
    fn record(&mut self, fact: Value) {
        self.entries += 1;
        let new_id = ExecutionId(uuid::Uuid::from_u128(self.entries as u128));
        let execution = self.state.current().map_or(new_id, |current| current.id);
        self.state.apply(&Entry::main(execution, serde_json::from_value(fact).unwrap())).unwrap();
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
        let request = self.state.current().unwrap().requested_at;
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

    fn ask(&mut self, retry: &Retry) -> Result<(), String> {
        let model = retry.at.model as usize % self.stand_ins.len();
        let reminder = (self.rng.u8(..5) == 0).then(|| Reminder { text: "It is late.".into(), ..Reminder::default() });
        let frame = self.state.frame(FrameId::MAIN).unwrap();
        let names = ["ls"].into_iter().chain(frame.loaded.iter().map(String::as_str));
        // The machine makes the same changes to the history once there is a reply.
        let mut history = frame.history.clone();
        for repair in &retry.repairs {
            history.repair(*repair);
        }
        reminder.iter().for_each(|reminder| history.remind(reminder));
        let prompt = Prompt {
            system: if self.remembers { "Be brief. The user likes tea." } else { "Be brief." }.into(),
            tools: names.map(tool).collect(),
            turns: if self.has_middleware { reworded(&history.turns) } else { history.turns },
            is_strict: history.strict_shape,
        };
        self.requests += 1;
        let mut reply = self.stand_ins[model].ask(&prompt, self.requests, &mut self.rng)?;
        if self.rng.u8(..15) == 0 {
            // As a release before digests stored it.
            reply.prefix = None;
            self.stand_ins[model].last_exchange = None;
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

fn reworded(turns: &[Arc<Turn>]) -> Vec<Arc<Turn>> {
    let request = Request { scope: &Default::default(), system: "", turns, tools: &[], cache: &Encodings::default() };
    let mut messages = exchange::show(request).messages;
    if let Some(first) = messages.iter_mut().find(|message| message.role == Role::User) {
        first.content = Content::Text("[redacted]".into());
    }
    exchange::take_turns(messages, turns)
}
