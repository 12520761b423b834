//! Finds the provider from the name that a user wrote for a provider or a model.

use super::providers::{PROVIDERS, ProviderKind, SCRIPTED};
use super::suggestions::choose;

/// The prefixes of the model names that a model's own maker serves. The first prefix that matches wins. `None` marks
/// names that many providers serve.
const BARE_NAMES: &[(&str, Option<ProviderKind>)] = &[
    ("claude-", Some(ProviderKind::Anthropic)),
    ("gpt-oss", None),
    ("gpt-", Some(ProviderKind::OpenAi)),
    ("chatgpt-", Some(ProviderKind::OpenAi)),
    ("o1-", Some(ProviderKind::OpenAi)),
    ("o3-", Some(ProviderKind::OpenAi)),
    ("o4-", Some(ProviderKind::OpenAi)),
    ("gemini-", Some(ProviderKind::Gemini)),
    ("grok-", Some(ProviderKind::Xai)),
    ("deepseek-r1", None),
    ("deepseek-", Some(ProviderKind::DeepSeek)),
    ("mistral-", Some(ProviderKind::Mistral)),
    ("ministral-", Some(ProviderKind::Mistral)),
    ("magistral-", Some(ProviderKind::Mistral)),
    ("codestral-", Some(ProviderKind::Mistral)),
    ("devstral-", Some(ProviderKind::Mistral)),
];

/// The names that other tools use for providers, if they are too different from our names for a spelling check.
const OTHER_NAMES: &[(&str, &str)] = &[
    ("google", "`gemini` or `vertex`"),
    ("google_genai", "`gemini`"),
    ("aws", "`bedrock`"),
    ("claude", "`anthropic`"),
    ("grok", "`xai` (Grok) or `groq`"),
    ("azure_openai", "`azure`"),
];

/// Returns the provider of this name. `None` stands for the scripted provider, which cannot be built without its
/// script.
pub(super) fn provider_named(word: &str) -> Result<Option<ProviderKind>, String> {
    if let Ok(ours) = choose(word, OTHER_NAMES) {
        return Err(format!("`{}` is unknown; did you mean {ours}?", word.escape_debug()));
    }
    let rows = PROVIDERS.iter().map(|row| (row.name, Some(row.provider.clone())));
    let choices: Vec<_> = rows.chain([(SCRIPTED, None)]).collect();
    choose(word, &choices)
}

/// Returns the provider that a model's name implies. If the name implies no provider, the error shows how to write it.
pub(super) fn provider_of_bare_name(name: &str) -> Result<ProviderKind, String> {
    let shown = name.escape_debug();
    if let Ok(provider) = provider_named(name) {
        let example = provider.and_then(|provider| provider.row()?.default_model).unwrap_or("NAME");
        return Err(format!("`{shown}` is a provider; add a model's name, as in `{shown}:{example}`"));
    }
    // The added hyphen lets `o3` match `o3-`.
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
    } else if let Some(provider) = maker
        && !name.contains(':')
    {
        return Ok(provider);
    } else {
        format!("`ollama:{shown}`, or `openai:{shown}` for a compatible server")
    };
    Err(format!("`{shown}` does not say which provider serves it; expected `provider:name`, such as {choices}"))
}
