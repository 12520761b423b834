//! The error that the parts of a model client return to each other. It is turned into a `ModelFailure`, with its
//! secrets redacted, before it leaves the `model` module.

use std::time::Duration;

use crate::secret_values::UserSecrets;

const MAX_MESSAGE_CHARS: usize = 2000;

/// The class of an [`AttemptError`], which decides whether the request is retried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AttemptErrorKind {
    /// The same request may succeed later.
    Transient,
    /// The same request will fail again.
    Permanent,
    /// The conversation is too long for the model.
    ContextOverflow,
    /// The model wrote a reply that cannot be used. Asking again usually produces a better reply.
    MalformedReply,
}

/// The part of a request that a provider refused. This is only a guess from the wording of the provider's error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RefusedRequestPart {
    /// The provider's content filter objected to what the conversation says.
    Content,
    Pdf,
    Reasoning,
    Image,
    /// The provider objected to the order of the roles, or to the ids of the tool calls.
    Shape,
    Size,
    Unknown,
}

/// Where an [`AttemptError`] arose.
#[derive(Clone, Copy, PartialEq)]
pub enum AttemptErrorOrigin {
    /// No connection could be made, or no response came on the connection.
    Connection,
    /// The server itself reported the error.
    Server,
    /// Holdfast detected the error, such as a time-out or a stream that broke off.
    Client,
}

/// Why one request to a model failed.
///
/// The type does not implement `Debug`, because its message may quote a key until [`Self::public_message`] has redacted
/// it.
pub struct AttemptError {
    pub kind: AttemptErrorKind,
    message: String,
    pub retry_after: Option<Duration>,
    pub origin: AttemptErrorOrigin,
    /// This is set if the server refused the request's content, and not its key, its model or its URL.
    pub refused_part: Option<RefusedRequestPart>,
}

impl AttemptError {
    pub fn new(kind: AttemptErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            retry_after: None,
            origin: AttemptErrorOrigin::Client,
            refused_part: None,
        }
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(AttemptErrorKind::Transient, message)
    }

    pub fn permanent(message: impl Into<String>) -> Self {
        Self::new(AttemptErrorKind::Permanent, message)
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self { origin: AttemptErrorOrigin::Connection, ..Self::transient(message) }
    }

    pub fn no_first_token(first_token_timeout: Duration) -> Self {
        Self::transient(format!("no reply began within {first_token_timeout:?} (first_token_timeout)"))
    }

    /// Reports that a reply was silent for longer than the named setting allows.
    pub fn stalled(silence: Duration, setting: &str) -> Self {
        Self::transient(format!("the reply stalled for {silence:?} ({setting})"))
    }

    pub fn malformed(message: impl Into<String>) -> Self {
        Self::new(AttemptErrorKind::MalformedReply, message)
    }

    /// Reports that the provider's content filter withheld the reply, or stopped it halfway.
    pub fn filtered(message: impl Into<String>) -> Self {
        Self { refused_part: Some(RefusedRequestPart::Content), ..Self::permanent(message) }
    }

    /// Reports that `data`, which the server sent, could not be parsed.
    pub fn unreadable(error: &serde_json::Error, data: &str) -> Self {
        Self::transient(format!("the server sent something that is not part of a reply ({error}): {data}"))
    }

    /// Hides the user's secrets in the message, in each form in which a server may quote them.
    pub async fn without(self, user_secrets: &UserSecrets) -> Self {
        user_secrets.prepare_masks().await;
        Self { message: user_secrets.hide_in(self.message), ..self }
    }

    /// Returns the message as one line of limited length, with the secrets redacted. The redaction comes before the
    /// truncation, which could otherwise leave half of a secret in the text.
    pub fn public_message(&self, secrets: &[String]) -> String {
        let message =
            secrets.iter().fold(self.message.clone(), |message, secret| message.replace(secret, "[redacted]"));
        let mut chars = message.trim().chars().map(|c| if c.is_control() { ' ' } else { c });
        let mut line: String = chars.by_ref().take(MAX_MESSAGE_CHARS).collect();
        line.extend(chars.next().map(|_| '…'));
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_spans_the_length_limit_is_fully_redacted() {
        let padding = "é".repeat(MAX_MESSAGE_CHARS - 4);
        let message = AttemptError::permanent(format!("{padding}sk-secret")).public_message(&["sk-secret".into()]);
        assert_eq!(message, format!("{padding}[red…"));
    }
}
