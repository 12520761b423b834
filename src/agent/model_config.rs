//! The settings of an agent's model, checked and with defaults filled in.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value};

use super::model_families::{Family, NeedsResponses, Reasoning, Vendor};
use super::providers::{Provider, WireFormat};

/// The longest reply that is asked for by default. Providers count the limit against their rate limits before the
/// model has written anything, and it is room that the conversation cannot use.
const DEFAULT_MAX_TOKENS: u32 = 64_000;
/// Messages requires a limit, so a model that the table lacks gets this one.
const UNKNOWN_MODEL_MAX_TOKENS: u32 = 32_000;
/// The names that the wire formats have for the limit on a reply.
const LIMIT_FIELDS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];

#[derive(Clone, Debug, PartialEq)]
pub struct ModelConfig {
    pub provider: Provider,
    pub name: String,
    /// For a scripted model, the file that its script was read from.
    pub script_file: Option<PathBuf>,
    /// `None` means the provider's base URL variable, or else its hosted API.
    pub base_url: Option<String>,
    /// `None` means the provider's usual variable, which a local server can do without.
    pub api_key_env: Option<String>,
    /// A command that prints the key. It takes the place of any variable.
    pub api_key_command: Option<KeyCommand>,
    /// `None` leaves the choice to the provider and the model's family.
    pub api: Option<WireFormat>,
    /// For Bedrock and Vertex AI. `None` means the cloud's own variables.
    pub region: Option<String>,
    /// For Vertex AI. `None` means Google's own variables, or the project of the credentials.
    pub project: Option<String>,
    /// `None` leaves it to the model.
    pub reasoning: Option<Reasoning>,
    pub context_window: Option<u32>,
    pub max_tokens: Option<u32>,
    /// Whether the model takes images and PDFs. `None` leaves it to the provider's default.
    pub vision: Option<bool>,
    /// Laid over the request's JSON.
    pub extra_body: Map<String, Value>,
    /// Extra request headers. `${NAME}` in a value stands for that environment variable.
    pub headers: BTreeMap<String, String>,
    /// The most further tries after a transient failure. `None` leaves `retry_for` as the only bound.
    pub max_retries: Option<u32>,
    /// How long a provider that is overloaded, rate-limits or has gone away is tried.
    pub retry_for: Duration,
    pub first_token_timeout: Duration,
    /// The longest gap between two pieces of data, once the reply has begun.
    pub idle_timeout: Duration,
    /// Takes over a step when this model has failed for good.
    pub fallback: Option<Box<ModelConfig>>,
}

/// A program on the host, which is run without a shell.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyCommand {
    /// The program and its arguments. Never empty.
    pub words: Vec<String>,
    /// Its working directory.
    pub folder: PathBuf,
}

impl ModelConfig {
    pub fn new(provider: Provider, name: impl Into<String>) -> Self {
        Self {
            provider,
            name: name.into(),
            script_file: None,
            base_url: None,
            api_key_env: None,
            api_key_command: None,
            api: None,
            region: None,
            project: None,
            reasoning: None,
            context_window: None,
            max_tokens: None,
            vision: None,
            extra_body: Map::new(),
            headers: BTreeMap::new(),
            max_retries: None,
            retry_for: Duration::from_secs(1800),
            first_token_timeout: Duration::from_secs(600),
            idle_timeout: Duration::from_secs(120),
            fallback: None,
        }
    }

    /// Fills in the window, the reply limit and vision from the table of models, wherever the agent has not set them.
    pub fn with_table_values(mut self) -> Self {
        let family = self.family();
        // A model with open weights has a reply limit and vision only as far as its server gives it them.
        let is_served_in_full = |family: &&Family| {
            family.vendor != Vendor::OpenWeights || matches!(self.provider, Provider::DeepSeek | Provider::Mistral)
        };
        let is_any_server = matches!(
            self.provider,
            Provider::OpenAi | Provider::OpenAiResponses | Provider::Anthropic | Provider::Ollama
        );
        let vision = family.filter(|family| is_served_in_full(family) || !is_any_server).map(|family| family.vision);
        let max_output = match family.filter(is_served_in_full) {
            Some(family) => Some(family.max_output.min(DEFAULT_MAX_TOKENS)),
            None if self.wire_format() == Some(WireFormat::Messages) => {
                Some(family.map_or(UNKNOWN_MODEL_MAX_TOKENS, |family| family.max_output.min(UNKNOWN_MODEL_MAX_TOKENS)))
            }
            None => None,
        };

        // Ollama gives a local model the window that its own settings say, which is often a small part of the model's.
        let is_local_ollama = self.provider == Provider::Ollama && !self.name.ends_with("cloud");
        let context_window = family.filter(|_| !is_local_ollama).map(|family| family.context_window);
        self.context_window = self.context_window.or(context_window);
        self.vision = self.vision.or(vision);

        let quarter_window = self.context_window.map_or(u32::MAX, |window| (window / 4).max(1));
        let usual_limit = max_output.map(|tokens| tokens.min(quarter_window));
        self.max_tokens = self.max_tokens.or(self.limit_in_extra_body()).or(usual_limit);
        self
    }

    /// The limit on a reply that `extra_body` sets, under any of its names.
    pub fn limit_in_extra_body(&self) -> Option<u32> {
        let limit = LIMIT_FIELDS.iter().find_map(|field| self.extra_body.get(*field)?.as_u64())?;
        u32::try_from(limit).ok()
    }

    /// What the table of models knows of this one.
    pub fn family(&self) -> Option<&'static Family> {
        self.provider.row().and_then(|_| Family::of(&self.name))
    }

    /// `None` for a scripted model.
    pub fn wire_format(&self) -> Option<WireFormat> {
        let row = self.provider.row()?;
        let Some(family) = self.family().filter(|_| self.api.is_none()) else {
            return Some(self.api.unwrap_or(row.wire_format));
        };
        let needs_responses = match family.needs_responses {
            NeedsResponses::Never => false,
            NeedsResponses::WithEffort => self.reasoning.is_some_and(|reasoning| reasoning != Reasoning::Off),
            NeedsResponses::Always => true,
        };
        // OpenAI has no name like `openai/gpt-5.6`. It is a router's, and routers translate Chat Completions.
        let is_routed = self.provider == Provider::OpenAi && self.name.contains('/');
        Some(if row.has_messages && family.vendor == Vendor::Anthropic {
            WireFormat::Messages
        } else if row.has_responses && needs_responses && !is_routed {
            WireFormat::Responses
        } else {
            row.wire_format
        })
    }

    /// The most tools that one request may offer, to this model and to each of its fallbacks.
    pub fn max_tools(&self) -> Option<usize> {
        let is_claude = self.family().is_some_and(|family| family.vendor == Vendor::Anthropic);
        let is_limited = self.wire_format() == Some(WireFormat::Chat) && !is_claude;
        let own = self.provider.row().filter(|_| is_limited).and_then(|row| row.max_chat_tools);
        own.into_iter().chain(self.fallback.as_deref().and_then(Self::max_tools)).min()
    }

    /// `provider:name`.
    pub fn label(&self) -> String {
        format!("{}:{}", self.provider.as_str(), self.name)
    }
}
