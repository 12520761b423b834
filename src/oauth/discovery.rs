//! Finds the authorization server of an MCP server (RFC 9728 and RFC 8414), and chooses the scopes to ask it for.

use reqwest::{StatusCode, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::challenge::OAuthChallenge;
use super::http::OAuthHostRules;
use crate::agent::McpOAuthConfig;

const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
const SERVER_METADATA: &str = "/.well-known/oauth-authorization-server";
const OPENID_METADATA: &str = "/.well-known/openid-configuration";
/// The scope for which some authorization servers give a refresh token.
const OFFLINE_SCOPE: &str = "offline_access";
/// How many of the authorization servers that an MCP server lists are tried.
const MAX_ISSUERS: usize = 4;

/// An MCP server that wants a token. The variables in its settings have been filled in.
pub struct OAuthResource {
    pub url: Url,
    pub settings: McpOAuthConfig,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
}

/// What an authorization server says about itself.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct AuthorizationServer {
    pub issuer: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

/// Where the tokens for one MCP server come from.
pub struct OAuthDiscovery {
    pub(super) rules: OAuthHostRules,
    pub(super) server: AuthorizationServer,
    /// The MCP server's name in the `resource` parameter.
    pub(super) resource: String,
    pub scopes: Vec<String>,
}

impl OAuthResource {
    /// `granted` has the scopes that the refused token had, which the next token must keep.
    pub async fn discover(&self, challenge: &OAuthChallenge, granted: &[String]) -> Result<OAuthDiscovery, String> {
        let rules = OAuthHostRules::new(&self.url, &self.settings.private_hosts);
        let metadata = self.resource_metadata(&rules, challenge).await?;
        let listed = metadata.as_ref().map(|metadata| metadata.authorization_servers.as_deref().unwrap_or_default());
        let server = match (&self.settings.issuer, listed) {
            (Some(issuer), Some(listed)) if !listed.iter().any(|other| is_same_issuer(other, issuer)) => {
                return Err(format!(
                    "`oauth.issuer` is {issuer}, and its metadata names only [{:.200}]",
                    listed.join(", ")
                ));
            }
            (Some(issuer), None) if is_same_issuer(issuer, &rules.origin) => server_at_origin(&rules).await?,
            (Some(issuer), _) => first_described_server(&rules, std::slice::from_ref(issuer)).await?,
            (None, Some(listed)) => first_described_server(&rules, listed).await?,
            (None, None) => server_at_origin(&rules).await?,
        };
        let metadata = metadata.unwrap_or_else(|| ResourceMetadata {
            resource: format!("{}{}", rules.origin, self.path()),
            authorization_servers: None,
            scopes_supported: None,
        });
        let scopes = self.choose_scopes(challenge, granted, &metadata, &server);
        Ok(OAuthDiscovery { rules, server, resource: metadata.resource, scopes })
    }

    /// Returns the URL's path, which is empty for the root.
    fn path(&self) -> &str {
        if self.url.path() == "/" { "" } else { self.url.path() }
    }

    async fn resource_metadata(
        &self,
        rules: &OAuthHostRules,
        challenge: &OAuthChallenge,
    ) -> Result<Option<ResourceMetadata>, String> {
        let named = challenge.resource_metadata.as_deref().and_then(|url| self.url.join(url).ok());
        let mut urls = Vec::from_iter(named.map(String::from));
        urls.push(format!("{}{RESOURCE_METADATA}{}", rules.origin, self.path().trim_end_matches('/')));
        urls.push(format!("{}{RESOURCE_METADATA}", rules.origin));
        match first_document::<ResourceMetadata>(rules, urls).await? {
            // Otherwise a server could have itself sent a token that is meant for another.
            Some(metadata) if !self.is_within(&metadata.resource) => {
                Err(format!("its metadata is that of another server, {:.200}", metadata.resource))
            }
            found => Ok(found),
        }
    }

    fn is_within(&self, resource: &str) -> bool {
        let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
        Url::parse(resource).is_ok_and(|resource| {
            resource.origin() == self.url.origin()
                && resource.fragment().is_none()
                && folder(&self.url).starts_with(&folder(&resource))
        })
    }

    fn choose_scopes(
        &self,
        challenge: &OAuthChallenge,
        granted: &[String],
        metadata: &ResourceMetadata,
        server: &AuthorizationServer,
    ) -> Vec<String> {
        let configured = &self.settings.scopes[..];
        let wanted = if !configured.is_empty() && !challenge.lacks_scope {
            &[]
        } else if challenge.scopes.is_empty() {
            metadata.scopes_supported.as_deref().unwrap_or_default()
        } else {
            &challenge.scopes[..]
        };
        let mut scopes = [granted, configured, wanted].concat();
        let offers_offline = server.scopes_supported.iter().flatten().any(|scope| scope == OFFLINE_SCOPE);
        // Alone, this scope would take the place of the server's default scopes.
        if offers_offline && !scopes.is_empty() && !self.settings.uses_client_credentials {
            scopes.push(OFFLINE_SCOPE.into());
        }
        scopes.sort();
        scopes.dedup();
        scopes
    }
}

fn is_same_issuer(first: &str, second: &str) -> bool {
    first.trim_end_matches('/') == second.trim_end_matches('/')
}

/// Returns the first of these authorization servers that describes itself.
async fn first_described_server(rules: &OAuthHostRules, issuers: &[String]) -> Result<AuthorizationServer, String> {
    let mut failure = "its metadata names no authorization server".to_owned();
    for issuer in issuers.iter().take(MAX_ISSUERS) {
        match server_metadata(rules, issuer).await {
            Ok(Some(server)) if is_same_issuer(&server.issuer, issuer) => return Ok(server),
            Ok(Some(server)) => {
                failure = format!("its authorization server {issuer:.200} calls itself {:.200}", server.issuer);
            }
            Ok(None) => failure = format!("its authorization server {issuer:.200} has no metadata"),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

/// Under revision 2025-03-26, an MCP server has no metadata of its own. It is its own authorization server, it must support
/// PKCE, and its endpoints have default paths.
async fn server_at_origin(rules: &OAuthHostRules) -> Result<AuthorizationServer, String> {
    let origin = &rules.origin;
    let mut server = server_metadata(rules, origin).await?.unwrap_or_else(|| AuthorizationServer {
        issuer: origin.clone(),
        authorization_endpoint: Some(format!("{origin}/authorize")),
        token_endpoint: format!("{origin}/token"),
        registration_endpoint: Some(format!("{origin}/register")),
        ..AuthorizationServer::default()
    });
    server.code_challenge_methods_supported.get_or_insert_with(|| vec!["S256".into()]);
    Ok(server)
}

async fn server_metadata(rules: &OAuthHostRules, issuer: &str) -> Result<Option<AuthorizationServer>, String> {
    let issuer = rules.check(issuer)?;
    let origin = issuer.origin().ascii_serialization();
    let path = issuer.path().trim_end_matches('/');
    let urls = vec![
        format!("{origin}{SERVER_METADATA}{path}"),
        format!("{origin}{OPENID_METADATA}{path}"),
        format!("{origin}{path}{OPENID_METADATA}"),
    ];
    first_document(rules, urls).await
}

/// Returns the first document that exists and has the right form. An outage is an error, so that it never leads to a fallback.
async fn first_document<T: DeserializeOwned>(
    rules: &OAuthHostRules,
    mut urls: Vec<String>,
) -> Result<Option<T>, String> {
    urls.dedup();
    for url in urls {
        let response = rules.get(&url).await?;
        if response.status.is_server_error() || response.status == StatusCode::TOO_MANY_REQUESTS {
            return Err(format!("the metadata for its sign-in is unavailable (HTTP {})", response.status.as_u16()));
        }
        if response.status.is_success()
            && let Ok(document) = serde_json::from_value(response.body)
        {
            return Ok(Some(document));
        }
    }
    Ok(None)
}
