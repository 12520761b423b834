//! Reads token counts in OpenAI's two formats, including the fields that other servers add.

use serde_json::Value;

use crate::core::protocol::Usage;
use crate::model::json;

// Each list holds the JSON pointers at which different servers report the same count.
const INPUT_POINTERS: &[&str] = &["/prompt_tokens", "/input_tokens"];
const OUTPUT_POINTERS: &[&str] = &["/completion_tokens", "/output_tokens"];
const CACHE_READ_POINTERS: &[&str] = &[
    "/prompt_tokens_details/cached_tokens",
    "/input_tokens_details/cached_tokens",
    "/prompt_cache_hit_tokens",
    "/cache_read_input_tokens",
    "/cached_tokens",
];
const CACHE_WRITE_POINTERS: &[&str] = &[
    "/prompt_tokens_details/cache_write_tokens",
    "/input_tokens_details/cache_write_tokens",
    "/cache_creation_input_tokens",
];
const REASONING_POINTERS: &[&str] =
    &["/completion_tokens_details/reasoning_tokens", "/output_tokens_details/reasoning_tokens", "/reasoning_tokens"];

/// Returns the token counts, if `usage` has any. In the result, the input includes cache reads and writes, and the
/// output includes reasoning.
pub fn parse_openai_usage(usage: &Value) -> Option<Usage> {
    if !usage.is_object() {
        return None;
    }
    let count =
        |pointers: &[&str]| pointers.iter().filter_map(|pointer| json::token_count(usage.pointer(pointer)?)).max();
    let mut input_tokens = count(INPUT_POINTERS)?;
    let mut output_tokens = count(OUTPUT_POINTERS).unwrap_or(0);
    let cached_tokens = count(CACHE_READ_POINTERS).unwrap_or(0);
    let cache_write_tokens = count(CACHE_WRITE_POINTERS).unwrap_or(0);
    let mut reasoning_tokens = count(REASONING_POINTERS).unwrap_or(0);
    let total = json::token_count(&usage["total_tokens"]).unwrap_or(0);

    // Gateways to Claude may leave the cache out of the input, as Anthropic does.
    let cache = cached_tokens + cache_write_tokens;
    if cache > input_tokens || (total == input_tokens + cache + output_tokens && cache != reasoning_tokens) {
        input_tokens += cache;
    }
    // Gemini and xAI leave reasoning out of the output, and Gemini may show it only in the total.
    let uncounted = total.saturating_sub(input_tokens + output_tokens);
    if uncounted > 0 {
        output_tokens += uncounted;
        if reasoning_tokens == 0 {
            reasoning_tokens = uncounted;
        }
    } else if reasoning_tokens > output_tokens {
        output_tokens += reasoning_tokens;
    }
    Some(Usage { input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, ..Usage::default() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_servers_counts_mean_the_same() {
        let cache = json!({"cached_tokens": 60, "cache_write_tokens": 30});
        let reasoning = json!({"reasoning_tokens": 15});
        // The expected counts are input, cache reads, cache writes, output and reasoning.
        let cases = [
            (
                "OpenAI and OpenRouter",
                json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120,
                       "prompt_tokens_details": cache, "completion_tokens_details": reasoning}),
                [100, 60, 30, 20, 15],
            ),
            (
                "Responses",
                json!({"input_tokens": 100, "output_tokens": 20, "total_tokens": 120,
                       "input_tokens_details": cache, "output_tokens_details": reasoning}),
                [100, 60, 30, 20, 15],
            ),
            (
                "DeepSeek",
                json!({"prompt_tokens": 100, "completion_tokens": 20, "prompt_cache_hit_tokens": 60}),
                [100, 60, 0, 20, 0],
            ),
            (
                "xAI",
                json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 135,
                       "completion_tokens_details": reasoning}),
                [100, 0, 0, 35, 15],
            ),
            (
                "Gemini",
                json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 135}),
                [100, 0, 0, 35, 15],
            ),
            (
                "more reasoning than output, and no total",
                json!({"prompt_tokens": 100, "completion_tokens": 5, "completion_tokens_details": reasoning}),
                [100, 0, 0, 20, 15],
            ),
            (
                "a gateway that counts as Anthropic does",
                json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 210,
                       "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30}),
                [190, 60, 30, 20, 0],
            ),
        ];
        for (server, usage, expected) in cases {
            let Usage { input_tokens, cached_tokens, cache_write_tokens, output_tokens, reasoning_tokens, .. } =
                parse_openai_usage(&usage).unwrap();
            let counts = [input_tokens, cached_tokens, cache_write_tokens, output_tokens, reasoning_tokens];
            assert_eq!(counts, expected, "{server}");
        }
    }
}
