//! Who Holdfast is to an authorization server: a client that the operator registered, the URL of a metadata document, or a
//! client that registers itself (RFC 7591).

use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::discovery::{AuthorizationServer, OAuthDiscovery};
use crate::agent::McpOAuthConfig;
use crate::core::protocol::Timestamp;
use crate::net::is_local_url;

pub(super) const NO_SECRET: &str = "none";
pub(super) const SECRET_IN_BODY: &str = "client_secret_post";
const SECRET_IN_HEADER: &str = "client_secret_basic";

/// A client's id and credentials. It has no `Debug`, so that it cannot reach the log.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OAuthClient {
    pub client_id: String,
    pub(super) client_secret: Option<String>,
    /// In seconds since 1970. Zero stands for never.
    client_secret_expires_at: Option<i64>,
    token_endpoint_auth_method: Option<String>,
    pub(super) private_key: Option<String>,
}

impl OAuthClient {
    /// Returns the client that the operator has registered, if there is one.
    pub fn configured(settings: &McpOAuthConfig) -> Option<Self> {
        Some(Self {
            client_id: settings.client_id.clone()?,
            client_secret: settings.client_secret.clone(),
            private_key: settings.private_key.clone(),
            ..Self::default()
        })
    }

    /// Returns the client that needs no registration, if the settings give one that the authorization server accepts.
    pub fn without_registration(settings: &McpOAuthConfig, discovery: &OAuthDiscovery) -> Option<Self> {
        let takes_url = discovery.server.client_id_metadata_document_supported == Some(true);
        let url = settings.client_metadata_url.clone().filter(|_| takes_url);
        Self::configured(settings).or_else(|| url.map(|client_id| Self { client_id, ..Self::default() }))
    }

    pub async fn register(discovery: &OAuthDiscovery, redirect_uri: &str) -> Result<Self, String> {
        let OAuthDiscovery { rules, server, .. } = discovery;
        let endpoint = server.registration_endpoint.as_deref().ok_or(
            "its authorization server lets no client register itself; register one there, and set `oauth.client_id`",
        )?;
        let methods = [NO_SECRET, SECRET_IN_HEADER, SECRET_IN_BODY];
        let method = methods.into_iter().find(|method| supports(server, method)).unwrap_or(NO_SECRET);
        let is_local = Url::parse(redirect_uri).is_ok_and(|url| is_local_url(&url));
        // No `scope` is registered, since that could keep a later sign-in from asking for more.
        let request = json!({
            "client_name": "Holdfast",
            "application_type": if is_local { "native" } else { "web" },
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method,
        });
        let response = rules.post(endpoint, |builder| builder.json(&request)).await?;
        if !response.status.is_success() {
            let cause = response.body["error_description"].as_str().or(response.body["error"].as_str());
            return Err(format!(
                "its authorization server refused to register Holdfast (HTTP {}): {:.300}",
                response.status.as_u16(),
                cause.unwrap_or("it gave no cause")
            ));
        }
        let client: Self = serde_json::from_value(response.body)
            .map_err(|_| "its authorization server answered the registration with no client id")?;
        let client_secret = client.client_secret.filter(|secret| !secret.is_empty());
        Ok(Self { client_secret, private_key: None, ..client })
    }

    pub fn has_expired(&self) -> bool {
        self.client_secret_expires_at.is_some_and(|at| at > 0 && at <= Timestamp::now().0 / 1000)
    }

    /// Returns how the client's secret is sent.
    pub(super) fn auth_method(&self, server: &AuthorizationServer) -> &str {
        if let Some(registered) = &self.token_endpoint_auth_method {
            return registered;
        }
        let methods = [SECRET_IN_HEADER, SECRET_IN_BODY, NO_SECRET];
        methods.into_iter().find(|method| supports(server, method)).unwrap_or(SECRET_IN_HEADER)
    }
}

fn supports(server: &AuthorizationServer, method: &str) -> bool {
    server.token_endpoint_auth_methods_supported.iter().flatten().any(|supported| supported == method)
}
