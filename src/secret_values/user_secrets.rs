//! The secrets of one user that one execution may use.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::value::SecretValue;

/// Some of one user's secrets, by name. Two sets are equal only if they have the same values of the same user, so
/// whatever is kept under a set as its key serves no other user. All empty sets are equal.
#[derive(Clone, Default)]
pub struct UserSecrets(BTreeMap<String, Arc<UserSecret>>);

struct UserSecret {
    user: String,
    /// Changes whenever the secret is set, and reveals nothing of the value.
    revision: i64,
    value: Arc<SecretValue>,
}

impl UserSecrets {
    pub fn insert(&mut self, user: &str, name: &str, revision: i64, value: SecretValue) {
        self.0.insert(name.into(), Arc::new(UserSecret { user: user.into(), revision, value: Arc::new(value) }));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<SecretValue>> {
        self.0.get(name).map(|secret| &secret.value)
    }

    /// Returns the value for a request's header, or else says that the secret is missing.
    pub fn expose(&self, name: &str) -> Result<&str, String> {
        self.get(name).map(|value| value.expose()).ok_or_else(|| Self::missing_message(name))
    }

    /// Says how a user sets a secret that is needed.
    pub fn missing_message(name: &str) -> String {
        format!(r#"you have no secret {name}; set it with PUT /api/v1/secrets/{name} and the body {{"value": "..."}}"#)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Returns the secrets whose names `is_kept` accepts.
    pub fn only(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let kept = self.0.iter().filter(|(name, _)| is_kept(name));
        Self(kept.map(|(name, secret)| (name.clone(), secret.clone())).collect())
    }

    /// Returns a text that names the user, and differs once a secret has been set again. It is safe to store.
    pub fn revisions(&self) -> String {
        let revisions: Vec<_> = self.0.iter().map(|(name, secret)| (&secret.user, name, secret.revision)).collect();
        format!("{revisions:?}")
    }

    /// See [`SecretValue::prepare_mask`].
    pub async fn prepare_masks(&self) {
        for secret in self.0.values() {
            secret.value.prepare_mask().await;
        }
    }

    /// Writes `*` over each form of each value. This blocks, unless the masks have been prepared.
    pub fn hide_in_bytes(&self, bytes: Vec<u8>) -> Vec<u8> {
        if self.is_empty() {
            return bytes;
        }
        // Each value is searched for in the original, because one value may be part of another.
        let mut masked = bytes.clone();
        for secret in self.0.values() {
            let hidden = secret.value.hide_in(&bytes);
            masked.iter_mut().zip(hidden).filter(|(_, hidden)| *hidden == b'*').for_each(|(byte, _)| *byte = b'*');
        }
        masked
    }

    /// Like [`Self::hide_in_bytes`], for text.
    pub fn hide_in(&self, text: String) -> String {
        if self.is_empty() {
            return text;
        }
        String::from_utf8_lossy(&self.hide_in_bytes(text.into_bytes())).into_owned()
    }

    /// Returns what makes two sets equal.
    fn identity(&self) -> impl Iterator<Item = [&str; 3]> {
        self.0.iter().map(|(name, secret)| [secret.user.as_str(), name.as_str(), secret.value.expose()])
    }
}

impl PartialEq for UserSecrets {
    fn eq(&self, other: &Self) -> bool {
        self.identity().eq(other.identity())
    }
}

impl Eq for UserSecrets {}

impl Hash for UserSecrets {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().for_each(|parts| parts.hash(state));
    }
}

/// Shows only the names.
impl fmt::Debug for UserSecrets {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.names()).finish()
    }
}
