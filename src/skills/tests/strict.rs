//! Tests of `check`, which applies the specification strictly.

use super::*;

/// Returns the causes of the faults of one skill.
fn causes(folder: &str, content: impl AsRef<[u8]>) -> Vec<String> {
    let fixture = SkillFixture::new();
    fixture.write(&format!("{folder}/SKILL.md"), content);
    let [report] = check(&fixture.at(folder)).try_into().unwrap();
    report.faults.iter().map(|fault| fault.split(';').next().unwrap().into()).collect()
}

#[test]
fn each_rule_is_named_however_the_file_was_saved() {
    let unportable = "line 4: the reference validator refuses `[...]`, `{...}`, anchors and tags";
    let bad_name = "`name` should be at most 64 lowercase letters, digits and single hyphens";
    for (content, wanted) in [
        (skill_text("a", "d\nlicense: MIT\nallowed-tools: ls grep\nmetadata:\n  version: 1.0"), &[][..]),
        (skill_text("a", &"é".repeat(1024)), &[]),
        (skill_text("a", &"é".repeat(1025)), &["`description` is longer than 1024 characters"]),
        (
            skill_text("a", &format!("d\ncompatibility: {}", "c".repeat(501))),
            &["`compatibility` is longer than 500 characters"],
        ),
        (skill_text("a", "d\ncompatibility:\n  - linux"), &["`compatibility` is not text"]),
        (
            skill_text("b", "''"),
            &["the name `b` differs from the folder's, `a`", "it has no text as its `description`"],
        ),
        (skill_text("A", "d"), &[bad_name]),
        (skill_text("a--b", "d"), &[bad_name]),
        (skill_text("", "d"), &["it has no text as its `name`"]),
        (skill_text("a", "d\nLicense: MIT"), &["`License` is not a field of the format"]),
        (skill_text("a", "d\nallowed-tools: [ls]"), &[unportable]),
        (skill_text("a", "d\nlicense: &x MIT"), &[unportable]),
        (skill_text("a", "d\nname: a"), &["line 4: the key `name` is set twice"]),
        (format!("\n{}", skill_text("a", "d")), &["blank space comes before the opening `---`"]),
        ("---\nname: a\ndescription: d\n...\n".into(), &["its front matter ends with `...`"]),
        ("---\n---\n".into(), &["its front matter is not `key: value` lines"]),
        ("# A".into(), &["it has no front matter"]),
    ] {
        assert_eq!(causes("a", &content), wanted, "{content}");
        assert_eq!(causes("a", format!("\u{feff}{}", content.replace('\n', "\r\n"))), wanted, "{content}");
    }
    assert!(causes("a", skill_text("a", "Use when: asked"))[0].starts_with("line 3: not valid YAML"));
}

#[test]
fn a_name_matches_its_folder_however_its_accents_are_stored() {
    assert_eq!(causes("cafe\u{301}", skill_text("café", "d")), [""; 0]);
}

#[test]
fn a_collection_gets_a_report_for_each_skill_and_no_skill_is_a_fault() {
    let fixture = SkillFixture::new();
    fixture.skill("s/group/a");
    fixture.write("s/b/Skill.md", skill_text("b", "d"));
    fixture.link("s/c", "nowhere");
    fixture.write("empty/README.md", "");
    let counts = |folder| {
        check(&fixture.at(folder)).into_iter().map(|report| (report.path.into(), report.faults.len())).collect()
    };
    let wanted = [("s/b/Skill.md", 1), ("s/c", 1), ("s/group/a/SKILL.md", 0), ("empty", 1), ("missing", 1)];
    let counts: [Vec<(PathBuf, usize)>; 3] = ["s", "empty", "missing"].map(counts);
    assert_eq!(counts.concat(), wanted.map(|(path, faults)| (fixture.at(path), faults)));
}
