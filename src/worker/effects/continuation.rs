//! Has a model go on with a reply that stopped at its limit on tokens, so that the pieces make one message.

use crate::core::protocol::{Part, Reply, Turn};

/// How often one reply is continued.
pub(super) const MAX_CONTINUATIONS: usize = 3;
/// A piece that begins as the text so far does, for this long or for all of it, has started over.
const RESTART_BYTES: usize = 64;
/// A shorter text may come again by chance.
const MIN_RESTART_BYTES: usize = 8;

const REQUEST: &str = "Your reply was cut off at the limit on its length. Continue from exactly where it stopped, \
    even in the middle of a word. Repeat nothing, and add no preamble.";

/// The turns that follow the history in the request for the rest. They are not stored.
pub(super) fn turns(so_far: &str) -> [Turn; 2] {
    [Turn::Assistant(Reply::from_text(so_far)), Turn::reminder(REQUEST)]
}

/// Puts the text so far before the text and the calls of `rest`. Its reasoning stays first, where providers want it.
pub(super) fn join(so_far: &str, mut rest: Reply) -> Reply {
    let opening = &so_far[..so_far.floor_char_boundary(RESTART_BYTES)];
    let text = rest.text();
    let is_no_chance =
        so_far.len() >= RESTART_BYTES || (so_far.len() >= MIN_RESTART_BYTES && text.len() > so_far.len());
    let has_started_over = is_no_chance && text.starts_with(opening);
    if so_far.is_empty() || has_started_over {
        return rest;
    }
    let place = rest.parts.iter().take_while(|part| matches!(part, Part::Reasoning { .. })).count();
    match rest.parts.get_mut(place) {
        Some(Part::Text(text)) => text.insert_str(0, so_far),
        _ => rest.parts.insert(place, Part::Text(so_far.into())),
    }
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_are_joined_unless_the_model_starts_over() {
        let joined = |rest: &str| join("The energy is 1.8", Reply::from_text(rest)).text();
        assert_eq!(joined("79 eV."), "The energy is 1.879 eV.");
        assert_eq!(joined("The energy is 1.879 eV."), "The energy is 1.879 eV.");
    }
}
