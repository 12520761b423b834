//! Runs of the LangGraph API where the real clients do not reach: restarts, other nodes, other users, refusals.

use crate::support::*;
use crate::users::{ANN, BOB, with_keys};
use crate::webhooks::send_to;

on_each_database!(
    a_stream_goes_on_after_any_of_its_frames_and_a_restart,
    another_node_goes_on_in_the_middle_of_a_text,
    runs_and_states_are_hidden_from_other_users,
    a_refused_run_changes_nothing,
    only_a_resume_that_is_applied_names_its_webhook,
    a_queued_run_drops_a_pause_that_comes_later,
    a_pause_of_another_api_is_dropped_only_by_a_client_that_saw_it,
    an_update_of_the_state_is_all_or_nothing,
    a_message_that_is_queued_is_not_taken_again,
    a_rollback_takes_back_messages_and_files,
    a_rollback_takes_back_a_run_that_is_just_starting,
    a_client_that_leaves_cancels_only_if_it_asked_to,
    a_recursion_limit_bounds_each_run_through_a_restart,
    a_run_that_is_out_of_time_is_a_timeout,
    an_approval_that_expires_begins_a_run,
    resumes_from_before_there_were_runs_become_runs,
    a_stateless_run_that_is_deleted_takes_its_thread,
);

const RUNS: &str = "/threads/main/runs";

/// The event, the data and the id.
type Frame = (String, Value, String);

fn ask(server: &Server, method: Method, path: &str) -> reqwest::RequestBuilder {
    server.bare(method, &format!("/langgraph{path}"))
}

fn get(server: &Server, path: &str) -> Value {
    ask(server, Method::GET, path).fetch().json()
}

fn body(said: &str, more: Value) -> Value {
    let mut body = json!({"assistant_id": "tester", "if_not_exists": "create", "input": {"messages": said}});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

fn post(server: &Server, path: &str, body: Value) -> Reply {
    ask(server, Method::POST, path).json(&body).fetch()
}

/// Starts a run, and returns its path.
fn begin(server: &Server, said: &str, more: Value) -> String {
    format!("{RUNS}/{}", text(&post(server, RUNS, body(said, more)).json()["run_id"]))
}

fn join(server: &Server, run: &str, last: &str) -> Events {
    ask(server, Method::GET, &format!("{run}/stream")).header("last-event-id", last).stream()
}

fn frames(events: &mut Events) -> impl Iterator<Item = Frame> {
    std::iter::from_fn(|| events.frame()).filter(|frame| !frame.starts_with(':')).map(|frame| {
        let field = |name: &str| frame.lines().find_map(|line| line.strip_prefix(name)).unwrap().to_owned();
        (field("event: "), serde_json::from_str(&field("data: ")).unwrap(), field("id: "))
    })
}

fn said(values: &Value) -> Vec<Value> {
    column(list(&values["messages"]), "content")
}

fn statuses(server: &Server) -> Vec<Value> {
    column(list(&get(server, RUNS)), "status")
}

fn a_stream_goes_on_after_any_of_its_frames_and_a_restart(mut site: Site) {
    let server = site.auto_approve().replies([write_file("a", "x"), say("One\u{2028}two.")]).start();
    let modes = ["values", "updates", "messages-tuple", "messages", "tools", "tasks", "checkpoints", "debug", "events"];
    let run = begin(&server, "Write.", json!({"stream_mode": modes}));
    assert_eq!(get(&server, &format!("{run}/join"))["files"]["/workspace/a"]["content"], "x");
    server.kill();

    let server = site.start();
    let all: Vec<_> = frames(&mut join(&server, &run, "-1")).collect();
    assert_eq!((&*all[0].0, said(&all.iter().rfind(|it| it.0 == "values").unwrap().1).len()), ("metadata", 4));
    for (index, (.., id)) in all.iter().enumerate() {
        assert_eq!(Vec::from_iter(frames(&mut join(&server, &run, id))), all[index + 1..], "after {id}");
    }
    let raw = ask(&server, Method::GET, &format!("{run}/stream")).fetch();
    assert!(raw.text().contains("One\\u2028two.") && !raw.text().contains('\u{2028}'));
    let garbled = ask(&server, Method::GET, &format!("{run}/stream")).header("last-event-id", "x").fetch();
    garbled.assert_problem(422, "invalid_request");
}

fn another_node_goes_on_in_the_middle_of_a_text(mut site: Site) {
    let model = Model::new();
    let first = site.model(&model).start();
    let run = begin(&first, "Speak.", json!({"stream_mode": "messages-tuple"}));
    let reply = model.request();
    reply.stream("Grüß ");
    let (_, chunk, id) = frames(&mut join(&first, &run, "-1")).nth(1).unwrap();
    assert_eq!(chunk[0]["content"], "Grüß ");

    reply.stream("dich, ");
    let second = site.start();
    assert_eq!(get(&second, &run)["status"], "running");
    let mut streams = [join(&first, &run, &id), join(&second, &run, &id)];
    reply.say("Welt.");
    for stream in &mut streams {
        let rest: String = frames(stream).map(|(_, data, _)| text(&data[0]["content"]).to_owned()).collect();
        assert_eq!(rest, "dich, Welt.");
    }
}

fn runs_and_states_are_hidden_from_other_users(mut site: Site) {
    let server = with_keys(&mut site).replies([write_file("a", "x"), say("Done.")]).start();
    let by = |key, method, path: &str, body: &Value| ask(&server, method, path).bearer_auth(key).json(body).fetch();
    let waited = by(ANN, Method::POST, &format!("{RUNS}/wait"), &body("Private.", json!({})));
    let run = waited.header("content-location");
    let paused = waited.json();
    let resume = json!({"assistant_id": "tester", "command": {"resume": {"decisions": [approve()]}}});

    let bare = run.replace("/threads/main", "");
    let reads = [RUNS, run, &bare, &format!("{bare}/stream"), &format!("{run}/stream"), &format!("{run}/join")];
    let writes = [RUNS, "/threads/main/state", "/threads/main/history", &format!("{run}/cancel")];
    let reads = reads.into_iter().chain(["/threads/main/state"]).map(|path| (Method::GET, path));
    for (method, path) in reads.chain(writes.map(|path| (Method::POST, path))).chain([(Method::DELETE, run)]) {
        by(BOB, method.clone(), path, &resume).assert_problem(404, "not_found");
        ask(&server, method, path).json(&resume).fetch().assert_problem(401, "unauthorized");
    }
    let state = by(ANN, Method::GET, "/threads/main/state", &json!({})).json();
    assert_eq!((&state["interrupts"], list(&state["interrupts"]).len()), (&paused["__interrupt__"], 1));
}

fn a_refused_run_changes_nothing(mut site: Site) {
    let server = site.replies([write_file("a", "x"), say("Done.")]).start();
    get(&server, &format!("{}/join", begin(&server, "Write.", json!({}))));
    let before = get(&server, "/threads/main/history");
    let root = &list(&before).last().unwrap()["checkpoint"];
    let resume = |decisions: Value| json!({"input": null, "command": {"resume": {"decisions": decisions}}});
    let renamed = json!([{"type": "edit", "edited_action": {"name": "execute", "args": {}}}]);
    for (more, status, cause) in [
        (json!({"interrupt_before": ["tools"]}), 422, "does not support `interrupt_before`"),
        (json!({"interrupt_after": "*"}), 422, "does not support `interrupt_after`"),
        (json!({"config": {"configurable": {"model": "openai:other"}}}), 422, "`config.configurable.model`"),
        (json!({"context": {"systemPrompt": "Be brief."}}), 422, "`context.systemPrompt`"),
        (json!({"after_seconds": 5}), 422, "does not support `after_seconds`"),
        (json!({"input": null, "command": {"goto": "tools"}}), 422, "does not support `command.goto`"),
        (json!({"input": null, "command": {"update": {"a": 1}}}), 422, "does not support `command.update`"),
        (json!({"command": {"resume": {"decisions": [approve()]}}}), 422, "together with `command`"),
        (json!({"input": {"messages": [{"type": "system", "content": "x"}]}}), 422, "system messages"),
        (json!({"input": {"messages": [{"type": "tool", "content": "x"}]}}), 422, "`tool`"),
        (json!({"input": {"messages": " "}, "checkpoint": root}), 422, "blank"),
        (json!({"input": null, "checkpoint": root}), 422, "nothing to answer"),
        (json!({"input": null}), 409, "waits for decisions"),
        (json!({"checkpoint_id": "nowhere"}), 404, "no checkpoint"),
        (json!({"assistant_id": "nobody"}), 404, "nobody"),
        (json!({"multitask_strategy": "merge"}), 422, "multitask_strategy"),
        (resume(json!([approve(), approve()])), 422, "2 decisions for 1"),
        (resume(renamed), 422, "not the tool"),
        (json!({"input": {}, "command": {"resume": {"other": {"decisions": [approve()]}}}}), 422, "resume must be"),
    ] {
        let refused = post(&server, RUNS, body("More.", more));
        assert_eq!(refused.status, status, "{refused:?}");
        assert_contains(&String::from_utf8_lossy(&refused.body), cause);
    }
    post(&server, "/threads/main/state", json!({"values": {"messages": []}})).assert_problem(422, "invalid_request");
    post(&server, "/threads/other/runs", body("Hi.", json!({"if_not_exists": null}))).assert_problem(404, "not_found");
    assert_eq!((get(&server, "/threads/main/history"), statuses(&server)), (before, vec![json!("success")]));
}

fn only_a_resume_that_is_applied_names_its_webhook(mut site: Site) {
    let receiver = WebhookReceiver::new();
    let destinations = ["first", "refused", "last"].map(|name| (name, &receiver, "on_request = true"));
    let replies = [write_file("a", "x"), write_file("b", "x"), say("Done.")];
    let server = send_to(&mut site, &destinations).replies(replies).start();
    let command = |webhook: &str, context: Value| json!({"input": null, "command": {"resume": {"decisions": [approve()]}}, "webhook": webhook, "context": context});
    let first = begin(&server, "Write.", json!({"webhook": "first", "context": {"a": 1}}));
    get(&server, &format!("{first}/join"));

    for (webhook, value, cause) in [("refused", 2, "cannot change"), ("unknown", 1, "Holdfast calls no other")] {
        let refused = post(&server, RUNS, body("", command(webhook, json!({"a": value}))));
        assert_contains(&refused.assert_problem(422, "invalid_request"), cause);
    }
    resume(&server);
    get(&server, &format!("{}/join", begin(&server, "", command("last", Value::Null))));
    assert_eq!(column(&server.items("/webhooks/deliveries"), "destination"), ["last", "first", "first"]);
}

fn a_queued_run_drops_a_pause_that_comes_later(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    begin(&server, "Write.", json!({}));
    let asked = model.request();
    let second = begin(&server, "Never mind.", json!({}));
    assert_eq!(statuses(&server), ["pending", "running"]);
    asked.call("write_file", json!({"file_path": "a", "content": "x"}));
    model.request().say("Fine.");
    let values = get(&server, &format!("{second}/join"));
    assert_eq!((&said(&values)[3..], &values["files"]), (&[json!("Never mind."), json!("Fine.")][..], &json!({})));
    assert_eq!(statuses(&server), ["success", "success"]);
}

fn a_message_that_is_queued_is_not_taken_again(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    begin(&server, "First.", json!({}));
    let asked = model.request();
    let input = json!({"input": {"messages": [{"type": "human", "id": "m", "content": "Second."}]}});
    let second = begin(&server, "", input.clone());
    assert_eq!(post(&server, RUNS, body("", input)).status, 409);
    asked.say("One.");
    model.request().say("Two.");
    assert_eq!(said(&get(&server, &format!("{second}/join"))), ["First.", "One.", "Second.", "Two."]);
    assert_eq!(statuses(&server), ["success", "success"]);
}

fn a_rollback_takes_back_messages_and_files(mut site: Site) {
    let model = Model::new();
    let server = site.auto_approve().model(&model).start();
    let write = || {
        let run = begin(&server, "Write.", json!({}));
        model.request().call("write_file", json!({"file_path": "a", "content": "x"}));
        (run, model.request())
    };
    let (_, cut) = write();
    let instead = begin(&server, "Talk.", json!({"multitask_strategy": "rollback"}));
    cut.assert_abandoned();
    let asked = model.request();
    assert_eq!(asked.transcript(), ["user: Talk."]);
    asked.say("Hello.");
    let values = get(&server, &format!("{instead}/join"));
    assert_eq!((said(&values), &values["files"]), (vec![json!("Talk."), json!("Hello.")], &json!({})));

    let (run, _cut) = write();
    assert_eq!(post(&server, &format!("{run}/cancel?action=rollback"), json!({})).status, 204);
    assert_eq!((&get(&server, "/threads/main/state")["values"], statuses(&server)), (&values, vec![json!("success")]));
}

fn a_rollback_takes_back_a_run_that_is_just_starting(mut site: Site) {
    let server = site.replies([json!({"text": "Slowly.", "delay_ms": 3_600_000})]).start();
    for number in 0..=20 {
        begin(&server, &number.to_string(), json!({"multitask_strategy": "rollback"}));
    }
    let heard = || said(&get(&server, "/threads/main/state")["values"]);
    until("the last run", || heard().contains(&json!("20")));
    assert_eq!((heard(), statuses(&server)), (vec![json!("20")], vec![json!("running")]));
}

fn a_client_that_leaves_cancels_only_if_it_asked_to(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let leave = |more| {
        let stream = ask(&server, Method::POST, &format!("{RUNS}/stream")).json(&body("Speak.", more)).stream();
        (format!("{}/join", stream.header("content-location")), model.request())
    };
    let (run, asked) = leave(json!({"on_disconnect": "cancel"}));
    asked.assert_abandoned();
    get(&server, &run);
    let (run, asked) = leave(json!({}));
    asked.say("Still here.");
    get(&server, &run);
    assert_eq!(statuses(&server), ["success", "interrupted"]);
}

fn resume(server: &Server) -> Value {
    let more = json!({"input": null, "command": {"resume": {"decisions": [approve()]}}});
    get(server, &format!("{}/join", begin(server, "", more)))
}

fn a_recursion_limit_bounds_each_run_through_a_restart(mut site: Site) {
    let look = || call("ls", json!({"path": "/workspace"}));
    let server = site.replies([look(), write_file("a", "x"), look(), look(), say("Too late.")]).start();
    let limited = |steps: u32| json!({"config": {"recursion_limit": steps}});
    post(&server, RUNS, body("Go.", limited(0))).assert_problem(422, "invalid_request");
    let paused = get(&server, &format!("{}/join", begin(&server, "Go.", limited(3))));
    assert_eq!(list(&paused["__interrupt__"]).len(), 1);
    server.kill();

    let server = site.start();
    let failure = resume(&server)["__error__"].clone();
    assert_eq!(failure["error"], "step_limit");
    assert_contains(text(&failure["message"]), "2 model calls without finishing; raise recursion_limit");
    assert_eq!(column(list(&get(&server, RUNS)), "error"), [failure, Value::Null]);
    assert_eq!(said(&get(&server, "/threads/main/state")["values"]).len(), 9);
}

fn a_run_that_is_out_of_time_is_a_timeout(mut site: Site) {
    let slow = json!({"text": "Slowly.", "delay_ms": 3_600_000});
    let server = site.agent(json!({"limits": {"max_seconds": 0.05}})).replies([slow]).start();
    let run = begin(&server, "Go.", json!({}));
    assert_eq!(get(&server, &format!("{run}/join"))["__error__"]["error"], "time_limit");
    assert_eq!(get(&server, &run)["status"], "timeout");
    assert_eq!(["timeout", "error"].map(|it| list(&get(&server, &format!("{RUNS}?status={it}"))).len()), [1, 0]);
}

fn an_approval_that_expires_begins_a_run(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).agent(json!({"limits": {"approval_timeout": 0.05}})).start();
    let first = begin(&server, "Write.", json!({}));
    model.request().call("write_file", json!({"file_path": "a", "content": "x"}));
    let told = model.request();
    assert_eq!(statuses(&server), ["running", "success"]);
    assert_eq!(list(&get(&server, &format!("{first}/join"))["__interrupt__"]).len(), 1);
    told.say("Gave up.");
    let second = format!("{RUNS}/{}", text(&get(&server, RUNS)[0]["run_id"]));
    let (_, values, _) = frames(&mut join(&server, &second, "-1")).last().unwrap();
    assert_eq!((&values["messages"][2]["status"], &said(&values)[3]), (&json!("error"), &json!("Gave up.")));
}

fn resumes_from_before_there_were_runs_become_runs(mut site: Site) {
    let server = site.replies([write_file("a", "x"), say("Done.")]).start();
    get(&server, &format!("{}/join", begin(&server, "Write.", json!({}))));
    let values = resume(&server);
    assert_eq!(server.post("/threads/main/fork", json!({})).status, 201);

    let migration = match site.variable("HOLDFAST_DATABASE") {
        Some(_) => include_str!("../../migrations/postgres/0007_runs.sql"),
        None => include_str!("../../migrations/sqlite/0007_runs.sql"),
    };
    site.sql("DELETE FROM holdfast_runs");
    for insert in migration.split(';').filter(|statement| statement.contains("INSERT INTO")) {
        site.sql(insert);
    }
    assert_eq!((statuses(&server), site.rows("runs")), (vec![json!("success"); 2], 2));
    assert_eq!(get(&server, &format!("{RUNS}/{}/join", text(&get(&server, RUNS)[0]["run_id"]))), values);
}

fn a_stateless_run_that_is_deleted_takes_its_thread(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let created = post(&server, "/runs", body("Speak.", json!({})));
    let _cut = model.request();
    let cancel = format!("{}/cancel?action=rollback", created.header("content-location"));
    assert_eq!(post(&server, &cancel, json!({})).status, 204);
    until("the run's thread to go", || site.rows("threads") == 0);
}

fn a_pause_of_another_api_is_dropped_only_by_a_client_that_saw_it(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let write = json!({"file_path": "a", "content": "x"});

    // The run is queued before the pause comes.
    let first = server.begin("Write.");
    let asked = model.request();
    begin(&server, "Second.", json!({}));
    asked.call("write_file", write.clone());
    let paused = server.settle(&first);
    let root = list(&get(&server, "/threads/main/history")).last().unwrap()["checkpoint"].clone();
    for more in [json!({"multitask_strategy": "reject"}), json!({"checkpoint": root})] {
        post(&server, RUNS, body("No.", more)).assert_problem(409, "thread_busy");
    }
    let third = begin(&server, "Third.", json!({}));
    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve()])).json();
    (0..3).for_each(|_| model.request().say("Done."));
    assert_eq!(get(&server, &format!("{third}/join"))["files"]["/workspace/a"]["content"], "x");

    let again = server.begin("Write again.");
    model.request().call("write_file", write);
    assert_eq!(server.settle(&again)["status"], "interrupted");
    begin(&server, "Never mind.", json!({"checkpoint": get(&server, "/threads/main/state")["checkpoint"]}));
    model.request().say("Fine.");
    assert_eq!(server.settle(&again)["status"], "cancelled");
}

fn an_update_of_the_state_is_all_or_nothing(mut site: Site) {
    let server = site.env("HOLDFAST_QUOTA_BYTES", "1000").start();
    let run = |input: Value| get(&server, &format!("{}/join", begin(&server, "", json!({"input": input}))));
    run(json!({"messages": "One.", "files": {"old": "o".repeat(600)}}));
    let earlier = get(&server, "/threads/main/state")["checkpoint"].clone();
    run(json!({"messages": "Two.", "files": {"later": "x"}}));
    let before = get(&server, "/threads/main/history");
    let update =
        |files: Value| post(&server, "/threads/main/state", json!({"values": {"files": files}, "checkpoint": earlier}));

    update(json!({"a": "a".repeat(300), "b": "b".repeat(300)})).assert_problem(413, "too_large");
    update(json!({"a": "a", "a/b": "b"})).assert_problem(422, "invalid_request");
    assert_eq!(get(&server, "/threads/main/history"), before);

    update(json!({"a": "a".repeat(300), "b": "b".repeat(300), "old": null, "never": null})).json();
    let values = &get(&server, "/threads/main/state")["values"];
    assert_eq!(Vec::from_iter(values["files"].as_object().unwrap().keys()), ["/workspace/a", "/workspace/b"]);
    assert_eq!(said(values), ["One.", "Done."]);
    assert_eq!(run(json!({"messages": "Three."}))["files"], values["files"]);
}

#[test]
fn a_list_of_files_that_is_cut_says_so() {
    let site = Site::new();
    let server = site.start();
    for (count, in_langgraph, in_state) in
        [(200, false, false), (201, true, false), (1000, true, false), (1001, true, true)]
    {
        let files: Value = (0..count).map(|number| (format!("f{number}"), "x")).collect();
        let done =
            server.post("/executions?wait=45", json!({"input": "Hi.", "thread_id": THREAD, "files": files})).json();
        let values = &get(&server, "/threads/main/state")["values"];
        assert_eq!(values["files_truncated"] == true, in_langgraph, "{count}");
        assert_eq!(server.get(&format!("{}?include=state", at(&done))).json()["state"]["files_truncated"], in_state);
    }
}

#[test]
fn a_conversation_that_is_handed_over_keeps_its_calls_and_results_and_runs_none() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.auto_approve().model(&model).start();
    let write =
        json!({"id": "functions.write_file:0", "name": "write_file", "args": {"file_path": "a", "content": "x"}});
    let transfer = json!({"id": "c2", "type": "function", "function": {"name": "transfer", "arguments": "{}"}});
    let mut messages = vec![
        json!({"type": "human", "id": "1", "content": "Help."}),
        json!({"type": "ai", "id": "2", "content": [{"type": "tool_use", "id": "x"}], "tool_calls": [write]}),
        json!({"type": "tool", "id": "3", "tool_call_id": write["id"], "content": "Refused.", "status": "error"}),
        json!({"role": "assistant", "id": "4", "content": null, "tool_calls": [transfer]}),
        json!({"role": "tool", "id": "5", "tool_call_id": "c2", "name": "transfer", "content": "Transferred."}),
    ];
    let own_model = json!({"configurable": {"model": server.get("/agents/tester").json()["model"]}});
    let run = begin(&server, "", json!({"input": {"messages": messages}, "config": own_model}));
    let asked = model.request();
    let results: Vec<_> = asked.transcript().into_iter().filter(|line| line.starts_with("tool: ")).collect();
    assert!(results.len() == 2 && results[0].contains("Refused.") && results[1] == "tool: Transferred.", "{results:?}");
    asked.say("Here.");
    let values = get(&server, &format!("{run}/join"));
    assert_eq!(column(&list(&values["messages"])[..5], "id"), ["1", "2", "3", "4", "5"]);
    assert_eq!((&values["messages"][2]["status"], &values["files"]), (&json!("error"), &json!({})));

    // The graph sends the whole conversation again, with what it has added.
    messages.extend([values["messages"][5].clone(), json!({"type": "human", "id": "7", "content": "More."})]);
    let run = begin(&server, "", json!({"input": {"messages": messages}}));
    model.request().say("Fine.");
    assert_eq!(said(&get(&server, &format!("{run}/join")))[4..], ["Transferred.", "Here.", "More.", "Fine."]);
}
