//! The skills that are uploaded with a stored agent.

use std::fs;

use super::{put, run, start};
use crate::support::*;

on_each_database!(they_are_versioned_read_only_and_on_every_node_after_a_lost_disk);

const FOLDER: &str = "/holdfast/skills/uploaded/pdf";

fn skill(body: &str) -> Value {
    let text = format!("\u{feff}---\r\nname: pdf\r\ndescription: Reads a PDF.\r\n---\r\n{body}\r\n");
    let files = json!({"SKILL.md": text, "empty": "", "bin/run": format!("#!/bin/sh\necho {body}\n"), "logo": {"base64": "AP8="}});
    json!({"name": "pdf", "files": files})
}

fn they_are_versioned_read_only_and_on_every_node_after_a_lost_disk(mut site: Site) {
    let skill_file = format!("{FOLDER}/SKILL.md");
    site.auto_approve().replies([read_file(&skill_file), write_file(&skill_file, "x"), say("Done.")]);
    let first = site.start();
    let database = site.variable("HOLDFAST_DATABASE").unwrap_or("sqlite://data/holdfast.db");
    let second = site.serve(&["--agent", "agent", "--data-dir", "other-data", "--database", database]).unwrap();
    put(&first, "poet", json!({"skills": [skill("ONE")]})).json();
    put(&first, "poet", json!({"skills": [skill("TWO")]})).json();
    let assert_reads = |version: i64, body: &str| {
        let results = results(&second.history(&run(&second, json!({"agent_version": version}))));
        assert_contains(text(&results[0]["content"]), body);
        assert_contains(text(&results[1]["content"]), "read-only");
    };
    assert_reads(1, "ONE");
    assert_reads(2, "TWO");
    fs::remove_dir_all(site.path("other-data/uploaded-skills")).unwrap();
    assert_reads(2, "TWO");

    let skills = second.get("/agents/poet/skills").json();
    assert_fields(&skills["items"][0], json!({"name": "pdf", "path": skill_file, "source": "uploaded"}));
    assert_eq!(skills["warnings"], json!([]));
    assert_eq!(second.get(&format!("/threads/{THREAD}/files{FOLDER}/logo")).body, [0, 255][..]);

    // A version's definition can be put again as it is, and its skills are stored once.
    let old = first.items("/agents/poet/versions")[1]["definition"].clone();
    assert_eq!(put(&second, "poet", old).json()["version"], 3);
    assert_eq!(put(&second, "poet", json!({"skills": [skill("ONE")]})).json()["version"], 3);
    assert_eq!(site.rows("skill_files"), 8);
    for file in site.files_holding("other-data/uploaded-skills", "TWO") {
        fs::write(file, "Damaged.").unwrap();
    }
    assert_eq!(put(&first, "poet", json!({"skills": [skill("TWO")]})).json()["version"], 4);
    assert_reads(4, "TWO");
}

#[test]
fn a_bad_skill_is_refused_and_leaves_nothing() {
    let site = Site::new();
    let server = site.start();
    let with_file = |path: &str, content: Value| {
        let mut skill = skill("ONE");
        skill["files"][path] = content;
        json!([skill])
    };
    let bad_paths = ["../x", "/x", "a//b", "a/./b", "a\\b", "a\0", "", &"a".repeat(256)];
    let bad_paths = bad_paths.map(|path| (with_file(path, json!("")), "is not a path within the skill"));
    for (skills, cause) in bad_paths.into_iter().chain([
        (with_file("bin", json!("")), "both a file and a folder"),
        (with_file("LOGO", json!("")), "only in case"),
        (with_file("logo", json!({"base64": "!"})), "not base64"),
        (with_file("SKILL.md", json!("# No front matter")), "SKILL.md: it has no front matter"),
        (with_file("SKILL.md", json!("---\nname: pdf\n---\n")), "it has no `description`"),
        (json!([{"name": "pdf", "files": {"a": ""}}]), "there is no SKILL.md"),
        (json!([{"name": "..", "files": skill("ONE")["files"]}]), "skills[0].name"),
        (json!([skill("ONE"), skill("TWO")]), "two skills are called `pdf`"),
        (json!([{"name": "pdf", "digest": "0".repeat(64)}]), "is unknown"),
    ]) {
        assert_contains(&put(&server, "poet", json!({"skills": skills})).assert_problem(422, "invalid_request"), cause);
    }
    let mut many = skill("ONE");
    (0..5000).for_each(|number| many["files"][number.to_string()] = json!(""));
    assert_contains(&put(&server, "poet", json!({"skills": [many]})).assert_problem(413, "too_large"), "5000 files");
    assert_eq!((site.rows("skill_files"), site.path("data/uploaded-skills").exists()), (0, false));
}

#[test]
fn a_subagent_and_setup_run_the_scripts_of_their_own_version() {
    if !shell_works("bubblewrap") {
        return;
    }
    let model = Model::new();
    let mut site = Site::new();
    let server = site.auto_approve().model(&model).agent(json!({"setup": format!("{FOLDER}/bin/run > made")})).start();
    let subagent = json!({"name": "own", "description": "d", "skills": [skill("CHILD")]});
    for body in ["ONE", "TWO"] {
        put(&server, "poet", json!({"skills": [skill(body)], "subagents": [subagent]})).json();
        let execution = start(&server, json!({"thread_id": body})).json();
        model.request().call("task", json!({"description": "Child.", "subagent_type": "own"}));
        model.request().call("execute", json!({"command": format!("cat made; {FOLDER}/bin/run")}));
        let request = model.request();
        assert_contains(request.transcript().last().unwrap(), &format!("{body}\nCHILD"));
        server.cancel(&execution);
    }
}
