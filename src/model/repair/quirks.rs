//! What each family of models, and each provider, demands of a request beyond its wire format.
//!
//! A family is known by the model's name, so its quirks also apply behind a gateway.

use crate::agent::WireFormat;
use crate::model::wire::Target;

/// The switches that shape a request. The default suits a model that nothing is known about.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quirks {
    pub call_ids: IdStyle,
    /// A user's message may not follow a tool's result.
    pub no_user_after_tool: bool,
    /// A tool's result takes only text, so its images and PDFs follow in a user's message.
    pub text_only_results: bool,
    /// A reply may have only one call, so one with several is sent as several replies, each with its result.
    pub one_call_per_reply: bool,
    /// A reply with no text must have an empty `content`, and not a null one.
    pub no_null_content: bool,
    /// Signed reasoning stays valid when the prompt, the tools or earlier messages change.
    pub unbound_reasoning: bool,
    /// Every reply must carry `reasoning_content`. One that has no reasoning of this model's carries this text.
    pub required_reasoning: Option<&'static str>,
    /// A reply's first call must carry a thought signature.
    pub required_signature: bool,
    /// The gateway takes signatures in `reasoning_details`, and not with each call.
    pub signatures_in_details: bool,
    /// The prompt is cached only up to a `cache_control` mark, which Chat Completions does not usually have.
    pub cache_marks: bool,
    /// A tool's parameters may use only the keywords of Google's `Schema`.
    pub google_schemas: bool,
    pub pdf_part: PdfPart,
    /// The server refuses `stream_options`, and reports the usage unasked.
    pub no_stream_options: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum IdStyle {
    /// Any id that a stored call may have.
    #[default]
    Plain,
    /// Exactly nine letters and digits.
    NineCharacters,
    /// `functions.NAME:NUMBER`. Kimi copies the ids that it sees, and its servers read the tool's name from them.
    NameAndNumber,
}

/// The kind of content part in which Chat Completions carries a PDF.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PdfPart {
    #[default]
    File,
    DocumentUrl,
    ImageUrl,
    Unsupported,
}

/// A row applies if it lists the model's name or provider.
type Row = (&'static [&'static str], fn(&mut Quirks));

/// A row applies to each name that contains one of its words.
const FAMILIES: &[Row] = &[
    (
        &["mistral", "mixtral", "codestral", "devstral", "magistral", "ministral", "pixtral", "voxtral"],
        Quirks::follow_mistral,
    ),
    (&["gemma"], |quirks| quirks.no_user_after_tool = true),
    (&["gemini"], |quirks| {
        quirks.google_schemas = true;
        quirks.required_signature = true;
    }),
    // Signatures became a demand with Gemini 3.
    (&["gemini-1.", "gemini-2."], |quirks| quirks.required_signature = false),
    (&["deepseek"], |quirks| quirks.required_reasoning = Some("")),
    (&["kimi", "moonshot"], |quirks| {
        quirks.call_ids = IdStyle::NameAndNumber;
        // Moonshot takes an empty text for a missing one.
        quirks.required_reasoning = Some(" ");
    }),
    // These are also served in Anthropic's format, where their signatures are not tied to a conversation.
    (&["deepseek", "kimi", "moonshot", "glm", "minimax", "qwen"], |quirks| quirks.unbound_reasoning = true),
    (&["anthropic/"], |quirks| quirks.cache_marks = true),
];

/// These apply after [`FAMILIES`], since the server that checks a request has the last word.
const PROVIDERS: &[Row] = &[
    (&["mistral"], |quirks| {
        quirks.follow_mistral();
        quirks.pdf_part = PdfPart::DocumentUrl;
        quirks.no_stream_options = true;
    }),
    (&["deepseek"], |quirks| {
        quirks.required_reasoning = Some("");
        quirks.unbound_reasoning = true;
    }),
    (&["openrouter"], |quirks| quirks.signatures_in_details = true),
    (&["gemini", "vertex"], |quirks| quirks.pdf_part = PdfPart::ImageUrl),
    (&["azure"], |quirks| quirks.pdf_part = PdfPart::Unsupported),
    (&["argo"], |quirks| {
        quirks.no_null_content = true;
        // Only Argo's translation for Gemini, the one family with Google's schemas, fails on parallel calls.
        quirks.one_call_per_reply = quirks.google_schemas;
    }),
    // These refuse a message with a field that they do not know, whichever model they serve.
    (&["groq", "mistral"], |quirks| quirks.required_reasoning = None),
];

/// The provider behind a host that an agent reaches as `openai` or `anthropic` with a `base_url`.
const HOSTS: &[(&str, &str)] = &[
    ("api.mistral.ai", "mistral"),
    ("api.deepseek.com", "deepseek"),
    ("openrouter.ai", "openrouter"),
    ("generativelanguage.googleapis.com", "gemini"),
    ("api.groq.com", "groq"),
];

impl Quirks {
    pub fn of(target: &Target, format: WireFormat) -> Self {
        let name = target.config.name.to_lowercase();
        let known_host = HOSTS.iter().find(|(host, _)| *host == target.host);
        let provider = known_host.map_or(target.config.provider.as_str(), |(_, provider)| provider);

        let mut quirks = Self { unbound_reasoning: is_claude_before_binding(&name), ..Self::default() };
        let families = FAMILIES.iter().filter(|(words, _)| words.iter().any(|word| name.contains(word)));
        let providers = PROVIDERS.iter().filter(|(providers, _)| providers.contains(&provider));
        for (_, apply) in families.chain(providers) {
            apply(&mut quirks);
        }

        // OpenAI ties its encrypted reasoning to an organisation, and not to a conversation.
        if format == WireFormat::Responses && !name.contains("claude") {
            quirks.unbound_reasoning = true;
        }
        if format == WireFormat::Chat {
            quirks.text_only_results = true;
        } else {
            quirks.pdf_part = PdfPart::default();
            // Other formats have rules of their own for ids, which a dot and a colon break.
            if quirks.call_ids == IdStyle::NameAndNumber {
                quirks.call_ids = IdStyle::Plain;
            }
        }
        quirks
    }

    /// Turns on every rule about roles and ids that some chat template enforces.
    ///
    /// The thread may need this for another of its models, so a family with a form of its own for ids keeps that form.
    pub fn make_strict(&mut self) {
        self.no_user_after_tool = true;
        if self.call_ids == IdStyle::Plain {
            self.call_ids = IdStyle::NineCharacters;
        }
    }

    fn follow_mistral(&mut self) {
        self.no_user_after_tool = true;
        self.call_ids = IdStyle::NineCharacters;
    }
}

/// Claude binds its thinking to the conversation from version 5.1 on. A name with no version may be any model.
fn is_claude_before_binding(name: &str) -> bool {
    let Some((_, model)) = name.split_once("claude") else { return false };
    let version = model.trim_start_matches(|c: char| !c.is_ascii_digit());
    if let Some(rest) = version.strip_prefix('5') {
        // A longer number after the 5 is a date.
        let minor_digits = rest.trim_start_matches(['-', '.']).bytes().take_while(u8::is_ascii_digit).count();
        return !(1..=2).contains(&minor_digits);
    }
    version.starts_with(['3', '4'])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::{ModelConfig, Provider};

    #[test]
    fn a_provider_is_also_known_by_its_host() {
        let quirks = |provider, host: &str| {
            let config = ModelConfig::new(provider, "m");
            let target = Target { id: 0, config, host: host.into(), maker: String::new(), vision: true };
            Quirks::of(&target, WireFormat::Chat)
        };
        assert_eq!(quirks(Provider::OpenAi, "api.mistral.ai"), quirks(Provider::Mistral, "gateway.test"));
        assert_ne!(quirks(Provider::OpenAi, "api.mistral.ai"), quirks(Provider::OpenAi, "gateway.test"));
    }

    #[test]
    fn the_version_of_claude_is_read_in_each_providers_spelling() {
        let earlier = [
            "claude-haiku-4-5",
            "claude-3-7-sonnet-latest",
            "claude-opus-5",
            "claude-sonnet-5-20260601",
            "us.anthropic.claude-opus-5-v1:0",
            "claudeopus46",
        ];
        let binding = [
            "claude-opus-5-5",
            "anthropic/claude-fable-5.1",
            "claude-sonnet-5-5@20261001",
            "claudeopus55",
            "claude-opus-6",
            "claude-latest",
            "team-model-4",
        ];
        for name in earlier {
            assert!(is_claude_before_binding(name), "{name}");
        }
        for name in binding {
            assert!(!is_claude_before_binding(name), "{name}");
        }
    }
}
