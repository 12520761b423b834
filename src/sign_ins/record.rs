//! The stored form of a sign-in. The names of these fields must not change. No type here has `Debug`, so that none can
//! reach the log.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::core::protocol::{SignIn, Timestamp};
use crate::oauth::{OAuthRegistration, OAuthResource, OAuthTokens};

const ID_DIGITS: usize = 32;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SignInClient {
    pub registration: OAuthRegistration,
    pub redirect_uri: String,
    /// Whether the client registered itself, and the authorization server has not refused it since.
    pub is_reusable: bool,
    /// Each link's PKCE verifier is derived from this key and the link's state. So nothing is stored for a link, and a link
    /// that is never used leaves nothing behind.
    pub verifier_key: [u8; 32],
}

/// What the user allowed in one sign-in.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SignInGrant {
    /// A refresh keeps the id, and the next sign-in has another.
    pub id: Uuid,
    /// The client that the tokens were given to, which later links may no longer use.
    pub registration: OAuthRegistration,
    pub tokens: OAuthTokens,
    /// In milliseconds since 1970.
    pub signed_in_at: i64,
    /// Set while a node refreshes the tokens. After this time, another node may take over.
    pub refreshing_until: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SignInRecord {
    /// The server's name in the agent that last asked.
    pub server: String,
    /// The client that the latest links were made for.
    pub client: SignInClient,
    /// The states of the latest links that have been used. An older link's interrupt has ended, which refuses it too.
    pub spent_states: Vec<String>,
    pub grant: Option<SignInGrant>,
}

impl SignInClient {
    pub fn verifier(&self, state: &str) -> String {
        blake3::keyed_hash(&self.verifier_key, state.as_bytes()).to_hex().to_string()
    }
}

impl SignInRecord {
    pub fn describe(self, id: String) -> SignIn {
        SignIn {
            id,
            server: self.server,
            origin: self.client.registration.origin().into(),
            signed_in_at: self.grant.as_ref().map(|grant| Timestamp(grant.signed_in_at)),
            scopes: self.grant.map(|grant| grant.tokens.scopes).unwrap_or_default(),
        }
    }
}

/// Agents share a user's sign-in if they name the same URL, the same client and the same scopes.
pub(super) fn sign_in_id(resource: &OAuthResource) -> String {
    let settings = &resource.settings;
    let identity = serde_json::json!([resource.url.as_str(), settings.client_id, settings.scopes]);
    blake3::hash(identity.to_string().as_bytes()).to_hex()[..ID_DIGITS].to_owned()
}
