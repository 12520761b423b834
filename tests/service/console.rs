//! How the console is served, and the parts of the API that it leans on. `console/test` drives it in a browser.

use reqwest::Method;

use crate::support::*;

#[test]
fn its_files_need_no_key_and_are_sent_once() {
    let mut site = Site::new();
    let server = site.replies([say("Hi.")]).env("HOLDFAST_API_KEYS", "ann:0123456789abcdef").start();
    for (path, media_type) in [("/", "text/html"), ("/console/src/main.js", "text/javascript")] {
        let reply = server.get_root(path);
        assert_eq!((reply.status, reply.header("x-content-type-options")), (200, "nosniff"));
        assert!(reply.header("content-type").starts_with(media_type));
        assert!(reply.header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
        let again = server.bare(Method::GET, path).header("if-none-match", reply.header("etag"));
        assert_eq!(again.fetch().status, 304);
    }
    for path in ["/console/package.json", "/console/src/absent.js", "/console/src/..%2fpackage.json"] {
        server.get_root(path).assert_problem(401, "unauthorized");
    }
}

#[test]
fn messages_name_their_origin_and_can_be_read_from_a_checkpoint_on() {
    let mut site = Site::new();
    let server = site.replies([say("Hi.")]).start();
    let first = server.run("One")["id"].take();
    let second = server.run("Two")["id"].take();
    let all = server.items("/threads/main/messages");
    let executions: Vec<_> = all.iter().map(|it| &it["execution_id"]).collect();
    assert_eq!(executions, [&first, &first, &second, &second]);

    let from = |at: usize| {
        let page = server.get(&format!("/threads/main/messages?from={}", all[at]["checkpoint_id"].as_str().unwrap()));
        page.json()["items"].take()
    };
    assert_eq!((from(0), from(2)), (json!(all), json!(all[2..])));
    assert_eq!(server.post("/threads/main/rewind", json!({"checkpoint_id": all[1]["checkpoint_id"]})).status, 200);
    assert_eq!((from(1), from(2)), (json!(all[1..2]), json!([])));
    server.get("/threads/main/messages?from=7").assert_problem(422, "invalid_request");
}

#[test]
fn events_of_subagents_of_one_name_say_which_call_began_them() {
    let task = |description: &str| call("task", json!({"description": description}));
    let script = json!([
        {"when": "Begin", "replies": [together([task("Left"), task("Right")]), say("Done.")]},
        {"when": "Left", "replies": [say("Went left.")]},
        {"when": "Right", "replies": [say("Went right.")]},
    ]);
    let mut site = Site::new();
    let server = site.script(script).start();
    let history = server.history(&server.run("Begin"));
    let replies: Vec<_> = history.iter().map(|it| &it.data).filter(|it| it["type"] == "message_completed").collect();
    let parent =
        |text: &str| &replies.iter().find(|it| it["message"]["content"] == text).unwrap()["parent_tool_call_id"];
    let calls = &replies[0]["message"]["tool_calls"];
    assert_eq!(
        [parent("Went left."), parent("Went right."), parent("Done.")],
        [&calls[0]["id"], &calls[1]["id"], &Value::Null]
    );
}

/// Returns the `outcome` of each tool message, without the error's `retryable`.
fn outcomes(messages: &[Value]) -> Vec<Value> {
    let results = messages.iter().filter(|message| message["role"] == "tool");
    let shorten = |message: &Value| {
        let mut outcome = message["outcome"].clone();
        outcome["error"] = outcome["error"]["code"].clone();
        outcome
    };
    results.map(shorten).collect()
}

fn outcome(started: bool, args: Value, decision: Option<&str>, error: Option<&str>) -> Value {
    let by = decision.map(|_| "ann");
    json!({"started": started, "args": args, "decision": decision, "decided_by": by, "expired": false, "error": error})
}

#[test]
fn a_result_says_what_happened_to_its_call_on_every_page() {
    const KEY: &str = "0123456789abcdef";
    let writes = ["approved", "edited", "rejected", "answered"].map(|name| write_file(name, "the model's"));
    // These put the last result many entries after its decision.
    let listings: [Value; 20] = std::array::from_fn(|_| call("ls", json!({"path": "/workspace"})));
    let long_step = together([together(listings), write_file("late", "x")]);
    let mut site = Site::new();
    site.replies([together(writes), long_step, write_file("stopped", "x")]);
    let server = site.env("HOLDFAST_API_KEYS", format!("ann:{KEY}")).start();
    server.sign_in(KEY);
    let mine = json!({"file_path": "mine", "content": "a person's"});
    let answers = [
        approve(),
        json!({"type": "edit", "args": mine}),
        json!({"type": "reject"}),
        json!({"type": "respond", "message": "It exists."}),
    ];
    let second = server.resume(&server.run("Write."), &answers).json();
    let third = server.resume(&second, &[approve()]).json();
    server.cancel(&third);

    let mut expected = vec![
        outcome(true, Value::Null, Some("approve"), None),
        outcome(true, mine, Some("edit"), None),
        outcome(false, Value::Null, Some("reject"), Some("rejected")),
        outcome(false, Value::Null, Some("respond"), None),
    ];
    expected.extend(vec![outcome(true, Value::Null, None, None); 20]);
    expected.push(outcome(true, Value::Null, Some("approve"), None));
    expected.push(outcome(false, Value::Null, None, Some("cancelled")));
    let all = server.items("/threads/main/messages");
    assert_eq!(outcomes(&all), expected);
    for (at, message) in all.iter().enumerate() {
        let rest = server.items(&format!("/threads/main/messages?from={}", text(&message["checkpoint_id"])));
        assert_eq!(rest, all[at..]);
    }
}

#[test]
fn a_result_that_a_rewind_adds_has_only_the_decisions_before_its_target() {
    let mut site = Site::new();
    let server = site.replies([write_file("a", "a"), say("Done.")]).start();
    server.resume(&server.run("Write."), &[json!({"type": "reject"})]).json();
    let checkpoints = server.items("/threads/main/checkpoints");
    for (kind, decision, error) in [("pause", None, "cancelled"), ("decision", Some("reject"), "rejected")] {
        let target = checkpoints.iter().find(|checkpoint| checkpoint["kind"] == kind).unwrap();
        let rewound = server.post("/threads/main/rewind", json!({"checkpoint_id": target["id"]})).json();
        let added = server.items(&format!("/threads/main/messages?from={}", text(&rewound["checkpoint_id"])));
        assert_fields(&outcomes(&added)[0], json!({"started": false, "decision": decision, "error": error}));
    }
}

#[test]
fn a_diff_names_the_mounts_that_it_cannot_show_and_compares_tmp_on_request() {
    let mut site = Site::new();
    let paths = ["/workspace/a", "/memories/b", "/tmp/c", "/state/d"];
    site.host_workspace().agent(json!({"mounts": {"/memories": {"store": ["shared"]}, "/state": {"state": true}}}));
    let server = site.auto_approve().replies([together(paths.map(|path| write_file(path, "x"))), say("Done.")]).start();
    server.run("Write.");
    let diff = |query: &str| server.get(&format!("/threads/main/diff?from=0000000000000000{query}"));

    let whole = diff("").json();
    assert_eq!(column(list(&whole["items"]), "path"), ["/state/d"]);
    assert_eq!(whole["unrecorded_mounts"], json!(["/memories", "/workspace"]));
    assert_eq!(column(list(&diff("&path=/tmp").json()["items"]), "path"), ["/tmp/c"]);
    assert_contains(&diff("&path=/memories").assert_problem(422, "invalid_request"), "has no checkpoints");
}
