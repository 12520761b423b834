//! Removes secrets and host paths from text that a server sent.

use std::cmp::Reverse;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use crate::net::MIN_SECRET_BYTES;
use crate::secret_values::{SecretValue, UserSecrets};

const MAX_MESSAGE_CHARS: usize = 1000;
const KEPT_TOKENS: usize = 8;
const REDACTED: &str = "[redacted]";

/// Hides known secrets and host folders.
///
/// Both lists are sorted longest first, so that an item which contains another item is hidden whole.
pub struct SecretRedactor {
    secrets: Vec<String>,
    folders: Vec<String>,
    /// These are hidden in all the forms that the commands' proxy knows.
    pub(super) user_secrets: UserSecrets,
    /// The OAuth tokens that were sent last, newest first.
    tokens: Mutex<Vec<Arc<SentToken>>>,
}

struct SentToken {
    text: String,
    /// Finds the token in its encoded forms. A token that is too short or too long for that is hidden only as it is.
    value: Option<Arc<SecretValue>>,
}

impl SentToken {
    fn hide_in(&self, text: String) -> String {
        let text = text.replace(&self.text, REDACTED);
        match &self.value {
            Some(value) => String::from_utf8_lossy(&value.hide_in(text.as_bytes())).into_owned(),
            None => text,
        }
    }
}

impl SecretRedactor {
    pub fn new(secrets: Vec<String>, folders: Vec<String>) -> Self {
        Self {
            secrets: lines_to_hide(&secrets),
            folders: lines_to_hide(&folders),
            user_secrets: UserSecrets::default(),
            tokens: Mutex::default(),
        }
    }

    /// Returns a redactor that hides these secrets too.
    pub fn with_secrets(&self, secrets: &[String]) -> Self {
        Self::new([&self.secrets[..], secrets].concat(), self.folders.clone()).with_user_secrets(&self.user_secrets)
    }

    pub fn with_user_secrets(self, user_secrets: &UserSecrets) -> Self {
        Self { user_secrets: user_secrets.clone(), ..self }
    }

    /// Hides the user's secrets and the OAuth tokens.
    fn hide_credentials(&self, text: String) -> String {
        let tokens = self.tokens.lock().clone();
        tokens.iter().fold(self.user_secrets.hide_in(text), |text, token| token.hide_in(text))
    }

    /// Hides the secrets, but keeps host paths, which the log may show.
    pub fn for_log(&self, text: &str) -> String {
        self.secrets.iter().fold(self.hide_credentials(text.to_owned()), |text, secret| text.replace(secret, REDACTED))
    }

    /// Hides a token from now on.
    pub async fn note_token(&self, token: &str) {
        let is_known = self.tokens.lock().iter().any(|known| known.text == token);
        if is_known || token.len() < MIN_SECRET_BYTES {
            return;
        }
        let value = SecretValue::new("an OAuth token", token).ok().map(Arc::new);
        if let Some(value) = &value {
            value.prepare_mask().await;
        }
        let mut tokens = self.tokens.lock();
        // Another request may have noted the same token meanwhile.
        tokens.retain(|known| known.text != token);
        tokens.insert(0, Arc::new(SentToken { text: token.into(), value }));
        tokens.truncate(KEPT_TOKENS);
    }

    /// Hides the user's secrets and OAuth tokens in each key and each text of a server's answer. The operator's secrets
    /// stay.
    pub fn without_credentials(&self, answer: Value) -> Value {
        if self.user_secrets.is_empty() && self.tokens.lock().is_empty() {
            return answer;
        }
        match answer {
            Value::String(text) => self.hide_credentials(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.without_credentials(item)).collect(),
            Value::Object(map) => map
                .into_iter()
                .map(|(key, item)| (self.hide_credentials(key), self.without_credentials(item)))
                .collect(),
            other => other,
        }
    }

    /// Returns a single bounded line that is safe to show to a model or a client. Secrets are hidden, and a path keeps
    /// only its last name.
    pub fn for_display(&self, text: &str) -> String {
        let text = self.folders.iter().fold(self.for_log(text), |text, folder| text.replace(folder, "/…"));
        let text = text.replace("file://", "");
        let words = text.split_inclusive(|c: char| c.is_whitespace() || "\"'`([<=,".contains(c));
        let mut chars = words.flat_map(|word| {
            let (prefix, rest) = match word.rsplit_once('/') {
                Some((_, name)) if word.starts_with('/') || word.contains(":/") && !word.contains("://") => {
                    ("…/", name)
                }
                _ => ("", word),
            };
            prefix.chars().chain(rest.chars()).map(|c| if c.is_control() { ' ' } else { c })
        });
        let mut line: String = chars.by_ref().take(MAX_MESSAGE_CHARS).collect();
        if chars.next().is_some() {
            line.push('…');
        }
        line
    }
}

/// Splits the texts into lines, longest first. Stderr is read line by line, so each line of a key must be hidden alone.
fn lines_to_hide(texts: &[String]) -> Vec<String> {
    let lines = texts.iter().flat_map(|text| text.lines()).map(str::trim);
    let mut lines: Vec<_> = lines.filter(|line| line.len() >= MIN_SECRET_BYTES).map(str::to_owned).collect();
    lines.sort_by_key(|line| Reverse(line.len()));
    lines
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_token_is_hidden_in_its_encoded_forms_too() {
        const TOKEN: &str = "t0ken/ab+cd0123456789";
        let redactor = SecretRedactor::new(Vec::new(), Vec::new());
        redactor.note_token(TOKEN).await;
        assert_eq!(redactor.without_credentials(json!({TOKEN: [TOKEN]})), json!({REDACTED: [REDACTED]}));
        for form in ["t0ken%2Fab%2Bcd0123456789", r"t0ken\/ab+cd0123456789", BASE64_STANDARD.encode(TOKEN).as_str()] {
            let hidden = "*".repeat(form.len());
            assert_eq!(redactor.for_log(form), hidden);
            assert_eq!(redactor.without_credentials(json!({"blob": form})), json!({"blob": hidden}));
        }
    }
}
