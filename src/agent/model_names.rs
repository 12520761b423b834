//! From the words that a user wrote for a model to its provider.

use super::Provider;
use super::field::choose;
use super::providers::{PROVIDERS, SCRIPTED};

/// How the names begin that a model's own maker serves. The first that fits wins, and `None` marks names that many
/// providers serve.
const BARE_NAMES: &[(&str, Option<Provider>)] = &[
    ("claude-", Some(Provider::Anthropic)),
    ("gpt-oss", None),
    ("gpt-", Some(Provider::OpenAi)),
    ("chatgpt-", Some(Provider::OpenAi)),
    ("o1-", Some(Provider::OpenAi)),
    ("o3-", Some(Provider::OpenAi)),
    ("o4-", Some(Provider::OpenAi)),
    ("gemini-", Some(Provider::Gemini)),
    ("grok-", Some(Provider::Xai)),
    ("deepseek-r1", None),
    ("deepseek-", Some(Provider::DeepSeek)),
    ("mistral-", Some(Provider::Mistral)),
    ("ministral-", Some(Provider::Mistral)),
    ("magistral-", Some(Provider::Mistral)),
    ("codestral-", Some(Provider::Mistral)),
    ("devstral-", Some(Provider::Mistral)),
];

/// What other tools call the providers, where no spelling check would find ours.
const OTHER_NAMES: &[(&str, &str)] = &[
    ("google", "`gemini` or `vertex`"),
    ("google_genai", "`gemini`"),
    ("aws", "`bedrock`"),
    ("claude", "`anthropic`"),
    ("grok", "`xai` (Grok) or `groq`"),
    ("azure_openai", "`azure`"),
];

/// The provider of this name. `None` is the scripted provider, which is whole only with its script.
pub(super) fn provider_named(word: &str) -> Result<Option<Provider>, String> {
    if let Ok(ours) = choose(word, OTHER_NAMES) {
        return Err(format!("`{}` is unknown; did you mean {ours}?", word.escape_debug()));
    }
    let rows = PROVIDERS.iter().map(|row| (row.name, Some(row.provider.clone())));
    let choices: Vec<_> = rows.chain([(SCRIPTED, None)]).collect();
    choose(word, &choices)
}

/// The provider that a model's name implies. The error offers the ways to write a name that implies none.
pub(super) fn provider_of_bare_name(name: &str) -> Result<Provider, String> {
    let shown = name.escape_debug();
    if let Ok(provider) = provider_named(name) {
        let example = provider.and_then(|provider| provider.row()?.default_model).unwrap_or("NAME");
        return Err(format!("`{shown}` is a provider; add a model's name, as in `{shown}:{example}`"));
    }
    // The hyphen lets `o3` fit `o3-`.
    let lower_case = format!("{}-", name.to_ascii_lowercase());
    let maker = BARE_NAMES.iter().find(|(start, _)| lower_case.starts_with(start)).and_then(|(_, maker)| maker.clone());
    let choices = if let Some((vendor, model)) = name.split_once('/') {
        match provider_named(vendor) {
            Ok(Some(provider)) => format!("`{}:{}` or `openrouter:{shown}`", provider.as_str(), model.escape_debug()),
            _ => format!("`openrouter:{shown}`"),
        }
    } else if name.contains('@') {
        format!("`vertex:{shown}`")
    } else if lower_case.contains("anthropic.") {
        format!("`bedrock:{shown}`")
    } else if let Some(provider) = maker.filter(|_| !name.contains(':')) {
        return Ok(provider);
    } else {
        format!("`ollama:{shown}`, or `openai:{shown}` for a compatible server")
    };
    Err(format!("`{shown}` does not say which provider serves it; expected `provider:name`, such as {choices}"))
}
