//! Server-sent events: replay, live text, and the form on the wire.

use crate::support::*;

on_each_database!(
    a_replay_goes_on_from_any_position,
    a_replay_holds_only_its_own_execution,
    a_start_and_a_resume_stream_until_the_next_stop,
    a_late_subscriber_first_gets_the_text_so_far,
    a_client_that_leaves_stops_nothing,
    any_text_comes_back_as_it_went_in,
);

fn a_replay_goes_on_from_any_position(mut site: Site) {
    let plan = call("write_todos", json!({"todos": [{"content": "Write", "status": "in_progress"}]}));
    let server = site.replies([together([plan, write_file("a", "a")]), read_file("a"), say("Done.")]).start();
    let paused = server.run("Write.");
    let live = server.watch(&paused);
    server.resume(&paused, &[approve()]).json();
    let all = live.stored();
    assert_eq!(all.len(), 14, "{:?}", kinds(&all));
    assert!(all.is_sorted_by(|a, b| a.id < b.id));
    server.kill();

    let server = site.start();
    let path = format!("{}/events", at(&paused));
    let after = |id: i64| server.request(Method::GET, &path).header("last-event-id", id);
    assert_eq!(after(-1).stream().collect::<Vec<_>>(), all);
    let (last, earlier) = all.split_last().unwrap();
    for (index, id) in earlier.iter().map(|event| event.id.unwrap()).enumerate() {
        assert_eq!(after(id).stream().collect::<Vec<_>>(), all[index + 1..]);
        assert_eq!(server.request(Method::GET, &format!("{path}?after={id}")).stream().stored(), all[index + 1..]);
    }
    assert_eq!([last.id.unwrap(), i64::MAX].map(|id| after(id).fetch().status), [204, 204]);
    let garbled = server.request(Method::GET, &path).header("last-event-id", "soon").fetch();
    assert_contains(&garbled.assert_problem(422, "invalid_request"), "Last-Event-ID");
}

fn a_replay_holds_only_its_own_execution(site: Site) {
    let server = site.start();
    for execution in [server.run("First."), server.run("Second.")] {
        let history = server.history(&execution);
        assert_eq!(kinds(&history), ["execution_started", "message_completed", "execution_completed"]);
        for event in history {
            assert_fields(&event.data, json!({"execution_id": execution["id"], "subagent_name": null}));
        }
    }
}

fn a_start_and_a_resume_stream_until_the_next_stop(mut site: Site) {
    let server = site.replies([write_file("a", "a"), say("All is done.")]).start();
    let before = server.request(Method::POST, "/executions").json(&json!({"input": "Write."})).stream().stored();
    assert_eq!(kinds(&before), ["execution_started", "message_completed", "execution_interrupted"]);

    let paused = server.items("/executions").remove(0);
    let resume = server.request(Method::POST, &format!("{}/resume", at(&paused)));
    let (after, deltas): (Vec<_>, Vec<_>) =
        resume.json(&decisions(&paused, &[approve()])).stream().partition(|event| event.id.is_some());
    assert_eq!([before, after].concat(), server.history(&paused));
    assert_eq!(deltas.iter().map(|delta| text(&delta.data["text"])).collect::<String>(), "All is done.");
}

fn a_late_subscriber_first_gets_the_text_so_far(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let execution = server.begin("Count.");
    let mut early = server.watch(&execution);
    let request = model.request();
    for word in ["One, ", "two, "] {
        request.stream(word);
        assert_eq!(early.until("message_delta").data["text"], word);
    }

    let mut late = server.watch(&execution);
    let so_far = late.until("message_delta");
    assert_eq!((so_far.id, text(&so_far.data["text"])), (None, "One, two, "));
    request.say("three.");
    for mut events in [early, late] {
        assert_fields(&events.until("message_delta").data, json!({"text": "three.", "offset": 10}));
        let message = json!({"id": so_far.data["message_id"], "content": "One, two, three."});
        assert_fields(&events.until("message_completed").data["message"], message);
    }
}

fn a_client_that_leaves_stops_nothing(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let events = server.request(Method::POST, "/executions").json(&json!({"input": "Go."})).stream();
    let request = model.request();
    drop(events);
    let execution = server.items("/executions?status=running").remove(0);
    request.say("Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
}

fn any_text_comes_back_as_it_went_in(mut site: Site) {
    const ODD: &str = "nul\0 next\u{85} line\u{2028} paragraph\u{2029} \r\n\ndata: \\u0000 ⚓🦀";
    let model = Model::new();
    let server = site.model(&model).start();
    let body = json!({"input": ODD, "thread_id": THREAD, "metadata": {ODD: ODD}});
    let execution = server.post("/executions", body).json();
    let mut live = server.watch(&execution);
    let args = json!({"file_path": "a", "content": ODD});
    model.request().call("write_file", args.clone());
    let paused = server.settle(&execution);
    assert_eq!(paused["interrupts"][0]["args"], args);
    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve()])).json();
    model.request().say(ODD);

    let wire: String = std::iter::from_fn(|| live.frame()).collect();
    assert!(!wire.contains(['\0', '\r', '\u{85}', '\u{2028}', '\u{2029}']), "{wire:?}");
    server.kill();

    let server = site.start();
    assert_fields(&server.settle(&execution), json!({"output": ODD, "metadata": {ODD: ODD}}));
    assert_eq!(server.watch(&execution).until("execution_completed").data["output"], ODD);
    assert_eq!(server.transcript()[0], format!("user: {ODD}"));
    assert_eq!(server.file("a").text(), ODD);
}

#[test]
fn a_quiet_stream_has_heartbeats_and_tells_proxies_not_to_buffer() {
    let mut site = Site::new();
    let server = site.env("HOLDFAST_HEARTBEAT_SECONDS", "0.05").replies([write_file("a", "a")]).start();
    let path = format!("{}/events", at(&server.run("Write.")));
    let mut events = server.request(Method::GET, &path).header("accept-encoding", "gzip").stream();
    let headers = ["cache-control", "x-accel-buffering", "content-encoding"].map(|name| events.header(name));
    assert_eq!(headers, ["no-cache, no-transform", "no", ""]);
    events.until("execution_interrupted");
    assert_eq!([events.frame().unwrap(), events.frame().unwrap()], [": heartbeat"; 2]);
}
