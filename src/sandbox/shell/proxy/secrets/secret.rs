//! Looks up the value of a secret, and puts it in place of the placeholder in a request's headers.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use super::mask::SecretMask;
use crate::agent::{BadSetting, SecretConfig};
use crate::net::sensitive_header_value;

/// A shorter value would turn up by chance in downloads, which masking would then damage.
const MIN_VALUE_BYTES: usize = 8;
const MAX_VALUE_BYTES: usize = 8 << 10;

/// A secret with its value. The value leaves this type only in a request's headers.
pub struct Secret {
    pub config: SecretConfig,
    pub mask: Arc<SecretMask>,
    placeholder: String,
    value: String,
}

impl Secret {
    /// Takes the value from the server's variable of the secret's name.
    pub fn look_up(config: &SecretConfig) -> Result<Self, BadSetting> {
        let name = &config.name;
        let value = std::env::var_os(name).unwrap_or_default();
        Self::new(config, &value.to_string_lossy())
            .map_err(|fault| BadSetting::new(format!("sandbox.secrets.{name}"), format!("the variable {name} {fault}")))
    }

    /// The error says what is wrong with the value, and does not quote it.
    fn new(config: &SecretConfig, value: &str) -> Result<Self, String> {
        // A value that was read from a file often brings a byte order mark or a line ending with it.
        let value = value.trim_start_matches('\u{feff}').trim();
        if value.is_empty() {
            return Err("is not set; export it for the server, or remove the secret".into());
        }
        if !is_printable(value) {
            return Err("holds a line break or a character outside ASCII, which a header cannot carry".into());
        }
        if !(MIN_VALUE_BYTES..=MAX_VALUE_BYTES).contains(&value.len()) {
            return Err(format!("must hold from {MIN_VALUE_BYTES} to {MAX_VALUE_BYTES} characters"));
        }
        let mask = SecretMask::new(&format!("the value of {}", config.name), &revealing_texts(value));
        Ok(Self {
            config: config.clone(),
            mask: Arc::new(mask.map_err(|error| format!("cannot be used: {error}"))?),
            placeholder: config.placeholder(),
            value: value.into(),
        })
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
            |text: &str| text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, &self.value));
        let text = value.to_str().ok()?;
        let filled = replace(text).or_else(|| {
            let (scheme, encoded) = text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
            let credentials = replace(&decode_base64(encoded.trim())?)?;
            Some(format!("{scheme} {}", BASE64_STANDARD.encode(credentials)))
        })?;
        sensitive_header_value(&filled)
    }
}

/// Returns the texts that would give a value away. A value may be `user:password`, or that in Base64, and a host may echo
/// the decoded form or the password alone.
fn revealing_texts(value: &str) -> Vec<String> {
    let decoded = decode_base64(value).filter(|text| is_printable(text) && text.contains(':'));
    let password = decoded.as_deref().unwrap_or(value).split_once(':').map(|(_, password)| password.to_owned());
    let texts = [Some(value.to_owned()), decoded, password].into_iter().flatten();
    texts.filter(|text| text.len() >= MIN_VALUE_BYTES).collect()
}

fn decode_base64(text: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()
}

fn is_printable(text: &str) -> bool {
    text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
}
