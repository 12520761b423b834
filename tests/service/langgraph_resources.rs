//! LangGraph's assistants, threads, store and v2 protocol: what the databases must answer alike, and what is refused.

use crate::support::*;
use crate::users::{ANN, BOB, with_keys};

on_each_database!(
    threads_are_found_by_metadata_status_and_id,
    nothing_of_another_user_is_reached,
    what_is_not_supported_is_refused,
    events_have_one_sequence_across_runs_and_restarts,
    the_end_of_a_run_that_is_cancelled_in_the_queue_follows_that_of_the_one_under_way,
);

fn ask(server: &Server, key: &str, line: &str, body: Value) -> Reply {
    let (method, path) = line.split_once(' ').unwrap();
    server.bare(method.parse().unwrap(), &format!("/langgraph{path}")).header("x-api-key", key).json(&body).fetch()
}

fn found(server: &Server, key: &str, search: Value) -> Vec<String> {
    let threads = ask(server, key, "POST /threads/search", search).json();
    list(&threads).iter().map(|thread| text(&thread["thread_id"]).to_owned()).collect()
}

fn command(server: &Server, key: &str, method: &str, params: Value) -> Value {
    ask(server, key, &format!("POST /threads/{THREAD}/commands"), json!({"id": 1, "method": method, "params": params}))
        .json()
}

fn start() -> Value {
    json!({"assistant_id": "tester", "input": {"messages": [{"type": "human", "content": "Go."}]}})
}

fn subscribe(server: &Server, since: Option<&Value>) -> Events {
    let body = json!({"channels": ["lifecycle", "input", "values", "messages", "tools"], "since": since});
    server.bare(Method::POST, &format!("/langgraph/threads/{THREAD}/stream/events")).json(&body).stream()
}

/// Reads the events up to the next pause or end.
fn stretch(events: &mut Events) -> Vec<Value> {
    let mut seen = Vec::<Value>::new();
    while seen.last().is_none_or(|it| it["method"] != "lifecycle" || it["params"]["data"]["event"] == "running") {
        let frame = events.frame().unwrap();
        seen.extend(frame.split_once("data: ").map(|(_, data)| serde_json::from_str::<Value>(data).unwrap()));
    }
    seen
}

fn threads_are_found_by_metadata_status_and_id(mut site: Site) {
    let server = site.replies([write_file("a", "x"), say("Done.")]).start();
    let odd = "50% \"\0\" é";
    for (id, metadata) in [
        ("a", json!({"team": odd, "n": 1, "tags": ["x", "y"]})),
        ("B", json!({"team": odd, "n": 2.0})),
        ("c", json!({"inner": {"team": odd, "more": true}})),
    ] {
        ask(&server, "", "POST /threads", json!({"thread_id": id, "metadata": metadata})).json();
    }
    server.run("Write.");
    let find = |search| found(&server, "unknown-and-ignored", search);

    assert_eq!(find(json!({})), [THREAD, "c", "B", "a"]);
    assert_eq!(find(json!({"limit": 2, "offset": 1})), ["c", "B"]);
    assert_eq!(find(json!({"metadata": {"team": odd}, "limit": 1})), ["B"]);
    assert_eq!(find(json!({"metadata": {"team": odd}, "offset": 1})), ["a"]);
    assert_eq!(find(json!({"metadata": {"n": 2}})), ["B"]);
    assert_eq!(find(json!({"metadata": {"tags": ["y"]}})), ["a"]);
    assert_eq!(find(json!({"metadata": {"inner": {"more": true}}})), ["c"]);
    assert_eq!(find(json!({"status": "interrupted"})), [THREAD]);
    assert_eq!(
        find(json!({"ids": ["a", "B", "c", "d"], "sort_by": "thread_id", "sort_order": "asc"})),
        ["B", "a", "c"]
    );
    assert_eq!(find(json!({"sort_by": "status", "sort_order": "asc"})), ["a", "B", "c", THREAD]);
    assert_eq!(find(json!({"sort_by": "updated_at", "limit": 1})), [THREAD]);
    let count = |search| ask(&server, "", "POST /threads/count", search).json();
    assert_eq!([json!({}), json!({"status": "idle"}), json!({"metadata": {"team": odd}})].map(count), [4, 3, 2]);
}

fn nothing_of_another_user_is_reached(mut site: Site) {
    let server = with_keys(&mut site).replies([write_file("a", "x"), say("Done.")]).start();
    let made = ask(&server, ANN, "POST /threads", json!({"thread_id": THREAD}));
    assert_eq!(made.json()["status"], "idle");
    let paused = ask(&server, ANN, &format!("POST /threads/{THREAD}/runs/wait"), start()).json();
    let item = json!({"namespace": ["users", "ann"], "key": "k", "value": {}});
    assert_eq!(ask(&server, ANN, "PUT /store/items", item.clone()).status, 204);

    for line in ["GET /info", "POST /assistants/search", "POST /threads/t/stream/events", "GET /nowhere"] {
        ask(&server, "", line, json!({})).assert_problem(401, "unauthorized");
    }
    for line in ["GET /threads/T", "PATCH /threads/T", "DELETE /threads/T", "POST /threads/T/copy"] {
        ask(&server, BOB, &line.replace("/T", &format!("/{THREAD}")), json!({})).assert_problem(404, "not_found");
    }
    assert_eq!(found(&server, BOB, json!({"ids": [THREAD]})), [""; 0]);
    assert_eq!(ask(&server, BOB, "POST /threads/count", json!({})).json(), 0);
    assert_eq!(ask(&server, BOB, "POST /threads/prune", json!({"thread_ids": [THREAD]})).json()["pruned_count"], 0);
    let answer = json!({"interrupt_id": paused["__interrupt__"][0]["id"], "response": {"decisions": [approve()]}});
    assert_eq!(command(&server, BOB, "input.respond", answer)["message"], format!("there is no thread {THREAD}"));
    assert_eq!(command(&server, BOB, "state.get", json!({}))["type"], "error");
    for (line, body) in [
        ("PUT /store/items", item.clone()),
        ("DELETE /store/items", item),
        ("GET /store/items?namespace=users.ann&key=k", json!({})),
        ("POST /store/items/search", json!({"namespace_prefix": ["users"]})),
        ("POST /store/namespaces", json!({})),
    ] {
        ask(&server, BOB, line, body).assert_problem(403, "forbidden");
    }

    // Under the same id, Bob follows a thread of his own.
    let path = format!("/langgraph/threads/{THREAD}/stream/events");
    let mut events =
        server.bare(Method::POST, &path).bearer_auth(BOB).json(&json!({"channels": ["lifecycle"]})).stream();
    let started = command(&server, BOB, "run.start", start());
    assert_contains(text(&stretch(&mut events)[0]["event_id"]), text(&started["result"]["run_id"]));
    assert_eq!(found(&server, ANN, json!({"status": "interrupted"})), [THREAD]);
}

fn what_is_not_supported_is_refused(mut site: Site) {
    let server = site.replies([say("Done.")]).start();
    let item = |more: &str, value| json!({"namespace": ["n"], "key": "k", "value": {}, more: value});
    for (line, body, named) in [
        ("POST /assistants", json!({"graph_id": "tester", "context": {"top_p": 1}}), "`context.top_p`"),
        ("DELETE /assistants/tester?delete_threads=true", json!({}), "`delete_threads`"),
        ("POST /threads", json!({"ttl": {"ttl": 5}}), "`ttl`"),
        ("POST /threads", json!({"supersteps": [{"updates": []}]}), "`supersteps`"),
        ("POST /threads/search", json!({"values": {"a": 1}}), "`values`"),
        ("POST /threads/search", json!({"extract": {"a": "values.a"}}), "`extract`"),
        ("POST /threads/prune", json!({"thread_ids": [], "strategy": "keep_latest"}), "`strategy`"),
        ("PUT /store/items", item("index", json!(["text"])), "`index`"),
        ("POST /store/items/search", json!({"query": "cats"}), "`query`"),
        ("POST /store/items/search", json!({"filter": {"n": {"$gt": 1}}}), "`$gt`"),
        ("POST /store/namespaces", json!({"prefix": ["*"]}), "`*`"),
    ] {
        let detail = ask(&server, "", line, body).assert_problem(422, "invalid_request");
        assert!(detail.starts_with("Holdfast does not support") && detail.contains(named), "{line}: {detail}");
    }
    for search in [json!({"limit": 0}), json!({"select": ["secret"]}), json!({"ids": ["\0"]}), json!({"offset": 1e9})] {
        ask(&server, "", "POST /threads/search", search).assert_problem(422, "invalid_request");
    }
    let detail = ask(&server, "", "POST /mcp", json!({})).assert_problem(404, "not_found");
    assert_eq!(detail, "Holdfast does not support POST /mcp of the LangGraph API");
    assert_eq!(command(&server, "", "state.fork", json!({}))["error"], "not_supported");

    assert_eq!(found(&server, "", json!({"from_a_later_client": true, "values": {}})), [""; 0]);
    assert_eq!(ask(&server, "", "PUT /store/items", item("index", json!(false))).status, 204);
}

fn events_have_one_sequence_across_runs_and_restarts(mut site: Site) {
    let server = site.replies([write_file("a", "x"), say("It is written, 書かれました。")]).start();
    let mut live = subscribe(&server, None);
    command(&server, "", "run.start", start());
    let mut all = stretch(&mut live);
    let asked = all[all.len() - 2]["params"]["data"]["interrupt_id"].clone();
    let answer = |id: &Value| json!({"interrupt_id": id, "response": {"decisions": [approve()]}});
    assert_eq!(command(&server, "", "input.respond", answer(&json!("another")))["error"], "no_such_interrupt");
    let resumed = command(&server, "", "input.respond", answer(&asked));
    let second = stretch(&mut live);
    assert_eq!(second[1]["params"]["data"], json!({"interrupt_ids": [asked]}));
    all.extend(second.clone());
    assert!(all.is_sorted_by(|a, b| a["seq"].as_u64() < b["seq"].as_u64()));
    let pieces = all.iter().filter_map(|event| event["params"]["data"]["delta"]["text"].as_str());
    assert_eq!(pieces.collect::<Vec<_>>(), ["It ", "is ", "written, ", "書かれま", "した。"]);

    drop(live);
    server.kill();
    let server = site.start();
    let ids = |events: &[Value]| Vec::from_iter(events.iter().map(|event| event["event_id"].clone()));
    assert_eq!(ids(&stretch(&mut subscribe(&server, None))), ids(&second));
    assert_eq!(ids(&stretch(&mut subscribe(&server, Some(&resumed["meta"]["applied_through_seq"])))), ids(&second));
    let mut later = subscribe(&server, Some(&all[0]["seq"]));
    assert_eq!(ids(&[stretch(&mut later), stretch(&mut later)].concat()), ids(&all[1..]));

    server.delete(&format!("/threads/{THREAD}")).text();
    assert!(!later.breaks());
}

fn the_end_of_a_run_that_is_cancelled_in_the_queue_follows_that_of_the_one_under_way(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let begin = || text(&command(&server, "", "run.start", start())["result"]["run_id"]).to_owned();
    let first = begin();
    let asked = model.request();
    let mut events = subscribe(&server, None);
    until("the first event", || events.frame().unwrap().contains(&first));
    let queued = begin();
    assert_eq!(ask(&server, "", &format!("POST /threads/{THREAD}/runs/{queued}/cancel?wait=1"), json!({})).status, 204);
    asked.say("One.");
    let last = begin();
    model.request().say("Two.");

    let mut seq = 0;
    for (run, event) in [(first, "completed"), (queued, "interrupted"), (last, "completed")] {
        let end = stretch(&mut events).pop().unwrap();
        assert_contains(text(&end["event_id"]), &run);
        assert_eq!(end["params"]["data"]["event"], event);
        let now = end["seq"].as_u64().unwrap();
        assert!(std::mem::replace(&mut seq, now) < now);
    }
}
