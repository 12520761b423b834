//! Properties of the front matter parser, on mutated examples.

use serde_json::json;

use crate::fuzz::{as_yaml, check_property, mutated_texts};
use crate::skills::front_matter::parse;

const EXAMPLES: &[&str] = &[
    include_str!("../../agent/starter/meeting-notes.md"),
    "---\nname: pdf\ndescription: >-\n  Reads PDFs.\n  Fills forms.\nlicense: MIT\nmetadata:\n  version: 1.0\n---\nBody",
    "\n---\nName: 3000\ndescription: Use when: it is #1\nof all\nallowed_tools: Bash(git add:*), Read\nx: [\n...\n",
    "---\n{name: a, description: \"b\\n\", compatibility: [c, d], allowed-tools: [Read, Grep]}\n---\n",
];

#[test]
fn the_body_never_changes_what_the_front_matter_says() {
    check_property((mutated_texts(EXAMPLES), mutated_texts(EXAMPLES)), |(text, body)| {
        let parsed = parse(&text).ok()?;
        assert_eq!(parse(&format!("{text}\n{body}")), Ok(parsed));
        Some(())
    });
}

#[test]
fn a_skill_that_is_read_leniently_is_the_same_once_it_is_written_strictly() {
    check_property(mutated_texts(EXAMPLES), |text| {
        let skill = parse(&text).ok()?.skill;
        assert!(!skill.description.trim().is_empty());
        let fields = json!({
            "name": skill.name, "description": skill.description, "license": skill.license,
            "compatibility": skill.compatibility, "metadata": skill.metadata,
            "allowed-tools": skill.allowed_tools.join(","),
        });
        assert_eq!(parse(&format!("---\n{}\n---\n", as_yaml(&fields)?)).unwrap().skill, skill);
        Some(())
    });
}
