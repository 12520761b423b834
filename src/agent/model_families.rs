//! The table of models: what each family of models supports. A family is found by a model's name, on any provider or
//! gateway.

use strum::{IntoStaticStr, VariantArray};

use self::NeedsResponsesApi::{Always, WithEffort};

/// The `reasoning` setting: how much a model should reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ReasoningLevel {
    Off,
    Low,
    Medium,
    High,
}

/// For each value of `reasoning`, the nearest effort that a model accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReasoningEfforts {
    pub off: &'static str,
    pub low: &'static str,
    pub medium: &'static str,
    pub high: &'static str,
}

impl ReasoningEfforts {
    pub const ALL: Self = Self { off: "none", low: "low", medium: "medium", high: "high" };
    pub const ALWAYS_ON: Self = Self { off: "low", ..Self::ALL };
    pub const OFF_OR_HIGH: Self = Self { off: "none", low: "high", medium: "high", high: "high" };
    const FROM_MINIMAL: Self = Self { off: "minimal", ..Self::ALL };
    const FROM_MEDIUM: Self = Self { off: "medium", low: "medium", ..Self::ALL };
    const NO_MEDIUM: Self = Self { medium: "high", ..Self::ALL };
    const LOW_OR_HIGH: Self = Self { off: "low", ..Self::NO_MEDIUM };

    pub fn nearest(&self, reasoning: ReasoningLevel) -> &'static str {
        match reasoning {
            ReasoningLevel::Off => self.off,
            ReasoningLevel::Low => self.low,
            ReasoningLevel::Medium => self.medium,
            ReasoningLevel::High => self.high,
        }
    }
}

/// How a model is told how much to reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReasoningControl {
    /// The model does not reason, or refuses to be told how much to reason.
    Fixed,
    /// The model takes a named effort.
    Effort(ReasoningEfforts),
    /// Claude before 4.6 takes a number of tokens.
    Budget,
    /// Later Claude models take an effort. `off` is the type of `thinking` that turns reasoning off, if there is such a
    /// type.
    Adaptive { off: Option<&'static str> },
}

/// When a model must be called through the Responses API, because Chat Completions refuses the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NeedsResponsesApi {
    Never,
    /// Chat Completions refuses tools together with a reasoning effort.
    WithEffort,
    Always,
}

/// Who makes a family of models.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelVendor {
    Anthropic,
    OpenAi,
    Google,
    Xai,
    /// Anyone can serve the model, so its reply limit and its vision depend on the server.
    OpenWeights,
}

/// One row of the table of models.
#[derive(Debug, PartialEq)]
pub struct ModelFamily {
    /// The prefixes of the models' names, spelled as [`canonical_name`] spells them. `#` stands for any number.
    names: &'static [&'static str],
    pub vendor: ModelVendor,
    /// If a model limits its input to less than its window, this is the limit on input.
    pub context_window: u32,
    /// The longest reply that the model can write.
    pub max_output: u32,
    pub vision: bool,
    pub reasoning: ReasoningControl,
    pub needs_responses: NeedsResponsesApi,
}

impl ModelFamily {
    /// Finds the family of a model, under any gateway's spelling of the model's name.
    pub fn of(name: &str) -> Option<&'static Self> {
        let name = canonical_name(name);
        let words: Vec<&str> = name.split('-').collect();
        // A gateway's prefix, such as `us.anthropic.`, has no digits. A name that follows a version is not the model's
        // own, as in `qwen3-claude-opus-distilled`.
        let prefix_words = words.iter().take_while(|word| !word.contains(|c: char| c.is_ascii_digit())).count();
        let is_match = |pattern: &&str| (0..prefix_words).any(|skipped| matches_pattern(&words[skipped..], pattern));
        FAMILIES.iter().find(|family| family.names.iter().any(is_match))
    }

    const fn new(vendor: ModelVendor, names: &'static [&'static str], context_window: u32, max_output: u32) -> Self {
        Self {
            names,
            vendor,
            context_window,
            max_output,
            vision: true,
            reasoning: ReasoningControl::Fixed,
            needs_responses: NeedsResponsesApi::Never,
        }
    }

    const fn text_only(self) -> Self {
        Self { vision: false, ..self }
    }

    const fn efforts(self, efforts: ReasoningEfforts) -> Self {
        Self { reasoning: ReasoningControl::Effort(efforts), ..self }
    }

    const fn budget(self) -> Self {
        Self { reasoning: ReasoningControl::Budget, ..self }
    }

    const fn adaptive(self, off: Option<&'static str>) -> Self {
        Self { reasoning: ReasoningControl::Adaptive { off }, ..self }
    }

    const fn responses(self, needs_responses: NeedsResponsesApi) -> Self {
        Self { needs_responses, ..self }
    }
}

const fn claude(names: &'static [&'static str], context_window: u32, max_output: u32) -> ModelFamily {
    ModelFamily::new(ModelVendor::Anthropic, names, context_window, max_output)
}

const fn gpt(names: &'static [&'static str], context_window: u32, max_output: u32) -> ModelFamily {
    ModelFamily::new(ModelVendor::OpenAi, names, context_window, max_output)
}

const fn gemini(names: &'static [&'static str], context_window: u32, max_output: u32) -> ModelFamily {
    ModelFamily::new(ModelVendor::Google, names, context_window, max_output)
}

/// Grok's reply is limited only by its window.
const fn grok(names: &'static [&'static str], context_window: u32) -> ModelFamily {
    ModelFamily::new(ModelVendor::Xai, names, context_window, context_window)
}

const fn open_weights(names: &'static [&'static str], context_window: u32, max_output: u32) -> ModelFamily {
    ModelFamily::new(ModelVendor::OpenWeights, names, context_window, max_output)
}

/// The first row that matches wins. A vendor's last row matches the models that are newer than this table, and assumes
/// only what all of that vendor's recent models accept.
static FAMILIES: &[ModelFamily] = &[
    // Anthropic
    claude(&["claude-sonnet-5-5"], 1_000_000, 128_000).adaptive(Some("between_tools")),
    claude(&["claude-opus-5", "claude-sonnet-5", "claude-haiku-5-5"], 1_000_000, 128_000).adaptive(Some("disabled")),
    claude(&["claude-opus-5-#", "claude-sonnet-5-#"], 1_000_000, 128_000).adaptive(None),
    claude(&["claude-fable", "claude-mythos"], 1_000_000, 128_000).adaptive(None),
    claude(&["claude-opus-4-6", "claude-opus-4-7", "claude-opus-4-8"], 1_000_000, 128_000).adaptive(Some("disabled")),
    claude(&["claude-sonnet-4-6"], 1_000_000, 64_000).adaptive(Some("disabled")),
    claude(&["claude-opus-4-5", "claude-sonnet-4-5", "claude-haiku-4-5"], 200_000, 64_000).budget(),
    claude(&["claude-opus-4", "claude-opus-4-#", "claude-sonnet-4", "claude-sonnet-4-0"], 200_000, 32_000).budget(),
    claude(&["claude-sonnet-3-7"], 200_000, 32_000).budget(),
    claude(&["claude-sonnet-3-5", "claude-haiku-3-5"], 200_000, 8_192),
    claude(&["claude-opus-3", "claude-sonnet-3", "claude-haiku-3"], 200_000, 4_096),
    claude(&["claude"], 200_000, 32_000).adaptive(None),
    // OpenAI
    open_weights(&["gpt-oss"], 131_072, 65_536).text_only().efforts(ReasoningEfforts::ALWAYS_ON),
    gpt(&["gpt-3-5", "gpt-35"], 16_385, 4_096).text_only(),
    gpt(&["gpt-4-1"], 1_047_576, 32_768),
    gpt(&["gpt-4o-2024-05-13", "gpt-4-turbo"], 128_000, 4_096),
    gpt(&["gpt-4o", "chatgpt-4o", "gpt-5-chat", "gpt-5-#-chat"], 128_000, 16_384),
    gpt(&["gpt-4"], 8_192, 4_096).text_only(),
    gpt(&["o-1-pro", "o-3-pro"], 200_000, 100_000).efforts(ReasoningEfforts::ALWAYS_ON).responses(Always),
    gpt(&["o-3-mini"], 200_000, 100_000).text_only().efforts(ReasoningEfforts::ALWAYS_ON),
    gpt(&["o-1", "o-3", "o-4-mini"], 200_000, 100_000).efforts(ReasoningEfforts::ALWAYS_ON),
    gpt(&["gpt-5-pro"], 272_000, 128_000).responses(Always),
    gpt(&["gpt-5-2-pro"], 272_000, 128_000).efforts(ReasoningEfforts::FROM_MEDIUM).responses(Always),
    gpt(&["gpt-5-#-pro"], 922_000, 128_000).efforts(ReasoningEfforts::FROM_MEDIUM).responses(Always),
    gpt(&["gpt-5-codex", "gpt-5-#-codex", "gpt-5-#-cyber"], 272_000, 128_000)
        .efforts(ReasoningEfforts::ALWAYS_ON)
        .responses(Always),
    gpt(&["gpt-5"], 272_000, 128_000).efforts(ReasoningEfforts::FROM_MINIMAL),
    gpt(&["gpt-5-1", "gpt-5-2"], 272_000, 128_000).efforts(ReasoningEfforts::ALL),
    gpt(&["gpt-5-4-mini", "gpt-5-4-nano"], 272_000, 128_000).efforts(ReasoningEfforts::ALL).responses(WithEffort),
    gpt(&["gpt-5-4", "gpt-5-5"], 922_000, 128_000).efforts(ReasoningEfforts::ALL).responses(WithEffort),
    gpt(&["gpt-5-6", "gpt-6-sol", "gpt-6-luna", "gpt-6-1-terra"], 922_000, 128_000)
        .efforts(ReasoningEfforts::ALL)
        .responses(Always),
    gpt(&["gpt-6", "gpt-6-#"], 922_000, 128_000).efforts(ReasoningEfforts::ALWAYS_ON).responses(Always),
    gpt(&["gpt-#", "gpt-#-#", "gpt-daybreak"], 272_000, 128_000).efforts(ReasoningEfforts::ALWAYS_ON).responses(Always),
    // Google
    gemini(&["gemini-1-5", "gemini-2-0"], 1_048_576, 8_192),
    gemini(&["gemini-2-5-flash"], 1_048_576, 65_536).efforts(ReasoningEfforts::ALL),
    gemini(&["gemini-3-pro"], 1_048_576, 65_536).efforts(ReasoningEfforts::LOW_OR_HIGH),
    gemini(&["gemini-3-flash", "gemini-3-1-flash", "gemini-3-5-flash", "gemini-3-6-flash"], 1_048_576, 65_536)
        .efforts(ReasoningEfforts::FROM_MINIMAL),
    gemini(&["gemini-omni"], 131_072, 65_536).efforts(ReasoningEfforts::ALWAYS_ON),
    gemini(&["gemini"], 1_048_576, 65_536).efforts(ReasoningEfforts::ALWAYS_ON),
    // xAI
    grok(&["grok-4-20"], 1_000_000),
    grok(&["grok-4-3", "grok-latest"], 1_000_000).efforts(ReasoningEfforts::ALL),
    grok(&["grok-4-5", "grok-4-6", "grok-4-7", "grok-build-latest"], 500_000).efforts(ReasoningEfforts::ALWAYS_ON),
    grok(&["grok-3-mini"], 131_072).text_only().efforts(ReasoningEfforts::LOW_OR_HIGH),
    grok(&["grok-3", "grok-code", "grok-build"], 131_072).text_only(),
    grok(&["grok-4", "grok-4-1"], 256_000),
    grok(&["grok"], 256_000).efforts(ReasoningEfforts::ALWAYS_ON),
    // Models with open weights
    open_weights(&["deepseek-flash", "deepseek-v-4-1-flash"], 1_000_000, 393_216).efforts(ReasoningEfforts::NO_MEDIUM),
    open_weights(&["deepseek-v-4", "deepseek-v-4-#"], 1_000_000, 393_216)
        .text_only()
        .efforts(ReasoningEfforts::NO_MEDIUM),
    open_weights(&["deepseek-chat", "deepseek-reasoner", "deepseek-v-3", "deepseek-v-3-#"], 131_072, 8_192).text_only(),
    open_weights(&["mistral-large-latest", "mistral-large-4", "mistral-large-4-#"], 1_048_576, 1_048_576)
        .efforts(ReasoningEfforts::ALWAYS_ON),
    open_weights(&["mistral-large-3", "mistral-large-2512", "ministral"], 262_144, 131_072),
    open_weights(&["mistral-large", "mistral-nemo", "codestral"], 128_000, 128_000).text_only(),
    open_weights(&["mistral-medium", "mistral-small-latest", "mistral-small-2603", "magistral"], 262_144, 262_144)
        .efforts(ReasoningEfforts::OFF_OR_HIGH),
    open_weights(&["devstral"], 256_000, 256_000).text_only(),
    open_weights(&["kimi-k-3", "kimi-k-3-#"], 1_048_576, 1_048_576).efforts(ReasoningEfforts::LOW_OR_HIGH),
    open_weights(&["kimi-k-2-5", "kimi-k-2-6", "kimi-k-2-7"], 262_144, 262_144),
    open_weights(&["glm-5-3-flash", "glm-5-4"], 1_000_000, 128_000).efforts(ReasoningEfforts::LOW_OR_HIGH),
    open_weights(&["glm-5-3", "glm-latest", "glm-5-latest"], 1_000_000, 128_000)
        .text_only()
        .efforts(ReasoningEfforts::LOW_OR_HIGH),
    open_weights(&["minimax-m-2", "minimax-m-2-#"], 196_608, 131_072).text_only(),
    open_weights(&["qwen-3-8"], 131_072, 16_384).efforts(ReasoningEfforts::ALL),
    open_weights(&["gemma-4"], 131_072, 32_768)
        .efforts(ReasoningEfforts { off: "minimal", ..ReasoningEfforts::OFF_OR_HIGH }),
    open_weights(&["muse-spark-open"], 131_072, 131_072),
    open_weights(&["llama-3-#"], 131_072, 8_192).text_only(),
    open_weights(&["llama-4"], 131_072, 8_192),
];

/// Whether the words begin with the pattern. A version must match completely, so `gpt-5` does not match `gpt-5-6`.
fn matches_pattern(words: &[&str], pattern: &str) -> bool {
    let is_number = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit());
    let mut words = words.iter();
    let is_match = |wanted| words.next().is_some_and(|word| *word == wanted || (wanted == "#" && is_number(word)));
    if !pattern.split('-').all(is_match) {
        return false;
    }
    let ends_in_version = pattern.ends_with(|last: char| last.is_ascii_digit());
    let version_goes_on = words.next().is_some_and(|word| word.len() == 1 && is_number(word));
    !(ends_in_version && version_goes_on)
}

/// Returns a model's name without any path, in lower case, with one hyphen between its words and before each number.
///
/// So `anthropic/claude-opus-4.8`, `claude-4.8-opus` and Argo's `claudeopus48` all become `claude-opus-4-8`.
fn canonical_name(name: &str) -> String {
    let name = name.rsplit('/').next().unwrap_or(name).to_ascii_lowercase();
    let is_argo_id = name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let name = if is_argo_id { separate_argo_id(&name) } else { name };

    let mut spaced = String::with_capacity(name.len() + 4);
    for character in name.chars() {
        if character.is_ascii_digit() && spaced.ends_with(|last: char| last.is_ascii_alphabetic()) {
            spaced.push(' ');
        }
        spaced.push(if character.is_ascii_alphanumeric() { character } else { ' ' });
    }
    let mut words: Vec<&str> = spaced.split_whitespace().collect();

    // Older names put Claude's version before its tier.
    let claude = words.iter().position(|word| *word == "claude");
    let tier = words.iter().position(|word| matches!(*word, "opus" | "sonnet" | "haiku"));
    if let Some((claude, tier)) = claude.zip(tier)
        && claude < tier
    {
        words[claude + 1..=tier].rotate_right(1);
    }
    words.join("-")
}

/// Argo's ids are names without their hyphens and dots: `gpt56sol`, `gpt4o`, `gpto3mini`, `claudeopus48`.
fn separate_argo_id(id: &str) -> String {
    let id = id.replace("claude", "claude-").replace("gpto", "o").replace("flashlite", "flash-lite");
    let mut separated = String::new();
    for character in id.chars() {
        let follows_digit = separated.ends_with(|last: char| last.is_ascii_digit());
        if follows_digit && character != 'o' {
            separated.push('-');
        }
        separated.push(character);
    }
    separated
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_is_found_under_each_gateways_spelling() {
        let cases = [
            ("claude-opus-4-8", "claude-opus-4-6"),
            ("Anthropic/Claude-Opus-4.8", "claude-opus-4-6"),
            ("claude-4.8-opus", "claude-opus-4-6"),
            ("claudeopus48", "claude-opus-4-6"),
            ("argo:claude-opus-4.8", "claude-opus-4-6"),
            ("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-opus-4-5"),
            ("arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-opus-5-5", "claude-opus-5-#"),
            ("claude-opus-5@default", "claude-opus-5"),
            ("claude-opus-4-20250514", "claude-opus-4"),
            ("claude-3-5-haiku@20241022", "claude-sonnet-3-5"),
            ("claude-opus-6", "claude"),
            ("gpt-5-2025-08-07", "gpt-5"),
            ("gpt-5.2", "gpt-5-1"),
            ("gpt56sol", "gpt-5-6"),
            ("prod-gpt-5.6", "gpt-5-6"),
            ("gpt-5.7", "gpt-#"),
            ("gpt-7-luna", "gpt-#"),
            ("gpt4o", "gpt-4o"),
            ("gpto3mini", "o-3-mini"),
            ("openai.gpt-oss-120b-1:0", "gpt-oss"),
            ("gpt-oss:20b", "gpt-oss"),
            ("gemini31flashlite", "gemini-3-flash"),
            ("models/gemini-4-neon", "gemini"),
            ("x-ai/grok-4.20-reasoning", "grok-4-20"),
            ("deepseek.v3.2", "deepseek-chat"),
            ("qwen/qwen3.8-27b", "qwen-3-8"),
        ];
        for (name, first_of_row) in cases {
            assert_eq!(ModelFamily::of(name).map(|family| family.names[0]), Some(first_of_row), "{name}");
        }
    }

    #[test]
    fn a_name_that_only_resembles_a_familys_has_none() {
        for name in ["", "/", "mock", "qwen3-8b", "qwen3-claude-4.6-opus-distilled", "olmo-3", "模型"] {
            assert_eq!(ModelFamily::of(name), None, "{name}");
        }
    }

    #[test]
    fn no_row_is_hidden_by_an_earlier_one() {
        for family in FAMILIES {
            for pattern in family.names {
                assert_eq!(ModelFamily::of(&pattern.replace('#', "9")), Some(family), "{pattern}");
            }
        }
    }
}
