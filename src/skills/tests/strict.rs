//! `check`.

use super::*;

/// The causes of the faults of one skill.
fn causes(folder: &str, content: impl AsRef<[u8]>) -> Vec<String> {
    let disk = Disk::new();
    disk.write(&format!("{folder}/SKILL.md"), content);
    let [verdict] = check(&disk.at(folder)).try_into().unwrap();
    verdict.faults.iter().map(|fault| fault.split(';').next().unwrap().into()).collect()
}

#[test]
fn each_rule_is_named_however_the_file_was_saved() {
    let unportable = "line 4: the reference validator refuses `[...]`, `{...}`, anchors and tags";
    let bad_name = "`name` should be at most 64 lowercase letters, digits and single hyphens";
    for (content, wanted) in [
        (text("a", "d\nlicense: MIT\nallowed-tools: ls grep\nmetadata:\n  version: 1.0"), &[][..]),
        (text("a", &"é".repeat(1024)), &[]),
        (text("a", &"é".repeat(1025)), &["`description` is longer than 1024 characters"]),
        (
            text("a", &format!("d\ncompatibility: {}", "c".repeat(501))),
            &["`compatibility` is longer than 500 characters"],
        ),
        (text("a", "d\ncompatibility:\n  - linux"), &["`compatibility` is not text"]),
        (text("b", "''"), &["the name `b` differs from the folder's, `a`", "it has no text as its `description`"]),
        (text("A", "d"), &[bad_name]),
        (text("a--b", "d"), &[bad_name]),
        (text("", "d"), &["it has no text as its `name`"]),
        (text("a", "d\nLicense: MIT"), &["`License` is not a field of the format"]),
        (text("a", "d\nallowed-tools: [ls]"), &[unportable]),
        (text("a", "d\nlicense: &x MIT"), &[unportable]),
        (text("a", "d\nname: a"), &["line 4: the key `name` is set twice"]),
        (format!("\n{}", text("a", "d")), &["blank space comes before the opening `---`"]),
        ("---\nname: a\ndescription: d\n...\n".into(), &["its front matter ends with `...`"]),
        ("---\n---\n".into(), &["its front matter is not `key: value` lines"]),
        ("# A".into(), &["it has no front matter"]),
    ] {
        assert_eq!(causes("a", &content), wanted, "{content}");
        assert_eq!(causes("a", format!("\u{feff}{}", content.replace('\n', "\r\n"))), wanted, "{content}");
    }
    assert!(causes("a", text("a", "Use when: asked"))[0].starts_with("line 3: not valid YAML"));
}

#[test]
fn a_name_matches_its_folder_however_its_accents_are_stored() {
    assert_eq!(causes("cafe\u{301}", text("café", "d")), [""; 0]);
}

#[test]
fn a_collection_gets_a_verdict_for_each_skill_and_no_skill_is_a_fault() {
    let disk = Disk::new();
    disk.skill("s/group/a");
    disk.write("s/b/Skill.md", text("b", "d"));
    disk.link("s/c", "nowhere");
    disk.write("empty/README.md", "");
    let counts = |folder| check(&disk.at(folder)).into_iter().map(|it| (it.path.into(), it.faults.len())).collect();
    let wanted = [("s/b/Skill.md", 1), ("s/c", 1), ("s/group/a/SKILL.md", 0), ("empty", 1), ("missing", 1)];
    let counts: [Vec<(PathBuf, usize)>; 3] = ["s", "empty", "missing"].map(counts);
    assert_eq!(counts.concat(), wanted.map(|(path, faults)| (disk.at(path), faults)));
}
