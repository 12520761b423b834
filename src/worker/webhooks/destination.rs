//! A place that the operator configured, and one attempt to post to it as Standard Webhooks specifies.
//!
//! Nothing from here quotes a secret, the URL, which may hold one, or the body of an answer.

use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, StatusCode, Url};
use tokio::sync::OnceCell;

use crate::core::protocol::{Timestamp, WebhookEvent};
use crate::model::endpoint::{causes, client_for};
use crate::model::retry::asked_for;

const SECRET_BYTES: std::ops::RangeInclusive<usize> = 24..=64;
const MAX_SECRETS: usize = 4;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
const MAX_ERROR_CHARS: usize = 300;

#[derive(Clone)]
pub struct Destination {
    pub name: String,
    pub url: Url,
    pub secrets: Secrets,
    pub events: Vec<WebhookEvent>,
    /// `None` for all.
    pub agents: Option<Vec<String>>,
    /// Whether it hears only of executions that name it.
    pub on_request: bool,
    pub timeout: Duration,
    /// The wait after each failed attempt. There is one attempt more than there are waits.
    pub retries: Vec<Duration>,
}

/// Each signs every attempt, so that a receiver can move from one to the next at its own pace.
#[derive(Clone)]
pub struct Secrets(Vec<hmac::Key>);

impl Secrets {
    pub fn parse(list: &str) -> Result<Self, String> {
        let key = |secret: &str| {
            let bytes = BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
            SECRET_BYTES.contains(&bytes.len()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
        };
        let keys: Option<Vec<_>> = list.split([' ', ',', '\n', '\r']).filter(|it| !it.is_empty()).map(key).collect();
        keys.filter(|keys| (1..=MAX_SECRETS).contains(&keys.len())).map(Self).ok_or_else(|| {
            format!(
                "expected 1 to {MAX_SECRETS} secrets, each whsec_ and then 24 to 64 bytes in base64; make one with \
                 `echo whsec_$(openssl rand -base64 32)`"
            )
        })
    }

    fn sign(&self, id: &str, seconds: i64, body: &str) -> String {
        let content = format!("{id}.{seconds}.{body}");
        let sign = |key| format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(key, content.as_bytes())));
        self.0.iter().map(sign).collect::<Vec<_>>().join(" ")
    }
}

/// Why an attempt failed.
pub(super) struct Refusal {
    pub reason: String,
    pub status: Option<StatusCode>,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    fn unanswered(cause: &str) -> Self {
        let reason = cause.chars().filter(|it| !it.is_control()).take(MAX_ERROR_CHARS).collect();
        Self { reason, status: None, retry_after: None }
    }
}

impl Destination {
    pub fn takes(&self, agent: &str) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.iter().any(|name| name == agent))
    }

    /// Whether it is told of this event of an execution whose request `named` a destination.
    pub(super) fn wants(&self, event: WebhookEvent, agent: &str, named: Option<&str>) -> bool {
        self.events.contains(&event) && self.takes(agent) && (!self.on_request || named == Some(&self.name))
    }

    /// The wait after that many attempts, or `None` after the last. Jitter adds up to a fifth.
    pub(super) fn wait(&self, attempts: i64, asked: Option<Duration>) -> Option<Duration> {
        let planned = *self.retries.get(usize::try_from(attempts - 1).ok()?)?;
        Some(planned.mul_f64(1.0 + fastrand::f64() / 5.0).max(asked.unwrap_or_default()))
    }

    /// The client is built on first use, and follows no redirect.
    pub(super) async fn post(&self, client: &OnceCell<Client>, id: &str, body: &str) -> Result<(), Refusal> {
        let send = async {
            let client = client.get_or_try_init(|| client_for(&self.url)).await?;
            let seconds = Timestamp::now().0 / 1000;
            let request = client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
            let request = request.header("webhook-id", id).header("webhook-timestamp", seconds);
            let request = request.header("webhook-signature", self.secrets.sign(id, seconds, body));
            request.body(body.to_owned()).send().await.map_err(|error| causes(&error))
        };
        let response = match tokio::time::timeout(self.timeout, send).await {
            Ok(sent) => sent.map_err(|cause: String| Refusal::unanswered(&cause))?,
            Err(_) => return Err(Refusal::unanswered(&format!("no answer within {:?}", self.timeout))),
        };
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let hint = if status.is_redirection() { ", and redirects are not followed" } else { "" };
        Err(Refusal {
            reason: format!("HTTP {}{hint}", status.as_u16()),
            status: Some(status),
            retry_after: asked_for(response.headers(), SystemTime::now()).map(|wait| wait.min(MAX_RETRY_AFTER)),
        })
    }
}
