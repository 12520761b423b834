//! Why an attempt failed: a provider's error read into a kind and a message that is safe to show.

use std::time::Duration;

use serde_json::Value;

use super::{json, retry};

const MAX_MESSAGE_CHARS: usize = 2000;

/// Matched against an error's codes and message, in lower case.
const OVERFLOW_SIGNS: &[&str] = &[
    "context_length_exceeded",              // OpenAI, Groq
    "exceeds the context window",           // OpenAI Responses
    "maximum context length",               // OpenAI, vLLM, OpenRouter, Mistral
    "prompt is too long",                   // Anthropic
    "exceed context limit",                 // Anthropic, counting max_tokens
    "request_too_large",                    // Anthropic, in bytes
    "exceed_context_size",                  // llama.cpp
    "exceeds the available context size",   // llama.cpp
    "context size has been exceeded",       // llama.cpp, in mid-reply
    "maximum model length",                 // vLLM
    "exceeds the maximum number of tokens", // Gemini
    "exceeds the context length",           // Ollama
    "prompt too long",                      // Ollama
    "input is too long",                    // Bedrock
    "maximum prompt length",                // xAI
    "greater than the context length",      // LM Studio
    "too many images",                      // Anthropic, and the next two. A summary has no images or PDFs.
    "too much media",
    "pdf pages may be provided",
    "reduce the length of the messages",
    "context length exceeded",
    "context_window_exceeded",
];

/// Codes, not the word "quota": Gemini uses that for limits that lift within a minute.
const NO_CREDIT_SIGNS: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit",
    "credit balance is too low",
    "insufficient balance",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "usage_limit_exceeded",
];

/// OpenAI's words for a request that is by itself over the limit on tokens a minute. No wait helps that.
const OVER_THE_RATE: &str = "tokens must be reduced";

/// The codes by which an error with no HTTP status blames the request.
const REFUSAL_SIGNS: &[&str] =
    &["invalid_", "authentication", "permission", "not_found", "_policy", "content_filter", "image", "data_residency"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// The same request may succeed later.
    Passing,
    Lasting,
    Overflow,
    /// The model made a reply that cannot be used. Asking again usually gives a better one.
    Malformed,
}

/// Not `Debug`: until [`Fault::public_message`] it may quote a key.
pub struct Fault {
    pub kind: Kind,
    message: String,
    pub retry_after: Option<Duration>,
}

impl Fault {
    pub fn passing(message: impl Into<String>) -> Self {
        Self { kind: Kind::Passing, message: message.into(), retry_after: None }
    }

    pub fn lasting(message: impl Into<String>) -> Self {
        Self { kind: Kind::Lasting, ..Self::passing(message) }
    }

    pub fn malformed(message: impl Into<String>) -> Self {
        Self { kind: Kind::Malformed, ..Self::passing(message) }
    }

    pub fn unreadable(error: &serde_json::Error, data: &str) -> Self {
        Self::passing(format!("the server sent something that is not part of a reply ({error}): {data}"))
    }

    /// A response whose status is an error.
    pub fn from_status(status: u16, body: &str) -> Self {
        let error = json::parse(body).unwrap_or_else(|_| Value::from(body));
        let (codes, words) = read_error(&error);
        let message = if words.is_empty() { format!("HTTP {status}") } else { format!("HTTP {status}: {words}") };
        Self { kind: classify(Some(status), &codes, &words), message, retry_after: None }
    }

    /// An error inside a response that began well.
    pub fn from_event(error: &Value) -> Self {
        let (codes, words) = read_error(error);
        let status = codes.split(' ').filter_map(|code| code.parse().ok()).find(|code| (400..600).contains(code));
        let message = format!("the server reported an error: {words}");
        let kind = classify(status, &codes, &words);
        Self { kind, message, retry_after: retry::named_in(&words).filter(|_| kind == Kind::Passing) }
    }

    /// One bounded line. Secrets go before the cut, which could otherwise leave half of one.
    pub fn public_message(&self, secrets: &[String]) -> String {
        let message =
            secrets.iter().fold(self.message.clone(), |message, secret| message.replace(secret, "[redacted]"));
        let mut chars = message.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
        let mut line: String = chars.by_ref().take(MAX_MESSAGE_CHARS).collect();
        line.extend(chars.next().map(|_| '…'));
        match self.retry_after {
            Some(wait) if wait > retry::MAX_RETRY_AFTER => format!(
                "{line} (the server asks for a wait of {} s, and the limit is {} s)",
                wait.as_secs(),
                retry::MAX_RETRY_AFTER.as_secs()
            ),
            _ => line,
        }
    }
}

/// The codes and the message of an error, in any of the wrappings that servers use.
fn read_error(body: &Value) -> (String, String) {
    let outer = json::items(body).first().unwrap_or(body);
    let error = outer.get("error").filter(|error| !error.is_null()).unwrap_or(outer);
    let codes = ["code", "type", "status"].map(|key| json::arguments(&error[key])).join(" ");
    let said = [&error["message"], &outer["message"], &error["detail"], error].into_iter().find_map(Value::as_str);
    let words = said.map_or_else(|| error.to_string(), str::to_owned);
    // OpenRouter's own message says only that the provider behind it failed.
    let cause = json::text(&error["metadata"]["raw"]);
    (codes.to_lowercase(), format!("{words} {cause}").trim().to_owned())
}

fn classify(status: Option<u16>, codes: &str, words: &str) -> Kind {
    let all = format!("{codes} {}", words.to_lowercase());
    let shows = |signs: &[&str]| signs.iter().any(|sign| all.contains(sign));
    match status {
        _ if shows(NO_CREDIT_SIGNS) => Kind::Lasting,
        _ if shows(&["tool_use_failed"]) => Kind::Malformed,
        _ if shows(&[OVER_THE_RATE]) => Kind::Overflow,
        // A limit on tokens a minute can read like an overflow.
        Some(429) => Kind::Passing,
        Some(413) => Kind::Overflow,
        _ if shows(OVERFLOW_SIGNS) => Kind::Overflow,
        Some(501) => Kind::Lasting,
        Some(408 | 409 | 500..) => Kind::Passing,
        Some(_) => Kind::Lasting,
        None if REFUSAL_SIGNS.iter().any(|sign| codes.contains(sign)) => Kind::Lasting,
        None => Kind::Passing,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Kind::*;
    use super::*;

    #[test]
    fn refusals_are_classed_by_status_code_and_wording() {
        let cases = [
            (400, r#"{"error":{"code":"context_length_exceeded","message":"no"}}"#, Overflow),
            (400, r#"{"error":{"message":"prompt is too long: 213462 tokens > 200000 maximum"}}"#, Overflow),
            (400, r#"{"error":{"code":400,"type":"exceed_context_size_error","message":"no"}}"#, Overflow),
            (400, r#"{"object":"error","message":"This model's maximum context length is 8 tokens."}"#, Overflow),
            (400, r#"[{"error":{"message":"The input token count exceeds the maximum number of tokens"}}]"#, Overflow),
            (500, r#"{"error":"The input length exceeds the context length"}"#, Overflow),
            (413, "<html>", Overflow),
            (429, r#"{"error":{"message":"Rate limit reached. Reduce the length of the messages."}}"#, Passing),
            (429, r#"{"error":{"status":"RESOURCE_EXHAUSTED","message":"You exceeded your current quota"}}"#, Passing),
            (429, r#"{"error":{"code":"insufficient_quota","message":"You exceeded your current quota"}}"#, Lasting),
            (429, r#"{"error":{"code":"project_spend_limit_exceeded","message":"no"}}"#, Lasting),
            (429, r#"{"error":{"message":"Request too large. The input or output tokens must be reduced"}}"#, Overflow),
            (400, r#"{"error":{"message":"too many images and documents: 104 + 1 > 100"}}"#, Overflow),
            (400, r#"{"error":{"message":"Too much media: 0 document pages + 108 images > 100"}}"#, Overflow),
            (400, r#"{"error":{"message":"A maximum of 100 PDF pages may be provided."}}"#, Overflow),
            (529, "", Passing),
            (404, r#"{"detail":"Not Found"}"#, Lasting),
        ];
        for (status, body, kind) in cases {
            assert_eq!(Fault::from_status(status, body).kind, kind, "{body}");
        }
    }

    #[test]
    fn errors_in_a_stream_pass_unless_they_blame_the_request() {
        let cases = [
            (json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}), Passing),
            (json!({"code": 500, "message": "failed", "type": "server_error"}), Passing),
            (json!({"code": 403, "message": "no"}), Lasting),
            (json!({"code": "image_too_large", "message": "no"}), Lasting),
            (json!({"code": "data_residency_mismatch", "message": "no"}), Lasting),
            (json!({"error": {"type": "invalid_request_error", "message": "no"}}), Lasting),
            (json!({"code": "context_length_exceeded", "type": "invalid_request_error"}), Overflow),
        ];
        for (error, kind) in cases {
            assert_eq!(Fault::from_event(&error).kind, kind, "{error}");
        }
    }

    #[test]
    fn a_secret_across_the_cut_leaves_nothing_behind() {
        let padding = "é".repeat(MAX_MESSAGE_CHARS - 4);
        let message = Fault::lasting(format!("{padding}sk-secret")).public_message(&["sk-secret".into()]);
        assert_eq!(message, format!("{padding}[red…"));
    }
}
