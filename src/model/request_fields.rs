//! The fields of a request that follow from the provider and the model's family, not from the wire format.
//!
//! They are laid over the wire format's own fields and under the agent's `extra_body`. A `null` removes a field.

use serde_json::{Map, Value, json};

use super::address::Address;
use crate::agent::{
    Efforts, ModelConfig, NeedsResponses, Provider, ProviderRow, Reasoning, ReasoningControl, Vendor, WireFormat,
};

/// Anthropic refuses a smaller budget for thinking.
const MIN_THINKING_BUDGET: u32 = 1024;
const VERTEX_ANTHROPIC_VERSION: &str = "vertex-2023-10-16";

/// A request's provider, wire format and model.
pub struct RequestFields<'a> {
    pub row: &'a ProviderRow,
    pub format: WireFormat,
    pub config: &'a ModelConfig,
    pub address: &'a Address,
    /// The key that a variable holds, if one is sent.
    pub key: Option<&'a str>,
}

impl RequestFields<'_> {
    /// These fields, with the agent's `extra_body` laid over them.
    pub fn under_extra_body(&self) -> Map<String, Value> {
        let mut fields = Map::new();
        for part in [self.identity(), self.reply_limit(), self.reasoning()] {
            if let Value::Object(part) = part {
                fields.extend(part);
            }
        }
        for (key, own) in &self.config.extra_body {
            // These choose another way to ask for reasoning, and providers refuse a mixture of two.
            let replaces = (key == "thinking" && own.get("type").is_some()) || own.get("max_tokens").is_some();
            match (fields.get_mut(key), own) {
                (Some(Value::Object(ours)), Value::Object(own)) if !replaces => super::json::overlay(ours, own),
                _ => drop(fields.insert(key.clone(), own.clone())),
            }
        }
        fields
    }

    /// The fields that name the model and the caller, where a provider has its own way.
    fn identity(&self) -> Value {
        let name = &self.config.name;
        let is_gemini = self.vendor() == Some(Vendor::Google);
        match self.row.provider {
            _ if self.address.names_model => json!({"model": null, "anthropic_version": VERTEX_ANTHROPIC_VERSION}),
            Provider::Vertex if is_gemini && !name.contains('/') => json!({"model": format!("google/{name}")}),
            // Argo's proxies take the usual names, and add the user themselves.
            Provider::Argo if self.address.url.path().contains("/argoapi/") => {
                let user = self.key.filter(|_| self.format == WireFormat::Chat);
                json!({"model": argo_id(name), "user": user})
            }
            _ => Value::Null,
        }
    }

    fn reply_limit(&self) -> Value {
        let limit = self.config.max_tokens;
        // OpenAI refuses a request that has the limit under both of its names.
        let chat_limit = limit.filter(|_| self.config.limit_in_extra_body().is_none());
        match self.format {
            WireFormat::Messages => json!({"max_tokens": limit}),
            WireFormat::Responses => json!({"max_output_tokens": limit}),
            WireFormat::Chat if self.takes_max_completion_tokens() => {
                json!({"max_tokens": null, "max_completion_tokens": chat_limit})
            }
            WireFormat::Chat => json!({"max_tokens": chat_limit, "max_completion_tokens": null}),
        }
    }

    /// OpenAI's reasoning models refuse `max_tokens`, and many other servers know only that name.
    fn takes_max_completion_tokens(&self) -> bool {
        let host = self.address.url.host_str().unwrap_or_default();
        let is_run_by = |provider: Provider| provider.row().is_some_and(|row| row.owns_host(host));
        // An Azure deployment may have any name, and is most often one of OpenAI's models.
        let is_azure = self.row.provider == Provider::Azure || is_run_by(Provider::Azure);
        let is_before_reasoning = ["gpt-3", "gpt-4"].iter().any(|old| self.config.name.contains(old));
        match (&self.row.provider, self.vendor()) {
            (Provider::OpenRouter, _) => false,
            (Provider::Groq | Provider::Argo, _) => true,
            _ if is_run_by(Provider::OpenAi) => true,
            (_, Some(Vendor::OpenAi)) => is_azure || !is_before_reasoning,
            (_, Some(_)) => false,
            (_, None) => is_azure,
        }
    }

    fn reasoning(&self) -> Value {
        let control = self.config.family().map(|family| family.reasoning);
        if let Some(effort) = self.forced_effort() {
            return json!({"reasoning_effort": effort});
        }
        let Some(reasoning) = self.config.reasoning else { return Value::Null };
        if self.format == WireFormat::Messages {
            return self.thinking(reasoning, control);
        }
        let efforts = match control {
            None => self.row.efforts,
            Some(ReasoningControl::Fixed) => return Value::Null,
            Some(ReasoningControl::Effort(efforts)) => efforts,
            Some(ReasoningControl::Budget | ReasoningControl::Adaptive { off: Some("disabled") }) => Efforts::ALL,
            Some(ReasoningControl::Adaptive { .. }) => Efforts::ALWAYS_ON,
        };
        let effort = efforts.nearest(reasoning);
        match self.row.provider {
            _ if self.format == WireFormat::Responses => json!({"reasoning": {"effort": effort}}),
            Provider::OpenRouter => json!({"reasoning": {"effort": effort}}),
            Provider::DeepSeek if effort == "none" => json!({"thinking": {"type": "disabled"}}),
            Provider::DeepSeek => json!({"thinking": {"type": "enabled"}, "reasoning_effort": effort}),
            Provider::Vertex if matches!(effort, "none" | "minimal") => json!({"reasoning_effort": "low"}),
            Provider::Ollama if effort == "minimal" => json!({"reasoning_effort": "none"}),
            _ => json!({"reasoning_effort": effort}),
        }
    }

    /// Argo has no Responses, and on Chat Completions the newer GPT models take tools only while they do not reason.
    fn forced_effort(&self) -> Option<&'static str> {
        let family = self.config.family()?;
        let is_plain_chat = self.format == WireFormat::Chat && self.row.provider == Provider::Argo;
        let would_be_refused = match family.needs_responses {
            NeedsResponses::Never => false,
            NeedsResponses::WithEffort => self.config.reasoning.is_some(),
            NeedsResponses::Always => true,
        };
        let can_turn_off = family.reasoning == ReasoningControl::Effort(Efforts::ALL);
        (is_plain_chat && would_be_refused && can_turn_off).then_some("none")
    }

    /// Reasoning on Messages.
    fn thinking(&self, reasoning: Reasoning, control: Option<ReasoningControl>) -> Value {
        let budget = match (control, reasoning) {
            (Some(ReasoningControl::Fixed), _) => return Value::Null,
            (Some(ReasoningControl::Adaptive { off: Some(off) }), Reasoning::Off) => {
                return json!({"thinking": {"type": off}});
            }
            (Some(ReasoningControl::Adaptive { .. }), _) => {
                return json!({
                    "thinking": {"type": "adaptive", "display": "summarized"},
                    "output_config": {"effort": Efforts::ALWAYS_ON.nearest(reasoning)},
                });
            }
            // A budget is also what the servers that imitate Messages understand.
            (_, Reasoning::Off) => 0,
            (_, Reasoning::Low) => 2_048,
            (_, Reasoning::Medium) => 8_192,
            (_, Reasoning::High) => 24_576,
        };
        // The budget counts towards the limit on the reply, so half of the limit is kept for the answer.
        let limit = self.config.limit_in_extra_body().or(self.config.max_tokens).unwrap_or(u32::MAX);
        let budget = budget.min((limit / 2).max(MIN_THINKING_BUDGET));
        if (MIN_THINKING_BUDGET..limit).contains(&budget) {
            json!({"thinking": {"type": "enabled", "budget_tokens": budget}})
        } else {
            json!({"thinking": {"type": "disabled"}})
        }
    }

    fn vendor(&self) -> Option<Vendor> {
        self.config.family().map(|family| family.vendor)
    }
}

/// Argo's id for a model: its name without hyphens and dots, where OpenAI's `o3` and its like begin with `gpt`.
fn argo_id(name: &str) -> String {
    let name = name.strip_prefix("argo:").unwrap_or(name).to_ascii_lowercase().replace(['-', '.'], "");
    let is_o_series = matches!(name.as_bytes(), [b'o', b'0'..=b'9', ..]);
    if is_o_series { format!("gpt{name}") } else { name }
}
