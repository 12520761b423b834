//! The ids under which a conversation's calls are sent to one model.

use std::collections::HashSet;

use super::quirks::IdStyle;

const NINE: usize = 9;
const ALPHANUMERIC: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// The ids that the calls so far were given. An id depends only on its call and on the calls before it, so it is the
/// same in every request.
#[derive(Default)]
pub struct SentIds {
    in_order: Vec<String>,
    taken: HashSet<String>,
}

impl SentIds {
    pub fn count(&self) -> usize {
        self.in_order.len()
    }

    /// Forgets all but the first `count` calls.
    pub fn truncate(&mut self, count: usize) {
        for id in self.in_order.drain(count..) {
            self.taken.remove(&id);
        }
    }

    /// Gives the next call an id that no earlier one has. `original` is the id that this same model gave the call,
    /// where that is not the stored one.
    pub fn assign(&mut self, style: IdStyle, stored: &str, original: Option<&str>, tool: &str) -> String {
        let fits = |id: &&str| match style {
            IdStyle::Plain => true,
            IdStyle::NineCharacters => id.len() == NINE && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
            IdStyle::NameAndNumber => Some(*id) == original,
        };
        let existing = original.into_iter().chain([stored]).filter(fits).map(str::to_owned);
        let made = (0..).map(|attempt| match style {
            IdStyle::Plain | IdStyle::NineCharacters => nine_characters(stored, attempt),
            IdStyle::NameAndNumber => format!("functions.{tool}:{}", self.count() + attempt),
        });
        let id = existing.chain(made).find(|id| !self.taken.contains(id)).expect("the candidates never end");
        self.taken.insert(id.clone());
        self.in_order.push(id.clone());
        id
    }
}

fn nine_characters(stored: &str, attempt: usize) -> String {
    let hash = blake3::hash(format!("{attempt} {stored}").as_bytes());
    let character = |byte: &u8| char::from(ALPHANUMERIC[usize::from(*byte) % ALPHANUMERIC.len()]);
    hash.as_bytes()[..NINE].iter().map(character).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_made_id_and_a_stored_one_never_collide() {
        let made = nine_characters("call_1", 0);
        for stored in [["call_1", &made], [&made, "call_1"]] {
            let mut ids = SentIds::default();
            let sent = stored.map(|id| ids.assign(IdStyle::NineCharacters, id, None, "ls"));
            assert_eq!(sent[0], made);
            assert!(sent[1] != made && sent[1].len() == NINE, "{sent:?}");
        }
    }

    #[test]
    fn numbered_ids_pass_over_those_that_the_model_used() {
        let mut ids = SentIds::default();
        let calls = [("a", Some("functions.ls:1")), ("b", None), ("c", Some("functions.ls:1"))];
        let sent = calls.map(|(stored, original)| ids.assign(IdStyle::NameAndNumber, stored, original, "ls"));
        assert_eq!(sent, ["functions.ls:1", "functions.ls:2", "functions.ls:3"]);
    }
}
