//! Works out the URL for a model's requests, and whether the provider's own key may be sent to that URL.
//!
//! No error from this module quotes a URL, because its query may contain a key.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;

use super::codecs::codec_for;
use super::credentials::{aws, google};
use crate::agent::{BadSetting, KnownProvider, ModelConfig, ProviderKind, WireFormat};
use crate::net::EnvLookup;

const OLLAMA_PORT: u16 = 11434;
/// The characters to escape in a model's name that becomes part of a path.
const ESCAPED_IN_PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');
/// The paths at which Azure and Bedrock serve each vendor's API on a single host.
const VENDOR_PATHS: [&str; 4] = ["/openai/v1", "/openai", "/anthropic/v1", "/anthropic"];

/// The URL for a model's requests, and what is known about the server behind it.
pub struct EndpointUrl {
    pub url: Url,
    /// Whether the URL belongs to the provider's own service and uses TLS.
    pub is_hosted: bool,
    /// Whether the provider's own key or cloud credentials may be sent to the URL. They go only to the provider's own
    /// service, or to the URL in the provider's own environment variable. An agent's file alone cannot send them
    /// anywhere else.
    pub is_trusted: bool,
    /// Whether the URL contains the model's name, in which case the body must not contain the name.
    pub names_model: bool,
}

impl EndpointUrl {
    pub fn new(
        row: &KnownProvider,
        format: WireFormat,
        config: &ModelConfig,
        env: EnvLookup<'_>,
    ) -> Result<Self, BadSetting> {
        let resolver = UrlResolver { row, format, config, env };
        let from_variable = row.base_url_variables.iter().find_map(|name| Some(resolver.resolve(&env(name)?, name)));
        let url_in_variable = from_variable.as_ref().and_then(|url| url.as_ref().ok()).cloned();
        let url = match (&config.base_url, from_variable) {
            (Some(base), _) => resolver.resolve(base, "this")?,
            (None, Some(url)) => url?,
            (None, None) => resolver.resolve(&resolver.default_base()?, "this")?,
        };
        let is_hosted = is_provider_service(row, &url);
        let is_trusted = is_hosted
            || url_in_variable.is_some_and(|other| other.origin() == url.origin() && other.path() == url.path());
        let names_model = row.provider == ProviderKind::Vertex && url.path().ends_with(":streamRawPredict");
        Ok(Self { url, is_hosted, is_trusted, names_model })
    }
}

fn is_provider_service(row: &KnownProvider, url: &Url) -> bool {
    url.scheme() == "https" && row.owns_host(url.host_str().unwrap_or_default())
}

/// Turns a base URL into the full URL for one provider, wire format and model.
struct UrlResolver<'a> {
    row: &'a KnownProvider,
    format: WireFormat,
    config: &'a ModelConfig,
    env: EnvLookup<'a>,
}

impl UrlResolver<'_> {
    /// Returns the base URL to use if neither the agent nor the provider's variable sets a base URL.
    fn default_base(&self) -> Result<String, BadSetting> {
        match self.row.provider {
            ProviderKind::Bedrock => {
                Ok(format!("https://bedrock-runtime.{}.amazonaws.com", aws::region(self.config, self.env)?))
            }
            ProviderKind::Vertex => Ok(match google::location(self.config, self.env)?.as_str() {
                "global" => "https://aiplatform.googleapis.com".to_owned(),
                area @ ("us" | "eu") => format!("https://aiplatform.{area}.rep.googleapis.com"),
                region => format!("https://{region}-aiplatform.googleapis.com"),
            }),
            ProviderKind::Ollama if let Some(host) = (self.env)("OLLAMA_HOST") => Ok(ollama_base(&host)),
            _ => self.row.base_url.map(String::from).ok_or_else(|| {
                let remedy = "give your resource's URL, such as https://NAME.openai.azure.com, here or in \
                              AZURE_OPENAI_ENDPOINT";
                BadSetting::new("base_url", format!("is missing; {remedy}"))
            }),
        }
    }

    /// Returns the URL for requests under `base`. An error uses `source` to say where the base was written.
    fn resolve(&self, base: &str, source: &str) -> Result<Url, BadSetting> {
        let bad_setting = |problem: &str| BadSetting::new("base_url", format!("{source} {problem}"));
        let example = self.row.base_url.unwrap_or("https://example.com");
        let mut url = Url::parse(base)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| bad_setting(&format!("must be an http:// or https:// URL, such as {example}")))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(bad_setting("must not hold a user name or password; use api_key_env or headers"));
        }

        // A base that already ends in the path of an API is treated like the same base without that path.
        let given_path = url.path().trim_end_matches('/');
        let api_paths = [WireFormat::Chat, WireFormat::Responses, WireFormat::Messages].map(api_path);
        let root = api_paths.iter().find_map(|path| given_path.strip_suffix(path)).unwrap_or(given_path);
        let path = match self.row.provider {
            ProviderKind::Vertex => self.vertex_path(&url, root)?,
            ProviderKind::Azure | ProviderKind::Bedrock => self.vendor_path(root),
            // Many servers imitate these providers, and some of them serve the API at the root of their host.
            ProviderKind::OpenAi | ProviderKind::OpenAiResponses | ProviderKind::Anthropic => self.path_under(root),
            _ if root.is_empty() => {
                let default_url =
                    Url::parse(example).map(|default_url| default_url.path().to_owned()).unwrap_or_default();
                self.path_under(default_url.trim_end_matches('/'))
            }
            _ => self.path_under(root),
        };
        url.set_path(&path);
        Ok(url)
    }

    /// Appends the API's path to `root`, without repeating a first segment such as `/v1` that `root` already ends with.
    fn path_under(&self, root: &str) -> String {
        let path = api_path(self.format);
        let first_segment = &path[..path[1..].find('/').map_or(path.len(), |index| index + 1)];
        format!("{}{path}", root.strip_suffix(first_segment).unwrap_or(root))
    }

    /// Returns the path on Azure or Bedrock. One base serves all of an account's models, whichever vendor's path the
    /// base was written with.
    fn vendor_path(&self, root: &str) -> String {
        let host_root =
            if root.is_empty() { Some("") } else { VENDOR_PATHS.iter().find_map(|path| root.strip_suffix(path)) };
        match host_root {
            Some(host_root) if self.format == WireFormat::Messages => {
                self.path_under(&format!("{host_root}/anthropic"))
            }
            Some(host_root) => self.path_under(&format!("{host_root}/openai/v1")),
            None => self.path_under(root),
        }
    }

    /// Returns the path on Vertex AI, which includes the project and the location.
    fn vertex_path(&self, url: &Url, root: &str) -> Result<String, BadSetting> {
        let root = if root.is_empty() { "/v1" } else { root };
        let location_path = if root.contains("/projects/") {
            let route_start = root.find("/endpoints/openapi").or(root.find("/publishers/"));
            match route_start {
                Some(index) => root[..index].to_owned(),
                // This is the user's own endpoint, which serves a model that the user deployed.
                None if root.contains("/endpoints/") => return Ok(self.path_under(root)),
                None => root.to_owned(),
            }
        } else if let Some(project) = google::project(self.config, self.env)? {
            let location = match self.row.region_of_host(url.host_str().unwrap_or_default()) {
                Some(region) => region.to_owned(),
                None => google::location(self.config, self.env)?,
            };
            format!("{root}/projects/{project}/locations/{location}")
        } else if is_provider_service(self.row, url) {
            return Err(BadSetting::new("project", "is missing; give it here or in GOOGLE_CLOUD_PROJECT"));
        } else {
            // This is a gateway, which knows the project itself.
            return Ok(self.path_under(root));
        };
        Ok(match self.format {
            WireFormat::Chat => format!("{location_path}/endpoints/openapi/chat/completions"),
            WireFormat::Responses => format!("{location_path}/publishers/openai/v1/responses"),
            WireFormat::Messages => {
                let name = self.config.name.strip_prefix("anthropic/").unwrap_or(&self.config.name);
                let name = utf8_percent_encode(name, ESCAPED_IN_PATH_SEGMENT);
                format!("{location_path}/publishers/anthropic/models/{name}:streamRawPredict")
            }
        })
    }
}

fn api_path(format: WireFormat) -> &'static str {
    codec_for(format).layout().path
}

/// Turns the value of `OLLAMA_HOST` into a base URL. The value may omit the scheme, and in that case it may omit the
/// port too.
fn ollama_base(host: &str) -> String {
    if host.contains("://") {
        return host.to_owned();
    }
    let (authority, path) = host.split_once('/').unwrap_or((host, ""));
    let has_port = authority.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let host_name = if authority.starts_with(':') { "127.0.0.1" } else { "" };
    let port = if has_port { String::new() } else { format!(":{OLLAMA_PORT}") };
    format!("http://{host_name}{authority}{port}/{path}")
}
