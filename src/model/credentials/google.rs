//! Finds Google's Application Default Credentials, and the project and the location for Vertex AI.

use std::path::{Path, PathBuf};
use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::Url;
use reqwest::header::CONTENT_TYPE;
use rustls_pki_types::PrivatePkcs8KeyDer;
use rustls_pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::credential::{CredentialError, IssuedCredential, ProviderCredential, is_single_word};
use super::token_service;
use crate::agent::{BadSetting, ModelConfig, is_cloud_region};
use crate::model::json::text;
use crate::net::{EnvLookup, is_local_url};
use crate::text::read_text;

const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const METADATA_HOST: &str = "metadata.google.internal";
const METADATA_TOKEN_PATH: &str = "/computeMetadata/v1/instance/service-accounts/default/token";
const OAUTH_SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The longest lifetime that Google allows for a signed request for a token.
const ASSERTION_SECONDS: i64 = 3600;

/// Where Google's access tokens are fetched from.
pub enum GoogleCredentialSource {
    /// A file with a service account's key or a user's login. The file is read again for each token, so a new login
    /// needs no restart.
    File(PathBuf),
    /// The service account of the machine or the pod.
    MetadataServer(Url),
}

impl GoogleCredentialSource {
    /// Looks for credentials in the same places as Google's own libraries, and in the same order.
    pub fn find(env: EnvLookup<'_>) -> Result<Self, BadSetting> {
        if let Some(path) = credentials_file(env) {
            return Ok(Self::File(path));
        }
        let host = env("GCE_METADATA_HOST").unwrap_or_else(|| METADATA_HOST.into());
        Url::parse(&format!("http://{host}{METADATA_TOKEN_PATH}"))
            .map(Self::MetadataServer)
            .map_err(|_| BadSetting::new("provider", "GCE_METADATA_HOST must be a host, with or without a port"))
    }

    pub(super) async fn fetch(&self) -> Result<IssuedCredential, CredentialError> {
        let response = match self {
            Self::File(path) => request_token(&read_credentials_file(path)?).await?,
            Self::MetadataServer(url) => {
                let client = token_service::metadata_client(url).await?;
                let response = token_service::fetch_json(client.get(url.clone()).header("metadata-flavor", "Google"));
                response.await.map_err(|error| {
                    error.context(
                        "there is no credentials file (run `gcloud auth application-default login`, or set \
                         GOOGLE_APPLICATION_CREDENTIALS), and the metadata server gave no token",
                    )
                })?
            }
        };
        let token = text(&response["access_token"]);
        if !is_single_word(token) {
            return Err(CredentialError::permanent("the answer has no access_token"));
        }
        let lifetime = Duration::from_secs(response["expires_in"].as_u64().unwrap_or(600));
        Ok(IssuedCredential { credential: ProviderCredential::Key(token.into()), lifetime })
    }
}

/// Returns the project for Vertex AI, if any setting, variable or credentials file names it.
pub fn project(config: &ModelConfig, env: EnvLookup<'_>) -> Result<Option<String>, BadSetting> {
    let in_file = || {
        let file = read_credentials_file(&credentials_file(env)?).ok()?;
        ["project_id", "quota_project_id"].into_iter().find_map(|field| file[field].as_str().map(String::from))
    };
    let in_variable = || ["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"].into_iter().find_map(env);
    let Some(project) = config.project.clone().or_else(in_variable).or_else(in_file) else { return Ok(None) };
    // An old project's id may begin with its domain and a colon.
    let is_valid = project.starts_with(|first: char| first.is_ascii_alphanumeric())
        && project.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
    if !is_valid {
        return Err(BadSetting::new(
            "project",
            "expected a Google Cloud project's id, here or in GOOGLE_CLOUD_PROJECT",
        ));
    }
    Ok(Some(project))
}

/// Returns the location for Vertex AI. The location is validated, because it becomes part of a host name.
pub fn location(config: &ModelConfig, env: EnvLookup<'_>) -> Result<String, BadSetting> {
    let in_variable = || ["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"].into_iter().find_map(env);
    let location = config.region.clone().or_else(in_variable).unwrap_or_else(|| "global".into()).to_ascii_lowercase();
    if !matches!(location.as_str(), "global" | "us" | "eu") && !is_cloud_region(&location) {
        let message = "expected `global` or a location such as us-east5, here or in GOOGLE_CLOUD_LOCATION";
        return Err(BadSetting::new("region", message));
    }
    Ok(location)
}

fn credentials_file(env: EnvLookup<'_>) -> Option<PathBuf> {
    if let Some(path) = env("GOOGLE_APPLICATION_CREDENTIALS") {
        return Some(path.into());
    }
    let gcloud_folder = env("CLOUDSDK_CONFIG").or_else(|| Some(format!("{}/.config/gcloud", env("HOME")?)))?;
    Some(Path::new(&gcloud_folder).join("application_default_credentials.json")).filter(|path| path.is_file())
}

fn read_credentials_file(path: &Path) -> Result<Value, CredentialError> {
    let file_error = |problem: String| {
        CredentialError::permanent(format!(
            "the credentials file (GOOGLE_APPLICATION_CREDENTIALS, or gcloud's) {problem}"
        ))
    };
    let content = read_text(path, MAX_FILE_BYTES).map_err(|error| file_error(format!("cannot be read: {error}")))?;
    serde_json::from_str(&content).map_err(|error| file_error(format!("is not valid JSON, at line {}", error.line())))
}

/// Exchanges the content of a credentials file for an access token.
async fn request_token(file: &Value) -> Result<Value, CredentialError> {
    let token_url = file["token_uri"].as_str().unwrap_or(TOKEN_URL);
    let url = Url::parse(token_url).ok().filter(|url| url.scheme() == "https" || is_local_url(url));
    let url =
        url.ok_or_else(|| CredentialError::permanent("the credentials file's token_uri must be an https:// URL"))?;
    let form = match text(&file["type"]) {
        "service_account" => form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")
            .append_pair("assertion", &signed_assertion(file)?)
            .finish(),
        "authorized_user" => form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "refresh_token")
            .extend_pairs(["client_id", "client_secret", "refresh_token"].map(|field| (field, text(&file[field]))))
            .finish(),
        other => {
            return Err(CredentialError::permanent(format!(
                "the credentials file is of the type `{}`, and only service_account and authorized_user are read; \
                 set `api_key_command: [gcloud, auth, application-default, print-access-token]`",
                other.escape_debug()
            )));
        }
    };
    let client = token_service::client(&url).await?;
    let request = client.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form);
    token_service::fetch_json(request).await.map_err(|mut error| {
        for secret in ["client_secret", "refresh_token"].into_iter().filter_map(|field| file[field].as_str()) {
            error.message = error.message.replace(secret, "[redacted]");
        }
        error.context("the token service gave no token")
    })
}

/// Returns a service account's signed request for a token, as RFC 7523 describes it.
fn signed_assertion(account: &Value) -> Result<String, CredentialError> {
    let bad_key = || CredentialError::permanent("the service account's private_key is not an RSA key in PEM form");
    let key = PrivatePkcs8KeyDer::from_pem_slice(text(&account["private_key"]).as_bytes()).map_err(|_| bad_key())?;
    let key = RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).map_err(|_| bad_key())?;

    let now = jiff::Timestamp::now().as_second();
    let header = json!({"alg": "RS256", "typ": "JWT", "kid": account["private_key_id"]});
    let claims = json!({
        "iss": account["client_email"], "scope": OAUTH_SCOPE, "aud": TOKEN_URL,
        "iat": now, "exp": now + ASSERTION_SECONDS,
    });
    let message = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature).map_err(|_| bad_key())?;
    Ok(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
