use std::collections::BTreeSet;

use super::*;

/// Lines are only ever added to this file, because every release must read what earlier releases stored.
const STORED_EXAMPLES: &str = include_str!("format-1.jsonl");

#[test]
fn stored_entries_are_read_and_written_as_they_always_were() {
    for line in STORED_EXAMPLES.lines() {
        let fact: JournalFact = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        assert_eq!(serde_json::to_string(&fact).unwrap(), line);
        assert!(line.starts_with(&format!("{{\"{}\":", fact.kind())), "{line}");
    }
}

#[test]
fn every_kind_of_entry_has_a_stored_example() {
    let unknown = serde_json::from_str::<JournalFact>(r#"{"?": {}}"#).unwrap_err().to_string();
    let kinds: BTreeSet<_> = unknown.split('`').skip(3).step_by(2).collect();
    let with_examples: BTreeSet<_> = STORED_EXAMPLES.lines().filter_map(|line| line.split('"').nth(1)).collect();
    assert_eq!(with_examples, kinds);
}

#[test]
fn an_added_mount_is_no_change_but_a_moved_or_removed_one_is() {
    let topology = |mounts: &[(&str, &str)]| {
        MountTopology(mounts.iter().map(|(at, host)| (at.to_string(), MountLocation::Host(host.to_string()))).collect())
    };
    let then = topology(&[("/workspace", "/a")]);
    assert_eq!(then.first_changed_mount(&topology(&[("/workspace", "/a"), ("/data", "/b")])), None);
    assert_eq!(then.first_changed_mount(&topology(&[("/workspace", "/b")])), Some("/workspace"));
    assert_eq!(then.first_changed_mount(&topology(&[])), Some("/workspace"));
}
