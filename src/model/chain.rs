//! Builds an agent's model and its chain of fallbacks from the settings.

use std::sync::Arc;

use super::custom::CustomModel;
use super::http_model::HttpModel;
use super::retry::RetryPolicy;
use super::scripted::ScriptedModel;
use crate::agent::{BadSetting, ModelConfig, ModelPrice, ProviderKind, list_price};
use crate::core::protocol::{ConversationTurn, RetryProgress};
use crate::expectation::ExpectationCheck;
use crate::extension::DynProvider;
use crate::net::EnvLookup;

/// An agent's model, with its fallbacks.
pub struct ModelChain {
    /// The models in the order in which they are tried. The list is never empty.
    pub(super) models: Vec<ConfiguredModel>,
}

impl ModelChain {
    /// Checks the settings and reads the keys from the environment. This makes no request and runs no command.
    ///
    /// If a `custom` provider is given, it replaces the first model.
    pub(crate) fn new(config: &ModelConfig, custom: Option<Arc<dyn DynProvider>>) -> Result<Self, BadSetting> {
        Self::with_env(config, custom, &|name| std::env::var(name).ok())
    }

    pub(super) fn with_env(
        config: &ModelConfig,
        mut custom: Option<Arc<dyn DynProvider>>,
        env: EnvLookup<'_>,
    ) -> Result<Self, BadSetting> {
        let configs = std::iter::successors(Some(config), |config| config.fallback.as_deref());
        let mut models = Vec::new();
        for (depth, config) in configs.enumerate() {
            let with_full_key = |error: BadSetting| {
                BadSetting::new(format!("model.{}{}", "fallback.".repeat(depth), error.key), error.message)
            };
            models.push(ConfiguredModel::new(config, custom.take(), env).map_err(with_full_key)?);
        }
        Ok(Self { models })
    }

    /// Returns whether the first model accepts images and PDFs. A fallback that does not accept them is sent a note in
    /// their place.
    pub fn sees_images(&self) -> bool {
        match &self.models[0].source {
            ReplySource::Http(http) => http.sees_images(),
            ReplySource::Scripted { vision, .. } => *vision,
            ReplySource::Custom(custom) => custom.vision,
        }
    }

    /// Returns what the first model's script expects before its next reply. Any other model expects nothing.
    pub fn script_checks(&self, turns: &[Arc<ConversationTurn>]) -> Vec<ExpectationCheck> {
        match &self.models[0].source {
            ReplySource::Scripted { model, .. } => model.checks(turns),
            ReplySource::Http(_) | ReplySource::Custom(_) => Vec::new(),
        }
    }

    /// Returns the context window of the first model.
    pub fn context_window(&self) -> Option<u32> {
        self.models[0].context_window
    }

    /// Returns the name under which the journal records the model of this try.
    pub fn label(&self, current_try: RetryProgress) -> &str {
        &self.models[self.model_index(current_try)].label
    }

    /// Returns the price of the model of this try.
    pub fn price(&self, current_try: RetryProgress) -> Option<ModelPrice> {
        self.models[self.model_index(current_try)].price
    }

    /// Returns the name of a model in the chain that has no price.
    pub fn model_without_price(&self) -> Option<&str> {
        self.models.iter().find(|model| model.price.is_none()).map(|model| model.label.as_str())
    }

    /// Returns the index of the model for this try. The index is clamped, because the try may have been recorded under
    /// a configuration with more fallbacks.
    pub(super) fn model_index(&self, current_try: RetryProgress) -> usize {
        (current_try.model as usize).min(self.models.len() - 1)
    }
}

/// Shows only the names of the models, because their other fields contain keys.
impl std::fmt::Debug for ModelChain {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.models.iter().map(|model| &model.label)).finish()
    }
}

/// One model in the chain: the agent's first choice, or a fallback.
pub(super) struct ConfiguredModel {
    pub label: String,
    context_window: Option<u32>,
    pub price: Option<ModelPrice>,
    pub retry_policy: RetryPolicy,
    pub source: ReplySource,
}

/// What produces a model's replies.
pub(super) enum ReplySource {
    Http(Box<HttpModel>),
    Scripted { model: ScriptedModel, vision: bool },
    Custom(CustomModel),
}

impl ConfiguredModel {
    fn new(config: &ModelConfig, custom: Option<Arc<dyn DynProvider>>, env: EnvLookup<'_>) -> Result<Self, BadSetting> {
        let context_window = config.context_window;
        let retry_policy = RetryPolicy::new(config);
        if let Some(provider) = custom {
            let label = format!("custom:{}", config.name);
            let source = ReplySource::Custom(CustomModel::new(provider, config));
            return Ok(Self { label, context_window, price: config.price, retry_policy, source });
        }
        let source = match (&config.provider, config.provider.row()) {
            (ProviderKind::Scripted(text), _) => {
                ReplySource::Scripted { model: ScriptedModel::parse(text)?, vision: config.vision.unwrap_or(true) }
            }
            (_, Some(row)) => ReplySource::Http(Box::new(HttpModel::new(row, config, env)?)),
            (_, None) => return Err(BadSetting::new("provider", "this provider has no row in the table of providers")),
        };
        let listed = if let ReplySource::Http(http) = &source { list_price(config, http.host()) } else { None };
        Ok(Self { label: config.label(), context_window, price: config.price.or(listed), retry_policy, source })
    }
}
