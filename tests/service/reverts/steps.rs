//! What a revert takes back, and what follows from it.

use super::{LINES, checkpoints, revert, run_steps};
use crate::support::*;

on_each_database!(
    one_step_goes_and_later_ones_stay,
    uploads_archives_and_an_inputs_files_are_steps_too,
    the_model_is_told_once_and_processes_are_lost,
    a_racing_upload_is_never_lost,
);

fn one_step_goes_and_later_ones_stay(mut site: Site) {
    let commands = ["ls", "sed -i s/one/WRONG/ a; mkdir -p d/e; touch d/junk", "echo RIGHT >> a"];
    let (server, [_, wrong, _]) = run_steps(&mut site, commands);
    let listed = checkpoints(&server, "result");
    assert_eq!(column(&listed, "tool"), ["execute"; 3]);
    assert_eq!(column(&listed, "changed_files"), [false, true, true]);

    let answer = revert(&server, &wrong).json();
    let made = column(&checkpoints(&server, "revert"), "id");
    let paths = ["/workspace/a", "/workspace/d/e/", "/workspace/d/junk"];
    assert_eq!(answer, json!({"checkpoint_id": made[0], "paths": paths}));
    assert_eq!(revert(&server, &wrong).json(), json!({"checkpoint_id": made[0], "paths": []}));
    let patch = server.get("/threads/main/patch");
    assert!(patch.text().contains("+RIGHT") && !patch.text().contains("WRONG"), "{}", patch.text());
    let on_disk = results(&server.history(&server.run("Look.")));
    assert!(text(&on_disk[0]["content"]).starts_with(&format!("{LINES}RIGHT\na\n")), "{on_disk:?}");

    server.post("/threads/main/fork", json!({"id": "copy"})).json();
    assert_eq!(revert(&server, &made[0]).json()["paths"], json!(paths));
    assert_eq!(server.file("a").text(), LINES.replace("one", "WRONG") + "RIGHT\n");
    assert_eq!(revert(&server, &wrong).json()["paths"], json!(paths));
    server.delete("/threads/main").text();
    assert_eq!(server.get("/threads/copy/files/workspace/a").text(), format!("{LINES}RIGHT\n"));
}

#[test]
fn a_second_revert_leaves_alone_a_later_step_that_made_the_same_change() {
    let mut site = Site::new();
    let (server, [first]) = run_steps(&mut site, ["printf x > b"]);
    revert(&server, &first).json();
    server.put("/threads/main/files/workspace/b", "x").text();
    assert_eq!(revert(&server, &first).json()["paths"], json!([]));
    assert_eq!(server.file("b").text(), "x");
}

#[test]
fn ignored_paths_go_back_whole_or_stay() {
    let mut site = Site::new();
    let (server, [_, step, _]) = run_steps(
        &mut site,
        [
            "git init -q . && echo .env > .gitignore && git add . && git commit -qm first",
            "echo B > b && git add b && git commit -qm second && mkdir __pycache__ node_modules && \
             printf '\\0a' > __pycache__/m && touch node_modules/m .env /tmp/note",
            "printf '\\0b' > __pycache__/m && echo C > c && git add c && git commit -qm third",
        ],
    );
    let head = server.file(".git/logs/HEAD").body;
    let expected = json!({
        "paths": ["/tmp/note", "/workspace/.env", "/workspace/b", "/workspace/node_modules/"],
        "skipped_paths": ["/workspace/.git/", "/workspace/__pycache__/"],
    });
    assert_fields(&revert(&server, &step).json(), expected);
    assert_eq!(server.file(".git/logs/HEAD").body, head);
    assert_eq!(["b", "c", "node_modules"].map(|name| server.file(name).status), [404, 200, 404]);
}

fn uploads_archives_and_an_inputs_files_are_steps_too(mut site: Site) {
    let (server, _) = run_steps(&mut site, ["echo B > b"]);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_path_with_name(site.write("packed", "x"), "unpacked").unwrap();
    let unpacked = server.put("/threads/main/archive", archive.into_inner().unwrap()).json();
    server.delete("/threads/main/files/workspace/b").text();

    revert(&server, &checkpoints(&server, "upload")[1]["id"]).json();
    assert_eq!(revert(&server, &unpacked["checkpoint_id"]).json()["paths"], json!(["/workspace/unpacked"]));
    assert_eq!(column(&server.items("/threads/main/diff"), "path"), ["/workspace/b"]);
    assert_eq!(revert(&server, &checkpoints(&server, "input")[0]["id"]).json()["paths"], json!(["/workspace/a"]));
    assert_eq!(column(&server.items("/threads/main/files/workspace"), "path"), ["/workspace/b"]);
}

fn the_model_is_told_once_and_processes_are_lost(mut site: Site) {
    let model = Model::new();
    let server = site.auto_approve().model(&model).start();
    let execution = server.begin("Go.");
    model.request().call("write_file", json!({"file_path": "b", "content": "x"}));
    model.request().call("execute", json!({"command": "echo up; sleep 600", "background": true}));
    model.request().say("Done.");
    server.settle(&execution);
    revert(&server, &checkpoints(&server, "result")[0]["id"]).json();
    assert_eq!(column(&server.items("/threads/main/processes"), "status"), ["lost"]);

    server.begin("Go on.");
    model.request().call("ls", json!({"path": "/workspace"}));
    let told = model.request().reminders().join("\n");
    assert_eq!(told.matches("taken back the file changes of one earlier call of \"write_file\"").count(), 1, "{told}");
    assert_contains(&told, "- \"/workspace/b\"");
    assert_contains(&told, "was lost, because the user took back");
}

fn a_racing_upload_is_never_lost(mut site: Site) {
    let (server, [step]) = run_steps(&mut site, ["touch b"]);
    let statuses = race(6, |number| match number {
        0 | 1 => revert(&server, &step).status,
        _ => server.put(&format!("/threads/main/files/workspace/{number}"), "x").status,
    });
    assert_eq!(statuses, [200, 200, 201, 201, 201, 201]);
    assert_eq!(["2", "3", "4", "5", "b"].map(|name| server.file(name).status), [200, 200, 200, 200, 404]);
    assert_eq!(checkpoints(&server, "revert").len(), 1);
}
