//! Begins a sign-in with a link, and finishes it when the browser comes back.

use uuid::Uuid;

use super::record::{SignInClient, SignInGrant, SignInRecord, sign_in_id};
use super::store::UserSignIns;
use crate::core::journal::UserRequest;
use crate::core::protocol::Timestamp;
use crate::mcp::McpSignInNeed;
use crate::oauth::{OAuthClient, OAuthDiscovery, OAuthRegistration, OAuthResource, SignInLink, TokenError};
use crate::secrets::SecretStoreError;

const KEPT_SPENT_STATES: usize = 16;

/// What the browser brings back from an authorization server that the user has signed in at.
pub struct SignInAnswer<'a> {
    pub code: &'a str,
    pub issuer: Option<&'a str>,
}

impl UserSignIns {
    /// Finds the authorization server, registers a client there if need be, and returns the request with the link. The
    /// error is a cause, which must be redacted before it is shown.
    pub async fn begin(&self, need: &McpSignInNeed, state: &str) -> Result<UserRequest, String> {
        let redirect_uri = self.redirect_uri()?;
        let id = sign_in_id(&need.resource);
        let read = || async { self.read(&id).await.map_err(|error| error.to_string()) };
        let granted = read().await?.and_then(|stored| stored.record.grant).map(|grant| grant.tokens.scopes);
        let discovery = need.resource.discover(&need.challenge, &granted.unwrap_or_default()).await?;
        loop {
            let stored = read().await?;
            let revision = stored.as_ref().map(|stored| stored.revision);
            let earlier = stored.map(|stored| stored.record);
            let earlier_client = earlier.as_ref().map(|record| &record.client);
            let client = choose_client(&need.resource, &discovery, &redirect_uri, earlier_client).await?;
            let url = client.registration.link(&redirect_uri, &discovery.scopes, state, &client.verifier(state))?;
            let is_unchanged = earlier_client == Some(&client);
            let server = need.server().to_owned();
            let record = match earlier {
                Some(earlier) => SignInRecord { server, client, ..earlier },
                None => SignInRecord { server, client, spent_states: Vec::new(), grant: None },
            };
            if is_unchanged || self.replace(&id, revision, &record).await.map_err(|error| error.to_string())? {
                return Ok(UserRequest::SignIn { server: record.server, id, url });
            }
        }
    }

    /// Marks a link as used. Returns false if it had been used, or if the sign-in has been removed.
    pub async fn spend(&self, id: &str, link: &SignInLink) -> Result<bool, SecretStoreError> {
        let spend = |record: &mut SignInRecord| {
            let is_unspent = !record.spent_states.contains(&link.state);
            record.spent_states.insert(0, link.state.clone());
            record.spent_states.truncate(KEPT_SPENT_STATES);
            is_unspent
        };
        Ok(self.update(id, spend).await?.is_some())
    }

    /// Exchanges the code for tokens, and stores them. The link must have been [spent](Self::spend).
    pub async fn finish(&self, id: &str, link: &SignInLink, answer: SignInAnswer<'_>) -> Result<(), String> {
        const REMOVED: &str = "the sign-in has been removed";
        let client = self.read(id).await.map_err(|error| error.to_string())?.ok_or(REMOVED)?.record.client;
        client.registration.check_issuer(answer.issuer)?;
        let exchanged = client.registration.exchange_code(link, answer.code, &client.verifier(&link.state)).await;
        let apply = |record: &mut SignInRecord| {
            match &exchanged {
                Ok(tokens) => {
                    record.grant = Some(SignInGrant {
                        id: Uuid::new_v4(),
                        registration: client.registration.clone(),
                        tokens: tokens.clone(),
                        signed_in_at: Timestamp::now().0,
                        refreshing_until: None,
                    });
                }
                Err(TokenError::InvalidClient) => record.client.is_reusable = false,
                Err(_) => {}
            }
            true
        };
        self.update(id, apply).await.map_err(|error| error.to_string())?.ok_or(REMOVED)?;
        exchanged.map(drop).map_err(|error| error.to_string())
    }
}

/// Returns the client for a new link. Earlier links stay good for as long as the client and its authorization server stay
/// the same.
async fn choose_client(
    resource: &OAuthResource,
    discovery: &OAuthDiscovery,
    redirect_uri: &str,
    earlier: Option<&SignInClient>,
) -> Result<SignInClient, String> {
    let earlier = earlier.filter(|earlier| earlier.registration.is_with(discovery));
    let reusable = earlier.filter(|earlier| {
        earlier.is_reusable && earlier.redirect_uri == redirect_uri && !earlier.registration.client.has_expired()
    });
    let unregistered = OAuthClient::without_registration(&resource.settings, discovery);
    let is_reusable = unregistered.is_none();
    let client = match unregistered.or_else(|| reusable.map(|earlier| earlier.registration.client.clone())) {
        Some(client) => client,
        None => OAuthClient::register(discovery, redirect_uri).await?,
    };
    let mut verifier_key = [0; 32];
    match earlier.filter(|earlier| earlier.registration.client.client_id == client.client_id) {
        Some(earlier) => verifier_key = earlier.verifier_key,
        None => aws_lc_rs::rand::fill(&mut verifier_key).map_err(|_| "the system gave no random bytes")?,
    }
    let registration = OAuthRegistration::new(discovery, client);
    Ok(SignInClient { registration, redirect_uri: redirect_uri.into(), is_reusable, verifier_key })
}
