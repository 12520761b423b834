//! Where requests go and which headers they carry, from the settings and the environment.
//!
//! No error from here quotes a URL or a header's value, since either may hold a key.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url};
use tokio::sync::OnceCell;

use super::fault::Fault;
use super::wire::Api;
use crate::agent::{BadSetting, ModelConfig};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Anything shorter is a placeholder such as `x`, and hiding it would garble every message.
pub(crate) const MIN_SECRET_BYTES: usize = 4;
/// A header whose name holds one of these has a secret value, even where it is written out in the settings.
const SECRET_HEADER_SIGNS: &[&str] = &["auth", "key", "token", "secret", "password", "cookie"];
const OWN_HEADERS: &[&str] = &["content-length", "transfer-encoding", "accept-encoding"];

/// Reads an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Endpoint {
    pub url: Url,
    /// Whether this is the vendor's own service.
    pub hosted: bool,
    pub headers: HeaderMap,
    /// Longest first, so that one which holds another is hidden whole.
    pub secrets: Vec<String>,
    client: OnceCell<Client>,
}

impl Endpoint {
    pub fn new(api: &Api, config: &ModelConfig, env: Env<'_>) -> Result<Self, BadSetting> {
        let env: Env<'_> = &|name| env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let url = url(api, config, env)?;
        let hosted = Url::parse(api.vendor.base_url).is_ok_and(|usual| usual.host() == url.host());
        let mut secrets: Vec<_> = url.query_pairs().filter(|(name, _)| is_secret(name)).map(|p| p.1.into()).collect();

        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in api.vendor.headers {
            headers.insert(*name, HeaderValue::from_static(value));
        }
        let (key_header, scheme) = api.vendor.key_header;
        let variable = config.api_key_env.as_deref().unwrap_or(api.vendor.key_env);
        let own_key = config.headers.keys().any(|name| is_secret(name));
        if let Some(key) = env(variable) {
            let bad = || BadSetting::new("api_key_env", format!("{variable} holds a character that no key has"));
            headers.insert(key_header, sensitive(&format!("{scheme}{key}")).ok_or_else(bad)?);
            secrets.push(key);
        } else if config.api_key_env.is_some() || (hosted && !own_key) {
            return Err(BadSetting::new("api_key_env", missing_key(variable)));
        }

        for (name, template) in &config.headers {
            let (name, value) = header((name, template), OWN_HEADERS, env, &mut secrets)?;
            headers.insert(name, value);
        }
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(Self { url, hosted, headers, secrets, client: OnceCell::new() })
    }

    pub async fn client(&self) -> Result<&Client, Fault> {
        self.client.get_or_try_init(|| client_for(&self.url)).await.map_err(Fault::lasting)
    }
}

/// To be built on first use, because loading the system's certificates takes longer than the rest of start-up.
pub(crate) async fn client_for(url: &Url) -> Result<Client, String> {
    let mut builder = Client::builder()
        .user_agent(concat!("holdfast/", env!("CARGO_PKG_VERSION")))
        // A redirect would take `x-api-key` and custom headers along to another host.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_nodelay(true);
    if is_local(url) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    let failed = |cause| format!("the HTTP client could not start: {cause}");
    let built = tokio::task::spawn_blocking(|| builder.build()).await.map_err(|e| failed(e.to_string()))?;
    built.map_err(|error| failed(causes(&error)))
}

/// One entry of a `headers` setting, which may not be among the client's `own`.
pub(crate) fn header(
    (name, template): (&str, &str),
    own: &[&str],
    env: Env<'_>,
    secrets: &mut Vec<String>,
) -> Result<(HeaderName, HeaderValue), BadSetting> {
    let bad = |message| BadSetting::new(format!("headers.{name}"), message);
    let header = HeaderName::try_from(name).map_err(|_| bad("this is not a valid header name".into()))?;
    if own.contains(&header.as_str()) {
        return Err(bad("this header belongs to the HTTP client; remove it".into()));
    }
    let value = expand(template, env, secrets).map_err(bad)?;
    if is_secret(name) {
        // The last word, because a server that quotes `Bearer abc` may quote only `abc`.
        secrets.extend(value.split_whitespace().last().map(str::to_owned));
    }
    Ok((header, sensitive(&value).ok_or_else(|| bad("the value holds a control character".into()))?))
}

/// What lies under an HTTP client's error, whose own text says little and quotes the URL.
pub fn causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |error| error.source());
    causes.last().map_or_else(|| "no cause was given".to_owned(), ToString::to_string)
}

fn url(api: &Api, config: &ModelConfig, env: Env<'_>) -> Result<Url, BadSetting> {
    let (base, subject) = match (&config.base_url, env(api.vendor.base_url_env)) {
        (Some(base), _) => (base.clone(), "this"),
        (None, Some(base)) => (base, api.vendor.base_url_env),
        (None, None) => (api.vendor.base_url.to_owned(), "this"),
    };
    let bad = |problem: &str| BadSetting::new("base_url", format!("{subject} {problem}"));
    let mut url = Url::parse(&base)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| bad(&format!("must be an http:// or https:// URL, such as {}", api.vendor.base_url)))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(bad("must not hold a user name or password; use api_key_env or headers"));
    }
    // A base that already ends in the start of the path, or in all of it, means the same place.
    let base = url.path().trim_end_matches('/');
    let mut starts = api.path.match_indices('/').map(|(at, _)| &api.path[..at]).skip(1).chain([api.path]);
    let base = starts.find_map(|start| base.strip_suffix(start)).unwrap_or(base);
    url.set_path(&format!("{base}{}", api.path));
    Ok(url)
}

pub(crate) fn missing_key(variable: &str) -> String {
    // Anything else may be the key itself, pasted in the wrong place.
    if variable.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_') {
        format!("{variable} is not set; export it with the API key, or name another variable here")
    } else {
        "no such variable is set; give the name of the variable that holds the key, not the key".to_owned()
    }
}

/// Fills in each `${NAME}`, and counts its value as a secret.
pub(crate) fn expand(template: &str, env: Env<'_>, secrets: &mut Vec<String>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("${") {
        let (name, after) = after.split_once('}').ok_or("a ${ is never closed with }")?;
        let value = env(name).ok_or_else(|| format!("{name} is not set; export it, or remove the header"))?;
        expanded.extend([before, &value]);
        secrets.push(value);
        rest = after;
    }
    Ok(expanded + rest)
}

pub(crate) fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_HEADER_SIGNS.iter().any(|sign| name.contains(sign))
}

pub(crate) fn sensitive(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub(crate) fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']', '.']);
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::anthropic::Messages;
    use super::super::chat::Chat;
    use super::super::wire::Wire;
    use super::*;
    use crate::agent::Provider;

    #[test]
    fn a_base_url_leads_to_the_api_however_it_ends() {
        let cases: [(&dyn Wire, _, _); 6] = [
            (&Chat, None, "http://env.test/v1/chat/completions"),
            (&Chat, Some("http://a.test/v1/?v=1"), "http://a.test/v1/chat/completions?v=1"),
            (&Chat, Some("http://a.test/v1/chat/completions"), "http://a.test/v1/chat/completions"),
            (&Messages, None, "https://api.anthropic.com/v1/messages"),
            (&Messages, Some("http://a.test/x"), "http://a.test/x/v1/messages"),
            (&Messages, Some("http://a.test/v1"), "http://a.test/v1/messages"),
        ];
        let env = |name: &str| (name == "OPENAI_BASE_URL").then(|| "http://env.test/v1".to_owned());
        for (wire, base, expected) in cases {
            let config = ModelConfig { base_url: base.map(Into::into), ..ModelConfig::new(Provider::OpenAi, "m") };
            assert_eq!(url(wire.api(), &config, &env).unwrap().as_str(), expected);
        }
    }

    #[test]
    fn every_spelling_of_this_machine_is_local() {
        let local = |host: &str| is_local(&format!("http://{host}/").parse().unwrap());
        assert_eq!(["LocalHost.", "a.localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]"].map(local), [true; 5]);
        assert_eq!(["localhost.test", "192.0.2.1"].map(local), [false; 2]);
    }
}
