//! The source has the shape that `docs/architecture.md` gives it. Unit tests may import anything.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

const FACES: [&str; 4] = ["cli", "library", "grpc", "http"];
/// What a face reaches only through the runtime.
const INNER: [&str; 10] =
    ["worker", "telemetry", "machine", "db", "tools", "model", "mcp", "remote", "sandbox", "journal"];
/// The dependencies that neither wait, nor tell the time, nor draw lots.
const PURE_CRATES: [&str; 3] = ["serde", "serde_json", "thiserror"];
/// In a path, such as `fs::read` or `Timestamp::now`.
const IMPURE_SEGMENTS: [&str; 8] = ["fs", "io", "net", "env", "process", "thread", "now", "random"];
const IMPURE_WORDS: [&str; 5] = ["async", "await", "Instant", "SystemTime", "new_id"];

#[test]
fn each_module_imports_only_those_after_it_in_the_table() {
    let table = include_str!("../../docs/architecture.md").split("\n## ").find(|it| it.starts_with("Modules")).unwrap();
    let cells = table.lines().filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
    let order: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let sources = sources();
    let found: BTreeSet<_> = sources.iter().map(Source::module).collect();
    assert_eq!(found, order.iter().copied().collect(), "the modules are not those of the table");

    let place = |module: &str| order.iter().position(|it| *it == module);
    assert_none(&sources, Source::imports, |module, import| place(import) < place(module));
}

#[test]
fn faces_go_through_the_runtime() {
    assert_none(&sources(), Source::imports, |module, import| FACES.contains(&module) && INNER.contains(&import));
}

#[test]
fn the_machine_has_no_io_clock_or_randomness() {
    let manifest: toml::Table = include_str!("../../Cargo.toml").parse().unwrap();
    let crates: Vec<_> = manifest["dependencies"].as_table().unwrap().keys().map(|it| it.replace('-', "_")).collect();
    let sources: Vec<_> = sources().into_iter().filter(|it| it.module() == "machine").collect();
    assert!(!sources.is_empty());
    assert_none(&sources, Source::imports, |_, import| !["machine", "journal", "protocol"].contains(&import));
    let is_impure_crate = |name: &str| crates.iter().any(|it| it == name) && !PURE_CRATES.contains(&name);
    assert_none(&sources, Source::segments, |_, name| is_impure_crate(name) || IMPURE_SEGMENTS.contains(&name));
    assert_none(&sources, Source::words, |_, word| IMPURE_WORDS.contains(&word));
}

#[test]
fn an_import_is_found_however_it_is_spelt() {
    let code = "use crate::{a::{x, y}, b}; use super::own; use super::super::c::Z; fn f() { crate::d::g() }";
    assert_eq!(Source { path: "one/two.rs".into(), code: code.into() }.imports(), ["a", "b", "d", "c"]);
}

#[track_caller]
fn assert_none(sources: &[Source], names: fn(&Source) -> Vec<&str>, is_barred: impl Fn(&str, &str) -> bool) {
    let mut faults = BTreeSet::new();
    for source in sources {
        let barred = names(source).into_iter().filter(|name| is_barred(source.module(), name));
        faults.extend(barred.map(|name| format!("src/{} uses `{name}`", source.path)));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// A file below `src`, without its comments and its tests.
struct Source {
    path: String,
    code: String,
}

fn sources() -> Vec<Source> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut open = vec![root.clone()];
    let mut sources = Vec::new();
    while let Some(file) = open.pop() {
        let path = file.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        if file.file_stem() == Some("tests".as_ref()) || ["lib.rs", "main.rs", "fuzz"].contains(&path.as_str()) {
            continue;
        }
        if file.is_dir() {
            open.extend(fs::read_dir(file).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.ends_with(".rs") {
            let text = fs::read_to_string(file).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            sources.push(Source {
                path,
                code: lines.filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n"),
            });
        }
    }
    sources
}

fn is_gap(letter: char) -> bool {
    !letter.is_alphanumeric() && letter != '_'
}

impl Source {
    fn module(&self) -> &str {
        self.path.split(['/', '.']).next().unwrap()
    }

    fn words(&self) -> Vec<&str> {
        self.code.split(is_gap).collect()
    }

    /// Each word beside a `::`.
    fn segments(&self) -> Vec<&str> {
        self.code
            .split("::")
            .flat_map(|part| [part.split(is_gap).next(), part.rsplit(is_gap).next()])
            .flatten()
            .collect()
    }

    /// The names that it takes from the crate's root.
    fn imports(&self) -> Vec<&str> {
        let up_to_the_root = "super::".repeat(self.path.trim_end_matches("/mod.rs").split('/').count());
        let paths = self.code.split("crate::").skip(1).chain(self.code.split(&up_to_the_root).skip(1));
        paths
            .flat_map(members)
            .filter_map(|member| member.trim_start().split(is_gap).next())
            .filter(|it| !it.is_empty())
            .collect()
    }
}

/// Those of the `{group}` that `text` begins with, or else `text` itself.
fn members(text: &str) -> Vec<&str> {
    let Some(group) = text.strip_prefix('{') else { return vec![text] };
    let mut members = vec![group];
    let mut depth = 0;
    for (at, letter) in group.char_indices() {
        match letter {
            '{' => depth += 1,
            '}' if depth == 0 => break,
            '}' => depth -= 1,
            ',' if depth == 0 => members.push(&group[at + 1..]),
            _ => {}
        }
    }
    members
}
