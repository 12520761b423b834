//! The change that a person is shown, as it follows from the diff alone.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::folder::{FolderState, Slots, parse_slot};
use crate::support::*;

/// The values of the slots that a diff removes from one file, and of those that it adds.
struct OfferedFile {
    change: String,
    old: BTreeMap<usize, String>,
    new: BTreeMap<usize, String>,
}

/// The offered files, by their relative paths.
pub struct Offer(BTreeMap<String, OfferedFile>);

fn whole(values: &BTreeMap<usize, String>) -> Slots {
    Vec::from_iter(values.values().cloned()).try_into().unwrap()
}

impl Offer {
    pub fn read(server: &Server, paused: &Value) -> Self {
        let mut items = server.items(&format!("{}/changes?limit=1000", at(paused)));
        assert_eq!(json!(column(&items, "path")), paused["interrupts"][0]["paths"]);
        items.retain(|item| item["kind"] == "file");
        let file = |item: &Value| {
            let marked =
                |mark| text(&item["patch"]).lines().filter_map(move |line| parse_slot(line.strip_prefix(mark)?));
            let path = text(&item["path"]).strip_prefix("/workspace/").unwrap().to_owned();
            (
                path,
                OfferedFile {
                    change: text(&item["change"]).into(),
                    old: marked('-').collect(),
                    new: marked('+').collect(),
                },
            )
        };
        Self(items.iter().map(file).collect())
    }

    /// Only a value of the agent's may replace one of the person's. Anything else would come from a rewind or a stale copy.
    pub fn assert_takes_back_no_edit(&self) {
        for (path, OfferedFile { old, new, .. }) in &self.0 {
            for (slot, value) in new {
                let replaces_edit = old.get(slot).is_some_and(|old| old.starts_with("person"));
                assert!(!replaces_edit || value.starts_with("agent"), "{path}: {old:?} to {new:?}");
            }
        }
    }

    /// Drops some of the files, but never all, and returns the agent paths of the others.
    pub fn keep_some(&mut self, random: &mut Rng) -> Vec<String> {
        let first = self.0.keys().next().cloned();
        self.0.retain(|path, _| random.bool() || Some(path) == first.as_ref());
        self.0.keys().map(|path| format!("/workspace/{path}")).collect()
    }

    /// Returns the folder with this change in it, or `None` if the two conflict.
    pub fn merged_with(&self, folder: &FolderState) -> Option<FolderState> {
        let mut merged = folder.clone();
        for (path, OfferedFile { change, old, new }) in &self.0 {
            match change.as_str() {
                "added" if merged.insert(path.clone(), whole(new)).is_some_and(|had| had != whole(new)) => return None,
                "removed" if merged.remove(path).is_some_and(|had| had != whole(old)) => return None,
                "modified" => {
                    let slots = merged.get_mut(path)?;
                    for (slot, value) in new {
                        if ![&old[slot], value].contains(&&slots[*slot]) {
                            return None;
                        }
                        slots[*slot] = value.clone();
                    }
                }
                _ => {}
            }
        }
        Some(merged)
    }
}
