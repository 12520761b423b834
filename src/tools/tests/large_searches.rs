//! Searches that are large enough to use several threads, which must find what one thread would.

use super::*;

const FOLDERS: usize = 30;
const FILES_PER_FOLDER: usize = 40;

/// Returns a tree and its files that hold `hit` twice, in the order of a walk. Some of the files are streamed, and each
/// folder has an ignored file and an ignored folder, which sort last.
fn large_tree(rules: &[&str]) -> (SandboxFixture, Vec<String>) {
    let fixture = SandboxFixture::with_rules(rules);
    let mut random = fastrand::Rng::with_seed(1);
    let mut hits = Vec::new();
    for folder in 0..FOLDERS {
        for file in 0..FILES_PER_FOLDER {
            let name = format!("d{folder:02}/{}f{file:02}", if file < 5 { "deep/" } else { "" });
            let padding = "-".repeat(if random.u8(..100) == 0 { 300_000 } else { 10 });
            let word = if random.u8(..5) == 0 { "hit" } else { "miss" };
            fixture.put(&format!("work/{name}"), format!("{word}\n{padding}\n{word}\n"));
            hits.extend((word == "hit").then(|| format!("/workspace/{name}")));
        }
        fixture.put(&format!("work/d{folder:02}/.gitignore"), "z*\n");
        fixture.put(&format!("work/d{folder:02}/z.log"), "hit\n");
        fixture.put(&format!("work/d{folder:02}/zz/built"), "hit\n");
    }
    (fixture, hits)
}

/// Splits an output into its results and its notes.
fn results_and_notes(output: &str) -> (Vec<&str>, Vec<&str>) {
    output.lines().partition(|line| !line.starts_with('['))
}

#[test]
fn every_mode_gives_its_results_in_the_order_of_names() {
    let (fixture, hits) = large_tree(&[]);
    let counts = hits.iter().map(|path| format!("{path}:2")).collect();
    let lines = hits.iter().flat_map(|path| [format!("{path}:1:hit"), format!("{path}:3:hit")]).collect();
    for (mode, expected) in [("count", counts), ("content", lines), ("files_with_matches", hits)] {
        let output = run_ok(&fixture, "grep", json!({"pattern": "hit", "output_mode": mode}));
        let (results, notes) = results_and_notes(&output);
        assert_eq!(results, expected, "{mode}");
        assert_eq!(notes.len(), 1);
        assert!(notes[0].contains("30 folders (d00/zz, d01/zz, d02/zz, d03/zz, d04/zz, …) and 30 files"), "{notes:?}");
    }
    let output = run_ok(&fixture, "glob", json!({"pattern": "f07"}));
    let expected: Vec<_> = (0..FOLDERS).map(|folder| format!("/workspace/d{folder:02}/f07")).collect();
    assert_eq!(results_and_notes(&output).0, expected);
}

#[test]
fn a_search_that_is_cut_says_nothing_of_what_comes_after_the_cut() {
    let (fixture, hits) = large_tree(&[]);
    let limit = hits.iter().position(|path| path.starts_with("/workspace/d20/")).unwrap();
    let output = run_ok(&fixture, "grep", json!({"pattern": "hit", "max_count": limit}));
    let (results, notes) = results_and_notes(&output);
    assert_eq!(results, hits[..limit]);
    assert!(notes[0].contains("20 folders") && notes[0].contains("and 20 files"), "{notes:?}");
    assert_eq!(notes[1..], [format!("[Cut after {limit} results; there are more. Narrow the search.]")]);
}

#[test]
fn rules_hide_and_stop_at_the_same_places_as_in_a_small_search() {
    let rules = ["allow r /workspace/d10/deep/**", "deny r /workspace/d10/**", "interrupt r /workspace/d25/**"];
    let (fixture, mut hits) = large_tree(&rules);
    hits.retain(|path| path.as_str() < "/workspace/d25" && !path.starts_with("/workspace/d10/f"));
    let output = run(&fixture, "grep", json!({"pattern": "hit"}));
    assert_eq!(output.error.map(|error| error.code), Some(PolicyDenied));
    assert_eq!(results_and_notes(&join_text_blocks(&output.content)).0, hits);
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_whose_name_is_not_utf8_is_searched() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    let fixture = SandboxFixture::new();
    let folder = fixture.host("work").join(OsStr::from_bytes(b"d\xff"));
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join(OsStr::from_bytes(b"f\xfe")), "hit\n").unwrap();
    assert_eq!(run_ok(&fixture, "grep", json!({"pattern": "hit"})), "/workspace/d\u{fffd}/f\u{fffd}");
}
