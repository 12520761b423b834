//! Which credential a model's requests carry, and in which headers.
//!
//! The provider's own key and the cloud's credentials go only to a [trusted](Address::trusted) address. A key that the
//! agent names, with `api_key_env` or `api_key_command`, goes wherever the agent's URL points.

use bytes::Bytes;
use reqwest::Url;
use reqwest::header::HeaderMap;

use super::address::Address;
use super::credentials::aws::{self, SigningScope};
use super::credentials::{Credential, Renewing, Source, google};
use super::endpoint::{Env, is_secret, missing_key, sensitive};
use super::fault::Fault;
use crate::agent::{BadSetting, ModelConfig, Provider, ProviderRow, WireFormat, WithoutKey};

const BEARER: &[(&str, &str)] = &[("authorization", "Bearer ")];

pub struct Authentication {
    credential: CredentialSource,
    /// Each header that carries a key, and what comes before the key in it.
    key_headers: &'static [(&'static str, &'static str)],
    /// Set where the credentials are AWS's, which sign a request and are not sent themselves.
    signing: Option<SigningScope>,
}

enum CredentialSource {
    /// No credential is sent. If the server asks for one, the user is given this advice.
    None {
        advice: Option<String>,
    },
    Variable(String),
    Renewing(Renewing),
}

impl Authentication {
    pub fn new(
        row: &ProviderRow,
        format: WireFormat,
        config: &ModelConfig,
        address: &Address,
        env: Env<'_>,
    ) -> Result<Self, BadSetting> {
        let key_headers = key_headers(&row.provider, format, config.api_key_command.is_some());
        let with = |credential| Self { credential, key_headers, signing: None };
        let renewing = |source| with(CredentialSource::Renewing(Renewing::new(source)));
        let from_variable = |variable: &str, key: String| match sensitive(&key) {
            Some(_) => Ok(with(CredentialSource::Variable(key))),
            None => Err(BadSetting::new("api_key_env", format!("{variable} holds a character that no key has"))),
        };

        if let Some(command) = &config.api_key_command {
            return Ok(renewing(Source::Command(command.clone())));
        }
        if let Some(variable) = &config.api_key_env {
            let key = env(variable).ok_or_else(|| BadSetting::new("api_key_env", missing_key(variable)))?;
            return from_variable(variable, key);
        }
        let has_secret_header = config.headers.keys().any(|name| is_secret(name));
        if !address.trusted {
            return Ok(with(CredentialSource::None { advice: (!has_secret_header).then(|| untrusted_advice(row)) }));
        }
        if let Some((variable, key)) = row.key_variables.iter().find_map(|name| Some((name, env(name)?))) {
            return from_variable(variable, key);
        }

        let is_key_header = |name: &String| BEARER.iter().chain(key_headers).any(|it| name.eq_ignore_ascii_case(it.0));
        match row.without_key {
            _ if config.headers.keys().any(is_key_header) => Ok(with(CredentialSource::None { advice: None })),
            WithoutKey::AwsCredentials => {
                let scope = signing_scope(row, config, &address.url, env)?;
                let source = Source::Aws(aws::Source::find(&scope.region, env)?);
                Ok(Self { signing: Some(scope), ..renewing(source) })
            }
            WithoutKey::GoogleCredentials => Ok(renewing(Source::Google(google::Source::find(env)?))),
            WithoutKey::Refuse => {
                let advice = row.key_variables.first().map(|variable| match row.provider {
                    Provider::Argo => format!("{variable} is not set; export it with your Argonne user name"),
                    _ => missing_key(variable),
                });
                match advice {
                    _ if has_secret_header => Ok(with(CredentialSource::None { advice: None })),
                    Some(message) if address.hosted => Err(BadSetting::new("api_key_env", message)),
                    advice => Ok(with(CredentialSource::None { advice })),
                }
            }
        }
    }

    /// The key, if a variable holds it.
    pub fn fixed_key(&self) -> Option<&str> {
        match &self.credential {
            CredentialSource::Variable(key) => Some(key),
            CredentialSource::None { .. } | CredentialSource::Renewing(_) => None,
        }
    }

    /// What to tell the user when the server refuses a request that carried no credential.
    pub fn advice(&self) -> Option<&str> {
        match &self.credential {
            CredentialSource::None { advice } => advice.as_deref(),
            CredentialSource::Variable(_) | CredentialSource::Renewing(_) => None,
        }
    }

    pub fn secrets(&self) -> Vec<String> {
        match &self.credential {
            CredentialSource::None { .. } => Vec::new(),
            CredentialSource::Variable(key) => vec![key.clone()],
            CredentialSource::Renewing(renewing) => renewing.secrets(),
        }
    }

    /// The credential for the next request. It is fetched first, if it is missing or about to expire.
    pub async fn credential(&self) -> Result<Option<Credential>, Fault> {
        match &self.credential {
            CredentialSource::None { .. } => Ok(None),
            CredentialSource::Variable(key) => Ok(Some(Credential::Key(key.clone()))),
            CredentialSource::Renewing(renewing) => renewing.current().await.map(Some),
        }
    }

    /// A different credential from the one that the server refused, if the source has one.
    pub async fn replacement(&self, refused: &Credential) -> Result<Option<Credential>, Fault> {
        let CredentialSource::Renewing(renewing) = &self.credential else { return Ok(None) };
        renewing.forget(refused);
        Ok(Some(renewing.current().await?).filter(|renewed| renewed != refused))
    }

    /// Adds the credential to a request's headers. A header that the agent has set itself is left as it is.
    pub fn apply(
        &self,
        credential: &Credential,
        url: &Url,
        headers: &mut HeaderMap,
        body: &Bytes,
    ) -> Result<(), Fault> {
        match (credential, &self.signing) {
            (Credential::Aws(credential), Some(scope)) => scope.sign(credential, url, headers, body.clone()),
            (Credential::Aws(_), None) => Err(Fault::lasting("AWS credentials need a region to sign for")),
            (Credential::Key(key), _) => {
                for (name, scheme) in self.key_headers {
                    let value = sensitive(&format!("{scheme}{key}"));
                    let value = value.ok_or_else(|| Fault::lasting("the key holds a character that no key has"))?;
                    headers.entry(*name).or_insert(value);
                }
                Ok(())
            }
        }
    }
}

fn key_headers(provider: &Provider, format: WireFormat, from_command: bool) -> &'static [(&'static str, &'static str)] {
    match (provider, format) {
        // On Azure, what a command prints is a Microsoft Entra token.
        (Provider::Azure, _) if from_command => BEARER,
        (Provider::Azure, WireFormat::Messages) => &[("x-api-key", ""), ("api-key", "")],
        (Provider::Azure, _) => &[("api-key", "")],
        (Provider::Vertex | Provider::OpenRouter | Provider::Ollama, _) => BEARER,
        (_, WireFormat::Messages) => &[("x-api-key", "")],
        (_, WireFormat::Chat | WireFormat::Responses) => BEARER,
    }
}

fn signing_scope(row: &ProviderRow, config: &ModelConfig, url: &Url, env: Env<'_>) -> Result<SigningScope, BadSetting> {
    let host = url.host_str().unwrap_or_default();
    let region = match row.region_of_host(host) {
        Some(region) => region.to_owned(),
        None => aws::region(config, env)?,
    };
    let service = if host.contains("bedrock-mantle.") { "bedrock-mantle" } else { "bedrock" };
    Ok(SigningScope { service, region })
}

fn untrusted_advice(row: &ProviderRow) -> String {
    let credential = match row.without_key {
        WithoutKey::AwsCredentials | WithoutKey::GoogleCredentials => "the cloud's credentials go".to_owned(),
        WithoutKey::Refuse => format!("{} goes", row.key_variables.join(" or ")),
    };
    format!(
        "no key was sent, because {credential} only to the provider's own host and to the URL in {}; to send a key \
         to this base_url, set api_key_env or api_key_command",
        row.base_url_variables.first().unwrap_or(&"its variable")
    )
}
