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
    "exceeded model token limit",
    "exceeds the model's maximum",
    "range of input length",
    "must have less than",
    "too many input tokens",
];

/// The words by which a refusal points at a part of the request. The first row that matches wins.
const BLAME_SIGNS: &[(Blame, &[&str])] = &[
    (
        Blame::Content,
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
    (Blame::Pdf, &["pdf", ".document", "file_data", "input_file"]),
    (Blame::Reasoning, &["signature", "thinking", "encrypted", "reasoning"]),
    (Blame::Image, &["image", "vision", "multimodal", "multi-modal"]),
    (Blame::Shape, &["role", "alternate", "tool call id", "tool_call_id", "tool_use_id", "tool_use.id", "template"]),
    (Blame::Size, &["token", "length", "too long", "too large", "too big", "context", "exceed", "size"]),
];

/// llama.cpp and Ollama answer 500 where they cannot take the history. No wait helps that.
const REFUSED_WITH_500_SIGNS: &[&str] = &[
    "roles must alternate",
    "jinja exception",
    "image input is not supported",
    "failed to load image",
    "failed to decode image",
    "missing data required for image",
];

/// The server could not parse a call that the model wrote.
const MALFORMED_SIGNS: &[&str] = &[
    "tool_use_failed",                     // Groq
    "output_parse_failed",                 // Groq
    "error parsing tool call",             // Ollama
    "failed to parse tool call",           // llama.cpp
    "malformed_function_call",             // Gemini
    "invalid sequence as part of tooluse", // Bedrock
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

/// The refusal is about a tool's definition, which no change to the history mends.
const TOOL_SIGNS: &[&str] = &["tools[", "input_schema", "function.description", "function.parameters"];

/// Gemini and xAI answer 400 for a wrong key.
const KEY_SIGNS: &[&str] = &["api key", "api_key", "authentication"];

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

/// The part of a request that a refusal points at. It is only a guess from the provider's words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    /// What is said, by the provider's content filter.
    Content,
    Pdf,
    Reasoning,
    Image,
    /// The order of roles, or the ids of calls.
    Shape,
    Size,
    Unknown,
}

/// How far the request got.
#[derive(Clone, Copy, PartialEq)]
pub enum Reached {
    /// There was no connection, or no response on it.
    Nobody,
    /// The server itself reported the error.
    Server,
    /// Holdfast found the fault, such as a time-out or a stream that broke off.
    Unknown,
}

/// Not `Debug`: until [`Fault::public_message`] it may quote a key.
pub struct Fault {
    pub kind: Kind,
    message: String,
    pub retry_after: Option<Duration>,
    pub reached: Reached,
    /// Set where the server refused what the request holds, rather than its key, its model or its address.
    pub blame: Option<Blame>,
}

impl Fault {
    pub fn passing(message: impl Into<String>) -> Self {
        Self { kind: Kind::Passing, message: message.into(), retry_after: None, reached: Reached::Unknown, blame: None }
    }

    pub fn lasting(message: impl Into<String>) -> Self {
        Self { kind: Kind::Lasting, ..Self::passing(message) }
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self { reached: Reached::Nobody, ..Self::passing(message) }
    }

    pub fn malformed(message: impl Into<String>) -> Self {
        Self { kind: Kind::Malformed, ..Self::passing(message) }
    }

    /// The provider's content filter withheld the reply, or stopped it half-way.
    pub fn filtered(message: impl Into<String>) -> Self {
        Self { blame: Some(Blame::Content), ..Self::lasting(message) }
    }

    pub fn unreadable(error: &serde_json::Error, data: &str) -> Self {
        Self::passing(format!("the server sent something that is not part of a reply ({error}): {data}"))
    }

    /// A response whose status is an error.
    pub fn from_status(status: u16, body: &str) -> Self {
        let report = Report::read(&json::parse(body).unwrap_or_else(|_| Value::from(body)));
        let colon = if report.words.is_empty() { "" } else { ": " };
        Self::reported(format!("HTTP {status}{colon}{}", report.words), Some(status), &report)
    }

    /// An error inside a response that began well.
    pub fn from_event(error: &Value) -> Self {
        let report = Report::read(error);
        let mut statuses = report.codes.split(' ').filter_map(|code| code.parse().ok());
        let status = statuses.find(|code| (400..600).contains(code));
        Self::reported(format!("the server reported an error: {}", report.words), status, &report)
    }

    fn reported(message: String, status: Option<u16>, report: &Report) -> Self {
        let kind = report.kind(status);
        let retry_after = report.retry_after.filter(|_| kind == Kind::Passing);
        let blame = report.blame(status).filter(|_| kind == Kind::Lasting);
        Self { kind, message, retry_after, reached: Reached::Server, blame }
    }

    /// One bounded line. Secrets go before the cut, which could otherwise leave half of one.
    pub fn public_message(&self, secrets: &[String]) -> String {
        let message =
            secrets.iter().fold(self.message.clone(), |message, secret| message.replace(secret, "[redacted]"));
        let mut chars = message.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
        let mut line: String = chars.by_ref().take(MAX_MESSAGE_CHARS).collect();
        line.extend(chars.next().map(|_| '…'));
        line
    }
}

/// An error as a server sent it.
struct Report {
    /// In lower case.
    codes: String,
    words: String,
    /// The codes and the words, in lower case.
    searched: String,
    retry_after: Option<Duration>,
}

impl Report {
    /// Takes any of the wrappings that servers use.
    fn read(body: &Value) -> Self {
        let outer = json::items(body).first().unwrap_or(body);
        let error = outer.get("error").filter(|error| !error.is_null()).unwrap_or(outer);
        let codes = ["code", "type", "status"].map(|key| json::arguments(&error[key])).join(" ").to_lowercase();
        let said = [&error["message"], &outer["message"], &error["detail"], error].into_iter().find_map(Value::as_str);
        let words = said.map_or_else(|| error.to_string(), str::to_owned);
        // OpenRouter's own message says only that the provider behind it failed.
        let words = format!("{words} {}", json::text(&error["metadata"]["raw"])).trim().to_owned();
        let searched = format!("{codes} {}", words.to_lowercase());
        // Google's APIs give the wait as a `RetryInfo` among the details.
        let stated = json::items(&error["details"]).iter().find_map(|detail| detail["retryDelay"].as_str());
        let retry_after = stated.and_then(retry::duration).or_else(|| retry::named_in(&searched));
        Self { codes, words, searched, retry_after }
    }

    fn shows(&self, signs: &[&str]) -> bool {
        signs.iter().any(|sign| self.searched.contains(sign))
    }

    fn kind(&self, status: Option<u16>) -> Kind {
        match status {
            _ if self.shows(NO_CREDIT_SIGNS) => Kind::Lasting,
            _ if self.shows(MALFORMED_SIGNS) => Kind::Malformed,
            _ if self.shows(&[OVER_THE_RATE]) => Kind::Overflow,
            // A limit on tokens a minute can read like an overflow.
            Some(429) => Kind::Passing,
            Some(413) => Kind::Overflow,
            _ if self.shows(OVERFLOW_SIGNS) => Kind::Overflow,
            Some(500) if self.shows(&["too large", "too long"]) && self.shows(&["input", "prompt"]) => Kind::Overflow,
            Some(500) if self.shows(REFUSED_WITH_500_SIGNS) || self.names_unreadable_attachment() => Kind::Lasting,
            Some(501) => Kind::Lasting,
            // Groq answers 498 while it has no capacity for its flex tier.
            Some(408 | 409 | 498 | 500..) => Kind::Passing,
            Some(_) => Kind::Lasting,
            None if REFUSAL_SIGNS.iter().any(|sign| self.codes.contains(sign)) => Kind::Lasting,
            None => Kind::Passing,
        }
    }

    fn names_unreadable_attachment(&self) -> bool {
        let faults = ["parse", "decode", "invalid", "unsupported", "not supported", "encrypted", "password", "corrupt"];
        self.shows(&["pdf", "image"]) && self.shows(&faults) && !self.shows(&["<html"])
    }

    /// For a permanent error.
    fn blame(&self, status: Option<u16>) -> Option<Blame> {
        let blame = BLAME_SIGNS.iter().find(|(_, signs)| self.shows(signs)).map_or(Blame::Unknown, |(blame, _)| *blame);
        match (status, blame) {
            _ if self.shows(NO_CREDIT_SIGNS) || self.shows(KEY_SIGNS) || self.shows(TOOL_SIGNS) => None,
            (None | Some(400 | 415 | 422 | 500), _) => Some(blame),
            // OpenRouter answers 404 where no provider of a model takes images, and 403 for flagged input.
            (Some(404), Blame::Image | Blame::Pdf) | (Some(403 | 451), Blame::Content) => Some(blame),
            _ => None,
        }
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
            (400, r#"{"error":{"code":"tool_use_failed","message":"Failed to call a function."}}"#, Malformed),
            (500, r#"{"error":"error parsing tool call: raw='ls{'"}"#, Malformed),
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
    fn a_refusal_points_at_a_part_of_the_request_unless_it_is_about_the_key_or_the_model() {
        let cases = [
            (400, "messages.1.content.0: Invalid `signature` in `thinking` block", Some(Blame::Reasoning)),
            (400, "The encrypted content for item rs_1 could not be verified.", Some(Blame::Reasoning)),
            (400, "messages.0.content.1.pdf.source.base64.data: The PDF is encrypted", Some(Blame::Pdf)),
            (404, "No endpoints found that support image input", Some(Blame::Image)),
            (500, "Conversation roles must alternate user/assistant/user/assistant/...", Some(Blame::Shape)),
            (400, "Content Exists Risk", Some(Blame::Content)),
            (422, "inputs tokens + max_new_tokens must be <= 8192", Some(Blame::Size)),
            (500, "failed to parse PDF: the document is encrypted", Some(Blame::Pdf)),
            (400, "Invalid 'tools[3].function.description': string too long", None),
            (400, "Bad request", Some(Blame::Unknown)),
            (400, "API key not valid.", None),
            (401, "The token's signature is wrong.", None),
            (404, "No such model.", None),
            (500, "The image service is down.", None),
        ];
        for (status, message, blame) in cases {
            let body = json!({"error": {"message": message}}).to_string();
            assert_eq!(Fault::from_status(status, &body).blame, blame, "{message}");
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
            assert_eq!(Fault::from_status(429, &body.to_string()).retry_after, seconds.map(Duration::from_secs_f64));
        }
    }

    #[test]
    fn a_secret_across_the_cut_leaves_nothing_behind() {
        let padding = "é".repeat(MAX_MESSAGE_CHARS - 4);
        let message = Fault::lasting(format!("{padding}sk-secret")).public_message(&["sk-secret".into()]);
        assert_eq!(message, format!("{padding}[red…"));
    }
}
