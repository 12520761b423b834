//! Chooses the ids under which a conversation's tool calls are sent to one model.

use std::collections::HashSet;

use super::quirks::CallIdStyle;

const SHORT_ID_LENGTH: usize = 9;
const ALPHANUMERIC: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// The ids that have been assigned to the calls so far. An id depends only on its call and the earlier calls, so it is
/// the same in every request.
#[derive(Default)]
pub struct SentCallIds {
    in_order: Vec<String>,
    taken: HashSet<String>,
}

impl SentCallIds {
    pub fn count(&self) -> usize {
        self.in_order.len()
    }

    /// Forgets all but the first `count` calls.
    pub fn truncate(&mut self, count: usize) {
        for id in self.in_order.drain(count..) {
            self.taken.remove(&id);
        }
    }

    /// Assigns the next call an id that no earlier call has. `original` is the id that this same model gave the call,
    /// if it differs from the stored id.
    pub fn assign(&mut self, style: CallIdStyle, stored: &str, original: Option<&str>, tool: &str) -> String {
        let has_style = |id: &&str| match style {
            CallIdStyle::Plain => true,
            CallIdStyle::NineCharacters => {
                id.len() == SHORT_ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
            }
            CallIdStyle::NameAndNumber => Some(*id) == original,
        };
        let existing = original.into_iter().chain([stored]).filter(has_style).map(str::to_owned);
        let generated = (0..).map(|attempt| match style {
            CallIdStyle::Plain | CallIdStyle::NineCharacters => hashed_id(stored, attempt),
            CallIdStyle::NameAndNumber => format!("functions.{tool}:{}", self.count() + attempt),
        });
        let id = existing.chain(generated).find(|id| !self.taken.contains(id)).expect("the candidates never end");
        self.taken.insert(id.clone());
        self.in_order.push(id.clone());
        id
    }
}

/// Derives an id of nine letters and digits from a stored id.
fn hashed_id(stored: &str, attempt: usize) -> String {
    let hash = blake3::hash(format!("{attempt} {stored}").as_bytes());
    let character = |byte: &u8| char::from(ALPHANUMERIC[usize::from(*byte) % ALPHANUMERIC.len()]);
    hash.as_bytes()[..SHORT_ID_LENGTH].iter().map(character).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_id_and_a_stored_id_never_collide() {
        let generated = hashed_id("call_1", 0);
        for stored in [["call_1", &generated], [&generated, "call_1"]] {
            let mut ids = SentCallIds::default();
            let sent = stored.map(|id| ids.assign(CallIdStyle::NineCharacters, id, None, "ls"));
            assert_eq!(sent[0], generated);
            assert!(sent[1] != generated && sent[1].len() == SHORT_ID_LENGTH, "{sent:?}");
        }
    }

    #[test]
    fn numbered_ids_skip_the_ids_that_the_model_used() {
        let mut ids = SentCallIds::default();
        let calls = [("a", Some("functions.ls:1")), ("b", None), ("c", Some("functions.ls:1"))];
        let sent = calls.map(|(stored, original)| ids.assign(CallIdStyle::NameAndNumber, stored, original, "ls"));
        assert_eq!(sent, ["functions.ls:1", "functions.ls:2", "functions.ls:3"]);
    }
}
