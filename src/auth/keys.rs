//! API keys. Only their SHA-256 is kept.

use jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER;
use jsonwebtoken::jwk::ThumbprintHash;

use crate::core::protocol::{Owner, UserAttributes, UserRole};

const MIN_KEY_BYTES: usize = 16;
const MAX_KEY_BYTES: usize = 1024;

/// The SHA-256 of an API key. It is held in BLAKE3's hash type, because that type's `==` takes constant time.
#[derive(PartialEq)]
pub struct ApiKeyDigest(blake3::Hash);

impl ApiKeyDigest {
    /// Returns `None` for bytes that cannot be a key. A short key is therefore refused even if the server was given
    /// only its digest.
    fn of(key: &[u8]) -> Option<Self> {
        if !(MIN_KEY_BYTES..=MAX_KEY_BYTES).contains(&key.len()) || !key.iter().all(u8::is_ascii_graphic) {
            return None;
        }
        let digest = (DEFAULT_PROVIDER.key_utils.compute_digest)(key, ThumbprintHash::SHA256).ok()?;
        blake3::Hash::from_slice(&digest).ok().map(Self)
    }

    pub fn of_key(key: &str) -> Result<Self, String> {
        Self::of(key.as_bytes()).ok_or_else(|| {
            format!(
                "a key is {MIN_KEY_BYTES} to {MAX_KEY_BYTES} ASCII characters with no space; make one with \
                 `openssl rand -hex 24`"
            )
        })
    }

    pub fn from_hex(hex: &str) -> Result<Self, String> {
        blake3::Hash::from_hex(hex).map(Self).map_err(|_| "expected the 64 hex digits of the key's SHA-256".into())
    }
}

/// The server's API keys, each with its user.
#[derive(Default)]
pub struct ApiKeys(Vec<(ApiKeyDigest, Owner)>);

impl ApiKeys {
    /// Adds a key. A user may have several keys, but a key belongs to only one user.
    pub fn add(&mut self, key: ApiKeyDigest, owner: Owner) -> Result<(), String> {
        if self.0.iter().any(|(known, _)| *known == key) {
            return Err("an earlier entry has the same key; give each its own".into());
        }
        self.0.push((key, owner));
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Returns the user of each key.
    pub fn users(&self) -> impl Iterator<Item = &Owner> {
        self.0.iter().map(|(_, owner)| owner)
    }

    /// Returns the groups and the trusted context that all of a user's keys have.
    pub fn attributes_of(&self, user: &str) -> UserAttributes {
        UserAttributes::common_to(self.users().filter(|owner| owner.as_str() == user).map(Owner::attributes))
    }

    pub fn has_service(&self) -> bool {
        self.0.iter().any(|(_, owner)| owner.role() == UserRole::Service)
    }

    pub(super) fn find(&self, key: &[u8]) -> Option<&Owner> {
        let digest = ApiKeyDigest::of(key)?;
        self.0.iter().find(|(known, _)| *known == digest).map(|(_, owner)| owner)
    }
}
