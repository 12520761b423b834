//! The fields of a request that depend on the provider and the model's family, rather than on the wire format.
//!
//! These fields override the wire format's own fields, and the agent's `extra_body` overrides them in turn. A `null`
//! removes a field.

use serde_json::{Map, Value, json};

use super::endpoint_url::EndpointUrl;
use super::json::overlay;
use crate::agent::{
    KnownProvider, ModelConfig, ModelVendor, NeedsResponsesApi, ProviderKind, ReasoningControl, ReasoningEfforts,
    ReasoningLevel, WireFormat,
};

/// Anthropic refuses a smaller budget for thinking.
const MIN_THINKING_BUDGET: u32 = 1024;
const VERTEX_ANTHROPIC_VERSION: &str = "vertex-2023-10-16";

/// Works out the provider-specific fields of the requests to one model.
pub struct ProviderFields<'a> {
    pub row: &'a KnownProvider,
    pub format: WireFormat,
    pub config: &'a ModelConfig,
    pub endpoint_url: &'a EndpointUrl,
    /// The key from an environment variable, if such a key is sent.
    pub key: Option<&'a str>,
}

impl ProviderFields<'_> {
    /// Returns the provider-specific fields, overridden by the agent's `extra_body`.
    pub fn merged_with_extra_body(&self) -> Map<String, Value> {
        let mut fields = Map::new();
        for group in [self.identity(), self.reply_limit(), self.reasoning()] {
            if let Value::Object(group) = group {
                fields.extend(group);
            }
        }
        for (key, from_agent) in &self.config.extra_body {
            // Such a value selects a different way to ask for reasoning, and providers refuse a mixture of two ways.
            let replaces =
                (key == "thinking" && from_agent.get("type").is_some()) || from_agent.get("max_tokens").is_some();
            match (fields.get_mut(key), from_agent) {
                (Some(Value::Object(from_provider)), Value::Object(from_agent)) if !replaces => {
                    overlay(from_provider, from_agent)
                }
                _ => {
                    fields.insert(key.clone(), from_agent.clone());
                }
            }
        }
        fields
    }

    /// Returns the fields that name the model and the caller, for the providers that have their own way to name them.
    fn identity(&self) -> Value {
        let name = &self.config.name;
        let is_gemini = self.vendor() == Some(ModelVendor::Google);
        match self.row.provider {
            _ if self.endpoint_url.names_model => json!({"model": null, "anthropic_version": VERTEX_ANTHROPIC_VERSION}),
            ProviderKind::Vertex if is_gemini && !name.contains('/') => json!({"model": format!("google/{name}")}),
            // Only Argo itself needs this. Its proxies accept the usual names, and add the user themselves.
            ProviderKind::Argo if self.endpoint_url.url.path().contains("/argoapi/") => {
                let user = if self.format == WireFormat::Chat { self.key } else { None };
                json!({"model": argo_id(name), "user": user})
            }
            _ => Value::Null,
        }
    }

    /// Returns the limit on a reply's tokens, under the name that the provider expects.
    ///
    /// Each codec also writes the limit under its usual name, which fixes the field's position in the body. The fields
    /// from here decide the final name and value.
    fn reply_limit(&self) -> Value {
        let limit = self.config.max_tokens;
        // OpenAI refuses a request that has the limit under both of its names.
        let chat_limit = if self.config.limit_in_extra_body().is_none() { limit } else { None };
        match self.format {
            WireFormat::Messages => json!({"max_tokens": limit}),
            WireFormat::Responses => json!({"max_output_tokens": limit}),
            WireFormat::Chat if self.takes_max_completion_tokens() => {
                json!({"max_tokens": null, "max_completion_tokens": chat_limit})
            }
            WireFormat::Chat => json!({"max_tokens": chat_limit, "max_completion_tokens": null}),
        }
    }

    /// Returns whether the limit is named `max_completion_tokens`. OpenAI's reasoning models refuse `max_tokens`, but
    /// many other servers know only `max_tokens`.
    fn takes_max_completion_tokens(&self) -> bool {
        let host = self.endpoint_url.url.host_str().unwrap_or_default();
        let is_hosted_by = |provider: ProviderKind| provider.row().is_some_and(|row| row.owns_host(host));
        // An Azure deployment may have any name, and is most often one of OpenAI's models.
        let is_azure = self.row.provider == ProviderKind::Azure || is_hosted_by(ProviderKind::Azure);
        let is_before_reasoning = ["gpt-3", "gpt-4"].iter().any(|old| self.config.name.contains(old));
        match (&self.row.provider, self.vendor()) {
            (ProviderKind::OpenRouter, _) => false,
            (ProviderKind::Groq | ProviderKind::Argo, _) => true,
            _ if is_hosted_by(ProviderKind::OpenAi) => true,
            (_, Some(ModelVendor::OpenAi)) => is_azure || !is_before_reasoning,
            (_, Some(_)) => false,
            (_, None) => is_azure,
        }
    }

    /// Returns the fields that set how much the model reasons.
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
            Some(ReasoningControl::Budget | ReasoningControl::Adaptive { off: Some("disabled") }) => {
                ReasoningEfforts::ALL
            }
            Some(ReasoningControl::Adaptive { .. }) => ReasoningEfforts::ALWAYS_ON,
        };
        let effort = efforts.nearest(reasoning);
        match self.row.provider {
            _ if self.format == WireFormat::Responses => json!({"reasoning": {"effort": effort}}),
            ProviderKind::OpenRouter => json!({"reasoning": {"effort": effort}}),
            ProviderKind::DeepSeek if effort == "none" => json!({"thinking": {"type": "disabled"}}),
            ProviderKind::DeepSeek => json!({"thinking": {"type": "enabled"}, "reasoning_effort": effort}),
            ProviderKind::Vertex if matches!(effort, "none" | "minimal") => json!({"reasoning_effort": "low"}),
            ProviderKind::Ollama if effort == "minimal" => json!({"reasoning_effort": "none"}),
            _ => json!({"reasoning_effort": effort}),
        }
    }

    /// Returns the effort that must be sent whatever the agent has set. Argo has no Responses API, and on Chat
    /// Completions the newer GPT models accept tools only if reasoning is off.
    fn forced_effort(&self) -> Option<&'static str> {
        let family = self.config.family()?;
        let is_plain_chat = self.format == WireFormat::Chat && self.row.provider == ProviderKind::Argo;
        let would_be_refused = match family.needs_responses {
            NeedsResponsesApi::Never => false,
            NeedsResponsesApi::WithEffort => self.config.reasoning.is_some(),
            NeedsResponsesApi::Always => true,
        };
        let can_turn_off = family.reasoning == ReasoningControl::Effort(ReasoningEfforts::ALL);
        (is_plain_chat && would_be_refused && can_turn_off).then_some("none")
    }

    /// Returns the fields that set reasoning in the Messages API.
    fn thinking(&self, reasoning: ReasoningLevel, control: Option<ReasoningControl>) -> Value {
        let budget = match (control, reasoning) {
            (Some(ReasoningControl::Fixed), _) => return Value::Null,
            (Some(ReasoningControl::Adaptive { off: Some(off) }), ReasoningLevel::Off) => {
                return json!({"thinking": {"type": off}});
            }
            (Some(ReasoningControl::Adaptive { .. }), _) => {
                return json!({
                    "thinking": {"type": "adaptive", "display": "summarized"},
                    "output_config": {"effort": ReasoningEfforts::ALWAYS_ON.nearest(reasoning)},
                });
            }
            // A budget is also what the servers that imitate Messages understand.
            (_, ReasoningLevel::Off) => 0,
            (_, ReasoningLevel::Low) => 2_048,
            (_, ReasoningLevel::Medium) => 8_192,
            (_, ReasoningLevel::High) => 24_576,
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

    fn vendor(&self) -> Option<ModelVendor> {
        self.config.family().map(|family| family.vendor)
    }
}

/// Returns Argo's id for a model. The id is the name without hyphens and dots, with `gpt` before the names of OpenAI's
/// o-series, such as `o3`.
fn argo_id(name: &str) -> String {
    let name = name.strip_prefix("argo:").unwrap_or(name).to_ascii_lowercase().replace(['-', '.'], "");
    let is_o_series = matches!(name.as_bytes(), [b'o', b'0'..=b'9', ..]);
    if is_o_series { format!("gpt{name}") } else { name }
}
