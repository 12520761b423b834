//! `holdfast threads record`, `holdfast test`, and the `expect` of scripts.

mod review;

use std::fs;
use std::path::Path;

use crate::support::*;

on_each_database!(a_thread_with_decisions_and_uploads_replays_and_a_changed_tool_is_named);

/// Records [`THREAD`] as `tests/a.yaml`, and returns what the command printed.
#[track_caller]
fn record(site: &Site, server: &Server) -> String {
    let exit = site.holdfast(&["threads", "record", THREAD, "tests/a.yaml", "--server", &server.url]).exit();
    assert_eq!(exit.code, Some(0), "{exit:?}");
    exit.stdout
}

/// Runs the folder `tests`, and returns the report.
#[track_caller]
fn replay(site: &Site, flags: &[&str], code: i32) -> String {
    let exit = site.holdfast(&[&["test", "tests", "--agent", "agent"], flags].concat()).exit();
    assert_eq!(
        exit.code,
        Some(code),
        "{exit:?}\n{}",
        fs::read_to_string(site.path("tests/a.yaml")).unwrap_or_default()
    );
    exit.stdout
}

fn a_thread_with_decisions_and_uploads_replays_and_a_changed_tool_is_named(mut site: Site) {
    site.write("agent/count.sh", "wc -l < a; date; echo '<&>'\n");
    site.agent(json!({"tools": [{"name": "count", "description": "d", "command": ["sh", "count.sh"]}]}));
    site.script(json!([
        {"when": "first", "replies": [write_file("a", "one\r\ntwo\r\n"), execute("rm a"), say("Written.")]},
        {"when": "second", "replies": [call("count", json!({})), execute("cp big copy; mkdir __pycache__; head -c 9 /dev/urandom > __pycache__/a"), say("Counted.")]},
    ]));
    let server = site.start();
    let paused = server.resume(&server.run("first"), &[approve()]).json();
    server.resume(&paused, &[json!({"type": "reject", "message": "Keep it."})]);
    server.put(&format!("/threads/{THREAD}/files/workspace/big"), vec![0xff_u8; 20_000]);
    server.resume(&server.run("second"), &[approve()]);
    assert_contains(&record(&site, &server), "2 turns and 4 calls");
    assert_eq!(fs::read_dir(site.path("tests/a.files")).unwrap().count(), 1);
    replay(&site, &[], 0);

    site.write("agent/count.sh", "wc -c < a; date; echo '<&>'\n");
    let report = replay(&site, &["--junit", "report.xml"], 1);
    for part in ["turn 2, step 1, count", "-2\n", "+10\n"] {
        assert_contains(&report, part);
    }
    assert_contains(&site.read("report.xml"), "&lt;&amp;&gt;");
    site.write("tests/a.yaml", format!("\u{feff}masks: [mine]\n{}", site.read("tests/a.yaml")).replace('\n', "\r\n"));
    assert_contains(&replay(&site, &["--update"], 0), "updated");
    assert_contains(&site.read("tests/a.yaml"), "mine");
    replay(&site, &[], 0);

    site.agent(json!({"interrupt_on": {"count": true}}));
    assert_contains(&replay(&site, &[], 1), "now asks");
    site.agent(json!({"interrupt_on": {"write_file": false}}));
    assert_contains(&replay(&site, &[], 1), "no longer asks");
    site.agent(json!({"interrupt_on": {}, "tools": []}));
    assert_contains(&replay(&site, &[], 1), "the tool is gone");
}

#[test]
fn a_recording_holds_no_secret_and_still_replays() {
    let mut site = Site::new();
    site.env("NAMED", "plain-looking-value").auto_approve().agent(json!({"sandbox": {"env": ["NAMED"]}}));
    let token = format!("ghp_{}", "a1".repeat(18));
    site.replies([read_file(".env"), execute("echo $NAMED; cat .e*"), say("It is hunter2-x.")]);
    let server = site.start();
    let request = json!({"input": format!("Use {token}"), "thread_id": THREAD, "files": {".env": "DB=hunter2-x\n"}});
    server.settle(&server.post("/executions", request).json());
    let said = record(&site, &server);
    for removed in ["NAMED", ".env", "an access token"] {
        assert_contains(&said, removed);
    }
    for secret in ["plain-looking-value", "hunter2", token.as_str()] {
        assert_eq!(site.files_holding("tests", secret), Vec::<std::path::PathBuf>::new());
    }
    site.env("NAMED", "");
    replay(&site, &[], 0);
}

#[test]
fn a_replay_writes_only_to_a_copy_of_a_host_folder() {
    let mut site = Site::new();
    site.host_workspace().auto_approve().replies([execute("cat a; pwd; echo new > a"), say("Done.")]);
    site.write("workspace/a", "old\n");
    let server = site.start();
    server.run("Go.");
    record(&site, &server);
    site.write("workspace/a", "old\n");
    replay(&site, &[], 0);
    assert_eq!(site.read("workspace/a"), "old\n");
}

#[test]
fn the_host_paths_that_landlock_shows_are_masked() {
    if !shell_works("landlock") {
        return;
    }
    let mut site = Site::new();
    site.agent(json!({"sandbox": {"isolation": "landlock"}}));
    let server = site.auto_approve().replies([execute("pwd; mktemp"), say("Done.")]).start();
    server.run("Go.");
    record(&site, &server);
    replay(&site, &[], 0);
}

#[test]
fn an_mcp_call_is_answered_without_its_server() {
    if !Path::new("/usr/bin/python3").exists() {
        return environment::skip("python3 is not installed");
    }
    let mut site = Site::new();
    site.write("agent/server.py", include_str!("../support/mcp_server.py"));
    site.write("agent/go", "");
    site.agent(json!({"mcp_servers": {"m": {"command": ["sh", "-c", "touch started; python3 server.py"]}}}));
    let server = site.replies([call("m_hold", json!({})), say("Done.")]).start();
    server.resume(&server.run("Go."), &[approve()]);
    record(&site, &server);
    fs::remove_file(site.path("agent/started")).unwrap();
    replay(&site, &[], 0);
    assert!(!site.path("agent/started").exists());
    site.agent(json!({"mcp_servers": {}}));
    assert_contains(&replay(&site, &[], 1), "the tool is gone");
}

#[test]
fn overlapping_subagents_replay_in_the_order_of_the_test() {
    let site = Site::new();
    let task = |order: u32, word: &str, result: &str| {
        let command = format!("echo {word} >> log; cat log");
        let work = json!({"name": "execute", "args": {"command": command}, "order": order, "result": result});
        json!({
            "name": "task",
            "args": {"subagent_type": "general-purpose", "description": "Append."},
            "steps": [{"calls": [work]}, {"text": word}],
            "result": word,
        })
    };
    let calls = [task(2, "a", "b\na\n[Exit code 0]"), task(1, "b", "b\n[Exit code 0]")];
    let steps = json!([{"calls": calls, "files": {"log": "b\na\n"}}, {"text": "Done."}]);
    let test = json!({"version": 1, "auto_approve": true, "turns": [{"input": "Go.", "steps": steps}]});
    site.write("tests/a.yaml", test.to_string());
    replay(&site, &[], 0);
}

#[test]
fn steering_a_cancel_and_a_failure_replay_and_a_rewound_turn_is_left_out() {
    let mut site = Site::new();
    site.script(json!([
        {"when": "write", "replies": [write_file("a", "x"), say("Written.")]},
        {"when": "steer", "replies": [say("Steered.")]},
    ]));
    let server = site.start();
    server.cancel(&server.run("write"));
    let failed = server.run("nothing matches");
    server.run("steer, and be taken back");
    server.post(&format!("/threads/{THREAD}/rewind"), json!({"checkpoint_id": failed["checkpoint_id"]}));
    let paused = server.run("write");
    server.post("/executions", json!({"input": "steer", "thread_id": THREAD, "on_busy": "steer"}));
    assert_eq!(server.resume(&paused, &[approve()]).json()["output"], "Steered.");
    assert_contains(&record(&site, &server), "3 turns");
    assert!(!site.read("tests/a.yaml").contains("taken back"));
    replay(&site, &[], 0);
}

#[test]
fn a_live_run_is_judged_by_expect_and_approves_only_the_listed_tools() {
    let mut site = Site::new();
    site.replies([write_file("a", "other words"), say("All done.")]);
    let mut test = json!({
        "version": 1,
        "expect": {
            "output": {"matches": "^All"},
            "calls": {"made": [{"name": "write_file", "args": {"file_path": "a"}}], "never": ["execute"]},
            "files": {"a": {"contains": "words"}, "b": {"absent": true}},
            "command": "grep -q other a",
        },
        "turns": [{"input": "Go."}],
    });
    site.write("tests/a.yaml", test.to_string());
    let report = replay(&site, &["--live"], 1);
    for part in ["write_file was rejected", "a: it does not exist", "exited with 2"] {
        assert_contains(&report, part);
    }
    test["approve"] = json!(["write_file"]);
    site.write("tests/a.yaml", test.to_string());
    replay(&site, &["--live"], 0);
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let site = Site::new();
    for (text, cause) in [
        ("version: 1\nturns:\n  - input: Go.\n    stpes: []\n", "line 4"),
        ("version: 2\nturns: []\n", "version"),
        ("version: 1\nmasks: ['(']\nturns: [{input: Go.}]\n", "not a regular expression"),
        ("version: 1\nturns: [{input: Go., files: {a: {from: ../agent/agent.yaml}}}]\n", "outside the folder"),
    ] {
        site.write("tests/a.yaml", text);
        assert_contains(&replay(&site, &[], 2), cause);
    }
}

#[test]
fn a_script_fails_where_its_expect_is_not_met_and_is_a_test_too() {
    let mut site = Site::new();
    let entry = |when: &str, content: &str| {
        let expect = json!({"files": {"a": {"content": content}}, "command": "test -s a"});
        json!({"when": when, "replies": [write_file("a", "x\n"), say("Done.")], "expect": expect})
    };
    let script = json!([entry("right", "x\n"), entry("wrong", "y\n")]);
    let server = site.auto_approve().script(script.clone()).start();
    assert_eq!(server.run("right")["status"], "completed");
    assert_contains(text(&server.run("wrong")["error"]["message"]), "-y\n+x");
    site.write("tests/a.yaml", script.to_string());
    assert_contains(&replay(&site, &[], 1), "1 passed, 1 failed");
}
