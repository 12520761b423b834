//! Hides what varies from one run to the next, so that two texts can be compared.

use std::sync::LazyLock;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use regex::bytes::Regex;

use super::format::Recording;
use crate::expectation::{compile_pattern, text_diff};

/// Stands where a secret was removed. It matches any text within its line.
pub(super) const SECRET: &str = "[secret]";

/// What differs because a replay is another thread on another machine. Each pattern has its replacement.
const PLACE_MASKS: &[(&str, &str)] = &[
    (r#"/[^\s"':]*/\.sessions/[^/\s]+/files/([\w-]+)"#, "/$1"),
    (r#"/[^\s"':]*/holdfast-\d+/[0-9a-f]{16}/tmp\b"#, "/tmp"),
    (r"(/holdfast/skills/[a-z0-9-]+)-[0-9a-f]{8}\b", "$1"),
    (r"/api/v1/threads/[^/\s]+/files", "/api/v1/threads/<id>/files"),
    (r"(There is no tool named .*?\.)( .*)? The tools are: .*", "$1"),
];

const BUILT_IN_MASKS: &[(&str, &str)] = &[
    (r"(?i)\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "<uuid>"),
    (r"\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d([.,]\d+)?)?(Z| ?[+-]\d\d:?\d\d)?", "<time>"),
    (
        r"\b((Mon|Tue|Wed|Thu|Fri|Sat|Sun),? +)?(\d\d? )?(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) +\d{1,4} \d\d:\d\d(:\d\d)?(( [A-Z]{3,4})? \d{4}\b)?",
        "<time>",
    ),
    (r"\b\d\d:\d\d:\d\d([.,]\d+)?\b", "<time>"),
    // Seconds since 1970, up to nanoseconds, from 2020 to 2036.
    (r"\b(1[6-9]|20)\d{8}(\d{3}){0,3}(\.\d+)?\b", "<time>"),
    (r"\b(\d+m ?)?\d+\.\d+ ?(ns|us|µs|ms|s|secs?|seconds)\b", "<duration>"),
    (r"(\b(?:in|took|after) |\()\d+ ?(ns|us|µs|ms|s|secs?|seconds?)\b", "$1<duration>"),
    (r"(duration_ms:?) [\d.]+", "$1 <duration>"),
    (r"/tmp/(\.?tmp[\w.-]{6,}|pytest-of-[\w-]+/pytest-\d+|go-build\d+)", "/tmp/<temporary>"),
    (r"^(\[[\w/.-]+( \(root-commit\))?) [0-9a-f]{7,12}\]", "$1 <commit>]"),
];

type MaskList = Vec<(Regex, &'static str)>;

fn compile(masks: &[(&str, &'static str)]) -> MaskList {
    let compiled = |pattern| compile_pattern(pattern).expect("the patterns are constants");
    masks.iter().map(|(pattern, replacement)| (compiled(pattern), *replacement)).collect()
}

/// The masks and the ignored files of one test.
pub struct Masks {
    patterns: MaskList,
    ignored_files: GlobSet,
}

impl Masks {
    pub fn of(test: &Recording) -> Result<Self, String> {
        static OF_PLACE: LazyLock<MaskList> = LazyLock::new(|| compile(PLACE_MASKS));
        static BUILT_IN: LazyLock<MaskList> = LazyLock::new(|| compile(BUILT_IN_MASKS));
        let mut patterns = OF_PLACE.clone();
        for pattern in &test.masks {
            patterns.push((compile_pattern(pattern).map_err(|why| format!("masks: {why}"))?, "<masked>"));
        }
        if test.built_in_masks != Some(false) {
            patterns.extend(BUILT_IN.iter().cloned());
        }
        let mut globs = GlobSetBuilder::new();
        for glob in &test.ignore_files {
            let glob = glob.strip_prefix("/workspace/").unwrap_or(glob).trim_end_matches('/');
            let start = if glob.contains('/') { "" } else { "**/" };
            for pattern in [format!("{start}{glob}"), format!("{start}{glob}/**")] {
                let built = GlobBuilder::new(&pattern).literal_separator(true).build();
                globs.add(built.map_err(|error| format!("ignore_files: {error}"))?);
            }
        }
        Ok(Self { patterns, ignored_files: globs.build().map_err(|error| format!("ignore_files: {error}"))? })
    }

    pub(super) fn ignores(&self, path: &str) -> bool {
        self.ignored_files.is_match(path.strip_prefix("/workspace/").unwrap_or(path))
    }

    pub(super) fn apply(&self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        for (pattern, replacement) in &self.patterns {
            bytes = pattern.replace_all(&bytes, replacement.as_bytes()).into_owned();
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Returns a diff, unless the texts are equal once they are masked.
    pub(super) fn difference(&self, expected: &str, found: &str) -> Option<String> {
        if expected == found {
            return None;
        }
        let expected = self.apply(expected);
        let found = self.apply(found);
        let is_equal = expected.split('\n').count() == found.split('\n').count()
            && expected.split('\n').zip(found.split('\n')).all(|(expected, found)| line_matches(expected, found));
        (!is_equal).then(|| text_diff(&expected, &found))
    }
}

fn line_matches(expected: &str, found: &str) -> bool {
    if !expected.contains(SECRET) {
        return expected == found;
    }
    let parts = Vec::from_iter(expected.split(SECRET).map(regex::escape));
    compile_pattern(&format!("^{}$", parts.join(".*"))).is_ok_and(|pattern| pattern.is_match(found.as_bytes()))
}
