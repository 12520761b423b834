//! The requests that one client makes of one authorization server, for one MCP server.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::RequestBuilder;
use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};

use super::assertion::sign_assertion;
use super::client::{NO_SECRET, OAuthClient, SECRET_IN_BODY};
use super::discovery::{AuthorizationServer, OAuthDiscovery};
use super::http::{OAuthHostRules, OAuthResponse};
use super::link::SignInLink;
use super::tokens::{OAuthTokens, TokenError};

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const MAX_LINK_BYTES: usize = 8 << 10;

/// A client, together with the authorization server that knows it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OAuthRegistration {
    pub client: OAuthClient,
    rules: OAuthHostRules,
    server: AuthorizationServer,
    resource: String,
}

impl OAuthRegistration {
    pub fn new(discovery: &OAuthDiscovery, client: OAuthClient) -> Self {
        let OAuthDiscovery { rules, server, resource, .. } = discovery;
        Self { client, rules: rules.clone(), server: server.clone(), resource: resource.clone() }
    }

    /// Returns the origin of the MCP server.
    pub fn origin(&self) -> &str {
        &self.rules.origin
    }

    /// Returns whether discovery has found the same authorization server again. Only then may this client be used there.
    pub fn is_with(&self, discovery: &OAuthDiscovery) -> bool {
        self.server.issuer == discovery.server.issuer && self.server.token_endpoint == discovery.server.token_endpoint
    }

    /// Returns the URL at which a user signs in. `verifier` is the secret of PKCE, of which the URL has only a digest.
    pub fn link(&self, redirect_uri: &str, scopes: &[String], state: &str, verifier: &str) -> Result<String, String> {
        let endpoint = self.server.authorization_endpoint.as_deref();
        let mut url = self.rules.check(endpoint.ok_or("its authorization server has no page to sign in at")?)?;
        if !self.server.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256") {
            return Err("its authorization server does not offer PKCE with S256".into());
        }
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", &self.client.client_id)
            .append_pair("redirect_uri", redirect_uri)
            .append_pair("state", state)
            .append_pair("code_challenge", &code_challenge(verifier))
            .append_pair("code_challenge_method", "S256")
            .append_pair("resource", &self.resource);
        if !scopes.is_empty() {
            url.query_pairs_mut().append_pair("scope", &scopes.join(" "));
        }
        if url.as_str().len() > MAX_LINK_BYTES {
            return Err(format!("the link to sign in at would be over {} KiB", MAX_LINK_BYTES >> 10));
        }
        Ok(url.into())
    }

    /// Checks that the browser has come back from this authorization server, as far as that can be told (RFC 9207).
    pub fn check_issuer(&self, issuer: Option<&str>) -> Result<(), String> {
        let is_required = self.server.authorization_response_iss_parameter_supported == Some(true);
        if issuer.map_or(!is_required, |issuer| issuer == self.server.issuer) {
            return Ok(());
        }
        Err("the answer does not name the authorization server that was asked".into())
    }

    pub async fn exchange_code(
        &self,
        link: &SignInLink,
        code: &str,
        verifier: &str,
    ) -> Result<OAuthTokens, TokenError> {
        // The code must not be sent to a token endpoint that was discovered after the link was made.
        if link.code_challenge != code_challenge(verifier) {
            return Err(TokenError::Failed("the link is out of date".into()));
        }
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("code_verifier", verifier),
            ("redirect_uri", link.redirect_uri.as_str()),
        ];
        self.request_tokens(&fields, &link.scopes).await
    }

    pub async fn refresh(&self, refresh_token: &str, scopes: &[String]) -> Result<OAuthTokens, TokenError> {
        let fields = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        let mut tokens = self.request_tokens(&fields, scopes).await?;
        tokens.refresh_token.get_or_insert_with(|| refresh_token.into());
        Ok(tokens)
    }

    /// Gets a token that stands for the client itself, and for no user.
    pub async fn request_own_token(&self, scopes: &[String]) -> Result<OAuthTokens, TokenError> {
        let scope = scopes.join(" ");
        let mut fields = vec![("grant_type", "client_credentials")];
        if !scope.is_empty() {
            fields.push(("scope", scope.as_str()));
        }
        self.request_tokens(&fields, scopes).await
    }

    /// Asks the authorization server to forget the tokens, if it offers that (RFC 7009).
    pub async fn revoke(&self, tokens: &OAuthTokens) -> Result<(), String> {
        let Some(endpoint) = &self.server.revocation_endpoint else { return Ok(()) };
        let token = tokens.refresh_token.as_ref().unwrap_or(&tokens.access_token);
        let status = self.post_form(endpoint, &[("token", token.as_str())]).await?.status;
        if status.is_success() { Ok(()) } else { Err(format!("HTTP {}", status.as_u16())) }
    }

    async fn request_tokens(&self, fields: &[(&str, &str)], scopes: &[String]) -> Result<OAuthTokens, TokenError> {
        let mut fields = fields.to_vec();
        fields.push(("resource", self.resource.as_str()));
        let response = self.post_form(&self.server.token_endpoint, &fields).await.map_err(TokenError::Failed)?;
        OAuthTokens::read(&response, scopes)
    }

    /// Posts the fields together with the client's credentials.
    async fn post_form(&self, endpoint: &str, fields: &[(&str, &str)]) -> Result<OAuthResponse, String> {
        let OAuthClient { client_id, client_secret, private_key, .. } = &self.client;
        let assertion =
            private_key.as_ref().map(|key| sign_assertion(key, client_id, &self.server.issuer)).transpose()?;
        let method = self.client.auth_method(&self.server);
        let mut fields = fields.to_vec();
        let mut header_secret = None;
        match (&assertion, client_secret) {
            (Some(assertion), _) => {
                fields.extend([("client_assertion_type", ASSERTION_TYPE), ("client_assertion", assertion.as_str())]);
            }
            (None, Some(secret)) if method == SECRET_IN_BODY => fields.push(("client_secret", secret.as_str())),
            (None, Some(secret)) if method != NO_SECRET => header_secret = Some(secret),
            (None, _) => {}
        }
        if header_secret.is_none() {
            fields.push(("client_id", client_id.as_str()));
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let fill = |request: RequestBuilder| {
            let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body);
            match header_secret {
                Some(secret) => request.basic_auth(form_encoded(client_id), Some(form_encoded(secret))),
                None => request,
            }
        };
        self.rules.post(endpoint, fill).await
    }
}

fn code_challenge(verifier: &str) -> String {
    URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))
}

/// RFC 6749 has both parts of a Basic credential encoded as a form's values are.
fn form_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
