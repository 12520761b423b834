//! The prices that providers list for their own hosted APIs, as of January 2027.
//!
//! Each row is one on which two sources agree: `model_prices_and_context_window.json` of LiteLLM 1.116.0, and the data of
//! genai-prices 0.4.2. Unlike a family, a price is found only by a model's exact name, because the next model of a family
//! may cost anything.

use super::model_config::ModelConfig;
use super::price::{LongContextPrice, ModelPrice, TokenRates};
use super::providers::ProviderKind;

/// The fields of `extra_body` that are known to leave the price of a token alone. Others can choose a dearer tier of
/// service, a region, a longer life for the cache, or tools for which the provider charges.
const PRICE_NEUTRAL_FIELDS: &[&str] = &[
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "stop",
    "stop_sequences",
    "frequency_penalty",
    "presence_penalty",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "reasoning_effort",
    "thinking",
    "output_config",
    "verbosity",
    "parallel_tool_calls",
    "prompt_cache_key",
    "metadata",
    "store",
    "user",
];

/// Returns the list price of a model whose requests go to `host`, unless that price may not be what is billed.
pub fn list_price(config: &ModelConfig, host: &str) -> Option<ModelPrice> {
    let rows = match config.provider {
        ProviderKind::Anthropic => ANTHROPIC,
        ProviderKind::OpenAi | ProviderKind::OpenAiResponses => OPENAI,
        ProviderKind::Gemini => GEMINI,
        ProviderKind::Xai => XAI,
        ProviderKind::Mistral => MISTRAL,
        ProviderKind::Groq => GROQ,
        // The other providers' prices depend on the region, the contract, the route or the hour.
        _ => return None,
    };
    // A provider's other hosts are regional, and may cost more.
    let is_usual_host = config.provider.row()?.hosts.first() == Some(&host);
    if !is_usual_host || !config.extra_body.keys().all(|field| PRICE_NEUTRAL_FIELDS.contains(&field.as_str())) {
        return None;
    }
    rows.iter().find(|row| row.names.contains(&config.name.as_str())).map(|row| row.price)
}

struct ListPrice {
    names: &'static [&'static str],
    price: ModelPrice,
}

/// The rates are US dollars for a million tokens of input, output, cache reads and cache writes.
const fn flat(names: &'static [&'static str], rates: [f64; 4]) -> ListPrice {
    ListPrice { names, price: ModelPrice { rates: token_rates(rates), long_context: None } }
}

impl ListPrice {
    const fn above(self, above: u64, rates: [f64; 4]) -> Self {
        let long_context = Some(LongContextPrice { above, rates: token_rates(rates) });
        Self { names: self.names, price: ModelPrice { rates: self.price.rates, long_context } }
    }
}

const fn token_rates(rates: [f64; 4]) -> TokenRates {
    TokenRates { input: rates[0], output: rates[1], cached: rates[2], cache_write: rates[3] }
}

static ANTHROPIC: &[ListPrice] = &[
    flat(&["claude-fable-5"], [10.0, 50.0, 1.0, 12.5]),
    flat(&["claude-fable-5-1"], [10.0, 50.0, 0.25, 12.5]),
    flat(&["claude-fable-5-2", "claude-mythos-5-2"], [8.0, 40.0, 0.2, 10.0]),
    flat(&["claude-haiku-4-5", "claude-haiku-4-5-20251001"], [1.0, 5.0, 0.1, 1.25]),
    flat(&["claude-haiku-5-5"], [0.1, 0.5, 0.01, 0.125]).above(100_000, [0.5, 2.5, 0.05, 0.625]),
    flat(
        &[
            "claude-opus-4-5",
            "claude-opus-4-5-20251101",
            "claude-opus-4-6",
            "claude-opus-4-6-20260205",
            "claude-opus-4-7",
            "claude-opus-4-7-20260416",
            "claude-opus-4-8",
            "claude-opus-5",
        ],
        [5.0, 25.0, 0.5, 6.25],
    ),
    flat(&["claude-opus-5-5", "claude-opus-5-6"], [4.0, 20.0, 0.2, 5.0]),
    flat(&["claude-sonnet-4-6"], [3.0, 15.0, 0.3, 3.75]),
    flat(&["claude-sonnet-5"], [2.0, 10.0, 0.2, 2.5]),
    flat(&["claude-sonnet-5-5", "claude-sonnet-5-6"], [2.0, 10.0, 0.1, 2.5]),
];

static OPENAI: &[ListPrice] = &[
    flat(&["gpt-4.1", "gpt-4.1-2025-04-14"], [2.0, 8.0, 0.5, 2.0]),
    flat(&["gpt-4.1-mini", "gpt-4.1-mini-2025-04-14"], [0.4, 1.6, 0.1, 0.4]),
    flat(&["gpt-4o", "gpt-4o-2024-08-06", "gpt-4o-2024-11-20"], [2.5, 10.0, 1.25, 2.5]),
    flat(&["gpt-4o-mini", "gpt-4o-mini-2024-07-18"], [0.15, 0.6, 0.075, 0.15]),
    flat(&["gpt-5.1", "gpt-5.1-2025-11-13"], [1.25, 10.0, 0.125, 1.25]),
    flat(&["gpt-5.2", "gpt-5.2-2025-12-11", "gpt-5.3-codex"], [1.75, 14.0, 0.175, 1.75]),
    flat(&["gpt-5.2-pro", "gpt-5.2-pro-2025-12-11"], [21.0, 168.0, 21.0, 21.0]),
    flat(&["gpt-5.4", "gpt-5.4-2026-03-05"], [2.5, 15.0, 0.25, 2.5]).above(272_000, [5.0, 22.5, 0.5, 5.0]),
    flat(&["gpt-5.4-mini", "gpt-5.4-mini-2026-03-17"], [0.75, 4.5, 0.075, 0.75]),
    flat(&["gpt-5.4-nano", "gpt-5.4-nano-2026-03-17"], [0.2, 1.25, 0.02, 0.2]),
    flat(
        &["gpt-5.4-pro", "gpt-5.4-pro-2026-03-05", "gpt-5.5-pro", "gpt-5.5-pro-2026-04-23"],
        [30.0, 180.0, 30.0, 30.0],
    )
    .above(272_000, [60.0, 270.0, 60.0, 60.0]),
    flat(&["gpt-5.5", "gpt-5.5-2026-04-23"], [5.0, 30.0, 0.5, 5.0]).above(272_000, [10.0, 45.0, 1.0, 10.0]),
    flat(&["gpt-5.6", "gpt-5.6-sol"], [5.0, 30.0, 0.5, 6.25]).above(272_000, [10.0, 45.0, 1.0, 12.5]),
    flat(&["gpt-5.6-luna"], [0.2, 1.2, 0.02, 0.25]).above(272_000, [0.4, 1.8, 0.04, 0.5]),
    flat(&["gpt-5.6-terra"], [2.0, 12.0, 0.2, 2.5]).above(272_000, [4.0, 18.0, 0.4, 5.0]),
    flat(&["gpt-6-astra"], [10.0, 50.0, 1.0, 12.5]).above(272_000, [20.0, 75.0, 2.0, 25.0]),
    flat(&["gpt-6-luna"], [0.1, 0.5, 0.01, 0.125]).above(272_000, [0.2, 0.75, 0.02, 0.25]),
    flat(&["gpt-6-sol"], [2.0, 10.0, 0.2, 2.5]).above(272_000, [4.0, 15.0, 0.4, 5.0]),
    flat(&["gpt-6.1-sol", "gpt-6.2-sol"], [2.0, 10.0, 0.1, 2.5]).above(272_000, [4.0, 15.0, 0.2, 5.0]),
    flat(&["gpt-6.1-terra"], [1.0, 5.0, 0.05, 1.25]).above(272_000, [2.0, 7.5, 0.1, 2.5]),
    flat(&["gpt-6.2-astra", "gpt-6.3-astra"], [8.0, 40.0, 0.4, 10.0]).above(272_000, [16.0, 60.0, 0.8, 20.0]),
];

static GEMINI: &[ListPrice] = &[
    flat(&["gemini-2.5-flash-lite"], [0.1, 0.4, 0.01, 0.1]),
    flat(&["gemini-3-flash-preview"], [0.5, 3.0, 0.05, 0.5]),
    flat(&["gemini-3.1-flash-lite"], [0.25, 1.5, 0.025, 0.25]),
    flat(&["gemini-3.1-pro-preview", "gemini-3.1-pro-preview-customtools"], [2.0, 12.0, 0.2, 2.0])
        .above(200_000, [4.0, 18.0, 0.4, 4.0]),
    flat(&["gemini-3.5-flash"], [1.5, 9.0, 0.15, 1.5]),
    flat(&["gemini-3.5-flash-lite"], [0.3, 2.5, 0.03, 0.3]),
    flat(&["gemini-3.6-flash", "gemini-3.7-flash", "gemini-3.8-flash"], [1.5, 7.5, 0.15, 1.5]),
    flat(&["gemini-4-carbon"], [4.0, 20.0, 0.2, 4.0]),
    flat(&["gemini-4-hydrogen", "gemini-helium"], [1.5, 7.5, 0.075, 1.5]),
    flat(&["gemini-4-neon"], [3.0, 15.0, 0.15, 3.0]),
];

static XAI: &[ListPrice] = &[
    flat(
        &["grok-4.20", "grok-4.20-0309-non-reasoning", "grok-4.20-0309-reasoning", "grok-4.3"],
        [1.25, 2.5, 0.2, 1.25],
    )
    .above(199_999, [2.5, 5.0, 0.4, 2.5]),
    flat(&["grok-4.5"], [2.0, 6.0, 0.3, 2.0]).above(199_999, [4.0, 12.0, 0.6, 4.0]),
    flat(&["grok-4.6", "grok-4.7"], [2.0, 6.0, 0.5, 2.0]).above(199_999, [4.0, 12.0, 1.0, 4.0]),
];

static MISTRAL: &[ListPrice] = &[
    flat(&["deepseek-v4-1-flash-1017"], [0.3, 1.2, 0.007, 0.3]),
    flat(&["ministral-14b-2512"], [0.2, 0.2, 0.02, 0.2]),
    flat(&["ministral-3b-2512"], [0.1, 0.1, 0.01, 0.1]),
    flat(&["ministral-8b-2512", "ministral-8b-latest"], [0.15, 0.15, 0.015, 0.15]),
    flat(&["mistral-5-0-flash", "mistral-5-flash"], [0.21, 0.6, 0.025, 0.21]),
    flat(&["mistral-5-0-nano", "mistral-5-nano"], [0.105, 0.3, 0.0125, 0.105]),
    flat(&["mistral-large-2512"], [0.5, 1.5, 0.05, 0.5]),
    flat(&["mistral-large-4", "mistral-large-4-0"], [0.7, 2.1, 0.07, 0.7]),
    flat(
        &[
            "mistral-medium-2604",
            "mistral-medium-3",
            "mistral-medium-3-5",
            "mistral-medium-3.5",
            "mistral-medium-latest",
        ],
        [1.5, 7.5, 0.15, 1.5],
    ),
    flat(&["mistral-small-2603", "mistral-small-latest"], [0.15, 0.6, 0.015, 0.15]),
    flat(&["zai-glm-5-3", "zai-glm-5-4"], [1.4, 4.4, 0.14, 1.4]),
    flat(&["zai-glm-5-3-flash"], [0.15, 0.5, 0.03, 0.15]),
];

static GROQ: &[ListPrice] =
    &[flat(&["openai/gpt-oss-20b"], [0.17, 0.36, 0.09, 0.17]), flat(&["qwen/qwen3.8-27b"], [0.8, 4.0, 0.8, 0.8])];
