//! A destination that the operator configured for webhooks, and the secrets that sign what is sent to it.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::Url;

use crate::core::protocol::WebhookEvent;

const SECRET_BYTES: std::ops::RangeInclusive<usize> = 24..=64;
const MAX_SECRETS: usize = 4;

/// A URL that is told when executions pause or end.
#[derive(Clone)]
pub struct WebhookDestination {
    pub name: String,
    pub url: Url,
    pub secrets: WebhookSecrets,
    pub events: Vec<WebhookEvent>,
    /// The agents whose executions it is told of. `None` stands for all agents.
    pub agents: Option<Vec<String>>,
    /// Whether it is told only of executions whose request names it.
    pub on_request: bool,
    pub timeout: Duration,
    /// The wait after each failed attempt. There is one attempt more than there are waits.
    pub retries: Vec<Duration>,
}

/// Every secret signs every attempt, so that a receiver can move from one secret to the next at its own pace.
#[derive(Clone)]
pub struct WebhookSecrets(Vec<hmac::Key>);

impl WebhookSecrets {
    pub fn parse(list: &str) -> Result<Self, String> {
        let key = |secret: &str| {
            let bytes = BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
            SECRET_BYTES.contains(&bytes.len()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
        };
        let keys: Option<Vec<_>> =
            list.split([' ', ',', '\n', '\r']).filter(|secret| !secret.is_empty()).map(key).collect();
        keys.filter(|keys| (1..=MAX_SECRETS).contains(&keys.len())).map(Self).ok_or_else(|| {
            format!(
                "expected 1 to {MAX_SECRETS} secrets, each whsec_ and then 24 to 64 bytes in base64; make one with \
                 `echo whsec_$(openssl rand -base64 32)`"
            )
        })
    }

    /// Returns the `webhook-signature` header, as Standard Webhooks specifies it.
    pub fn sign(&self, id: &str, seconds: i64, body: &str) -> String {
        let content = format!("{id}.{seconds}.{body}");
        let sign = |key| format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(key, content.as_bytes())));
        self.0.iter().map(sign).collect::<Vec<_>>().join(" ")
    }
}

impl WebhookDestination {
    pub fn serves_agent(&self, agent: &str) -> bool {
        self.agents.as_ref().is_none_or(|agents| agents.iter().any(|name| name == agent))
    }

    /// Whether the destination is told of this event. `named` is the destination that the execution's request named.
    pub fn wants(&self, event: WebhookEvent, agent: &str, named: Option<&str>) -> bool {
        self.events.contains(&event) && self.serves_agent(agent) && (!self.on_request || named == Some(&self.name))
    }
}
