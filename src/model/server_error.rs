//! Classifies the errors that providers report, by their HTTP status, their codes and their wording.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::Value;

use super::error::{AttemptError, AttemptErrorKind, AttemptErrorOrigin, RefusedRequestPart};
use super::json;

/// Phrases which show that the conversation is too long. Like all the lists here, they are matched against an error's
/// codes and message in lower case.
const OVERFLOW_PHRASES: &[&str] = &[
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
    "too many images",                      // Anthropic, as are the next two. Summarising drops images and PDFs.
    "too much media",
    "pdf pages may be provided",
    "reduce the length of the messages",
    "context length exceeded",
    "context_window_exceeded",
    "exceeded model token limit",
    "exceeds the model's maximum",
    "range of input length",
    "must have less than",
    "too many input tokens",
];

/// Phrases which show what part of the request was refused. The first row that matches wins.
const REFUSED_PART_PHRASES: &[(RefusedRequestPart, &[&str])] = &[
    (
        RefusedRequestPart::Content,
        &[
            "content_filter",
            "content filter",
            "content_policy",
            "content policy",
            "content management policy",
            "content exists risk",
            "data_inspection_failed",
            "inappropriate content",
            "usage policy",
            "invalid_prompt",
            "was flagged",
            "high risk",
            "sensitive content",
            "prohibited_content",
        ],
    ),
    (RefusedRequestPart::Pdf, &["pdf", ".document", "file_data", "input_file"]),
    (RefusedRequestPart::Reasoning, &["signature", "thinking", "encrypted", "reasoning"]),
    (RefusedRequestPart::Image, &["image", "vision", "multimodal", "multi-modal"]),
    (
        RefusedRequestPart::Shape,
        &["role", "alternate", "tool call id", "tool_call_id", "tool_use_id", "tool_use.id", "template"],
    ),
    (RefusedRequestPart::Size, &["token", "length", "too long", "too large", "too big", "context", "exceed", "size"]),
];

/// llama.cpp and Ollama answer 500 with these phrases when they cannot accept the history. Waiting does not help.
const REFUSED_WITH_500_PHRASES: &[&str] = &[
    "roles must alternate",
    "jinja exception",
    "image input is not supported",
    "failed to load image",
    "failed to decode image",
    "missing data required for image",
];

/// Phrases which show that the server could not parse a tool call that the model wrote.
const MALFORMED_CALL_PHRASES: &[&str] = &[
    "tool_use_failed",                     // Groq
    "output_parse_failed",                 // Groq
    "error parsing tool call",             // Ollama
    "failed to parse tool call",           // llama.cpp
    "malformed_function_call",             // Gemini
    "invalid sequence as part of tooluse", // Bedrock
];

/// Phrases which show that the account is out of credit. The word "quota" alone is not listed, because Gemini uses it
/// for limits that lift within a minute.
const NO_CREDIT_PHRASES: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit",
    "credit balance is too low",
    "insufficient balance",
    "credit_balance_exhausted",
    "spend_limit_exceeded",
    "usage_limit_exceeded",
];

/// Phrases which show that a tool's definition was refused. No change to the history can fix that.
const TOOL_DEFINITION_PHRASES: &[&str] = &["tools[", "input_schema", "function.description", "function.parameters"];

/// Phrases which show that the key is wrong. The status is not enough, because Gemini and xAI answer 400 to a wrong
/// key.
const WRONG_KEY_PHRASES: &[&str] = &["api key", "api_key", "authentication"];

/// OpenAI's phrase for a single request that exceeds the limit on tokens per minute. Waiting does not help.
const REQUEST_EXCEEDS_RATE_LIMIT_PHRASE: &str = "tokens must be reduced";

/// Codes which show that the request is at fault, in an error that has no HTTP status.
const REFUSAL_CODES: &[&str] =
    &["invalid_", "authentication", "permission", "not_found", "_policy", "content_filter", "image", "data_residency"];

impl AttemptError {
    /// Classifies a response whose HTTP status is an error.
    pub fn from_status(status: u16, body: &str) -> Self {
        let report = ServerErrorReport::parse(&json::parse(body).unwrap_or_else(|_| Value::from(body)));
        let colon = if report.message.is_empty() { "" } else { ": " };
        report.classify(format!("HTTP {status}{colon}{}", report.message), Some(status))
    }

    /// Classifies an error that arrives inside a response whose HTTP status was a success.
    pub fn from_event(error: &Value) -> Self {
        let report = ServerErrorReport::parse(error);
        let mut statuses = report.codes.split(' ').filter_map(|code| code.parse().ok());
        let status = statuses.find(|code| (400..600).contains(code));
        report.classify(format!("the server reported an error: {}", report.message), status)
    }
}

/// An error as a model's server reported it.
struct ServerErrorReport {
    /// The error's `code`, `type` and `status`, in lower case.
    codes: String,
    message: String,
    /// The codes and the message in lower case, which are searched for known phrases.
    search_text: String,
    retry_after: Option<Duration>,
}

impl ServerErrorReport {
    /// Reads an error in any of the JSON shapes that servers use.
    fn parse(body: &Value) -> Self {
        let outer = json::items(body).first().unwrap_or(body);
        let error = outer.get("error").filter(|error| !error.is_null()).unwrap_or(outer);
        let codes = ["code", "type", "status"].map(|key| json::to_text(&error[key])).join(" ").to_lowercase();
        let message_fields = [&error["message"], &outer["message"], &error["detail"], error];
        let message =
            message_fields.into_iter().find_map(Value::as_str).map_or_else(|| error.to_string(), str::to_owned);
        // OpenRouter's own message says only that the provider behind it failed.
        let message = format!("{message} {}", json::text(&error["metadata"]["raw"])).trim().to_owned();
        let search_text = format!("{codes} {}", message.to_lowercase());
        // Google's APIs state the delay in a `RetryInfo` among the details.
        let stated_delay = json::items(&error["details"]).iter().find_map(|detail| detail["retryDelay"].as_str());
        let retry_after = stated_delay.and_then(parse_delay).or_else(|| delay_in_message(&search_text));
        Self { codes, message, search_text, retry_after }
    }

    fn classify(&self, message: String, status: Option<u16>) -> AttemptError {
        let kind = self.kind(status);
        let mut error = AttemptError::new(kind, message);
        error.origin = AttemptErrorOrigin::Server;
        match kind {
            AttemptErrorKind::Transient => error.retry_after = self.retry_after,
            AttemptErrorKind::Permanent => error.refused_part = self.refused_part(status),
            AttemptErrorKind::ContextOverflow | AttemptErrorKind::MalformedReply => {}
        }
        error
    }

    fn contains_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.search_text.contains(phrase))
    }

    fn kind(&self, status: Option<u16>) -> AttemptErrorKind {
        match status {
            _ if self.contains_any(NO_CREDIT_PHRASES) => AttemptErrorKind::Permanent,
            _ if self.contains_any(MALFORMED_CALL_PHRASES) => AttemptErrorKind::MalformedReply,
            _ if self.contains_any(&[REQUEST_EXCEEDS_RATE_LIMIT_PHRASE]) => AttemptErrorKind::ContextOverflow,
            // The message about a limit on tokens per minute can look like a context overflow.
            Some(429) => AttemptErrorKind::Transient,
            Some(413) => AttemptErrorKind::ContextOverflow,
            _ if self.contains_any(OVERFLOW_PHRASES) => AttemptErrorKind::ContextOverflow,
            Some(500) if self.contains_any(&["too large", "too long"]) && self.contains_any(&["input", "prompt"]) => {
                AttemptErrorKind::ContextOverflow
            }
            Some(500) if self.contains_any(REFUSED_WITH_500_PHRASES) || self.mentions_unreadable_attachment() => {
                AttemptErrorKind::Permanent
            }
            Some(501) => AttemptErrorKind::Permanent,
            // Groq answers 498 while it has no capacity for its flex tier.
            Some(408 | 409 | 498 | 500..) => AttemptErrorKind::Transient,
            Some(_) => AttemptErrorKind::Permanent,
            None if REFUSAL_CODES.iter().any(|phrase| self.codes.contains(phrase)) => AttemptErrorKind::Permanent,
            None => AttemptErrorKind::Transient,
        }
    }

    fn mentions_unreadable_attachment(&self) -> bool {
        let problems =
            ["parse", "decode", "invalid", "unsupported", "not supported", "encrypted", "password", "corrupt"];
        self.contains_any(&["pdf", "image"]) && self.contains_any(&problems) && !self.contains_any(&["<html"])
    }

    /// Guesses which part of the request caused a permanent error. Returns `None` if the cause is not in the
    /// conversation.
    fn refused_part(&self, status: Option<u16>) -> Option<RefusedRequestPart> {
        let matching_row = REFUSED_PART_PHRASES.iter().find(|(_, phrases)| self.contains_any(phrases));
        let refused_part = matching_row.map_or(RefusedRequestPart::Unknown, |(part, _)| *part);
        match (status, refused_part) {
            _ if self.contains_any(NO_CREDIT_PHRASES)
                || self.contains_any(WRONG_KEY_PHRASES)
                || self.contains_any(TOOL_DEFINITION_PHRASES) =>
            {
                None
            }
            (None | Some(400 | 415 | 422 | 500), _) => Some(refused_part),
            // OpenRouter answers 404 if no provider of a model accepts images, and 403 for flagged input.
            (Some(404), RefusedRequestPart::Image | RefusedRequestPart::Pdf)
            | (Some(403 | 451), RefusedRequestPart::Content) => Some(refused_part),
            _ => None,
        }
    }
}

/// Finds the delay that a message in lower case asks for, as in "try again in 1m26s" or "retry after 20 seconds".
fn delay_in_message(message: &str) -> Option<Duration> {
    let introductions = ["try again in ", "try again after ", "retry in ", "retry after "];
    let (_, rest) = introductions.iter().find_map(|introduction| message.split_once(introduction))?;
    let words: Vec<_> = rest.split_whitespace().take(2).map(|word| word.trim_end_matches(['.', ',', ')'])).collect();
    parse_delay(&words.join(" ")).or_else(|| parse_delay(words.first()?))
}

/// Parses a length of time such as `3.5s`. A delay of zero counts as no delay.
fn parse_delay(text: &str) -> Option<Duration> {
    let length: SignedDuration = text.parse().ok()?;
    Duration::try_from(length).ok().filter(|delay| !delay.is_zero())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::AttemptErrorKind::*;
    use super::*;

    #[test]
    fn refusals_are_classed_by_status_code_and_wording() {
        let cases = [
            (400, r#"{"error":{"code":"context_length_exceeded","message":"no"}}"#, ContextOverflow),
            (400, r#"{"error":{"message":"prompt is too long: 213462 tokens > 200000 maximum"}}"#, ContextOverflow),
            (400, r#"{"error":{"code":400,"type":"exceed_context_size_error","message":"no"}}"#, ContextOverflow),
            (
                400,
                r#"{"object":"error","message":"This model's maximum context length is 8 tokens."}"#,
                ContextOverflow,
            ),
            (
                400,
                r#"[{"error":{"message":"The input token count exceeds the maximum number of tokens"}}]"#,
                ContextOverflow,
            ),
            (500, r#"{"error":"The input length exceeds the context length"}"#, ContextOverflow),
            (413, "<html>", ContextOverflow),
            (429, r#"{"error":{"message":"Rate limit reached. Reduce the length of the messages."}}"#, Transient),
            (
                429,
                r#"{"error":{"status":"RESOURCE_EXHAUSTED","message":"You exceeded your current quota"}}"#,
                Transient,
            ),
            (429, r#"{"error":{"code":"insufficient_quota","message":"You exceeded your current quota"}}"#, Permanent),
            (429, r#"{"error":{"code":"project_spend_limit_exceeded","message":"no"}}"#, Permanent),
            (
                429,
                r#"{"error":{"message":"Request too large. The input or output tokens must be reduced"}}"#,
                ContextOverflow,
            ),
            (400, r#"{"error":{"message":"too many images and documents: 104 + 1 > 100"}}"#, ContextOverflow),
            (400, r#"{"error":{"message":"Too much media: 0 document pages + 108 images > 100"}}"#, ContextOverflow),
            (400, r#"{"error":{"message":"A maximum of 100 PDF pages may be provided."}}"#, ContextOverflow),
            (400, r#"{"error":{"code":"tool_use_failed","message":"Failed to call a function."}}"#, MalformedReply),
            (500, r#"{"error":"error parsing tool call: raw='ls{'"}"#, MalformedReply),
            (529, "", Transient),
            (404, r#"{"detail":"Not Found"}"#, Permanent),
        ];
        for (status, body, kind) in cases {
            assert_eq!(AttemptError::from_status(status, body).kind, kind, "{body}");
        }
    }

    #[test]
    fn errors_in_a_stream_are_transient_unless_they_blame_the_request() {
        let cases = [
            (json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}), Transient),
            (json!({"code": 500, "message": "failed", "type": "server_error"}), Transient),
            (json!({"code": 403, "message": "no"}), Permanent),
            (json!({"code": "image_too_large", "message": "no"}), Permanent),
            (json!({"code": "data_residency_mismatch", "message": "no"}), Permanent),
            (json!({"error": {"type": "invalid_request_error", "message": "no"}}), Permanent),
            (json!({"code": "context_length_exceeded", "type": "invalid_request_error"}), ContextOverflow),
        ];
        for (error, kind) in cases {
            assert_eq!(AttemptError::from_event(&error).kind, kind, "{error}");
        }
    }

    #[test]
    fn a_refusal_points_at_a_part_of_the_request_unless_it_is_about_the_key_or_the_model() {
        let cases = [
            (400, "messages.1.content.0: Invalid `signature` in `thinking` block", Some(RefusedRequestPart::Reasoning)),
            (400, "The encrypted content for item rs_1 could not be verified.", Some(RefusedRequestPart::Reasoning)),
            (400, "messages.0.content.1.pdf.source.base64.data: The PDF is encrypted", Some(RefusedRequestPart::Pdf)),
            (404, "No endpoints found that support image input", Some(RefusedRequestPart::Image)),
            (
                500,
                "Conversation roles must alternate user/assistant/user/assistant/...",
                Some(RefusedRequestPart::Shape),
            ),
            (400, "Content Exists Risk", Some(RefusedRequestPart::Content)),
            (422, "inputs tokens + max_new_tokens must be <= 8192", Some(RefusedRequestPart::Size)),
            (500, "failed to parse PDF: the document is encrypted", Some(RefusedRequestPart::Pdf)),
            (400, "Invalid 'tools[3].function.description': string too long", None),
            (400, "Bad request", Some(RefusedRequestPart::Unknown)),
            (400, "API key not valid.", None),
            (401, "The token's signature is wrong.", None),
            (404, "No such model.", None),
            (500, "The image service is down.", None),
        ];
        for (status, message, refused_part) in cases {
            let body = json!({"error": {"message": message}}).to_string();
            assert_eq!(AttemptError::from_status(status, &body).refused_part, refused_part, "{message}");
        }
    }

    #[test]
    fn a_wait_is_read_from_the_body() {
        let cases = [
            (json!([{"error": {"message": "Slow.", "details": [{}, {"retryDelay": "3.5s"}]}}]), Some(3.5)),
            (json!({"error": {"message": "Please try again in 1m26.5s. Need more?"}}), Some(86.5)),
            (json!({"error": {"message": "Please try again in 250ms."}}), Some(0.25)),
            (json!({"error": {"message": "Please retry after 20 seconds."}}), Some(20.0)),
            (json!({"error": {"message": "Please retry in 7.5s"}}), Some(7.5)),
            (json!({"error": {"message": "Try again in a while."}}), None),
        ];
        for (body, seconds) in cases {
            assert_eq!(
                AttemptError::from_status(429, &body.to_string()).retry_after,
                seconds.map(Duration::from_secs_f64)
            );
        }
    }
}
