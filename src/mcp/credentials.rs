//! Where the OAuth tokens of an MCP session come from: one user's sign-in, or the credentials of the client itself.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use reqwest::Url;
use tokio::sync::Mutex;
use uuid::Uuid;

use super::variables::expand_variables;
use crate::agent::{BadSetting, McpOAuthConfig};
use crate::net::EnvLookup;
use crate::oauth::{OAuthChallenge, OAuthClient, OAuthRegistration, OAuthResource, OAuthTokens, check_private_key};

/// The user for whom an execution reaches the servers that need a sign-in.
pub trait McpUser: Send + Sync {
    /// Tells this user from all others.
    fn name(&self) -> &str;

    /// Returns the user's token for the server, or `None` if the user must sign in. `refused` is a token that the server
    /// has just turned down.
    fn access_token<'a>(
        &'a self,
        resource: &'a OAuthResource,
        refused: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Option<McpAccessToken>, String>>;
}

pub struct McpAccessToken {
    pub text: String,
    /// Tells one sign-in of a user from the next, which may be to another account.
    pub sign_in: Option<Uuid>,
}

/// The credentials of one server's sessions.
#[derive(Clone)]
pub struct McpCredentials {
    pub resource: Arc<OAuthResource>,
    /// Without a user, a server that needs a sign-in is sent no token.
    pub user: Option<Arc<dyn McpUser>>,
    /// The token that the client has got for itself. The lock is held while it gets another.
    own_token: Arc<Mutex<Option<OwnToken>>>,
}

struct OwnToken {
    registration: OAuthRegistration,
    tokens: OAuthTokens,
}

impl McpCredentials {
    /// Fills in the variables of the settings, and adds the values that must be hidden to `secrets`.
    pub fn new(
        url: Url,
        config: &McpOAuthConfig,
        env: EnvLookup<'_>,
        secrets: &mut Vec<String>,
    ) -> Result<Self, BadSetting> {
        let mut expand = |key: &str, template: &Option<String>| {
            let Some(template) = template else { return Ok(None) };
            let bad_setting = |message: String| BadSetting::new(format!("oauth.{key}"), message);
            let value = expand_variables(template, env, secrets).map_err(bad_setting)?.trim().to_owned();
            if value.is_empty() { Err(bad_setting("the value is empty".into())) } else { Ok(Some(value)) }
        };
        let settings = McpOAuthConfig {
            client_id: expand("client_id", &config.client_id)?,
            client_secret: expand("client_secret", &config.client_secret)?,
            private_key: expand("private_key", &config.private_key)?,
            ..config.clone()
        };
        if let Some(key) = &settings.private_key {
            check_private_key(key).map_err(|message| BadSetting::new("oauth.private_key", message))?;
        }
        secrets.extend(settings.client_secret.clone());
        Ok(Self { resource: Arc::new(OAuthResource { url, settings }), user: None, own_token: Arc::default() })
    }

    pub fn needs_user(&self) -> bool {
        !self.resource.settings.uses_client_credentials
    }

    /// Returns the token to send with a request, if there is one yet.
    pub async fn token(&self) -> Result<Option<McpAccessToken>, String> {
        if let Some(user) = &self.user {
            return user.access_token(&self.resource, None).await;
        }
        let mut own_token = self.own_token.lock().await;
        let Some(OwnToken { registration, tokens }) = &mut *own_token else { return Ok(None) };
        // If this fails, the old token may still be good.
        if tokens.is_due()
            && let Ok(renewed) = registration.request_own_token(&tokens.scopes).await
        {
            *tokens = renewed;
        }
        Ok(Some(McpAccessToken { text: tokens.access_token.clone(), sign_in: None }))
    }

    /// Returns a better token than the one that the server has refused, if one can be had without asking the user.
    pub async fn token_after(
        &self,
        challenge: &OAuthChallenge,
        refused: Option<&str>,
    ) -> Result<Option<McpAccessToken>, String> {
        if self.needs_user() {
            return match &self.user {
                Some(user) if refused.is_some() && !challenge.lacks_scope => {
                    user.access_token(&self.resource, refused).await
                }
                _ => Ok(None),
            };
        }
        let mut own_token = self.own_token.lock().await;
        if own_token.as_ref().is_none_or(|own| Some(own.tokens.access_token.as_str()) == refused) {
            let granted = own_token.as_ref().map(|own| own.tokens.scopes.clone()).unwrap_or_default();
            let discovery = self.resource.discover(challenge, &granted).await?;
            let client = OAuthClient::configured(&self.resource.settings).unwrap_or_default();
            let registration = OAuthRegistration::new(&discovery, client);
            let tokens = registration.request_own_token(&discovery.scopes).await.map_err(|error| error.to_string())?;
            *own_token = Some(OwnToken { registration, tokens });
        }
        Ok(own_token.as_ref().map(|own| McpAccessToken { text: own.tokens.access_token.clone(), sign_in: None }))
    }
}
