//! Looks up the value of a secret, and puts it in place of the placeholder in a request's headers.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use crate::agent::{BadSetting, SecretConfig};
use crate::net::sensitive_header_value;
use crate::secret_values::{SecretValue, decode_base64};

/// Returns the value in the server's variable of the secret's name, if that is set. This blocks.
pub(super) fn look_up_server_value(config: &SecretConfig) -> Result<Option<Arc<SecretValue>>, BadSetting> {
    let name = &config.name;
    let Some(text) = config.server_value() else { return Ok(None) };
    let bad_setting =
        |fault: String| BadSetting::new(format!("sandbox.secrets.{name}"), format!("the variable {name} {fault}"));
    let value = SecretValue::new(name, &text).map_err(bad_setting)?;
    value.mask().map_err(bad_setting)?;
    Ok(Some(Arc::new(value)))
}

/// A secret with the value that it has for one command.
pub struct Secret {
    pub config: Arc<SecretConfig>,
    placeholder: String,
    value: Arc<SecretValue>,
    /// The server's value, if the user's takes its place. The same hosts get it from other users' commands.
    unused_value: Option<Arc<SecretValue>>,
}

impl Secret {
    /// The user's value beats the server's. Returns `None` if there is neither.
    pub(super) fn new(
        config: &Arc<SecretConfig>,
        of_user: Option<&Arc<SecretValue>>,
        of_server: Option<&Arc<SecretValue>>,
    ) -> Option<Self> {
        Some(Self {
            config: config.clone(),
            placeholder: config.placeholder(),
            value: of_user.or(of_server)?.clone(),
            unused_value: of_user.and(of_server).cloned(),
        })
    }

    /// Returns the values that an answer of the secret's hosts could echo.
    pub fn values_to_mask(&self) -> impl Iterator<Item = Arc<SecretValue>> {
        [self.value.clone()].into_iter().chain(self.unused_value.clone())
    }

    /// Whether a header that may carry this secret holds its placeholder.
    pub fn is_asked_for(&self, headers: &HeaderMap) -> bool {
        headers.iter().any(|(name, value)| self.filled_in(name, value).is_some())
    }

    /// Replaces the placeholder in each header that may carry this secret.
    pub fn fill_in(&self, headers: &mut HeaderMap) {
        for (name, value) in headers.iter_mut() {
            if let Some(filled) = self.filled_in(name, value) {
                *value = filled;
            }
        }
    }

    fn filled_in(&self, name: &HeaderName, value: &HeaderValue) -> Option<HeaderValue> {
        if name != AUTHORIZATION && !self.config.headers.contains(name) {
            return None;
        }
        let replace =
            |text: &str| text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, self.value.expose()));
        let text = value.to_str().ok()?;
        let filled = replace(text).or_else(|| {
            let (scheme, encoded) = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            let credentials = replace(&decode_base64(encoded.trim())?)?;
            Some(format!("{scheme} {}", BASE64_STANDARD.encode(credentials)))
        })?;
        sensitive_header_value(&filled)
    }
}
