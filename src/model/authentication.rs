//! Chooses the credential for a model's requests, and the headers that carry it.
//!
//! The provider's own key and the cloud's credentials are sent only to a [trusted](EndpointUrl::is_trusted) URL. A key
//! that the agent names with `api_key_env`, `api_key_command` or `api_key_secret` is sent to any URL that the agent
//! configures.

use bytes::Bytes;
use reqwest::Url;
use reqwest::header::HeaderMap;

use super::credentials::aws::{self, AwsCredentialSource, AwsSigningScope};
use super::credentials::google::GoogleCredentialSource;
use super::credentials::{CredentialCache, ProviderCredential, RenewableSource};
use super::endpoint_url::EndpointUrl;
use super::error::AttemptError;
use crate::agent::{BadSetting, KeylessAuthentication, KnownProvider, ModelConfig, ProviderKind, WireFormat};
use crate::net::{EnvLookup, is_secret_name, missing_key_message, sensitive_header_value};
use crate::secret_values::UserSecrets;

/// A header that carries an API key.
struct KeyHeader {
    name: &'static str,
    /// The text that comes before the key in the header's value.
    prefix: &'static str,
}

const BEARER: KeyHeader = KeyHeader { name: "authorization", prefix: "Bearer " };
const X_API_KEY: KeyHeader = KeyHeader { name: "x-api-key", prefix: "" };
const API_KEY: KeyHeader = KeyHeader { name: "api-key", prefix: "" };

/// How one model's requests are authenticated.
pub struct ModelAuthentication {
    credential: ConfiguredCredential,
    key_headers: &'static [KeyHeader],
    /// This is set for AWS credentials, which are used to sign a request and are not sent themselves.
    signing: Option<AwsSigningScope>,
}

/// The credential that the settings and the environment select.
enum ConfiguredCredential {
    /// No credential is sent. If the server asks for one, the user is given this advice.
    None {
        advice: Option<String>,
    },
    /// A key that was read from an environment variable.
    Variable(String),
    Renewable(CredentialCache),
    /// The name of the secret that holds each user's key. Nothing of a key is kept here, because all users share this.
    UserSecret(String),
}

impl ModelAuthentication {
    pub fn new(
        row: &KnownProvider,
        format: WireFormat,
        config: &ModelConfig,
        endpoint_url: &EndpointUrl,
        env: EnvLookup<'_>,
    ) -> Result<Self, BadSetting> {
        let key_headers = key_headers(&row.provider, format, config.api_key_command.is_some());
        let unsigned = |credential| Self { credential, key_headers, signing: None };
        let renewable = |source| unsigned(ConfiguredCredential::Renewable(CredentialCache::new(source)));
        let from_variable = |variable: &str, key: String| match sensitive_header_value(&key) {
            Some(_) => Ok(unsigned(ConfiguredCredential::Variable(key))),
            None => Err(BadSetting::new("api_key_env", format!("{variable} holds a character that no key has"))),
        };

        if let Some(name) = &config.api_key_secret {
            return Ok(unsigned(ConfiguredCredential::UserSecret(name.clone())));
        }
        if let Some(command) = &config.api_key_command {
            return Ok(renewable(RenewableSource::Command(command.clone())));
        }
        if let Some(variable) = &config.api_key_env {
            let key = env(variable).ok_or_else(|| BadSetting::new("api_key_env", missing_key_message(variable)))?;
            return from_variable(variable, key);
        }
        let without_credential = |advice| Ok(unsigned(ConfiguredCredential::None { advice }));
        let has_secret_header = config.headers.keys().any(|name| is_secret_name(name));
        if !endpoint_url.is_trusted {
            return without_credential(if has_secret_header { None } else { Some(untrusted_advice(row)) });
        }
        if let Some((variable, key)) = row.key_variables.iter().find_map(|name| Some((name, env(name)?))) {
            return from_variable(variable, key);
        }

        let is_key_header =
            |name: &String| key_headers.iter().chain([&BEARER]).any(|header| name.eq_ignore_ascii_case(header.name));
        if config.headers.keys().any(is_key_header) {
            return without_credential(None);
        }
        match row.without_key {
            KeylessAuthentication::AwsCredentials => {
                let scope = signing_scope(row, config, &endpoint_url.url, env)?;
                let source = RenewableSource::Aws(AwsCredentialSource::find(&scope.region, env)?);
                Ok(Self { signing: Some(scope), ..renewable(source) })
            }
            KeylessAuthentication::GoogleCredentials => {
                Ok(renewable(RenewableSource::Google(GoogleCredentialSource::find(env)?)))
            }
            KeylessAuthentication::Refuse if has_secret_header => without_credential(None),
            KeylessAuthentication::Refuse => {
                let advice = row.key_variables.first().map(|variable| match row.provider {
                    ProviderKind::Argo => format!("{variable} is not set; export it with your Argonne user name"),
                    _ => missing_key_message(variable),
                });
                match advice {
                    Some(message) if endpoint_url.is_hosted => Err(BadSetting::new("api_key_env", message)),
                    advice => without_credential(advice),
                }
            }
        }
    }

    /// Returns the key, if it was read from an environment variable.
    pub fn fixed_key(&self) -> Option<&str> {
        match &self.credential {
            ConfiguredCredential::Variable(key) => Some(key),
            ConfiguredCredential::None { .. }
            | ConfiguredCredential::Renewable(_)
            | ConfiguredCredential::UserSecret(_) => None,
        }
    }

    /// Returns the advice to show the user if the server refuses a request that carried no credential.
    pub fn advice(&self) -> Option<&str> {
        match &self.credential {
            ConfiguredCredential::None { advice } => advice.as_deref(),
            ConfiguredCredential::Variable(_)
            | ConfiguredCredential::Renewable(_)
            | ConfiguredCredential::UserSecret(_) => None,
        }
    }

    pub fn secrets(&self) -> Vec<String> {
        match &self.credential {
            ConfiguredCredential::None { .. } | ConfiguredCredential::UserSecret(_) => Vec::new(),
            ConfiguredCredential::Variable(key) => vec![key.clone()],
            ConfiguredCredential::Renewable(cache) => cache.secrets(),
        }
    }

    /// Returns the credential for the next request. A renewable credential is fetched first if it is missing or about
    /// to expire.
    pub async fn credential(&self, user_secrets: &UserSecrets) -> Result<Option<ProviderCredential>, AttemptError> {
        match &self.credential {
            ConfiguredCredential::None { .. } => Ok(None),
            ConfiguredCredential::Variable(key) => Ok(Some(ProviderCredential::Key(key.clone()))),
            ConfiguredCredential::Renewable(cache) => cache.get().await.map(Some),
            ConfiguredCredential::UserSecret(name) => {
                let key = user_secrets.expose(name).map_err(AttemptError::permanent)?;
                Ok(Some(ProviderCredential::Key(key.into())))
            }
        }
    }

    /// Fetches a new credential after the server has refused one. Returns `None` if the source has no different
    /// credential.
    pub async fn replacement(&self, refused: &ProviderCredential) -> Result<Option<ProviderCredential>, AttemptError> {
        let ConfiguredCredential::Renewable(cache) = &self.credential else { return Ok(None) };
        cache.invalidate(refused);
        let renewed = cache.get().await?;
        Ok(if renewed == *refused { None } else { Some(renewed) })
    }

    /// Adds the credential to a request's headers. A header that the agent has set itself is left as it is.
    pub fn apply(
        &self,
        credential: &ProviderCredential,
        url: &Url,
        headers: &mut HeaderMap,
        body: &Bytes,
    ) -> Result<(), AttemptError> {
        match (credential, &self.signing) {
            (ProviderCredential::Aws(credential), Some(scope)) => scope.sign(credential, url, headers, body.clone()),
            (ProviderCredential::Aws(_), None) => {
                Err(AttemptError::permanent("AWS credentials need a region to sign for"))
            }
            (ProviderCredential::Key(key), _) => {
                for KeyHeader { name, prefix } in self.key_headers {
                    let value = sensitive_header_value(&format!("{prefix}{key}"));
                    let value =
                        value.ok_or_else(|| AttemptError::permanent("the key holds a character that no key has"))?;
                    headers.entry(*name).or_insert(value);
                }
                Ok(())
            }
        }
    }
}

fn key_headers(provider: &ProviderKind, format: WireFormat, from_command: bool) -> &'static [KeyHeader] {
    match (provider, format) {
        // On Azure, a key command prints a Microsoft Entra token and not an API key.
        (ProviderKind::Azure, _) if from_command => &[BEARER],
        (ProviderKind::Azure, WireFormat::Messages) => &[X_API_KEY, API_KEY],
        (ProviderKind::Azure, _) => &[API_KEY],
        (ProviderKind::Vertex | ProviderKind::OpenRouter | ProviderKind::Ollama, _) => &[BEARER],
        (_, WireFormat::Messages) => &[X_API_KEY],
        (_, WireFormat::Chat | WireFormat::Responses) => &[BEARER],
    }
}

fn signing_scope(
    row: &KnownProvider,
    config: &ModelConfig,
    url: &Url,
    env: EnvLookup<'_>,
) -> Result<AwsSigningScope, BadSetting> {
    let host = url.host_str().unwrap_or_default();
    let region = match row.region_of_host(host) {
        Some(region) => region.to_owned(),
        None => aws::region(config, env)?,
    };
    let service = if host.contains("bedrock-mantle.") { "bedrock-mantle" } else { "bedrock" };
    Ok(AwsSigningScope { service, region })
}

/// Explains why no key was sent to a URL that is not trusted, and how to send a key.
fn untrusted_advice(row: &KnownProvider) -> String {
    let credential = match row.without_key {
        KeylessAuthentication::AwsCredentials | KeylessAuthentication::GoogleCredentials => {
            "the cloud's credentials go".to_owned()
        }
        KeylessAuthentication::Refuse => format!("{} goes", row.key_variables.join(" or ")),
    };
    format!(
        "no key was sent, because {credential} only to the provider's own host and to the URL in {}; to send a key \
         to this base_url, set api_key_env or api_key_command",
        row.base_url_variables.first().unwrap_or(&"its variable")
    )
}
