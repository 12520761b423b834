//! The source has the shape that `docs/architecture.md` gives it. Unit tests may import anything.

mod source;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use self::source::{Dependency, Source};

/// The modules that are outside the engine, and that translate for its users.
const TRANSLATORS: [&str; 4] = ["cli", "library", "export", "api"];
/// The modules that a translator reaches only through commands and queries.
const BEHIND_THE_ENGINE: [&str; 10] =
    ["db", "secrets", "files", "core::journal", "core::machine", "tools", "model", "mcp", "remote", "sandbox"];
const ENGINE_BOUNDARY: [&str; 4] = ["engine::handle", "engine::commands", "engine::queries", "engine::events::watch"];
/// The parts that a node makes for its engine, and shares with its jobs.
const SHARED_WITH_JOBS: [&str; 2] = ["engine::outbox", "engine::scheduler::clock"];
/// The enums that grow with each new kind of journal entry.
const JOURNAL_ENUMS: [&str; 3] = ["JournalFact", "JournalFactKind", "ConversationChange"];
/// The dependencies that do not wait, tell the time or draw random numbers.
const PURE_CRATES: [&str; 4] = ["serde", "serde_json", "strum", "thiserror"];
/// These are impure within a path, as in `fs::read` or `Timestamp::now`.
const IMPURE_SEGMENTS: [&str; 8] = ["fs", "io", "net", "env", "process", "thread", "now", "random"];
const IMPURE_NAMES: [&str; 3] = ["Instant", "SystemTime", "new_id"];

#[test]
fn each_module_imports_only_those_after_it_in_the_table() {
    let page = include_str!("../../../docs/architecture.md");
    let table = page.split("\n## ").find(|section| section.starts_with("Modules")).unwrap();
    let rows = table.lines().skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let cells = rows.filter_map(|row| row.strip_prefix("| ")?.split(" | ").next());
    let layers: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let layer_of = |module: &str| layers.iter().position(|layer| is_within(module, &[layer]));

    let source = source();
    let modules: Vec<_> = source.modules().map(|(name, _)| name).collect();
    // A module such as `engine` may be listed by its children.
    let is_listed = |module: &str| layer_of(module).is_some() || layers.iter().any(|it| is_within(it, &[module]));
    assert_none(
        modules.iter().filter(|module| !is_listed(module)).map(|module| format!("{module} is not in the table")),
    );
    let is_real = |layer: &str| modules.iter().any(|module| module == layer);
    assert_none(layers.iter().filter(|layer| !is_real(layer)).map(|layer| format!("{layer} does not exist")));
    assert_no_dependency(&source, |it| layer_of(&it.definer) < layer_of(&it.user));
}

#[test]
fn commands_and_queries_are_the_only_way_into_the_engine() {
    let source = source();
    let is_engine_internal = |module: &str| is_within(module, &["engine"]) && !is_within(module, &ENGINE_BOUNDARY);
    assert_no_dependency(&source, |it| {
        is_within(&it.user, &TRANSLATORS)
            && (is_within(&it.definer, &BEHIND_THE_ENGINE) || is_engine_internal(&it.definer))
    });
    assert_no_dependency(&source, |it| {
        is_within(&it.user, &["jobs"]) && is_engine_internal(&it.definer) && !is_within(&it.definer, &SHARED_WITH_JOBS)
    });
}

#[test]
fn no_files_import_each_other_in_a_cycle() {
    let dependencies = source().dependencies();
    let graph = DiGraphMap::<_, ()>::from_edges(dependencies.iter().map(|it| (it.user.as_str(), it.definer.as_str())));
    assert_none(tarjan_scc(&graph).into_iter().filter(|files| files.len() > 1).map(|files| files.join(", ")));
}

#[test]
fn the_machine_has_no_io_clock_or_randomness() {
    let manifest: toml::Table = include_str!("../../../Cargo.toml").parse().unwrap();
    let crates: Vec<_> = manifest["dependencies"].as_table().unwrap().keys().map(|it| it.replace('-', "_")).collect();
    let is_impure_crate = |name: &String| crates.contains(name) && !PURE_CRATES.contains(&name.as_str());
    let is_impure = |path: &&Vec<String>| {
        path.iter().any(|name| IMPURE_NAMES.contains(&name.as_str()))
            || (path.len() > 1
                && (is_impure_crate(&path[0]) || path.iter().any(|it| IMPURE_SEGMENTS.contains(&it.as_str()))))
    };

    let source = source();
    let machine: Vec<_> = source.modules().filter(|(name, _)| is_within(name, &["core::machine"])).collect();
    assert!(!machine.is_empty());
    for (name, module) in machine {
        assert!(!module.is_async, "{name} waits");
        assert_none(module.paths.iter().filter(is_impure).map(|path| format!("{name} uses {}", path.join("::"))));
    }
    let allowed = ["core::machine", "core::journal", "core::protocol"];
    assert_no_dependency(&source, |it| is_within(&it.user, &["core::machine"]) && !is_within(&it.definer, &allowed));
}

/// A `match` that picks out one or two kinds of entry is no reader of the whole journal, and may ignore the rest.
#[test]
fn a_new_kind_of_entry_fails_to_compile_until_each_reader_handles_it() {
    let source = source();
    let mut enums_found = BTreeSet::new();
    let mut faults = Vec::new();
    for (name, module) in source.modules() {
        for found in &module.matches {
            let owners = found.variants.iter().map(|(owner, _)| owner.as_str());
            let owners: Vec<_> = owners.filter(|owner| JOURNAL_ENUMS.contains(owner)).collect();
            if owners.len() > 2 && found.has_wildcard_arm {
                faults.push(format!("the match on line {} of {name} has a `_` arm", found.line));
            }
            enums_found.extend(owners);
        }
    }
    assert_none(faults);
    assert!(enums_found.contains(JOURNAL_ENUMS[0]), "the entries' enum has another name now");
}

#[test]
fn no_line_binds_several_values_through_a_tuple() {
    let source = source();
    let faulty = source.modules().filter(|(_, module)| !module.packed_bindings.is_empty());
    assert_none(faulty.map(|(name, module)| format!("{name}, lines {:?}", module.packed_bindings)));
}

#[test]
fn a_name_is_traced_to_its_definition_however_it_is_imported() {
    let root = tempfile::tempdir().unwrap();
    let files = [
        ("lib.rs", "mod user; mod front; mod hidden; pub use front::Renamed as AtRoot;"),
        ("hidden.rs", "pub struct A; pub struct B; pub fn c() {} pub struct D; pub struct E; pub struct OnlyInTests;"),
        ("front.rs", "pub use crate::hidden::{self as inner, A, B as Renamed, c, D};"),
        (
            "user.rs",
            "use crate::{front::{self, A}, AtRoot};
             fn f() { println!(\"{:?}\", super::front::c()); let _ = front::D; let _ = front::inner::E; }
             #[cfg(test)] mod tests { use crate::hidden::OnlyInTests; }",
        ),
    ];
    for (name, code) in files {
        fs::write(root.path().join(name), code).unwrap();
    }
    let expected = ["A", "B", "D", "E", "c"].map(|item| Dependency {
        user: "user".into(),
        item: item.into(),
        definer: "hidden".into(),
    });
    assert_eq!(Source::read(root.path()).dependencies(), expected.into());
}

fn source() -> Source {
    Source::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

/// Whether the module is one of those named, or lies below one.
fn is_within(module: &str, parents: &[&str]) -> bool {
    parents
        .iter()
        .any(|parent| module.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with("::")))
}

#[track_caller]
fn assert_no_dependency(source: &Source, is_forbidden: impl Fn(&Dependency) -> bool) {
    let forbidden = source.dependencies().into_iter().filter(is_forbidden);
    assert_none(forbidden.map(|it| format!("{} uses {}::{}", it.user, it.definer, it.item)));
}

#[track_caller]
fn assert_none(faults: impl IntoIterator<Item = String>) {
    let faults: Vec<_> = faults.into_iter().collect();
    assert!(faults.is_empty(), "{faults:#?}");
}
