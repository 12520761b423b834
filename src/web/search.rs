//! The client of a search provider. It follows no redirect, so a key and a query go only where the operator said.

use std::time::Duration;

use reqwest::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, HeaderValue};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::body;
use crate::agent::{BadSetting, SearchConfig, SearchProvider};
use crate::core::protocol::ToolErrorCode;
use crate::net::{MIN_SECRET_BYTES, http_client_for, missing_key_message, root_cause, sensitive_header_value};
use crate::sandbox::SandboxError;

const MAX_RESULTS: usize = 10;
const MAX_ANSWER_BYTES: usize = 4 << 20;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(30);
/// How errors name the provider.
const PROVIDER: &str = "the search provider";

type Result<T, E = SandboxError> = std::result::Result<T, E>;

pub struct SearchClient {
    provider: SearchProvider,
    endpoint: Url,
    key: Option<SearchKey>,
    client: OnceCell<Client>,
}

struct SearchKey {
    text: String,
    header: HeaderValue,
}

pub struct SearchResult {
    pub title: String,
    pub url: String,
    pub snippet: String,
    pub date: String,
}

impl SearchClient {
    /// Fails if the provider needs a key that is not set.
    pub fn new(config: &SearchConfig) -> Result<Self, BadSetting> {
        let read_key = |variable: &str| {
            let bad_setting = |message| BadSetting::new("web.search.api_key_env", message);
            let text = std::env::var(variable).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
            let text = text.ok_or_else(|| bad_setting(missing_key_message(variable)))?;
            let scheme = if config.provider == SearchProvider::Brave { "" } else { "Bearer " };
            let header = sensitive_header_value(&format!("{scheme}{text}"))
                .ok_or_else(|| bad_setting(format!("{variable} holds a character that no key has")))?;
            Ok(SearchKey { text, header })
        };
        Ok(Self {
            provider: config.provider,
            endpoint: config.endpoint(),
            key: config.key_variable().map(read_key).transpose()?,
            client: OnceCell::new(),
        })
    }

    pub async fn search(&self, query: &str) -> Result<Vec<SearchResult>> {
        let answer = tokio::time::timeout(SEARCH_TIMEOUT, self.ask(query)).await.map_err(|_| {
            let message = format!("The search took more than {} s.", SEARCH_TIMEOUT.as_secs());
            SandboxError::new(ToolErrorCode::Timeout, message)
        })??;
        self.read_results(&answer)
    }

    async fn ask(&self, query: &str) -> Result<Value> {
        let unreachable = |cause| {
            SandboxError::new(ToolErrorCode::IoError, format!("The search provider cannot be reached: {cause}."))
        };
        let client = self.client.get_or_try_init(|| http_client_for(&self.endpoint)).await.map_err(unreachable)?;
        let response = self.request(client, query).send().await.map_err(|error| unreachable(root_cause(&error)))?;
        let status = response.status();
        let code = body::error_code(&response);
        let bytes = body::read(response, MAX_ANSWER_BYTES, PROVIDER).await?;
        let answer = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.is_success() { Ok(answer) } else { Err(self.status_error(status, code, &answer)) }
    }

    fn request(&self, client: &Client, query: &str) -> RequestBuilder {
        let get = |parameters: &[(&str, &str)]| {
            let mut url = self.endpoint.clone();
            url.query_pairs_mut().append_pair("q", query).extend_pairs(parameters);
            client.get(url)
        };
        let request = match self.provider {
            SearchProvider::Searxng => get(&[("format", "json")]),
            SearchProvider::Brave => get(&[("count", &MAX_RESULTS.to_string()), ("text_decorations", "false")]),
            SearchProvider::Tavily => {
                client.post(self.endpoint.clone()).json(&json!({"query": query, "max_results": MAX_RESULTS}))
            }
        };
        let request = request.header(ACCEPT, "application/json").header(ACCEPT_ENCODING, "gzip");
        match &self.key {
            Some(key) if self.provider == SearchProvider::Brave => request.header("x-subscription-token", &key.header),
            Some(key) => request.header(AUTHORIZATION, &key.header),
            None => request,
        }
    }

    fn status_error(&self, status: StatusCode, code: ToolErrorCode, answer: &Value) -> SandboxError {
        if self.provider == SearchProvider::Searxng && status == StatusCode::FORBIDDEN {
            let message = "SearXNG answered with HTTP 403. Its settings.yml must have `json` in search.formats.";
            return SandboxError::new(ToolErrorCode::ConfigurationError, message);
        }
        let places = [&answer["error"]["detail"], &answer["detail"]["error"], &answer["error"], &answer["detail"]];
        let detail = places.into_iter().map(|place| self.text(place)).find(|detail| !detail.is_empty());
        let message = format!("The search provider answered with HTTP {status}. {:.300}", detail.unwrap_or_default());
        let is_misconfigured = matches!(status.as_u16(), 300..=399 | 401 | 403 | 404);
        SandboxError::new(if is_misconfigured { ToolErrorCode::ConfigurationError } else { code }, message.trim_end())
    }

    fn read_results(&self, answer: &Value) -> Result<Vec<SearchResult>> {
        let is_brave = self.provider == SearchProvider::Brave;
        let items = match if is_brave { &answer["web"]["results"] } else { &answer["results"] } {
            Value::Array(items) => items.as_slice(),
            // Brave leaves `web` out if it found nothing.
            Value::Null if is_brave && answer["type"] == "search" => &[],
            _ => {
                let message = "The search provider's answer is not a list of results. Check web.search.url.";
                return Err(SandboxError::new(ToolErrorCode::ConfigurationError, message));
            }
        };
        // SearXNG reports success even if every engine that it asked has failed.
        if items.is_empty()
            && let Some(engines) = answer["unresponsive_engines"].as_array().filter(|engines| !engines.is_empty())
        {
            let names: Vec<_> = engines.iter().map(|engine| self.text(&engine[0])).collect();
            let message = format!("Nothing was found, but these engines did not answer: {:.300}.", names.join(", "));
            return Err(SandboxError::new(ToolErrorCode::IoError, message));
        }
        let date_field = match self.provider {
            SearchProvider::Searxng => "publishedDate",
            SearchProvider::Brave => "page_age",
            SearchProvider::Tavily => "published_date",
        };
        let results = items.iter().map(|item| SearchResult {
            title: self.text(&item["title"]),
            url: self.text(&item["url"]),
            snippet: self.text(&item[if is_brave { "description" } else { "content" }]),
            date: self.text(&item[date_field]),
        });
        Ok(results.filter(|result| !result.url.is_empty()).take(MAX_RESULTS).collect())
    }

    /// Returns a string of the provider's on one line, so that it cannot forge another result, and without the key.
    fn text(&self, value: &Value) -> String {
        let text = value.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
        match &self.key {
            Some(key) if key.text.len() >= MIN_SECRET_BYTES => text.replace(&key.text, "[redacted]"),
            _ => text,
        }
    }
}
