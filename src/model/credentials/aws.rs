//! Finds AWS credentials in the standard chain of sources, and signs requests with them (Signature Version 4).
//!
//! `object_store` supplies the signer, and the credentials of a web identity or an instance's role. It reads no
//! profiles and supports only some forms of a container's endpoint, so this module implements those two sources.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsAuthorizer, AwsCredential};
use object_store::client::{HttpClient, HttpConnector, HttpRequest};
use object_store::{ClientOptions, RetryConfig};
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Client, Method, Url};
use serde_json::Value;

use super::aws_profile::AwsProfile;
use super::credential::{
    CredentialError, CredentialErrorKind, IssuedCredential, ProviderCredential, is_single_word, time_until,
};
use super::{command, token_service};
use crate::agent::{BadSetting, KeyCommand, ModelConfig, is_cloud_region};
use crate::model::error::AttemptError;
use crate::net::{EnvLookup, is_local_url, root_cause, sensitive_header_value};
use crate::text::read_text;

const INSTANCE_METADATA_URL: &str = "http://169.254.169.254";
const ECS_URL: &str = "http://169.254.170.2";
/// The addresses at which ECS and EKS serve a container's credentials, without TLS.
const CONTAINER_ADDRESSES: [&str; 3] = ["169.254.170.2", "169.254.170.23", "fd00:ec2::23"];
/// If a profile has one of these settings, the AWS CLI is run to fetch its credentials.
const CLI_SETTINGS: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "login_session"];
const MAX_TOKEN_FILE_BYTES: u64 = 64 << 10;
/// The lifetime of credentials whose expiry is not known. A role's credentials are always valid for at least this long
/// after they are issued.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);

const NONE_FOUND: &str = "none were found in AWS_BEARER_TOKEN_BEDROCK, AWS_ACCESS_KEY_ID, a profile, a web identity \
                          or a container";

/// Where AWS credentials are fetched from.
pub enum AwsCredentialSource {
    Variables(Arc<AwsCredential>),
    Profile(AwsProfile),
    WebIdentity { token_file: String, role: String, session: Option<String>, sts_url: Url },
    Container { url: Url, token: Option<String>, token_file: Option<PathBuf> },
    Instance(Url),
}

impl AwsCredentialSource {
    /// Looks for credentials in the same places as AWS's own libraries, and in the same order.
    pub fn find(region: &str, env: EnvLookup<'_>) -> Result<Self, BadSetting> {
        let bad_setting = |message: String| BadSetting::new("provider", format!("AWS credentials: {message}"));
        let url = |variable: &str, default_url: String| {
            let url = Url::parse(&env(variable).unwrap_or(default_url)).ok();
            url.filter(|url| matches!(url.scheme(), "http" | "https"))
                .ok_or_else(|| bad_setting(format!("{variable} must be an http:// or https:// URL")))
        };

        if let Some(key_id) = env("AWS_ACCESS_KEY_ID") {
            let secret_key = env("AWS_SECRET_ACCESS_KEY")
                .ok_or_else(|| bad_setting("AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not".into()))?;
            let credential = validate_credential(AwsCredential { key_id, secret_key, token: env("AWS_SESSION_TOKEN") });
            return credential.map(Self::Variables).map_err(|error| bad_setting(error.message));
        }
        if let Some((token_file, role)) = env("AWS_WEB_IDENTITY_TOKEN_FILE").zip(env("AWS_ROLE_ARN")) {
            let sts_url = url("AWS_ENDPOINT_URL_STS", format!("https://sts.{region}.amazonaws.com"))?;
            if sts_url.scheme() != "https" && !is_local_url(&sts_url) {
                return Err(bad_setting("AWS_ENDPOINT_URL_STS must be an https:// URL".into()));
            }
            return Ok(Self::WebIdentity { token_file, role, session: env("AWS_ROLE_SESSION_NAME"), sts_url });
        }

        let profile = AwsProfile::from_env(env);
        let settings = profile.read();
        let mut credential_settings = ["aws_access_key_id", "credential_process"].iter().chain(&CLI_SETTINGS);
        if credential_settings.any(|key| settings.contains_key(*key)) {
            return Ok(Self::Profile(profile));
        }
        if profile.is_explicit && settings.is_empty() {
            let name = profile.name.escape_debug();
            return Err(bad_setting(format!(
                "AWS_PROFILE names `{name}`, which is not in ~/.aws/config or ~/.aws/credentials"
            )));
        }

        let on_ecs = env("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").map(|path| format!("{ECS_URL}{path}"));
        if let Some(given_url) = on_ecs.or_else(|| env("AWS_CONTAINER_CREDENTIALS_FULL_URI")) {
            let url = Url::parse(&given_url).ok().filter(is_container_endpoint).ok_or_else(|| {
                bad_setting(
                    "AWS_CONTAINER_CREDENTIALS_FULL_URI must be https://, on loopback, or that of ECS or EKS".into(),
                )
            })?;
            let token = env("AWS_CONTAINER_AUTHORIZATION_TOKEN");
            let token_file = env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE").map(PathBuf::from);
            return Ok(Self::Container { url, token, token_file });
        }
        if env("AWS_EC2_METADATA_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err(bad_setting(format!("{NONE_FOUND}; set one of them up")));
        }
        url("AWS_EC2_METADATA_SERVICE_ENDPOINT", INSTANCE_METADATA_URL.into()).map(Self::Instance)
    }

    pub(super) async fn fetch(&self) -> Result<IssuedCredential, CredentialError> {
        match self {
            Self::Variables(credential) => Ok(with_assumed_lifetime(Arc::clone(credential))),
            Self::Profile(profile) => {
                let context = format!("the profile `{}`", profile.name.escape_debug());
                fetch_from_profile(profile).await.map_err(|error| error.context(&context))
            }
            Self::WebIdentity { token_file, role, session, sts_url } => {
                let builder = AmazonS3Builder::new()
                    .with_config(AmazonS3ConfigKey::WebIdentityTokenFile, token_file)
                    .with_config(AmazonS3ConfigKey::RoleArn, role)
                    .with_config(AmazonS3ConfigKey::RoleSessionName, session.as_deref().unwrap_or("holdfast"))
                    .with_config(AmazonS3ConfigKey::StsEndpoint, sts_url.as_str());
                let client = token_service::client(sts_url).await?;
                fetch_through_object_store(builder, client)
                    .await
                    .map_err(|error| error.context("the web identity was not accepted"))
            }
            Self::Container { url, token, token_file } => {
                let issued = fetch_from_container(url, token.as_deref(), token_file.as_ref()).await;
                issued.map_err(|error| error.context("the container's endpoint"))
            }
            Self::Instance(url) => {
                let builder = AmazonS3Builder::new().with_metadata_endpoint(url.as_str().trim_end_matches('/'));
                let client = token_service::metadata_client(url).await?;
                let context = format!("{NONE_FOUND}, and the instance's metadata service gave none");
                fetch_through_object_store(builder, client).await.map_err(|error| error.context(&context))
            }
        }
    }
}

/// Returns the region for Bedrock. The region is validated, because it becomes part of a host name.
pub fn region(config: &ModelConfig, env: EnvLookup<'_>) -> Result<String, BadSetting> {
    let in_variable = || ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(env);
    let in_profile = || AwsProfile::from_env(env).read().remove("region");
    match config.region.clone().or_else(in_variable).or_else(in_profile).map(|region| region.to_ascii_lowercase()) {
        Some(region) if is_cloud_region(&region) => Ok(region),
        Some(_) => Err(BadSetting::new("region", "expected a region such as us-east-1, here or in AWS_REGION")),
        None => Err(BadSetting::new("region", "is missing; give it here or in AWS_REGION, as in us-east-1")),
    }
}

/// The AWS service and region that a signature is valid for.
pub struct AwsSigningScope {
    pub service: &'static str,
    pub region: String,
}

impl AwsSigningScope {
    /// Adds the signature of a POST request to its headers.
    pub fn sign(
        &self,
        credential: &AwsCredential,
        url: &Url,
        headers: &mut HeaderMap,
        body: Bytes,
    ) -> Result<(), AttemptError> {
        let failed = || AttemptError::permanent("the request could not be signed for AWS; check base_url and headers");
        // The signer assumes that every header is UTF-8 text.
        if headers.values().any(|value| value.to_str().is_err()) {
            return Err(failed());
        }
        let mut request = HttpRequest::new(body.into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = url.as_str().parse().map_err(|_| failed())?;
        *request.headers_mut() = std::mem::take(headers);
        let authorizer = AwsAuthorizer::new(credential, self.service, &self.region);
        authorizer.try_authorize(&mut request, None).map_err(|_| failed())?;
        *headers = std::mem::take(request.headers_mut());
        Ok(())
    }
}

fn is_container_endpoint(url: &Url) -> bool {
    let address = url.host_str().and_then(|host| host.trim_matches(['[', ']']).parse::<IpAddr>().ok());
    let is_known = CONTAINER_ADDRESSES.iter().any(|known| address.is_some() && known.parse().ok() == address);
    url.scheme() == "https" || (url.scheme() == "http" && (is_known || is_local_url(url)))
}

async fn fetch_from_profile(profile: &AwsProfile) -> Result<IssuedCredential, CredentialError> {
    let mut settings = profile.read();
    let words = if CLI_SETTINGS.iter().any(|key| settings.contains_key(*key)) {
        ["aws", "configure", "export-credentials", "--format", "process", "--profile", &profile.name]
            .map(String::from)
            .to_vec()
    } else if let Some(key_id) = settings.remove("aws_access_key_id") {
        let secret_key = settings.remove("aws_secret_access_key").unwrap_or_default();
        return validate_credential(AwsCredential { key_id, secret_key, token: settings.remove("aws_session_token") })
            .map(with_assumed_lifetime);
    } else {
        let line =
            settings.get("credential_process").ok_or_else(|| CredentialError::permanent("it has no credentials"))?;
        shlex::split(line)
            .ok_or_else(|| CredentialError::permanent("a quote in its credential_process is never closed"))?
    };
    let output = command::run(&KeyCommand { words, folder: PathBuf::new() }).await?;
    let document =
        serde_json::from_str(&output).map_err(|_| CredentialError::permanent("its command printed no JSON"))?;
    parse_credential_json(&document)
}

async fn fetch_from_container(
    url: &Url,
    token: Option<&str>,
    token_file: Option<&PathBuf>,
) -> Result<IssuedCredential, CredentialError> {
    let unreadable =
        |error| CredentialError::permanent(format!("cannot read AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE: {error}"));
    let in_file = token_file.map(|path| read_text(path, MAX_TOKEN_FILE_BYTES)).transpose().map_err(unreadable)?;
    let mut request = token_service::metadata_client(url).await?.get(url.clone());
    if let Some(token) = in_file.as_deref().or(token) {
        let value = sensitive_header_value(token.trim())
            .ok_or_else(|| CredentialError::permanent("its token is not one line"))?;
        request = request.header(AUTHORIZATION, value);
    }
    parse_credential_json(&token_service::fetch_json(request).await?)
}

/// Parses the JSON from a container's endpoint or a `credential_process`. The two differ only in the name of the
/// token's field.
fn parse_credential_json(document: &Value) -> Result<IssuedCredential, CredentialError> {
    let field = |name: &str| document[name].as_str().filter(|value| !value.is_empty()).map(String::from);
    let credential = validate_credential(AwsCredential {
        key_id: field("AccessKeyId").unwrap_or_default(),
        secret_key: field("SecretAccessKey").unwrap_or_default(),
        token: field("SessionToken").or_else(|| field("Token")),
    })?;
    let expiry = field("Expiration").and_then(|time| time.parse().ok());
    Ok(IssuedCredential {
        credential: ProviderCredential::Aws(credential),
        lifetime: expiry.map_or(ASSUMED_LIFETIME, time_until),
    })
}

/// Fetches credentials with `object_store`, which offers them only as part of a client for a bucket. No request is made
/// to the bucket.
async fn fetch_through_object_store(
    builder: AmazonS3Builder,
    client: Client,
) -> Result<IssuedCredential, CredentialError> {
    let failed = |error: object_store::Error| CredentialError {
        message: root_cause(&error),
        kind: CredentialErrorKind::NoResponse,
    };
    let retry = RetryConfig { max_retries: 1, ..RetryConfig::default() };
    let store = builder.with_bucket_name("unused").with_retry(retry).with_http_connector(FixedClientConnector(client));
    let fetched = store.build().map_err(failed)?.credentials().get_credential().await.map_err(failed)?;
    let AwsCredential { key_id, secret_key, token } = fetched.as_ref();
    validate_credential(AwsCredential { key_id: key_id.clone(), secret_key: secret_key.clone(), token: token.clone() })
        .map(with_assumed_lifetime)
}

/// Makes `object_store` use Holdfast's own HTTP client, which follows no redirects and never reaches a metadata service
/// through a proxy.
#[derive(Debug)]
struct FixedClientConnector(Client);

impl HttpConnector for FixedClientConnector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

/// Rejects a credential that cannot be put in a header, because the signer panics on such a credential.
fn validate_credential(credential: AwsCredential) -> Result<Arc<AwsCredential>, CredentialError> {
    if ![&credential.key_id, &credential.secret_key]
        .into_iter()
        .chain(&credential.token)
        .all(|part| is_single_word(part))
    {
        return Err(CredentialError::permanent(
            "the access key, the secret key or the session token is missing or malformed",
        ));
    }
    Ok(Arc::new(credential))
}

fn with_assumed_lifetime(credential: Arc<AwsCredential>) -> IssuedCredential {
    IssuedCredential { credential: ProviderCredential::Aws(credential), lifetime: ASSUMED_LIFETIME }
}
