//! AG-UI: what a run does to its thread. The shape of its events is tested with the real client, in `tests/clients`.

use crate::support::*;
use crate::users::{ANN, BOB, with_keys};

on_each_database!(
    a_front_ends_tool_waits_through_a_restart,
    new_input_closes_a_call_that_has_no_result,
    an_approval_and_a_front_ends_tool_share_a_pause,
    racing_repeats_start_and_resume_once,
    a_run_reaches_only_its_users_thread,
    a_bad_run_is_refused_and_changes_nothing,
    what_was_refused_does_not_hold_up_later_runs,
    known_messages_follow_rewinds_and_forks,
    the_same_messages_try_a_failed_model_again,
);

const PATH: &str = "/ag-ui/tester";

fn user(id: &str, content: &str) -> Value {
    json!({"id": id, "role": "user", "content": content})
}

fn result(call: &Value, content: &str) -> Value {
    json!({"id": format!("for-{call}"), "role": "tool", "toolCallId": call, "content": content})
}

fn pick() -> Value {
    let parameters = json!({"type": "object", "properties": {"hint": {"type": "string"}}});
    json!({"name": "pick", "description": "Picks.", "parameters": parameters})
}

fn input(messages: &[Value], more: Value) -> Value {
    let mut input = json!({"threadId": THREAD, "runId": "r", "messages": messages, "tools": [pick()]});
    input.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    input
}

fn approving(paused: &Value) -> Value {
    let id = &paused["outcome"]["interrupts"][0]["id"];
    json!({"resume": [{"interruptId": id, "status": "resolved", "payload": {"approved": true}}]})
}

fn open(server: &Server, key: &str, input: &Value) -> Events {
    server.bare(Method::POST, PATH).bearer_auth(key).json(input).stream()
}

fn last(mut events: Events) -> Value {
    let frames = std::iter::from_fn(|| events.frame());
    frames.filter_map(|frame| Some(serde_json::from_str(frame.strip_prefix("data: ")?).unwrap())).last().unwrap()
}

/// Makes a run, and returns its last event. A server without keys ignores the key.
fn run(server: &Server, messages: &[Value], more: Value) -> Value {
    last(open(server, ANN, &input(messages, more)))
}

#[track_caller]
fn assert_succeeded(last: &Value) {
    assert_fields(last, json!({"type": "RUN_FINISHED", "outcome": {"type": "success"}}));
}

#[track_caller]
fn assert_refused(last: &Value, code: &str, why: &str) {
    assert_fields(last, json!({"type": "RUN_ERROR", "code": code}));
    assert_contains(text(&last["message"]), why);
}

fn a_front_ends_tool_waits_through_a_restart(mut site: Site) {
    let model = Model::new();
    let asked = user("u", "Pick.");
    let server = site.model(&model).auto_approve().start();
    let told = json!({"context": [{"description": "Page", "value": "Paints"}], "state": {"n": 1, "todos": []}});
    let events = open(&server, ANN, &input(std::slice::from_ref(&asked), told));
    let request = model.request();
    assert_eq!(list(&request.body["tools"]).last().unwrap()["function"], pick());
    assert_contains(
        request.system_prompt(),
        r#"{"context":[{"description":"Page","value":"Paints"}],"state":{"n":1}}"#,
    );
    request.call("pick", json!({"hint": [7, 8]}));
    let request = model.request();
    assert_contains(&request.transcript()[2], "Invalid arguments");
    request.call("pick", json!({"hint": "warm"}));
    let call = last(events)["outcome"]["pendingToolCallIds"][0].clone();
    server.kill();

    let server = site.start();
    let expected = json!({"kind": "client_tool", "tool_call_id": call, "allowed_decisions": ["reject", "respond"]});
    assert_fields(&server.items("/executions")[0]["interrupts"][0], expected);
    let events = open(&server, ANN, &input(&[asked, result(&call, &"red\0".repeat(30_000))], json!({"tools": []})));
    let request = model.request();
    assert_contains(&request.transcript()[4], "The result is saved at /holdfast/results/");
    assert!(!request.body["tools"].to_string().contains("Picks.") && !request.system_prompt().contains("Paints"));
    request.say("Red.");
    assert_succeeded(&last(events));
    assert_eq!(column(&server.items("/executions"), "status"), ["completed"]);
}

fn new_input_closes_a_call_that_has_no_result(mut site: Site) {
    let picks = together([call("pick", json!({})), call("pick", json!({}))]);
    let script = json!([{"when": "Pick", "replies": [picks, say("Picked.")]}, {"replies": [say("Fine.")]}]);
    let server = site.script(script).start();
    let pause = |id| run(&server, &[user(id, "Pick.")], json!({}))["outcome"]["pendingToolCallIds"].clone();
    // The two calls overlap, so their results come in either order.
    let ending = |first: usize| {
        let mut said = server.transcript().split_last_chunk::<4>().unwrap().1.clone();
        said[first..first + 2].sort();
        said
    };
    let closed = "tool: The app may have run this call, but it has no result, because the execution was cancelled.";

    pause("a");
    assert_succeeded(&run(&server, &[user("a", "Pick."), user("b", "No.")], json!({})));
    assert_eq!(ending(0), [closed, closed, "user: No.", "assistant: Fine."]);

    pause("c");
    assert_eq!(server.run("Nor that.")["status"], "completed");
    assert_eq!(ending(0), [closed, closed, "user: Nor that.", "assistant: Fine."]);

    let calls = pause("d");
    assert_succeeded(&run(&server, &[result(&calls[0], "red"), user("e", "Enough.")], json!({})));
    let unanswered = "tool: The user went on, and the app sent no result for this call.";
    assert_eq!(ending(0), [unanswered, "tool: red", "user: Enough.", "assistant: Fine."]);

    pause("f");
    let answers = [json!({"type": "respond", "message": "blue"}), json!({"type": "reject"})];
    let paused = &server.items("/executions")[0];
    server.resume(paused, &answers[..1]).assert_problem(422, "invalid_decisions");
    assert_eq!(server.resume(paused, &answers).json()["output"], "Picked.");
    assert_eq!(ending(1)[1..3], ["tool: The app did not carry out the call.", "tool: blue"]);
}

fn an_approval_and_a_front_ends_tool_share_a_pause(mut site: Site) {
    let server = site.replies([together([write_file("a", "x"), call("pick", json!({}))]), say("Done.")]).start();
    let paused = run(&server, &[user("u", "Go.")], json!({}));
    assert_eq!(list(&paused["outcome"]["interrupts"]).len(), 1);
    server.post("/executions", json!({"input": "Next.", "thread_id": THREAD})).assert_problem(409, "thread_busy");

    let waiting = run(&server, &[], approving(&paused));
    let [call] = list(&waiting["outcome"]["pendingToolCallIds"]) else { panic!("{waiting}") };
    assert_succeeded(&run(&server, &[result(call, "red")], approving(&paused)));
    assert_eq!((server.file("a").text(), &*server.transcript()[3]), ("x", "tool: red"));
}

fn racing_repeats_start_and_resume_once(mut site: Site) {
    let server = site.replies([write_file("a", "x"), say("Done.")]).start();
    let paused = race(4, |_| run(&server, &[user("u", "Write.")], json!({})));
    assert!(paused.iter().all(|it| *it == paused[0] && it["outcome"]["type"] == "interrupt"), "{paused:?}");
    race(4, |_| run(&server, &[user("u", "Write.")], approving(&paused[0]))).iter().for_each(assert_succeeded);
    assert_eq!((server.items("/executions").len(), server.transcript().len()), (1, 4));
}

fn a_run_reaches_only_its_users_thread(mut site: Site) {
    let server = with_keys(&mut site).replies([write_file("a", "x"), say("Done.")]).start();
    let paused = run(&server, &[user("u", "Private.")], json!({}));
    server.bare(Method::POST, PATH).json(&input(&[], json!({}))).fetch().assert_problem(401, "unauthorized");

    let bobs = |messages: &[Value], more| server.bare(Method::POST, PATH).bearer_auth(BOB).json(&input(messages, more));
    assert_refused(&last(bobs(&[], approving(&paused)).stream()), "invalid_decisions", "not the id of an interrupt");
    assert!(!bobs(&[], json!({})).fetch().text().contains("Private."));
    assert_ne!(last(bobs(&[user("u", "Bob's.")], json!({})).stream()), paused);
    assert_eq!(server.sign_in(BOB).transcript()[0], "user: Bob's.");
    assert_eq!(run(&server, &[], json!({})), paused);
}

fn a_bad_run_is_refused_and_changes_nothing(mut site: Site) {
    site.agent(json!({"context_schema": {"team": "string"}}));
    let server = site.replies([write_file("a", "x"), say("Done.")]).start();
    let asked = [user("u", "Write.")];
    let post = |path, more| server.bare(Method::POST, path).json(&input(&asked, more)).fetch();
    post("/ag-ui/nobody", json!({})).assert_problem(404, "unknown_agent");
    for bad in [json!({"threadId": "a b"}), json!({"protocolVersion": "2.0"}), json!({"messages": [{"id": "x"}]})] {
        post(PATH, bad).assert_problem(422, "invalid_request");
    }
    let many: Vec<_> = (0..101).map(|n| json!({"name": format!("t{n}")})).collect();
    let linked = json!([{"type": "image", "source": {"type": "url", "value": "https://a.example/a.png"}}]);
    for (more, why) in [
        (json!({"tools": [{"name": "read_file"}]}), "the agent has a tool of that name"),
        (json!({"tools": [pick(), pick()]}), "declared twice"),
        (json!({"tools": [{"name": "a b"}]}), "a name is 1 to 64"),
        (json!({"tools": [{"name": "a", "parameters": {"required": 1}}]}), "not a JSON Schema"),
        (json!({"tools": [{"name": "a", "description": "x".repeat(300_000)}]}), "the tools are larger"),
        (json!({"tools": many}), "may declare 100 tools"),
        (json!({"state": {"a": "x".repeat(300_000)}}), "state and system messages are larger"),
        (json!({"forwardedProps": {"context": {"teem": "a"}}}), "context.teem is not in"),
        (json!({"messages": [{"id": "u", "role": "user", "content": linked}]}), "fetches nothing"),
    ] {
        assert_refused(&run(&server, &asked, more), "invalid_request", why);
    }
    assert_eq!(server.items("/threads"), [] as [Value; 0]);

    let paused = run(&server, &asked, json!({}));
    assert_refused(&run(&server, &[user("v", "More.")], json!({})), "invalid_decisions", "has no answer");
    let mut vague = approving(&paused);
    vague["resume"][0]["payload"] = json!({});
    assert_refused(&run(&server, &asked, vague), "invalid_decisions", "must have `approved`");
    assert_eq!(run(&server, &asked, json!({})), paused);
}

fn what_was_refused_does_not_hold_up_later_runs(site: Site) {
    let server = site.start();
    let with = |id, kind| {
        let part = json!({"type": kind, "source": {"type": "data", "value": "AAAA", "mimeType": "image/png"}});
        json!({"id": id, "role": "user", "content": [part]})
    };
    let history = [with("a", "audio"), with("b", "image"), user("c", "Hi.")];
    for sent in [1, 2] {
        assert_fields(&run(&server, &history[..sent], json!({})), json!({"code": "invalid_request"}));
    }
    let gone = json!({"resume": [{"interruptId": "gone", "status": "cancelled"}]});
    assert_succeeded(&run(&server, &history, gone));
    assert_eq!(server.transcript(), ["user: Hi.", "assistant: Done."]);
}

fn known_messages_follow_rewinds_and_forks(site: Site) {
    let server = site.start();
    let reply = |id, content| json!({"id": id, "role": "assistant", "content": content});
    let history =
        [user("a", "Earlier."), reply("b", "Yes."), user("c", "One."), reply("d", "Cut o"), user("e", "Two.")];
    assert_succeeded(&run(&server, &history[..3], json!({})));
    let checkpoint = json!({"checkpoint_id": server.items("/executions")[0]["checkpoint_id"]});
    let whole =
        ["user: Earlier.", "assistant: Yes.", "user: One.", "assistant: Done.", "user: Two.", "assistant: Done."];
    for _ in 0..2 {
        assert_succeeded(&run(&server, &history, json!({})));
        assert_eq!(server.transcript(), whole);
        server.post("/threads/main/rewind", checkpoint.clone()).json();
    }

    let fork = server.post("/threads/main/fork", checkpoint).json();
    let on_fork = json!({"threadId": fork["id"]});
    for (sent, kept) in [(3, 4), (5, 6)] {
        assert_succeeded(&run(&server, &history[..sent], on_fork.clone()));
        assert_eq!(server.items(&format!("/threads/{}/messages", text(&fork["id"]))).len(), kept);
    }
}

fn the_same_messages_try_a_failed_model_again(mut site: Site) {
    let model = Model::new();
    let asked = input(&[user("u", "Hi.")], json!({}));
    let server = site.model(&model).start();
    let events = open(&server, ANN, &asked);
    model.request().refuse(400, "not today");
    assert_refused(&last(events), "model_error", "not today");
    assert_refused(&run(&server, &[], json!({})), "model_error", "not today");

    let events = open(&server, ANN, &asked);
    let request = model.request();
    assert_eq!(request.transcript(), ["user: Hi."]);
    // A new message takes the place of a run that the user has left.
    let next = open(&server, ANN, &input(&[user("v", "Stop.")], json!({})));
    request.assert_abandoned();
    model.request().say("Stopped.");
    assert_eq!(last(events)["outcome"], json!({"type": "cancelled"}));
    assert_succeeded(&last(next));
}
