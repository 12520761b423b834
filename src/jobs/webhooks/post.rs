//! One attempt to post a webhook, as Standard Webhooks specifies.
//!
//! No error from here quotes a secret, the body of a response, or the URL, which may hold a secret.

use std::time::{Duration, SystemTime};

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode};
use tokio::sync::OnceCell;

use crate::config::WebhookDestination;
use crate::core::protocol::Timestamp;
use crate::net::{http_client_for, requested_retry_delay, root_cause};

const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
const MAX_ERROR_CHARS: usize = 300;

/// Why an attempt to post a webhook failed.
pub(super) struct WebhookPostFailure {
    pub reason: String,
    pub status: Option<StatusCode>,
    pub retry_after: Option<Duration>,
}

impl WebhookPostFailure {
    fn without_response(cause: &str) -> Self {
        let reason = cause.chars().filter(|letter| !letter.is_control()).take(MAX_ERROR_CHARS).collect();
        Self { reason, status: None, retry_after: None }
    }
}

/// Signs the body and posts it. The client is built on first use, and follows no redirect.
pub(super) async fn post(
    destination: &WebhookDestination,
    client: &OnceCell<Client>,
    id: &str,
    body: &str,
) -> Result<(), WebhookPostFailure> {
    let send = async {
        let client = client.get_or_try_init(|| http_client_for(&destination.url)).await?;
        let seconds = Timestamp::now().0 / 1000;
        let request = client
            .post(destination.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", destination.secrets.sign(id, seconds, body))
            .body(body.to_owned());
        request.send().await.map_err(|error| root_cause(&error))
    };
    let response = match tokio::time::timeout(destination.timeout, send).await {
        Ok(sent) => sent.map_err(|cause: String| WebhookPostFailure::without_response(&cause))?,
        Err(_) => {
            return Err(WebhookPostFailure::without_response(&format!("no answer within {:?}", destination.timeout)));
        }
    };
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let hint = if status.is_redirection() { ", and redirects are not followed" } else { "" };
    Err(WebhookPostFailure {
        reason: format!("HTTP {}{hint}", status.as_u16()),
        status: Some(status),
        retry_after: requested_retry_delay(response.headers(), SystemTime::now()).map(|wait| wait.min(MAX_RETRY_AFTER)),
    })
}
