//! The providers of models: a row of data for each.

use super::model_families::Efforts;

/// Chat Completions refuses a request with more tools than this, and so do most of the services that imitate it.
const MAX_CHAT_TOOLS: Option<usize> = Some(128);

#[derive(Clone, Debug, PartialEq)]
pub enum Provider {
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
    /// Replies from a script; this is the text of its file.
    Scripted(String),
}

impl Provider {
    pub fn as_str(&self) -> &'static str {
        self.row().map_or(SCRIPTED, |row| row.name)
    }

    /// `None` for the scripted provider, which sends no requests.
    pub fn row(&self) -> Option<&'static ProviderRow> {
        PROVIDERS.iter().find(|row| row.provider == *self)
    }
}

pub const SCRIPTED: &str = "scripted";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
pub enum WithoutKey {
    /// The start is refused. A server on any other host, such as a local Ollama, is asked without a key.
    Refuse,
    AwsCredentials,
    GoogleCredentials,
}

pub struct ProviderRow {
    pub provider: Provider,
    pub name: &'static str,
    /// The usual base URL. `None` where it depends on the user's region, project or resource.
    pub base_url: Option<&'static str>,
    /// The first of these variables that is set replaces the usual base URL.
    pub base_url_variables: &'static [&'static str],
    /// The hosts that may be sent the provider's key. `*` stands for one label, and `{region}` for a cloud region.
    pub hosts: &'static [&'static str],
    /// The first of these variables that is set holds the key.
    pub key_variables: &'static [&'static str],
    pub without_key: WithoutKey,
    pub wire_format: WireFormat,
    /// Whether it also has Responses, for the models that need it.
    pub has_responses: bool,
    /// Whether it also has Messages, for Claude.
    pub has_messages: bool,
    /// The most tools in one request to its Chat Completions.
    pub max_chat_tools: Option<usize>,
    /// Whether a model of its own service that the table of models lacks is taken to see images.
    pub vision: bool,
    /// The reasoning efforts for a model that the table of models lacks.
    pub efforts: Efforts,
    /// The model to use when the agent names none and this provider's key is set.
    pub default_model: Option<&'static str>,
}

/// What most services that imitate Chat Completions have in common.
const COMPATIBLE: ProviderRow = ProviderRow {
    provider: Provider::OpenAi,
    name: "",
    base_url: None,
    base_url_variables: &[],
    hosts: &[],
    key_variables: &[],
    without_key: WithoutKey::Refuse,
    wire_format: WireFormat::Chat,
    has_responses: false,
    has_messages: false,
    max_chat_tools: MAX_CHAT_TOOLS,
    vision: false,
    efforts: Efforts::ALL,
    default_model: None,
};

const OPENAI: ProviderRow = ProviderRow {
    provider: Provider::OpenAi,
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
pub static PROVIDERS: [ProviderRow; 14] = [
    ProviderRow {
        provider: Provider::Anthropic,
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
    ProviderRow {
        provider: Provider::OpenAiResponses,
        name: "openai-responses",
        wire_format: WireFormat::Responses,
        default_model: None,
        ..OPENAI
    },
    ProviderRow {
        provider: Provider::Gemini,
        name: "gemini",
        base_url: Some("https://generativelanguage.googleapis.com/v1beta/openai"),
        base_url_variables: &["GEMINI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"],
        hosts: &["generativelanguage.googleapis.com"],
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        vision: true,
        efforts: Efforts::ALWAYS_ON,
        default_model: Some("gemini-3.8-flash"),
        ..COMPATIBLE
    },
    ProviderRow {
        provider: Provider::OpenRouter,
        name: "openrouter",
        base_url: Some("https://openrouter.ai/api/v1"),
        base_url_variables: &["OPENROUTER_BASE_URL"],
        hosts: &["openrouter.ai", "*.openrouter.ai"],
        key_variables: &["OPENROUTER_API_KEY"],
        default_model: Some("openai/gpt-6.2-sol"),
        ..COMPATIBLE
    },
    ProviderRow {
        provider: Provider::DeepSeek,
        name: "deepseek",
        base_url: Some("https://api.deepseek.com"),
        base_url_variables: &["DEEPSEEK_BASE_URL"],
        hosts: &["api.deepseek.com"],
        key_variables: &["DEEPSEEK_API_KEY"],
        default_model: Some("deepseek-flash"),
        ..COMPATIBLE
    },
    ProviderRow {
        provider: Provider::Mistral,
        name: "mistral",
        base_url: Some("https://api.mistral.ai/v1"),
        base_url_variables: &["MISTRAL_BASE_URL"],
        hosts: &["api.mistral.ai", "api.*.mistral.ai"],
        key_variables: &["MISTRAL_API_KEY"],
        efforts: Efforts::OFF_OR_HIGH,
        default_model: Some("mistral-large-latest"),
        ..COMPATIBLE
    },
    ProviderRow {
        provider: Provider::Xai,
        name: "xai",
        base_url: Some("https://api.x.ai/v1"),
        base_url_variables: &["XAI_BASE_URL"],
        hosts: &["api.x.ai", "*.api.x.ai"],
        key_variables: &["XAI_API_KEY"],
        efforts: Efforts::ALWAYS_ON,
        default_model: Some("grok-4.7"),
        ..COMPATIBLE
    },
    ProviderRow {
        provider: Provider::Groq,
        name: "groq",
        base_url: Some("https://api.groq.com/openai/v1"),
        base_url_variables: &["GROQ_BASE_URL"],
        hosts: &["api.groq.com"],
        key_variables: &["GROQ_API_KEY"],
        efforts: Efforts { off: "none", low: "default", medium: "default", high: "default" },
        default_model: Some("openai/gpt-oss-120b"),
        ..COMPATIBLE
    },
    ProviderRow {
        provider: Provider::Azure,
        name: "azure",
        base_url_variables: &["AZURE_OPENAI_BASE_URL", "AZURE_BASE_URL", "AZURE_OPENAI_ENDPOINT"],
        hosts: &["*.openai.azure.com", "*.services.ai.azure.com", "*.cognitiveservices.azure.com", "*.openai.azure.us"],
        key_variables: &["AZURE_OPENAI_API_KEY", "AZURE_API_KEY"],
        has_responses: true,
        has_messages: true,
        ..COMPATIBLE
    },
    ProviderRow {
        provider: Provider::Bedrock,
        name: "bedrock",
        base_url_variables: &["BEDROCK_BASE_URL", "AWS_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"],
        // Anyone can rent a host under amazonaws.com, so these are spelled out.
        hosts: &[
            "bedrock-runtime.{region}.amazonaws.com",
            "bedrock-runtime-fips.{region}.amazonaws.com",
            "bedrock-mantle.{region}.api.aws",
        ],
        key_variables: &["AWS_BEARER_TOKEN_BEDROCK"],
        without_key: WithoutKey::AwsCredentials,
        has_responses: true,
        has_messages: true,
        default_model: Some("global.anthropic.claude-sonnet-5-5"),
        ..COMPATIBLE
    },
    ProviderRow {
        provider: Provider::Vertex,
        name: "vertex",
        base_url_variables: &["VERTEX_BASE_URL", "GOOGLE_VERTEX_BASE_URL"],
        hosts: &["aiplatform.googleapis.com", "{region}-aiplatform.googleapis.com", "aiplatform.*.rep.googleapis.com"],
        without_key: WithoutKey::GoogleCredentials,
        has_responses: true,
        has_messages: true,
        efforts: Efforts::ALWAYS_ON,
        ..COMPATIBLE
    },
    ProviderRow {
        provider: Provider::Ollama,
        name: "ollama",
        base_url: Some("http://127.0.0.1:11434/v1"),
        base_url_variables: &["OLLAMA_BASE_URL"],
        hosts: &["ollama.com"],
        key_variables: &["OLLAMA_API_KEY"],
        max_chat_tools: None,
        ..COMPATIBLE
    },
    ProviderRow {
        provider: Provider::Argo,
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

impl ProviderRow {
    /// Whether the provider itself runs this host.
    pub fn owns_host(&self, host: &str) -> bool {
        self.hosts.iter().any(|pattern| match_host(pattern, host).is_some())
    }

    /// The cloud region in the name of one of the provider's own hosts.
    pub fn region_of_host<'a>(&self, host: &'a str) -> Option<&'a str> {
        self.hosts.iter().filter(|pattern| pattern.contains("{region}")).find_map(|pattern| match_host(pattern, host))
    }
}

/// If the host fits the pattern, gives the part of it that the pattern leaves open.
fn match_host<'a>(pattern: &str, host: &'a str) -> Option<&'a str> {
    let host = host.strip_suffix('.').unwrap_or(host);
    let between = |(before, after): (&str, &str)| host.strip_prefix(before)?.strip_suffix(after);
    if let Some(ends) = pattern.split_once("{region}") {
        return between(ends).filter(|region| is_cloud_region(region));
    }
    match pattern.split_once('*') {
        Some(ends) => between(ends).filter(|label| !label.is_empty() && !label.contains('.')),
        None => (host == pattern).then_some(""),
    }
}

/// Such as `us-east-1` or `europe-west4`. The first word has no digit, which tells a region from S3's `s3-us-west-2`.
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
            (Provider::OpenAi, "api.openai.com.", true),
            (Provider::OpenAi, "eu.api.openai.com", true),
            (Provider::OpenAi, "myapi.openai.com", false),
            (Provider::OpenAi, "api.openai.com.example.test", false),
            (Provider::Azure, "team.openai.azure.com", true),
            (Provider::Azure, "team.cloudapp.azure.com", false),
            (Provider::Bedrock, "bedrock-runtime.us-gov-west-1.amazonaws.com", true),
            (Provider::Bedrock, "bedrock-runtime.s3.amazonaws.com", false),
            (Provider::Bedrock, "bedrock-runtime.s3-us-west-2.amazonaws.com", false),
            (Provider::Bedrock, "bedrock-runtime.s3.us-west-2.amazonaws.com", false),
            (Provider::Vertex, "europe-west4-aiplatform.googleapis.com", true),
            (Provider::Vertex, "storage.googleapis.com", false),
        ];
        for (provider, host, expected) in cases {
            assert_eq!(provider.row().unwrap().owns_host(host), expected, "{host}");
        }
    }
}
