//! The keys that users' secrets are encrypted under, with AES-256-GCM.

use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};

/// The variable that holds the keys.
pub const SECRET_KEY_VARIABLE: &str = "HOLDFAST_SECRET_KEY";
const MAX_SECRET_KEYS: usize = 8;
const KEY_ID_DIGITS: usize = 12;

/// The first key encrypts, and every key decrypts. There may be none.
#[derive(Clone, Default)]
pub struct SecretKeys(Arc<[SecretKey]>);

struct SecretKey {
    id: String,
    cipher: RandomizedNonceKey,
}

/// An encrypted value.
#[derive(Clone)]
pub struct SealedValue {
    /// Names the key, and reveals nothing of it.
    pub key_id: String,
    /// The nonce, the ciphertext and the tag.
    pub bytes: Vec<u8>,
}

impl SecretKeys {
    /// Reads keys of 64 hex digits, with commas or white space between them. The error quotes none of the text.
    pub fn parse(list: &str) -> Result<Self, String> {
        let entries = list.split([' ', ',', '\t', '\n', '\r']).filter(|entry| !entry.is_empty());
        let keys: Option<Vec<_>> = entries.map(SecretKey::parse).collect();
        let keys = keys.filter(|keys| (1..=MAX_SECRET_KEYS).contains(&keys.len())).ok_or_else(|| {
            format!(
                "expected a key of 64 hex digits, or up to {MAX_SECRET_KEYS} with commas between them; make one with \
                 `openssl rand -hex 32`"
            )
        })?;
        Ok(Self(keys.into()))
    }

    /// Reads the keys from their variable. There are none if that is unset or blank.
    pub fn from_env() -> Result<Self, String> {
        let list = std::env::var_os(SECRET_KEY_VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
        if list.trim().is_empty() {
            return Ok(Self::default());
        }
        Self::parse(&list).map_err(|reason| format!("{SECRET_KEY_VARIABLE}: {reason}"))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the ids of the keys. The first is that of the key which encrypts.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|key| key.id.as_str())
    }

    /// Encrypts `value` so that it opens only with the same `binding`. Returns `None` if there is no key.
    pub fn seal(&self, binding: &[u8], value: &[u8]) -> Option<SealedValue> {
        let key = self.0.first()?;
        let mut ciphertext = value.to_vec();
        let nonce = key.cipher.seal_in_place_append_tag(Aad::from(binding), &mut ciphertext).ok()?;
        let nonce: &[u8; NONCE_LEN] = nonce.as_ref();
        Some(SealedValue { key_id: key.id.clone(), bytes: [nonce.as_slice(), ciphertext.as_slice()].concat() })
    }

    /// Returns `None` if the value's key is not among these, or if the value or its binding has been changed.
    pub fn open(&self, binding: &[u8], sealed: &SealedValue) -> Option<Vec<u8>> {
        let key = self.0.iter().find(|key| key.id == sealed.key_id)?;
        let (nonce, ciphertext) = sealed.bytes.split_at_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        let mut buffer = ciphertext.to_vec();
        let value = key.cipher.open_in_place(nonce, Aad::from(binding), &mut buffer).ok()?;
        Some(value.to_vec())
    }
}

impl SecretKey {
    fn parse(digits: &str) -> Option<Self> {
        // A BLAKE3 hash has the size of a key, so its parser serves.
        let key = blake3::Hash::from_hex(digits).ok()?;
        let id = blake3::keyed_hash(key.as_bytes(), b"holdfast secret key id").to_hex();
        let cipher = RandomizedNonceKey::new(&AES_256_GCM, key.as_bytes()).ok()?;
        Some(Self { id: id[..KEY_ID_DIGITS].to_owned(), cipher })
    }
}
