//! The settings of an agent's model, checked and with defaults filled in.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value};

use super::model_families::{ModelFamily, ModelVendor, NeedsResponsesApi, ReasoningLevel};
use super::price::ModelPrice;
use super::providers::{ProviderKind, WireFormat};

/// The longest reply that is asked for by default. Providers count the limit against their rate limits before the model
/// has written anything, and the conversation cannot use that part of the window.
const DEFAULT_MAX_TOKENS: u32 = 64_000;
/// The Messages API requires a limit, so a model that is not in the table of models gets this limit.
const UNKNOWN_MODEL_MAX_TOKENS: u32 = 32_000;
/// The names that the wire formats have for the limit on a reply.
const LIMIT_FIELDS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];

/// Which model an agent uses, and how its provider is called.
#[derive(Clone, Debug, PartialEq)]
pub struct ModelConfig {
    pub provider: ProviderKind,
    pub name: String,
    /// For a scripted model, the file that its script was read from.
    pub script_file: Option<PathBuf>,
    /// `None` means the provider's base URL variable, or else its hosted API.
    pub base_url: Option<String>,
    /// `None` means the provider's usual variable, which a local server can do without.
    pub api_key_env: Option<String>,
    /// A command that prints the key. It replaces any variable.
    pub api_key_command: Option<KeyCommand>,
    /// The name of the secret in which each user keeps a key of their own. It replaces any variable.
    pub api_key_secret: Option<String>,
    /// `None` leaves the choice to the provider and the model's family.
    pub api: Option<WireFormat>,
    /// The region for Bedrock and Vertex AI. `None` means the cloud's own variables.
    pub region: Option<String>,
    /// The project for Vertex AI. `None` means Google's own variables, or the project of the credentials.
    pub project: Option<String>,
    /// `None` leaves the amount of reasoning to the model.
    pub reasoning: Option<ReasoningLevel>,
    pub context_window: Option<u32>,
    pub max_tokens: Option<u32>,
    /// Whether the model accepts images and PDFs. `None` means the provider's default.
    pub vision: Option<bool>,
    /// `None` means the list price, if the model has one that applies.
    pub price: Option<ModelPrice>,
    /// Fields that are added to the request's JSON, and that override the fields there.
    pub extra_body: Map<String, Value>,
    /// Extra request headers. `${NAME}` in a value stands for that environment variable.
    pub headers: BTreeMap<String, String>,
    /// The most retries after a transient failure. `None` leaves `retry_for` as the only bound.
    pub max_retries: Option<u32>,
    /// How long to retry a provider that is overloaded, rate-limited or unavailable.
    pub retry_for: Duration,
    pub first_token_timeout: Duration,
    /// The longest gap between two pieces of data, once the reply has begun.
    pub idle_timeout: Duration,
    /// The model that takes over a step when this model has failed permanently.
    pub fallback: Option<Box<Self>>,
}

/// A program on the host that prints an API key. It is run without a shell.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyCommand {
    /// The program and its arguments. The list is never empty.
    pub words: Vec<String>,
    /// The program's working directory.
    pub folder: PathBuf,
}

impl ModelConfig {
    pub fn new(provider: ProviderKind, name: impl Into<String>) -> Self {
        Self {
            provider,
            name: name.into(),
            script_file: None,
            base_url: None,
            api_key_env: None,
            api_key_command: None,
            api_key_secret: None,
            api: None,
            region: None,
            project: None,
            reasoning: None,
            context_window: None,
            max_tokens: None,
            vision: None,
            price: None,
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
    pub fn with_family_defaults(mut self) -> Self {
        let family = self.family();
        // The reply limit and the vision of a model with open weights depend on the server that runs the model.
        let is_served_in_full = |family: &&ModelFamily| {
            family.vendor != ModelVendor::OpenWeights
                || matches!(self.provider, ProviderKind::DeepSeek | ProviderKind::Mistral)
        };
        let is_any_server = matches!(
            self.provider,
            ProviderKind::OpenAi | ProviderKind::OpenAiResponses | ProviderKind::Anthropic | ProviderKind::Ollama
        );
        let vision = family.filter(|family| is_served_in_full(family) || !is_any_server).map(|family| family.vision);
        let max_output = match family.filter(is_served_in_full) {
            Some(family) => Some(family.max_output.min(DEFAULT_MAX_TOKENS)),
            None if self.wire_format() == Some(WireFormat::Messages) => {
                Some(family.map_or(UNKNOWN_MODEL_MAX_TOKENS, |family| family.max_output.min(UNKNOWN_MODEL_MAX_TOKENS)))
            }
            None => None,
        };

        // Ollama's own settings decide the window of a local model, which is often a small part of the model's full
        // window.
        let is_local_ollama = self.provider == ProviderKind::Ollama && !self.name.ends_with("cloud");
        if !is_local_ollama {
            self.context_window = self.context_window.or(family.map(|family| family.context_window));
        }
        self.vision = self.vision.or(vision);

        let quarter_window = self.context_window.map_or(u32::MAX, |window| (window / 4).max(1));
        let usual_limit = max_output.map(|tokens| tokens.min(quarter_window));
        self.max_tokens = self.max_tokens.or(self.limit_in_extra_body()).or(usual_limit);
        self
    }

    /// Returns the limit on a reply that `extra_body` sets, under any of the limit's names.
    pub fn limit_in_extra_body(&self) -> Option<u32> {
        let limit = LIMIT_FIELDS.iter().find_map(|field| self.extra_body.get(*field)?.as_u64())?;
        u32::try_from(limit).ok()
    }

    /// Returns this model's row in the table of models.
    pub fn family(&self) -> Option<&'static ModelFamily> {
        self.provider.row().and_then(|_| ModelFamily::of(&self.name))
    }

    /// Returns the API that requests use, or `None` for a scripted model.
    pub fn wire_format(&self) -> Option<WireFormat> {
        let row = self.provider.row()?;
        if self.api.is_some() {
            return self.api;
        }
        let Some(family) = self.family() else { return Some(row.wire_format) };
        let needs_responses = match family.needs_responses {
            NeedsResponsesApi::Never => false,
            NeedsResponsesApi::WithEffort => self.reasoning.is_some_and(|reasoning| reasoning != ReasoningLevel::Off),
            NeedsResponsesApi::Always => true,
        };
        // OpenAI has no name like `openai/gpt-5.6`. Such a name belongs to a router, and routers translate Chat
        // Completions.
        let is_routed = self.provider == ProviderKind::OpenAi && self.name.contains('/');
        Some(if row.has_messages && family.vendor == ModelVendor::Anthropic {
            WireFormat::Messages
        } else if row.has_responses && needs_responses && !is_routed {
            WireFormat::Responses
        } else {
            row.wire_format
        })
    }

    /// Returns the most tools that one request may offer to this model and to each of its fallbacks.
    pub fn max_tools(&self) -> Option<usize> {
        let is_claude = self.family().is_some_and(|family| family.vendor == ModelVendor::Anthropic);
        let is_limited = self.wire_format() == Some(WireFormat::Chat) && !is_claude;
        let own_limit = if is_limited { self.provider.row().and_then(|row| row.max_chat_tools) } else { None };
        own_limit.into_iter().chain(self.fallback.as_deref().and_then(Self::max_tools)).min()
    }

    /// Returns `provider:name`.
    pub fn label(&self) -> String {
        format!("{}:{}", self.provider.as_str(), self.name)
    }
}
