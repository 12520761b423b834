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
    let (first, second) = (server.run("One")["id"].take(), server.run("Two")["id"].take());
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
