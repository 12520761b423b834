//! What a call needs of the engine in order to reach its user.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;
use uuid::Uuid;

use super::client::McpServerClient;
use super::open_call::{HeldCallReport, HeldMcpCall};
use crate::core::journal::UserRequest;
use crate::core::protocol::Decision;
use crate::oauth::{OAuthChallenge, OAuthResource};

/// The execution that a call belongs to. The errors are causes, which are redacted before they are shown.
pub trait McpCallHost: Send + Sync {
    fn user_name(&self) -> &str;

    /// Returns the request with the link at which the user signs in.
    fn begin_sign_in<'a>(&'a self, need: &'a McpSignInNeed) -> BoxFuture<'a, Result<UserRequest, String>>;

    /// Keeps the call open through the pause, and returns the id to answer it by.
    fn hold(&self, call: HeldMcpCall) -> BoxFuture<'_, Result<Uuid, String>>;

    /// Passes an answer to a held call, on whichever node that is. Returns `None` if the call has been lost.
    fn answer_held_call(&self, id: Uuid, answer: Value) -> BoxFuture<'_, Option<HeldCallReport>>;
}

/// One call's way to its user, and what the user has last said about the call.
#[derive(Default)]
pub struct McpUserContact {
    /// Without a host, there is nobody to ask.
    pub host: Option<Arc<dyn McpCallHost>>,
    /// The names of the servers that the user is not asked to sign in to again.
    pub given_up_sign_ins: Vec<String>,
    pub last_request: Option<Arc<UserRequest>>,
    pub decision: Option<Decision>,
}

/// A server's demand that the user sign in.
#[derive(Clone)]
pub struct McpSignInNeed {
    server_client: Arc<McpServerClient>,
    pub resource: Arc<OAuthResource>,
    pub challenge: OAuthChallenge,
}

impl McpSignInNeed {
    /// Returns `None` for a server that nobody signs in to.
    pub(super) fn new(server_client: &Arc<McpServerClient>, challenge: &OAuthChallenge) -> Option<Self> {
        let resource = server_client.credentials.as_ref()?.resource.clone();
        Some(Self { server_client: server_client.clone(), resource, challenge: challenge.clone() })
    }

    pub fn server(&self) -> &str {
        &self.server_client.name
    }

    /// Returns what to ask of the user. The error is a sentence that says why the user is not asked.
    pub async fn request(&self, host: &dyn McpCallHost, given_up: &[String]) -> Result<UserRequest, String> {
        let cause = if given_up.contains(&self.server_client.name) {
            "the user has declined, or has been asked too often in this turn".to_owned()
        } else {
            match host.begin_sign_in(self).await {
                Ok(request) => return Ok(request),
                Err(cause) => cause,
            }
        };
        Err(self.server_client.sentence(&format!("needs a sign-in, but {cause}.")))
    }
}
