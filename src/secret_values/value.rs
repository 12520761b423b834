//! One secret's value, which has been checked to fit in a header.

use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::mask::{SecretMask, StreamMasker};
use crate::task::run_blocking;

/// A shorter value would turn up by chance in downloads, which masking would then damage.
const MIN_VALUE_BYTES: usize = 8;
const MAX_VALUE_BYTES: usize = 8 << 10;

pub struct SecretValue {
    name: String,
    text: String,
    /// This is built on first use, which takes a while for a long value.
    mask: OnceLock<Result<Arc<SecretMask>, String>>,
}

impl SecretValue {
    /// The error completes a sentence about the value, and does not quote it.
    pub fn new(name: &str, text: &str) -> Result<Self, String> {
        // A value that was read from a file often brings a byte order mark or a line ending with it.
        let text = text.trim_start_matches('\u{feff}').trim();
        if !is_printable(text) {
            return Err("holds a line break or a character outside ASCII, which a header cannot carry".into());
        }
        if !(MIN_VALUE_BYTES..=MAX_VALUE_BYTES).contains(&text.len()) {
            return Err(format!("must hold from {MIN_VALUE_BYTES} to {MAX_VALUE_BYTES} characters"));
        }
        Ok(Self { name: name.into(), text: text.into(), mask: OnceLock::new() })
    }

    /// Returns the value itself, which may go only into a request's header or into the encryption.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// The first call blocks.
    pub fn mask(&self) -> Result<Arc<SecretMask>, String> {
        let build = || {
            let mask = SecretMask::new(&format!("the value of {}", self.name), &revealing_texts(&self.text));
            mask.map(Arc::new).map_err(|error| format!("cannot be used: {error}"))
        };
        self.mask.get_or_init(build).clone()
    }

    /// Builds the mask on another thread, so that [`Self::mask`] and [`Self::hide_in`] do not block afterwards.
    pub async fn prepare_mask(self: &Arc<Self>) {
        if self.mask.get().is_none() {
            let value = self.clone();
            run_blocking(move || drop(value.mask())).await;
        }
    }

    /// Writes `*` over each form of the value in `bytes`. If the value cannot be searched for, all of them are hidden.
    pub fn hide_in(&self, bytes: &[u8]) -> Vec<u8> {
        match self.mask() {
            Ok(mask) => StreamMasker::new(vec![mask], |_| {}).mask_whole(bytes),
            Err(_) => vec![b'*'; bytes.len()],
        }
    }
}

/// Returns the texts that would give a value away. A value may be `user:password`, or that in Base64, and a host may echo
/// the decoded form or the password alone. A value may also be `Bearer TOKEN`, of which a host may echo the token.
fn revealing_texts(value: &str) -> Vec<String> {
    let decoded = decode_base64(value).filter(|text| is_printable(text) && text.contains(':'));
    let password = decoded.as_deref().unwrap_or(value).split_once(':').map(|(_, password)| password.to_owned());
    let token = value.split_once(' ').map(|(_, token)| token.trim().to_owned());
    let texts = [Some(value.to_owned()), decoded, password, token].into_iter().flatten();
    texts.filter(|text| text.len() >= MIN_VALUE_BYTES).collect()
}

/// Returns `None` unless `text` is the Base64 of some text.
pub fn decode_base64(text: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()
}

fn is_printable(text: &str) -> bool {
    text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
}
