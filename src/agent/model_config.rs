//! The settings of an agent's model, checked and with defaults filled in.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value};

/// Chat Completions refuses a request with more tools than this.
const MAX_CHAT_TOOLS: usize = 128;

#[derive(Clone, Debug, PartialEq)]
pub struct ModelConfig {
    pub provider: Provider,
    pub name: String,
    /// `None` means the provider's base URL variable, or else its hosted API.
    pub base_url: Option<String>,
    /// `None` means the provider's usual variable, which a local server can do without.
    pub api_key_env: Option<String>,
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

impl ModelConfig {
    pub fn new(provider: Provider, name: impl Into<String>) -> Self {
        Self {
            provider,
            name: name.into(),
            base_url: None,
            api_key_env: None,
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

    /// The most tools that one request may offer, to this model and to each of its fallbacks.
    pub fn max_tools(&self) -> Option<usize> {
        let own = (self.provider == Provider::OpenAi).then_some(MAX_CHAT_TOOLS);
        own.into_iter().chain(self.fallback.as_deref().and_then(Self::max_tools)).min()
    }

    /// `provider:name`.
    pub fn label(&self) -> String {
        format!("{}:{}", self.provider.as_str(), self.name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Provider {
    OpenAi,
    OpenAiResponses,
    Anthropic,
    /// Replies from a script; this is the text of its file.
    Scripted(String),
}

impl Provider {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::OpenAiResponses => "openai-responses",
            Self::Anthropic => "anthropic",
            Self::Scripted(_) => "scripted",
        }
    }
}
