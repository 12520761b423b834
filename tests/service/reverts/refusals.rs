//! The steps that cannot be taken back.

use super::{checkpoints, revert, run_steps};
use crate::support::*;

#[test]
fn a_conflict_names_its_files_and_changes_nothing() {
    let mut site = Site::new();
    let (server, [first, second]) =
        run_steps(&mut site, ["sed -i s/one/1/ a; echo x | tee b c", "sed -i s/1/uno/ a; echo y >> b"]);
    let detail = revert(&server, &first).assert_problem(409, "conflict");
    assert_contains(&detail, "/workspace/a (both sides changed the same lines");
    assert_contains(&detail, "/workspace/b (one side changed it, and the other deleted it)");
    assert_eq!((server.file("c").status, checkpoints(&server, "revert").len()), (200, 0));

    revert(&server, &second).json();
    assert_eq!(revert(&server, &first).json()["paths"], json!(["/workspace/a", "/workspace/b", "/workspace/c"]));
}

#[test]
fn a_step_without_changes_and_an_abandoned_one_are_refused() {
    let mut site = Site::new();
    let (server, [listing, touch, write]) = run_steps(&mut site, ["ls", "touch -d 2020-01-01 a", "touch b"]);
    let refusal = |checkpoint: &Value| revert(&server, checkpoint).assert_problem(422, "invalid_request");
    for step in [&listing, &touch, &checkpoints(&server, "empty")[0]["id"], &checkpoints(&server, "end")[0]["id"]] {
        assert_contains(&refusal(step), "changed no files");
    }
    revert(&server, &json!("ffff")).assert_problem(404, "not_found");
    let rewound = server.post("/threads/main/rewind", json!({"checkpoint_id": touch})).json();
    assert_contains(&refusal(&write), "abandoned by a rewind");
    assert_contains(&refusal(&rewound["checkpoint_id"]), "is a rewind");
}

#[test]
fn a_seed_is_no_step_and_a_host_folder_stays() {
    let mut site = Site::new();
    site.write("source/seeded", "x");
    let mounts = json!({"/host": {"dir": site.folder("host"), "writable": true}});
    site.agent(json!({"workspace": {"from": site.path("source")}, "mounts": mounts}));
    let (server, [both, host]) = run_steps(&mut site, ["touch b /host/b", "touch /host/c"]);
    assert_contains(&revert(&server, &host).assert_problem(422, "invalid_request"), "host and store mounts");
    assert_fields(&revert(&server, &both).json(), json!({"paths": ["/workspace/b"], "unchanged_mounts": ["/host"]}));
    assert_eq!(revert(&server, &checkpoints(&server, "input")[0]["id"]).json()["paths"], json!(["/workspace/a"]));
    assert_eq!((server.file("seeded").status, site.path("host/b").exists()), (200, true));
}

#[test]
fn a_paused_thread_is_busy_and_the_quota_holds() {
    let mut site = Site::new();
    let server = site.env("HOLDFAST_QUOTA_BYTES", "1000").replies([write_file("c", "x")]).start();
    server.post("/threads", json!({"id": THREAD})).json();
    server.put("/threads/main/files/workspace/a", vec![b'a'; 800]).text();
    server.delete("/threads/main/files/workspace/a").text();
    server.put("/threads/main/files/workspace/b", vec![b'b'; 800]).text();
    let deletion = &checkpoints(&server, "upload")[1]["id"];
    assert_contains(&revert(&server, deletion).assert_problem(413, "too_large"), "quota");
    server.run("Go.");
    revert(&server, deletion).assert_problem(409, "thread_busy");
}

#[test]
fn calls_that_overlapped_are_not_taken_for_each_other() {
    let task = |what: &str| call("task", json!({"description": what, "subagent_type": "general-purpose"}));
    let mut site = Site::new();
    site.auto_approve().script(json!([
        {"when": "Go", "replies": [together([task("Slow."), task("Quick.")]), say("Done.")]},
        {"when": "Slow", "replies": [held_command("touch slow", "touch slower"), say("Done.")]},
        {"when": "Quick", "replies": [execute("until [ -e slow ]; do sleep 0.02; done; touch quick"), say("Done.")]},
    ]));
    let server = site.start();
    let execution = server.begin("Go.");
    server.watch(&execution).until("tool_call_completed");
    server.put("/threads/main/files/workspace/go", "").text();
    server.settle(&execution);

    let commands: Vec<_> =
        checkpoints(&server, "result").into_iter().filter(|step| step["tool"] == "execute").collect();
    let [quick, slow] =
        [0, 1].map(|index| revert(&server, &commands[index]["id"]).assert_problem(422, "invalid_request"));
    assert_contains(&quick, &format!("ran beside the call {} of execute", text(&commands[1]["tool_call_id"])));
    assert_contains(&slow, "ran beside another subagent's call");
    assert_eq!(revert(&server, &checkpoints(&server, "upload")[0]["id"]).json()["paths"], json!(["/workspace/go"]));
}
