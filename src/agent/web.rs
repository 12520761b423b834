//! The `web` settings: what an agent may fetch, and where it searches.

use reqwest::Url;
use strum::{IntoStaticStr, VariantArray};

use super::network::NetworkAllowList;

pub const WEB_FETCH: &str = "web_fetch";
pub const WEB_SEARCH: &str = "web_search";

/// The default has no web tool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WebConfig {
    /// The hosts that `web_fetch` may reach. With none, there is no such tool.
    pub fetch: NetworkAllowList,
    /// Whether a fetch asks for approval, unless `interrupt_on` says otherwise.
    pub fetch_asks: bool,
    pub search: Option<SearchConfig>,
}

impl WebConfig {
    /// Returns the names of the tools that these settings attach. Otherwise the names are free for other tools.
    pub(super) fn tool_names(&self) -> impl Iterator<Item = &'static str> {
        let fetch = (!self.fetch.is_empty()).then_some(WEB_FETCH);
        fetch.into_iter().chain(self.search.is_some().then_some(WEB_SEARCH))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct SearchConfig {
    pub provider: SearchProvider,
    /// The provider's base URL, or its whole endpoint.
    pub url: Url,
    pub api_key_env: Option<String>,
}

impl SearchConfig {
    pub fn endpoint(&self) -> Url {
        let path = self.url.path().trim_end_matches('/');
        let suffix = match self.provider {
            _ if path.ends_with("/search") => "",
            SearchProvider::Brave => "/res/v1/web/search",
            SearchProvider::Searxng | SearchProvider::Tavily => "/search",
        };
        let mut endpoint = self.url.clone();
        endpoint.set_path(&format!("{path}{suffix}"));
        endpoint
    }

    /// Returns the variable that holds the key. A provider's usual variable serves only for the provider's own host.
    pub fn key_variable(&self) -> Option<&str> {
        let own_service = self.provider.service().filter(|it| self.url.origin().ascii_serialization() == it.url);
        self.api_key_env.as_deref().or(own_service.map(|service| service.key_variable))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum SearchProvider {
    Searxng,
    Brave,
    Tavily,
}

/// The service that a provider runs itself.
pub(super) struct SearchService {
    pub url: &'static str,
    key_variable: &'static str,
}

impl SearchProvider {
    pub(super) fn service(self) -> Option<SearchService> {
        match self {
            Self::Searxng => None,
            Self::Brave => Some(SearchService { url: "https://api.search.brave.com", key_variable: "BRAVE_API_KEY" }),
            Self::Tavily => Some(SearchService { url: "https://api.tavily.com", key_variable: "TAVILY_API_KEY" }),
        }
    }
}
