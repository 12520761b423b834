//! The URL that a model's requests go to, and whether the provider's own key may go there with them.
//!
//! No error from here quotes a URL, since its query may hold a key.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;

use super::credentials::{aws, google};
use super::endpoint::Env;
use crate::agent::{BadSetting, ModelConfig, Provider, ProviderRow, WireFormat};

const OLLAMA_PORT: u16 = 11434;
/// The characters to escape in a model's name that becomes part of a path.
const NOT_IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'@');
/// Where Azure and Bedrock serve each vendor's API, under one host.
const VENDOR_PATHS: [&str; 4] = ["/openai/v1", "/openai", "/anthropic/v1", "/anthropic"];

pub struct Address {
    pub url: Url,
    /// Whether this is the provider's own service, over TLS.
    pub hosted: bool,
    /// Whether the provider's own key or cloud credentials may be sent: to its own service, or to the URL in its own
    /// variable. An agent's file alone cannot send them anywhere else.
    pub trusted: bool,
    /// Whether the URL names the model, so that the body must not.
    pub names_model: bool,
}

impl Address {
    pub fn new(row: &ProviderRow, format: WireFormat, config: &ModelConfig, env: Env<'_>) -> Result<Self, BadSetting> {
        let route = Route { row, format, config, env };
        let from_variable = row.base_url_variables.iter().find_map(|name| Some(route.url(&env(name)?, name)));
        let in_variable = from_variable.as_ref().and_then(|url| url.as_ref().ok()).cloned();
        let url = match (&config.base_url, from_variable) {
            (Some(base), _) => route.url(base, "this")?,
            (None, Some(url)) => url?,
            (None, None) => route.url(&route.usual_base()?, "this")?,
        };
        let hosted = is_hosted(row, &url);
        let trusted = hosted || in_variable.is_some_and(|it| it.origin() == url.origin() && it.path() == url.path());
        let names_model = row.provider == Provider::Vertex && url.path().ends_with(":streamRawPredict");
        Ok(Self { url, hosted, trusted, names_model })
    }
}

fn is_hosted(row: &ProviderRow, url: &Url) -> bool {
    url.scheme() == "https" && row.owns_host(url.host_str().unwrap_or_default())
}

/// What decides a URL, besides its base.
struct Route<'a> {
    row: &'a ProviderRow,
    format: WireFormat,
    config: &'a ModelConfig,
    env: Env<'a>,
}

impl Route<'_> {
    /// The base URL when neither the agent nor the provider's variable gives one.
    fn usual_base(&self) -> Result<String, BadSetting> {
        match self.row.provider {
            Provider::Bedrock => {
                Ok(format!("https://bedrock-runtime.{}.amazonaws.com", aws::region(self.config, self.env)?))
            }
            Provider::Vertex => Ok(match google::location(self.config, self.env)?.as_str() {
                "global" => "https://aiplatform.googleapis.com".to_owned(),
                area @ ("us" | "eu") => format!("https://aiplatform.{area}.rep.googleapis.com"),
                region => format!("https://{region}-aiplatform.googleapis.com"),
            }),
            Provider::Ollama if let Some(host) = (self.env)("OLLAMA_HOST") => Ok(ollama_base(&host)),
            _ => self.row.base_url.map(String::from).ok_or_else(|| {
                let remedy = "give your resource's URL, such as https://NAME.openai.azure.com, here or in \
                              AZURE_OPENAI_ENDPOINT";
                BadSetting::new("base_url", format!("is missing; {remedy}"))
            }),
        }
    }

    /// The URL for requests under this base. `source` is how an error names the place where the base was written.
    fn url(&self, base: &str, source: &str) -> Result<Url, BadSetting> {
        let bad = |problem: &str| BadSetting::new("base_url", format!("{source} {problem}"));
        let example = self.row.base_url.unwrap_or("https://example.com");
        let mut url = Url::parse(base)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| bad(&format!("must be an http:// or https:// URL, such as {example}")))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(bad("must not hold a user name or password; use api_key_env or headers"));
        }

        // A base that already ends in an API's path means the same place.
        let written = url.path().trim_end_matches('/');
        let api_paths = [WireFormat::Chat, WireFormat::Responses, WireFormat::Messages].map(api_path);
        let root = api_paths.iter().find_map(|path| written.strip_suffix(path)).unwrap_or(written);
        let path = match self.row.provider {
            Provider::Vertex => self.vertex_path(&url, root)?,
            Provider::Azure | Provider::Bedrock => self.vendor_path(root),
            // Many servers imitate these, and some serve the API at the root of their host.
            Provider::OpenAi | Provider::OpenAiResponses | Provider::Anthropic => self.path_under(root),
            _ if root.is_empty() => {
                let usual = Url::parse(example).map(|usual| usual.path().to_owned()).unwrap_or_default();
                self.path_under(usual.trim_end_matches('/'))
            }
            _ => self.path_under(root),
        };
        url.set_path(&path);
        Ok(url)
    }

    fn path_under(&self, root: &str) -> String {
        let path = api_path(self.format);
        let first_segment = &path[..path[1..].find('/').map_or(path.len(), |at| at + 1)];
        format!("{}{path}", root.strip_suffix(first_segment).unwrap_or(root))
    }

    /// One base serves all of an account's models, whichever vendor's path it was written with.
    fn vendor_path(&self, root: &str) -> String {
        let without_vendor = VENDOR_PATHS.iter().find_map(|path| root.strip_suffix(path));
        match without_vendor.or(root.is_empty().then_some("")) {
            Some(host_root) if self.format == WireFormat::Messages => {
                self.path_under(&format!("{host_root}/anthropic"))
            }
            Some(host_root) => self.path_under(&format!("{host_root}/openai/v1")),
            None => self.path_under(root),
        }
    }

    fn vertex_path(&self, url: &Url, root: &str) -> Result<String, BadSetting> {
        let root = if root.is_empty() { "/v1" } else { root };
        let location_path = if root.contains("/projects/") {
            let route_start = root.find("/endpoints/openapi").or(root.find("/publishers/"));
            match route_start {
                Some(at) => root[..at].to_owned(),
                // The user's own endpoint, with a model that they deployed.
                None if root.contains("/endpoints/") => return Ok(self.path_under(root)),
                None => root.to_owned(),
            }
        } else if let Some(project) = google::project(self.config, self.env)? {
            let location = match self.row.region_of_host(url.host_str().unwrap_or_default()) {
                Some(region) => region.to_owned(),
                None => google::location(self.config, self.env)?,
            };
            format!("{root}/projects/{project}/locations/{location}")
        } else if is_hosted(self.row, url) {
            return Err(BadSetting::new("project", "is missing; give it here or in GOOGLE_CLOUD_PROJECT"));
        } else {
            // A gateway that knows the project itself.
            return Ok(self.path_under(root));
        };
        Ok(match self.format {
            WireFormat::Chat => format!("{location_path}/endpoints/openapi/chat/completions"),
            WireFormat::Responses => format!("{location_path}/publishers/openai/v1/responses"),
            WireFormat::Messages => {
                let name = self.config.name.strip_prefix("anthropic/").unwrap_or(&self.config.name);
                let name = utf8_percent_encode(name, NOT_IN_SEGMENT);
                format!("{location_path}/publishers/anthropic/models/{name}:streamRawPredict")
            }
        })
    }
}

fn api_path(format: WireFormat) -> &'static str {
    super::wire_of(format).api().path
}

/// `OLLAMA_HOST` may leave out the scheme, and then the port too.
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
