//! What each release stored opens whole, and its flags and routes are still there. `tests/releases/record.py` made the
//! archives, each with its release's binary.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use flate2::read::GzDecoder;

use crate::support::*;

#[test]
fn every_release_opens_on_sqlite() {
    for_each_release("sqlite", || Some(Site::new()));
}

#[test]
fn every_release_opens_on_postgres() {
    for_each_release("postgres", Site::on_postgres);
}

/// A line may be added to the list, and none may ever go.
#[test]
fn the_flags_and_routes_are_those_listed() {
    let site = Site::new();
    let mut found = commands(&site, &[]);
    let document = site.start().get_root("/openapi.json").json();
    for (path, methods) in document["paths"].as_object().unwrap() {
        found.extend(methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    let listed: BTreeSet<_> = include_str!("../releases/surface.txt").lines().map(String::from).collect();
    let lines = |of: &BTreeSet<_>, but| of.difference(but).cloned().collect::<Vec<String>>().join("\n");
    assert!(listed.is_subset(&found), "these were released, and are gone:\n{}", lines(&listed, &found));
    assert!(found.is_subset(&listed), "add these to tests/releases/surface.txt:\n{}", lines(&found, &listed));
}

/// A command, its flags and the same of those below it, as its help has them.
fn commands(site: &Site, words: &[&str]) -> BTreeSet<String> {
    let (name, help) = ([&["holdfast"], words].concat().join(" "), site.holdfast(&[words, &["-h"]].concat()).exit());
    let listed = help.stdout.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|it| !it.is_empty());
    let flags = help.stdout.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
    let flags = flags.flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')));
    let mut found: BTreeSet<_> = flags.map(|flag| format!("{name} {}", flag.trim_end_matches(','))).collect();
    for below in listed.filter_map(|line| line.split_whitespace().next()).filter(|it| *it != "help") {
        found.extend(commands(site, &[words, &[below]].concat()));
    }
    found.insert(name);
    found
}

fn for_each_release(database: &str, new_site: impl Fn() -> Option<Site>) {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases")).unwrap();
    let archives: Vec<_> =
        files.map(|it| it.unwrap().path()).filter(|it| it.extension() == Some("gz".as_ref())).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let Some(site) = new_site().filter(|_| shell_works("auto")) else { return };
        println!("opening {}", archive.display());
        let answers = restore(&site, &archive, database);
        opens_and_goes_on(&site, &answers);
    }
}

/// Gives what the release answered, by path.
fn restore(site: &Site, archive: &Path, database: &str) -> Value {
    tar::Archive::new(GzDecoder::new(File::open(archive).unwrap())).unpack(site.path("")).unwrap();
    for folder in ["agent", "data"] {
        fs::remove_dir_all(site.path(folder)).unwrap();
        fs::rename(site.path(database).join(folder), site.path(folder)).unwrap();
    }
    if let Some(url) = site.variable("HOLDFAST_DATABASE") {
        let mut psql = Command::new("psql");
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"]).arg(site.path("postgres/dump.sql")).arg(url);
        assert!(psql.stdout(Stdio::null()).status().unwrap().success());
    }
    serde_json::from_str(&site.read(&format!("{database}/answers.json"))).unwrap()
}

fn opens_and_goes_on(site: &Site, answers: &Value) {
    let server = site.start();
    for (path, then) in answers.as_object().unwrap() {
        assert_eq!(&with_fields_of(then, server.get(&format!("/{path}")).json()), then, "{path}");
    }
    assert_eq!(server.file("plan.txt").text(), "draft \0 \u{1f9ea}");
    let runs = server.get_root("/langgraph/threads/main/runs").json();
    assert_eq!(column(list(&runs), "status"), ["success", "success"]);

    let paused = &answers["executions"]["items"][0];
    assert_eq!(server.resume(paused, &[approve()]).json()["output"], "Done.");
    assert_contains(text(&results(&server.history(paused)).last().unwrap()["content"]), "20000");
    assert_eq!(server.get("/store/items?namespace=notes&key=/a").json()["value"]["content"], "edited");
}

/// `now` without the fields that have been added since `then`.
fn with_fields_of(then: &Value, now: Value) -> Value {
    match now {
        Value::Object(fields) => (fields.into_iter())
            .filter_map(|(name, value)| Some((name.clone(), with_fields_of(then.get(&name)?, value))))
            .collect(),
        Value::Array(items) => items.into_iter().enumerate().map(|(at, it)| with_fields_of(&then[at], it)).collect(),
        other => other,
    }
}
