//! The types that every source of credentials returns.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AwsCredential;

/// The secret that authenticates a request to a provider. It does not implement `Debug`, so that it cannot be logged by
/// mistake.
#[derive(Clone, PartialEq)]
pub enum ProviderCredential {
    Key(String),
    Aws(Arc<AwsCredential>),
}

/// A credential that has just been fetched, and how long it stays valid.
pub struct IssuedCredential {
    pub credential: ProviderCredential,
    pub lifetime: Duration,
}

/// Why no credential could be fetched. The message contains no secret.
#[derive(Clone, Debug)]
pub struct CredentialError {
    pub message: String,
    pub kind: CredentialErrorKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CredentialErrorKind {
    Permanent,
    Transient,
    /// The source did not respond. That is an outage if the source has worked before. Otherwise the source probably
    /// does not exist.
    NoResponse,
}

impl CredentialError {
    pub fn permanent(message: impl Into<String>) -> Self {
        Self { message: message.into(), kind: CredentialErrorKind::Permanent }
    }

    pub fn context(self, context: &str) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }
}

/// Returns the time from now until `expiry`, or zero if `expiry` has passed.
pub fn time_until(expiry: jiff::Timestamp) -> Duration {
    expiry.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default()
}

/// Returns whether the text is a single word that a header can carry.
pub fn is_single_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}
