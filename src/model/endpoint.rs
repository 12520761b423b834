//! Sends a model's requests to its URL, with the headers and the credential from the settings and the environment.
//!
//! No error from this module quotes a URL or a header's value, because either may contain a key.

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Response, StatusCode};
use tokio::sync::OnceCell;

use super::authentication::ModelAuthentication;
use super::credentials::ProviderCredential;
use super::endpoint_url::EndpointUrl;
use super::error::AttemptError;
use crate::agent::{BadSetting, KnownProvider, ModelConfig, WireFormat};
use crate::extension::Scope;
use crate::net::{
    ContextHeaders, EnvLookup, MIN_SECRET_BYTES, configured_header, expand_header_variables, http_client_for,
    is_secret_name, root_cause,
};

const ANTHROPIC_VERSION: &str = "2023-06-01";
/// The headers that the HTTP client sets itself.
const RESERVED_HEADERS: &[&str] = &["content-length", "transfer-encoding", "accept-encoding"];

/// The URL, the headers and the HTTP client for one model's requests.
pub struct ModelEndpoint {
    pub endpoint_url: EndpointUrl,
    pub authentication: ModelAuthentication,
    /// The headers of every request, except the headers that carry the credential or a context value.
    headers: HeaderMap,
    context_headers: ContextHeaders,
    /// The secrets in the URL's query and in the agent's own headers.
    secrets: Vec<String>,
    client: OnceCell<Client>,
}

impl ModelEndpoint {
    pub fn new(
        row: &KnownProvider,
        format: WireFormat,
        config: &ModelConfig,
        env: EnvLookup<'_>,
    ) -> Result<Self, BadSetting> {
        let env: EnvLookup<'_> =
            &|name| env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let endpoint_url = EndpointUrl::new(row, format, config, env)?;
        let authentication = ModelAuthentication::new(row, format, config, &endpoint_url, env)?;
        let secret_pairs = endpoint_url.url.query_pairs().filter(|(name, _)| is_secret_name(name));
        let mut secrets: Vec<_> = secret_pairs.map(|(_, value)| value.into()).collect();

        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // Vertex AI takes the version in the body.
        if format == WireFormat::Messages && !endpoint_url.names_model {
            headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        let mut context_headers = ContextHeaders::default();
        for (name, template) in &config.headers {
            let (header, value) = configured_header(name, template, RESERVED_HEADERS, env, &mut secrets)?;
            let is_templated = context_headers
                .add_if_templated(&header, template, |text| expand_header_variables(text, env, &mut secrets))
                .map_err(|message| BadSetting::new(format!("headers.{name}"), message))?;
            if !is_templated {
                headers.insert(header, value);
            }
        }
        Ok(Self { endpoint_url, authentication, headers, context_headers, secrets, client: OnceCell::new() })
    }

    /// Returns every secret that a request may contain, except the user's own. The longest comes first, so that a secret
    /// which contains another secret is redacted whole.
    pub fn secrets(&self, scope: &Scope) -> Vec<String> {
        let mut secrets = self.authentication.secrets();
        secrets.extend_from_slice(&self.secrets);
        secrets.extend(self.context_headers.fill(&scope.context, &scope.user_secrets).unwrap_or_default().secrets);
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    /// Sends a request. If the server refuses a credential that can be renewed, the request is sent once more with a
    /// new credential.
    pub async fn post(&self, body: Bytes, scope: &Scope) -> Result<Response, AttemptError> {
        let credential = self.authentication.credential(&scope.user_secrets).await?;
        let response = self.post_with_credential(credential.as_ref(), &body, scope).await?;
        if let Some(refused) = credential
            && is_unauthorized(&response)
            && let Some(renewed) = self.authentication.replacement(&refused).await?
        {
            return self.post_with_credential(Some(&renewed), &body, scope).await;
        }
        Ok(response)
    }

    async fn post_with_credential(
        &self,
        credential: Option<&ProviderCredential>,
        body: &Bytes,
        scope: &Scope,
    ) -> Result<Response, AttemptError> {
        let url = &self.endpoint_url.url;
        let client = self.client.get_or_try_init(|| http_client_for(url)).await.map_err(AttemptError::permanent)?;
        let mut headers = self.headers.clone();
        for (name, value) in
            self.context_headers.fill(&scope.context, &scope.user_secrets).map_err(AttemptError::permanent)?.headers
        {
            headers.insert(name, value);
        }
        if let Some(credential) = credential {
            self.authentication.apply(credential, url, &mut headers, body)?;
        }
        client.post(url.clone()).headers(headers).body(body.clone()).send().await.map_err(|error| {
            AttemptError::unreachable(format!(
                "no answer from {}: {}",
                url.origin().ascii_serialization(),
                root_cause(&error)
            ))
        })
    }
}

/// Returns whether the server wants a credential, or a different credential. AWS answers 403 to a credential that has
/// expired.
pub(super) fn is_unauthorized(response: &Response) -> bool {
    matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}
