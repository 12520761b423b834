//! The providers of models, with one row of data for each provider.

use strum::{IntoStaticStr, VariantArray};

use super::model_families::ReasoningEfforts;

/// Chat Completions refuses a request with more tools than this, and so do most of the services that imitate it.
const MAX_CHAT_TOOLS: Option<usize> = Some(128);

/// A service that runs models, as `model.provider` names it.
#[derive(Clone, Debug, PartialEq)]
pub enum ProviderKind {
    OpenAi,
    OpenAiResponses,
    Anthropic,
    OpenRouter,
    Gemini,
    Azure,
    Bedrock,
    Vertex,
    DeepSeek,
    Mistral,
    Groq,
    Xai,
    Ollama,
    Argo,
    /// Plays replies from a script. The string is the text of the script's file.
    Scripted(String),
}

impl ProviderKind {
    pub fn as_str(&self) -> &'static str {
        self.row().map_or(SCRIPTED, |row| row.name)
    }

    /// Returns the provider's row of data, or `None` for the scripted provider, which sends no requests.
    pub fn row(&self) -> Option<&'static KnownProvider> {
        PROVIDERS.iter().find(|row| row.provider == *self)
    }
}

pub const SCRIPTED: &str = "scripted";

/// The API in which requests to a model are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum WireFormat {
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    /// Anthropic's Messages.
    Messages,
}

/// What authenticates a request to a provider's own service when none of its key variables is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeylessAuthentication {
    /// Holdfast refuses to start. A server on any other host, such as a local Ollama, is called without a key.
    Refuse,
    AwsCredentials,
    GoogleCredentials,
}

/// One provider's addresses, key variables and capabilities.
pub struct KnownProvider {
    pub provider: ProviderKind,
    pub name: &'static str,
    /// The usual base URL. `None` if the URL depends on the user's region, project or resource.
    pub base_url: Option<&'static str>,
    /// The first of these variables that is set replaces the usual base URL.
    pub base_url_variables: &'static [&'static str],
    /// The hosts that may be sent the provider's key. `*` stands for one label, and `{region}` for a cloud region.
    pub hosts: &'static [&'static str],
    /// The first of these variables that is set holds the key.
    pub key_variables: &'static [&'static str],
    pub without_key: KeylessAuthentication,
    pub wire_format: WireFormat,
    /// Whether the provider also has the Responses API, for the models that need it.
    pub has_responses: bool,
    /// Whether the provider also has the Messages API, for Claude.
    pub has_messages: bool,
    /// The most tools in one request to the provider's Chat Completions.
    pub max_chat_tools: Option<usize>,
    /// Whether a model that is not in the table of models is assumed to see images, on the provider's own service.
    pub vision: bool,
    /// The reasoning efforts for a model that is not in the table of models.
    pub efforts: ReasoningEfforts,
    /// The model to use when the agent names none and this provider's key is set.
    pub default_model: Option<&'static str>,
}

/// What most services that imitate Chat Completions have in common.
const COMPATIBLE: KnownProvider = KnownProvider {
    provider: ProviderKind::OpenAi,
    name: "",
    base_url: None,
    base_url_variables: &[],
    hosts: &[],
    key_variables: &[],
    without_key: KeylessAuthentication::Refuse,
    wire_format: WireFormat::Chat,
    has_responses: false,
    has_messages: false,
    max_chat_tools: MAX_CHAT_TOOLS,
    vision: false,
    efforts: ReasoningEfforts::ALL,
    default_model: None,
};

const OPENAI: KnownProvider = KnownProvider {
    provider: ProviderKind::OpenAi,
    name: "openai",
    base_url: Some("https://api.openai.com/v1"),
    base_url_variables: &["OPENAI_BASE_URL"],
    hosts: &["api.openai.com", "*.api.openai.com"],
    key_variables: &["OPENAI_API_KEY"],
    has_responses: true,
    vision: true,
    default_model: Some("gpt-6.2-sol"),
    ..COMPATIBLE
};

/// When no model is named, the first row whose key is set supplies the default model.
pub static PROVIDERS: [KnownProvider; 14] = [
    KnownProvider {
        provider: ProviderKind::Anthropic,
        name: "anthropic",
        base_url: Some("https://api.anthropic.com"),
        base_url_variables: &["ANTHROPIC_BASE_URL"],
        hosts: &["api.anthropic.com"],
        key_variables: &["ANTHROPIC_API_KEY"],
        wire_format: WireFormat::Messages,
        vision: true,
        default_model: Some("claude-sonnet-5-6"),
        ..COMPATIBLE
    },
    OPENAI,
    KnownProvider {
        provider: ProviderKind::OpenAiResponses,
        name: "openai-responses",
        wire_format: WireFormat::Responses,
        default_model: None,
        ..OPENAI
    },
    KnownProvider {
        provider: ProviderKind::Gemini,
        name: "gemini",
        base_url: Some("https://generativelanguage.googleapis.com/v1beta/openai"),
        base_url_variables: &["GEMINI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"],
        hosts: &["generativelanguage.googleapis.com"],
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        vision: true,
        efforts: ReasoningEfforts::ALWAYS_ON,
        default_model: Some("gemini-3.8-flash"),
        ..COMPATIBLE
    },
    KnownProvider {
        provider: ProviderKind::OpenRouter,
        name: "openrouter",
        base_url: Some("https://openrouter.ai/api/v1"),
        base_url_variables: &["OPENROUTER_BASE_URL"],
        hosts: &["openrouter.ai", "*.openrouter.ai"],
        key_variables: &["OPENROUTER_API_KEY"],
        default_model: Some("openai/gpt-6.2-sol"),
        ..COMPATIBLE
    },
    KnownProvider {
        provider: ProviderKind::DeepSeek,
        name: "deepseek",
        base_url: Some("https://api.deepseek.com"),
        base_url_variables: &["DEEPSEEK_BASE_URL"],
        hosts: &["api.deepseek.com"],
        key_variables: &["DEEPSEEK_API_KEY"],
        default_model: Some("deepseek-flash"),
        ..COMPATIBLE
    },
    KnownProvider {
        provider: ProviderKind::Mistral,
        name: "mistral",
        base_url: Some("https://api.mistral.ai/v1"),
        base_url_variables: &["MISTRAL_BASE_URL"],
        hosts: &["api.mistral.ai", "api.*.mistral.ai"],
        key_variables: &["MISTRAL_API_KEY"],
        efforts: ReasoningEfforts::OFF_OR_HIGH,
        default_model: Some("mistral-large-latest"),
        ..COMPATIBLE
    },
    KnownProvider {
        provider: ProviderKind::Xai,
        name: "xai",
        base_url: Some("https://api.x.ai/v1"),
        base_url_variables: &["XAI_BASE_URL"],
        hosts: &["api.x.ai", "*.api.x.ai"],
        key_variables: &["XAI_API_KEY"],
        efforts: ReasoningEfforts::ALWAYS_ON,
        default_model: Some("grok-4.7"),
        ..COMPATIBLE
    },
    KnownProvider {
        provider: ProviderKind::Groq,
        name: "groq",
        base_url: Some("https://api.groq.com/openai/v1"),
        base_url_variables: &["GROQ_BASE_URL"],
        hosts: &["api.groq.com"],
        key_variables: &["GROQ_API_KEY"],
        efforts: ReasoningEfforts { off: "none", low: "default", medium: "default", high: "default" },
        default_model: Some("openai/gpt-oss-120b"),
        ..COMPATIBLE
    },
    KnownProvider {
        provider: ProviderKind::Azure,
        name: "azure",
        base_url_variables: &["AZURE_OPENAI_BASE_URL", "AZURE_BASE_URL", "AZURE_OPENAI_ENDPOINT"],
        hosts: &["*.openai.azure.com", "*.services.ai.azure.com", "*.cognitiveservices.azure.com", "*.openai.azure.us"],
        key_variables: &["AZURE_OPENAI_API_KEY", "AZURE_API_KEY"],
        has_responses: true,
        has_messages: true,
        ..COMPATIBLE
    },
    KnownProvider {
        provider: ProviderKind::Bedrock,
        name: "bedrock",
        base_url_variables: &["BEDROCK_BASE_URL", "AWS_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"],
        // Anyone can rent a host under amazonaws.com, so these hosts are spelled out.
        hosts: &[
            "bedrock-runtime.{region}.amazonaws.com",
            "bedrock-runtime-fips.{region}.amazonaws.com",
            "bedrock-mantle.{region}.api.aws",
        ],
        key_variables: &["AWS_BEARER_TOKEN_BEDROCK"],
        without_key: KeylessAuthentication::AwsCredentials,
        has_responses: true,
        has_messages: true,
        default_model: Some("global.anthropic.claude-sonnet-5-5"),
        ..COMPATIBLE
    },
    KnownProvider {
        provider: ProviderKind::Vertex,
        name: "vertex",
        base_url_variables: &["VERTEX_BASE_URL", "GOOGLE_VERTEX_BASE_URL"],
        hosts: &["aiplatform.googleapis.com", "{region}-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"],
        without_key: KeylessAuthentication::GoogleCredentials,
        has_responses: true,
        has_messages: true,
        efforts: ReasoningEfforts::ALWAYS_ON,
        ..COMPATIBLE
    },
    KnownProvider {
        provider: ProviderKind::Ollama,
        name: "ollama",
        base_url: Some("http://127.0.0.1:11434/v1"),
        base_url_variables: &["OLLAMA_BASE_URL"],
        hosts: &["ollama.com"],
        key_variables: &["OLLAMA_API_KEY"],
        max_chat_tools: None,
        ..COMPATIBLE
    },
    KnownProvider {
        provider: ProviderKind::Argo,
        name: "argo",
        base_url: Some("https://apps.inside.anl.gov/argoapi/v1"),
        base_url_variables: &["ARGO_BASE_URL"],
        hosts: &["apps.inside.anl.gov", "apps-dev.inside.anl.gov", "apps-test.inside.anl.gov"],
        // Argo takes an Argonne user name in place of a key.
        key_variables: &["ARGO_USER", "ARGO_API_KEY"],
        default_model: Some("claude-sonnet-5"),
        ..COMPATIBLE
    },
];

impl KnownProvider {
    /// Whether the provider itself runs this host.
    pub fn owns_host(&self, host: &str) -> bool {
        self.hosts.iter().any(|pattern| match_host(pattern, host).is_some())
    }

    /// Returns the cloud region in the name of one of the provider's own hosts.
    pub fn region_of_host<'a>(&self, host: &'a str) -> Option<&'a str> {
        self.hosts.iter().filter(|pattern| pattern.contains("{region}")).find_map(|pattern| match_host(pattern, host))
    }
}

/// If the host matches the pattern, returns the part of the host that `*` or `{region}` stands for.
fn match_host<'a>(pattern: &str, host: &'a str) -> Option<&'a str> {
    let host = host.strip_suffix('.').unwrap_or(host);
    let between = |prefix: &str, suffix: &str| host.strip_prefix(prefix)?.strip_suffix(suffix);
    if let Some((prefix, suffix)) = pattern.split_once("{region}") {
        return between(prefix, suffix).filter(|region| is_cloud_region(region));
    }
    match pattern.split_once('*') {
        Some((prefix, suffix)) => between(prefix, suffix).filter(|label| !label.is_empty() && !label.contains('.')),
        None => (host == pattern).then_some(""),
    }
}

/// Whether the text is a region such as `us-east-1` or `europe-west4`. The first word has no digit, which distinguishes
/// a region from S3's `s3-us-west-2`.
pub fn is_cloud_region(text: &str) -> bool {
    let Some((area, rest)) = text.split_once('-') else { return false };
    !area.is_empty()
        && area.bytes().all(|byte| byte.is_ascii_lowercase())
        && rest.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && rest.ends_with(|last: char| last.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_only_resembles_a_providers_is_not_its_own() {
        let cases = [
            (ProviderKind::OpenAi, "api.openai.com.", true),
            (ProviderKind::OpenAi, "eu.api.openai.com", true),
            (ProviderKind::OpenAi, "myapi.openai.com", false),
            (ProviderKind::OpenAi, "api.openai.com.example.test", false),
            (ProviderKind::Azure, "team.openai.azure.com", true),
            (ProviderKind::Azure, "team.cloudapp.azure.com", false),
            (ProviderKind::Bedrock, "bedrock-runtime.us-gov-west-1.amazonaws.com", true),
            (ProviderKind::Bedrock, "bedrock-runtime.s3.amazonaws.com", false),
            (ProviderKind::Bedrock, "bedrock-runtime.s3-us-west-2.amazonaws.com", false),
            (ProviderKind::Bedrock, "bedrock-runtime.s3.us-west-2.amazonaws.com", false),
            (ProviderKind::Vertex, "europe-west4-aiplatform.googleapis.com", true),
            (ProviderKind::Vertex, "storage.googleapis.com", false),
        ];
        for (provider, host, expected) in cases {
            assert_eq!(provider.row().unwrap().owns_host(host), expected, "{host}");
        }
    }
}
