//! Posts a hook's event to a URL. No error quotes the URL, the headers or the body of a refusal, which may hold a key.

use std::collections::BTreeMap;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::header::HeaderMap;
use reqwest::{Body, Client, Url};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::answer::parse_answer;
use super::failure::HookFailure;
use crate::agent::BadSetting;
use crate::net::{configured_header, http_client_for, root_cause};

/// A `before_model` hook may answer with a whole conversation, images included.
const MAX_ANSWER_BYTES: usize = 32 << 20;
const RESERVED_HEADERS: &[&str] = &["content-length", "content-type", "host", "transfer-encoding"];

/// The server of one hook.
pub(super) struct HookServer {
    url: Url,
    headers: HeaderMap,
    client: OnceCell<Client>,
}

impl HookServer {
    /// Fills in the variables of the headers.
    pub fn new(url: &str, templates: &BTreeMap<String, String>) -> Result<Self, BadSetting> {
        let url = Url::parse(url).map_err(|error| BadSetting::new("url", error.to_string()))?;
        let variable = |name: &str| std::env::var(name).ok();
        let mut headers = HeaderMap::new();
        for (name, template) in templates {
            let (name, value) = configured_header(name, template, RESERVED_HEADERS, &variable, &mut Vec::new())?;
            headers.insert(name, value);
        }
        Ok(Self { url, headers, client: OnceCell::new() })
    }

    /// Returns the JSON of the response. The caller limits the time.
    pub async fn post(&self, event: &Value) -> Result<Value, HookFailure> {
        let unreachable = |cause: String| HookFailure::new(format!("could not be reached: {cause}"));
        let client = self.client.get_or_try_init(|| http_client_for(&self.url)).await.map_err(unreachable)?;
        let request = client.post(self.url.clone()).headers(self.headers.clone()).json(event);
        let response = request.send().await.map_err(|error| unreachable(root_cause(&error)))?;
        if !response.status().is_success() {
            return Err(HookFailure::new(format!("answered with the status {}", response.status().as_u16())));
        }
        match Limited::new(Body::from(response), MAX_ANSWER_BYTES).collect().await {
            Ok(body) => parse_answer(&body.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {
                Err(HookFailure::new(format!("answered with more than {} MiB", MAX_ANSWER_BYTES >> 20)))
            }
            Err(error) => Err(HookFailure::new(format!("broke off its answer: {}", root_cause(&*error)))),
        }
    }
}
