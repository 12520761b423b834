//! The rules that each family of models, and each provider, sets for a request beyond its wire format.
//!
//! A family is recognised by the model's name, so its quirks also apply behind a gateway.

use super::target::TargetModel;
use crate::agent::{ProviderKind, WireFormat};

/// The switches that adapt a request to one model. The default suits a model that nothing is known about.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ModelQuirks {
    pub call_ids: CallIdStyle,
    /// A user's message may not follow a tool's result.
    pub no_user_after_tool: bool,
    /// A tool's result takes only text, so its images and PDFs follow in a user's message.
    pub text_only_results: bool,
    /// A reply may contain only one tool call. A reply with several calls is sent as several replies, each followed by
    /// its result.
    pub one_call_per_reply: bool,
    /// A reply with no text must have an empty `content` rather than a null `content`.
    pub no_null_content: bool,
    /// Signed reasoning stays valid when the prompt, the tools or earlier messages change.
    pub unbound_reasoning: bool,
    /// Every reply must have `reasoning_content`. A reply with no reasoning from this model is sent with this text.
    pub required_reasoning: Option<&'static str>,
    /// A reply's first call must carry a thought signature.
    pub required_signature: bool,
    /// The gateway expects signatures in `reasoning_details`, and not with each call.
    pub signatures_in_details: bool,
    /// The prompt is cached only up to a `cache_control` mark, which Chat Completions does not usually have.
    pub cache_marks: bool,
    /// A tool's parameters may use only the keywords of Google's `Schema`.
    pub google_schemas: bool,
    pub pdf_part: PdfPartKind,
    /// The server refuses `stream_options`, and reports the usage without being asked.
    pub no_stream_options: bool,
}

/// The form that a model requires for the ids of tool calls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CallIdStyle {
    /// Any id that a stored call may have.
    #[default]
    Plain,
    /// Exactly nine letters and digits.
    NineCharacters,
    /// The form `functions.NAME:NUMBER`. Kimi imitates the ids that it sees, and its servers read the tool's name from
    /// the id.
    NameAndNumber,
}

/// The kind of content part in which Chat Completions carries a PDF.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PdfPartKind {
    #[default]
    File,
    DocumentUrl,
    ImageUrl,
    Unsupported,
}

/// The words that identify a family in a model's name, and a function that sets the family's quirks.
type FamilyQuirksRow = (&'static [&'static str], fn(&mut ModelQuirks));

/// Each row applies to every model whose name contains one of the row's words.
const FAMILY_QUIRKS: &[FamilyQuirksRow] = &[
    (
        &["mistral", "mixtral", "codestral", "devstral", "magistral", "ministral", "pixtral", "voxtral"],
        ModelQuirks::apply_mistral_template,
    ),
    (&["gemma"], |quirks| quirks.no_user_after_tool = true),
    (&["gemini"], |quirks| {
        quirks.google_schemas = true;
        quirks.required_signature = true;
    }),
    // Signatures are required only from Gemini 3 on.
    (&["gemini-1.", "gemini-2."], |quirks| quirks.required_signature = false),
    (&["deepseek"], |quirks| quirks.required_reasoning = Some("")),
    (&["kimi", "moonshot"], |quirks| {
        quirks.call_ids = CallIdStyle::NameAndNumber;
        // Moonshot treats an empty text as missing.
        quirks.required_reasoning = Some(" ");
    }),
    // These families are also served in Anthropic's format, where their signatures are not bound to a conversation.
    (&["deepseek", "kimi", "moonshot", "glm", "minimax", "qwen"], |quirks| quirks.unbound_reasoning = true),
    (&["anthropic/"], |quirks| quirks.cache_marks = true),
];

/// The providers whose quirks also apply when an agent reaches their main host as `openai` or `anthropic` with a
/// `base_url`.
const PROVIDERS_KNOWN_BY_HOST: &[ProviderKind] = &[
    ProviderKind::Mistral,
    ProviderKind::DeepSeek,
    ProviderKind::OpenRouter,
    ProviderKind::Gemini,
    ProviderKind::Groq,
];

/// Returns the provider whose server checks the requests to `target`.
fn serving_provider(target: &TargetModel) -> &ProviderKind {
    let is_main_host =
        |provider: &&ProviderKind| provider.row().is_some_and(|row| row.hosts.first() == Some(&target.host.as_str()));
    PROVIDERS_KNOWN_BY_HOST.iter().find(is_main_host).unwrap_or(&target.config.provider)
}

impl ModelQuirks {
    pub fn for_model(target: &TargetModel, format: WireFormat) -> Self {
        let name = target.config.name.to_lowercase();
        let mut quirks = Self { unbound_reasoning: is_claude_with_unbound_reasoning(&name), ..Self::default() };
        for (words, apply) in FAMILY_QUIRKS {
            if words.iter().any(|word| name.contains(word)) {
                apply(&mut quirks);
            }
        }
        // The provider's quirks override the family's, because the provider's server is what checks the request.
        quirks.apply_provider(serving_provider(target));

        // OpenAI ties its encrypted reasoning to an organisation, and not to a conversation.
        if format == WireFormat::Responses && !name.contains("claude") {
            quirks.unbound_reasoning = true;
        }
        if format == WireFormat::Chat {
            quirks.text_only_results = true;
        } else {
            quirks.pdf_part = PdfPartKind::default();
            // The other formats have their own rules for ids, which forbid dots and colons.
            if quirks.call_ids == CallIdStyle::NameAndNumber {
                quirks.call_ids = CallIdStyle::Plain;
            }
        }
        quirks
    }

    /// Turns on every rule about roles and ids that some chat template enforces.
    ///
    /// The thread may need this because of another of its models, so a family that has its own form of ids keeps that
    /// form.
    pub fn make_strict(&mut self) {
        self.no_user_after_tool = true;
        if self.call_ids == CallIdStyle::Plain {
            self.call_ids = CallIdStyle::NineCharacters;
        }
    }

    fn apply_provider(&mut self, provider: &ProviderKind) {
        match provider {
            ProviderKind::Mistral => {
                self.apply_mistral_template();
                self.pdf_part = PdfPartKind::DocumentUrl;
                self.no_stream_options = true;
                // Mistral refuses a message with a field that it does not know, whichever model it serves.
                self.required_reasoning = None;
            }
            // Groq refuses unknown fields too.
            ProviderKind::Groq => self.required_reasoning = None,
            ProviderKind::DeepSeek => {
                self.required_reasoning = Some("");
                self.unbound_reasoning = true;
            }
            ProviderKind::OpenRouter => self.signatures_in_details = true,
            ProviderKind::Gemini | ProviderKind::Vertex => self.pdf_part = PdfPartKind::ImageUrl,
            ProviderKind::Azure => self.pdf_part = PdfPartKind::Unsupported,
            ProviderKind::Argo => {
                self.no_null_content = true;
                // Argo fails on parallel calls only for Gemini, which is the only family with Google's schemas.
                self.one_call_per_reply = self.google_schemas;
            }
            _ => {}
        }
    }

    fn apply_mistral_template(&mut self) {
        self.no_user_after_tool = true;
        self.call_ids = CallIdStyle::NineCharacters;
    }
}

/// Returns whether the name is a Claude older than version 5.1. Since that version, Claude binds its thinking to the
/// conversation. A name with no version may be any model, so it counts as binding.
fn is_claude_with_unbound_reasoning(name: &str) -> bool {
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
    use crate::agent::ModelConfig;

    #[test]
    fn a_provider_is_also_known_by_its_host() {
        let quirks = |provider, host: &str| {
            let config = ModelConfig::new(provider, "m");
            let target = TargetModel { id: 0, config, host: host.into(), maker: String::new(), vision: true };
            ModelQuirks::for_model(&target, WireFormat::Chat)
        };
        assert_eq!(quirks(ProviderKind::OpenAi, "api.mistral.ai"), quirks(ProviderKind::Mistral, "gateway.test"));
        assert_ne!(quirks(ProviderKind::OpenAi, "api.mistral.ai"), quirks(ProviderKind::OpenAi, "gateway.test"));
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
            assert!(is_claude_with_unbound_reasoning(name), "{name}");
        }
        for name in binding {
            assert!(!is_claude_with_unbound_reasoning(name), "{name}");
        }
    }
}
