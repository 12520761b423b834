//! Masks an agent's secrets in text that reaches the model without passing the commands' proxy.

use std::sync::{Arc, OnceLock};

use super::secret::look_up_server_value;
use crate::agent::SecretConfig;
use crate::secret_values::{SecretMask, StreamMasker};

/// Masks the server's value of each of an agent's secrets, whichever host the text came from.
pub struct SecretTextMasker {
    configs: Vec<SecretConfig>,
    /// These are built on first use, which takes a while for a long value.
    masks: OnceLock<Vec<Arc<SecretMask>>>,
}

impl SecretTextMasker {
    pub fn new(configs: Vec<SecretConfig>) -> Self {
        Self { configs, masks: OnceLock::new() }
    }

    /// This blocks.
    pub fn mask(&self, text: String) -> String {
        // A value that cannot be looked up has never been sent to a host.
        let look_up = |config: &SecretConfig| look_up_server_value(config).ok()??.mask().ok();
        let masks = self.masks.get_or_init(|| self.configs.iter().filter_map(look_up).collect());
        if masks.is_empty() {
            return text;
        }
        let masked = StreamMasker::new(masks.clone(), |_| {}).mask_whole(text.as_bytes());
        String::from_utf8_lossy(&masked).into_owned()
    }
}
