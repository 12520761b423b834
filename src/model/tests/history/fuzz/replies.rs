//! Generates the events that each family of models streams as its reply.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{SimulatedFamily, rules};
use crate::agent::WireFormat;
use crate::model::json::items;
use crate::model::tests::{chat_delta, chat_finish};

/// The content of one simulated reply. The reply may be blank, or may contain only thinking.
pub struct SimulatedReply {
    family: SimulatedFamily,
    /// The thinking names the family that wrote it, so that [`rules`] can tell if it is sent to another family.
    thought: Option<String>,
    text: &'static str,
    call_ids: Vec<String>,
}

impl SimulatedReply {
    pub fn new(family: SimulatedFamily, request: &Value, serial: usize, rng: &mut Rng) -> Self {
        let messages = items(&request["messages"]);
        let thinks = match family {
            SimulatedFamily::GptChat | SimulatedFamily::Gemma => false,
            SimulatedFamily::EarlierClaude => {
                request.get("thinking").is_some() && rules::current_turn(messages).is_empty()
            }
            SimulatedFamily::Gemini
            | SimulatedFamily::GeminiByOpenRouter
            | SimulatedFamily::GeminiByArgo
            | SimulatedFamily::Kimi => true,
            _ => rng.u8(..4) > 0,
        };
        let earlier_calls: usize = messages.iter().map(|message| items(&message["tool_calls"]).len()).sum();
        let call_id = |index: usize| match family {
            SimulatedFamily::Mistral => format!("M{serial:04}{index:04}"),
            SimulatedFamily::Kimi => format!("functions.ls:{}", earlier_calls + index),
            // A server may repeat its ids, or give none.
            SimulatedFamily::Gemma | SimulatedFamily::GeminiByOpenRouter => format!("call_{index}"),
            SimulatedFamily::StrictTemplate => String::new(),
            // A gateway may keep data of its own in an id.
            SimulatedFamily::Gemini => format!("call_{serial}_{index}__{}", "AB+/".repeat(100)),
            _ => format!("call_{serial}_{index}"),
        };
        Self {
            family,
            thought: thinks.then(|| format!("{}{family:?}-{serial}.", rules::THOUGHT)),
            text: ["", " ", "Looking.", "Done."][rng.usize(..4)],
            call_ids: (0..rng.usize(..4)).map(call_id).collect(),
        }
    }

    /// Returns the reasoning that the next request must send back. A blank reply has none. Gemini's reasoning is a
    /// signature, which comes only with a tool call.
    pub fn thought_that_must_return(&self) -> Option<String> {
        let needs_call = self.family.is_gemini();
        let is_sent = !self.call_ids.is_empty() || !(needs_call || self.text.trim().is_empty());
        if is_sent { self.thought.clone() } else { None }
    }

    pub fn events(&self, request: &Value) -> Vec<Value> {
        match self.family.codec().format() {
            WireFormat::Chat => self.chat(request),
            WireFormat::Messages => self.messages(request),
            WireFormat::Responses => self.responses(),
        }
    }

    fn chat(&self, request: &Value) -> Vec<Value> {
        let call = |(index, id)| json!({"index": index, "id": id, "function": {"name": "ls", "arguments": "{}"}});
        let mut calls: Vec<_> = self.call_ids.iter().enumerate().map(call).collect();
        let mut deltas = Vec::new();
        match (self.family, &self.thought) {
            (SimulatedFamily::DeepSeek, None) => deltas.push(json!({"reasoning_content": ""})),
            (_, None) => {}
            (SimulatedFamily::ClaudeByOpenRouter, Some(thought)) => {
                let piece = |field: &str, value: &str| {
                    let detail = json!({"type": "reasoning.text", field: value, "format": "anthropic-claude-v1"});
                    json!({"reasoning_details": [detail]})
                };
                let (start, rest) = thought.split_at(4);
                let signature = rules::signature(request, items(&request["messages"]).len(), thought);
                deltas.extend([piece("text", start), piece("text", rest), piece("signature", &signature)]);
            }
            (SimulatedFamily::Gemini | SimulatedFamily::GeminiByArgo, Some(thought)) => {
                if let Some(first) = calls.first_mut() {
                    first["extra_content"] = json!({"google": {"thought_signature": thought}});
                }
            }
            (SimulatedFamily::GeminiByOpenRouter, Some(thought)) => {
                let format = "google-gemini-v1";
                let mut details = vec![json!({"type": "reasoning.text", "text": "Unsigned.", "format": format})];
                let signature =
                    |id| json!({"type": "reasoning.encrypted", "data": thought, "id": id, "format": format});
                details.extend(self.call_ids.first().map(signature));
                deltas.push(json!({"reasoning": "Unsigned.", "reasoning_details": details}));
            }
            (SimulatedFamily::Mistral, Some(thought)) => {
                deltas
                    .push(json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]}));
            }
            (SimulatedFamily::StrictTemplate, Some(thought)) => {
                deltas.push(json!({"content": format!("<think>{thought}</think>\n")}));
            }
            (_, Some(thought)) => deltas.push(json!({"reasoning_content": thought})),
        }
        let reason = if calls.is_empty() { "stop" } else { "tool_calls" };
        deltas.push(json!({"content": self.text, "tool_calls": calls}));
        deltas.into_iter().map(chat_delta).chain([chat_finish(reason)]).collect()
    }

    fn messages(&self, request: &Value) -> Vec<Value> {
        let thinking = self.thought.iter().map(|thought| {
            let signature = rules::signature(request, items(&request["messages"]).len(), thought);
            json!({"type": "thinking", "thinking": thought, "signature": signature})
        });
        let calls = self.call_ids.iter().map(|id| json!({"type": "tool_use", "id": id, "name": "ls", "input": {}}));
        let blocks = thinking.chain([json!({"type": "text", "text": self.text})]).chain(calls);
        let start = |(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block});
        let reason = if self.call_ids.is_empty() { "end_turn" } else { "tool_use" };
        blocks
            .enumerate()
            .map(start)
            .chain([json!({"type": "message_delta", "delta": {"stop_reason": reason}})])
            .collect()
    }

    fn responses(&self) -> Vec<Value> {
        let reasoning = self
            .thought
            .iter()
            .map(|thought| json!({"type": "reasoning", "id": thought, "encrypted_content": thought}));
        let message = json!({"type": "message", "content": [{"type": "output_text", "text": self.text}]});
        let call = |id| json!({"type": "function_call", "call_id": id, "name": "ls", "arguments": "{}"});
        let output: Vec<_> = reasoning.chain([message]).chain(self.call_ids.iter().map(call)).collect();
        vec![json!({"type": "response.completed", "response": {"output": output}})]
    }
}
