//! Hands out a user's access token, and refreshes it when it is due or has been refused.
//!
//! An authorization server that sees a refresh token twice may end the whole sign-in. So a node marks the record before it
//! refreshes, and the other nodes wait for the new token.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::record::{SignInGrant, SignInRecord, sign_in_id};
use super::store::{StoredSignIn, UserSignIns};
use crate::core::protocol::Timestamp;
use crate::mcp::{McpAccessToken, McpUser};
use crate::oauth::{OAUTH_REQUEST_TIMEOUT, OAuthClient, OAuthResource, TokenError};
use crate::secrets::SecretStoreError;
use crate::task::join_task;

/// How long the other nodes wait for a node that refreshes. It leaves room for storing the tokens, and for clocks that differ.
const REFRESH_CLAIM_MS: i64 = 2 * OAUTH_REQUEST_TIMEOUT.as_millis() as i64;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

impl McpUser for UserSignIns {
    fn name(&self) -> &str {
        &self.owner
    }

    fn access_token<'a>(
        &'a self,
        resource: &'a OAuthResource,
        refused: Option<&'a str>,
    ) -> BoxFuture<'a, Result<Option<McpAccessToken>, String>> {
        Box::pin(self.current_token(resource, refused))
    }
}

impl UserSignIns {
    async fn current_token(
        &self,
        resource: &OAuthResource,
        refused: Option<&str>,
    ) -> Result<Option<McpAccessToken>, String> {
        let id = sign_in_id(resource);
        let mut first_seen = None;
        loop {
            let Some(stored) = self.read(&id).await.map_err(|error| error.to_string())? else { return Ok(None) };
            let Some(grant) = stored.record.grant.clone() else { return Ok(None) };
            let token = McpAccessToken { text: grant.tokens.access_token.clone(), sign_in: Some(grant.id) };
            let is_refused = refused == Some(token.text.as_str());
            // A token that has just been refreshed is used, however short its life.
            let is_new = *first_seen.get_or_insert_with(|| token.text.clone()) != token.text;
            if !is_refused && (is_new || !grant.tokens.is_due()) {
                return Ok(Some(token));
            }
            let Some(refresh_token) = grant.tokens.refresh_token.clone() else {
                return Ok((!is_refused).then_some(token));
            };
            if grant.refreshing_until.is_some_and(|until| until > Timestamp::now().0) {
                tokio::time::sleep(POLL_INTERVAL).await;
                continue;
            }
            let refresh = TokenRefresh { sign_ins: self.clone(), id: id.clone(), grant, refresh_token };
            // The refresh has a task of its own, because a caller that stops waiting must not lose the new refresh token.
            let task = tokio::spawn(refresh.run(stored, OAuthClient::configured(&resource.settings)));
            match join_task(task).await.map_err(|error| error.to_string())? {
                RefreshOutcome::Refreshed(text) => return Ok(Some(McpAccessToken { text, ..token })),
                RefreshOutcome::Failed(cause) if is_refused => return Err(cause),
                // The old token may still be good.
                RefreshOutcome::Failed(_) => return Ok(Some(token)),
                RefreshOutcome::RecordChanged => {}
            }
        }
    }
}

struct TokenRefresh {
    sign_ins: UserSignIns,
    id: String,
    grant: SignInGrant,
    refresh_token: String,
}

enum RefreshOutcome {
    /// This holds the new access token.
    Refreshed(String),
    /// The sign-in is kept, since a later refresh may succeed.
    Failed(String),
    /// Another writer came first, or the sign-in has ended.
    RecordChanged,
}

impl TokenRefresh {
    /// `configured` has the credentials that the operator's client has now.
    async fn run(
        self,
        stored: StoredSignIn,
        configured: Option<OAuthClient>,
    ) -> Result<RefreshOutcome, SecretStoreError> {
        let Self { sign_ins, id, mut grant, refresh_token } = self;
        let refreshing_until = Some(Timestamp::now().0 + REFRESH_CLAIM_MS);
        let claimed = SignInRecord { grant: Some(SignInGrant { refreshing_until, ..grant.clone() }), ..stored.record };
        if !sign_ins.replace(&id, Some(stored.revision), &claimed).await? {
            return Ok(RefreshOutcome::RecordChanged);
        }
        let is_configured = configured.is_some();
        if let Some(client) = configured {
            grant.registration.client = client;
        }
        grant.refreshing_until = None;
        let refreshed = grant.registration.refresh(&refresh_token, &grant.tokens.scopes).await;
        let is_client_refused = matches!(refreshed, Err(TokenError::InvalidClient));
        let outcome = match refreshed {
            Ok(tokens) => {
                grant.tokens = tokens;
                RefreshOutcome::Refreshed(grant.tokens.access_token.clone())
            }
            // The operator can put a wrong secret right, and nobody need then sign in again.
            Err(error @ TokenError::InvalidClient) if is_configured => RefreshOutcome::Failed(error.to_string()),
            Err(TokenError::InvalidClient | TokenError::Refused(_)) => RefreshOutcome::RecordChanged,
            Err(TokenError::Failed(cause)) => RefreshOutcome::Failed(cause),
        };
        let has_ended = matches!(outcome, RefreshOutcome::RecordChanged);
        let apply = |record: &mut SignInRecord| {
            let is_own_claim =
                record.grant.as_ref().is_some_and(|now| now.id == grant.id && now.refreshing_until == refreshing_until);
            record.grant = (!has_ended).then(|| grant.clone());
            record.client.is_reusable &= !is_client_refused;
            is_own_claim
        };
        loop {
            match sign_ins.update(&id, apply).await {
                Ok(Some(_)) => return Ok(outcome),
                Ok(None) => return Ok(RefreshOutcome::RecordChanged),
                // The new refresh token exists nowhere else, so a short outage of the database is waited out.
                Err(SecretStoreError::Db(_)) if refreshing_until > Some(Timestamp::now().0) => {}
                Err(error) => return Err(error),
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
