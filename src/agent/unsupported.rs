//! The settings that are part of the format but that this version cannot honour. They are refused, never ignored.

use crate::text::yaml::{Kind, Node};

/// Each setting's place, and what it asks for.
const UNSUPPORTED: &[(&str, &str)] =
    &[("subagents[].url", "a subagent on another server"), ("subagents[].agent", "a subagent on another server")];

/// The unsupported keys of the map at `place`, which is empty for the top of the file.
pub fn keys(place: &str) -> impl Iterator<Item = &'static str> {
    UNSUPPORTED.iter().filter_map(move |(path, _)| {
        let (parent, key) = path.rsplit_once('.').unwrap_or(("", path));
        (parent == place).then_some(key)
    })
}

/// Why `value` cannot stand at `place`, if it asks for something that is missing.
pub fn refusal(place: &str, value: &Node) -> Option<String> {
    let (_, what) = UNSUPPORTED.iter().find(|(path, _)| *path == place)?;
    (!asks_nothing(value)).then(|| format!("{what} is not supported by this version; remove the key"))
}

fn asks_nothing(value: &Node) -> bool {
    match &value.kind {
        Kind::Null => true,
        Kind::Scalar { text, .. } => super::field::boolean(text) == Some(false),
        Kind::List(items) => items.is_empty(),
        Kind::Map(entries) => entries.is_empty(),
    }
}
