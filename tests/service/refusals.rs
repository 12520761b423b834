//! What a provider refuses in the history is repaired, and stays repaired.

use crate::support::*;

on_each_database!(a_refused_pdf_gives_way_to_a_note_for_good);

/// The lines `%PDF-1.4` and `%%EOF`.
const PDF: &str = "JVBERi0xLjQKJSVFT0YK";

fn with_pdf(words: &str) -> Value {
    json!([{"role": "user", "content": [{"type": "text", "text": words}, {"type": "file", "data": PDF}]}])
}

fn count(request: &Request, part: &str) -> usize {
    request.body["messages"].to_string().matches(part).count()
}

fn a_refused_pdf_gives_way_to_a_note_for_good(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let good = server.begin(with_pdf("Read this."));
    model.request().say("Read.");
    server.settle(&good);

    let bad = server.begin(with_pdf("And this."));
    model.request().refuse(400, "The PDF is password protected.");
    let repaired = model.request();
    assert_eq!((count(&repaired, PDF), count(&repaired, "A PDF is left out")), (1, 1));
    repaired.say("It cannot be read.");
    assert_eq!(server.settle(&bad)["status"], "completed");
    assert_contains(text(&server.watch(&bad).until("warning").data["message"]), "each new PDF");
    server.kill();

    let server = site.start();
    server.begin("Never mind.");
    assert_eq!(count(&model.request(), PDF), 1);
    assert_eq!(server.get("/threads/main/messages").text().matches(PDF).count(), 2);
}

#[test]
fn a_refusal_for_another_cause_costs_the_history_nothing() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let failed = server.begin(with_pdf("Read this."));
    model.request().refuse(400, "temperature is not supported");
    model.request().refuse(400, "temperature is not supported");
    assert_contains(text(&server.settle(&failed)["error"]["message"]), "temperature");

    server.begin("Again.");
    assert_eq!(count(&model.request(), PDF), 1);
}

#[test]
fn reasoning_that_is_refused_is_left_out_from_then_on() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let execution = server.begin("Look.");
    let first = model.request();
    first.write("data: {\"choices\": [{\"delta\": {\"reasoning_content\": \"OLD THOUGHT\"}}]}\n\n");
    first.call("ls", json!({}));
    let refused = model.request();
    assert_eq!(count(&refused, "OLD THOUGHT"), 1);
    refused.refuse(400, "The encrypted content could not be verified.");
    model.request().call("glob", json!({"pattern": "*"}));
    let later = model.request();
    assert_eq!(count(&later, "OLD THOUGHT"), 0);
    later.say("Done.");
    assert_eq!(server.settle(&execution)["output"], "Done.");
}

#[test]
fn what_a_content_filter_refuses_does_not_block_the_thread() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let failed = server.begin("FORBIDDEN");
    model.request().refuse(400, "Content Exists Risk");
    assert_eq!(server.settle(&failed)["status"], "failed");

    let body = json!({"input": "Read.", "thread_id": THREAD, "files": {"page": "FORBIDDEN"}});
    let execution = server.post("/executions", body).json();
    for answer in [None, Some("read_file"), None, Some("ls")] {
        let request = model.request();
        assert_eq!(count(&request, "FORBIDDEN") > 0, answer.is_none());
        match answer {
            None => request.refuse(400, "Content Exists Risk"),
            Some("read_file") => request.call("read_file", json!({"file_path": "page"})),
            Some(_) => request.say("Done."),
        }
    }
    assert_eq!(server.settle(&execution)["output"], "Done.");
}

#[test]
fn a_history_that_stays_refused_is_at_last_sent_as_a_plain_record() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let failed = server.begin("Look.");
    model.request().call("ls", json!({}));
    model.request().refuse(400, "Bad request.");
    assert_eq!(server.settle(&failed)["status"], "failed");

    let execution = server.begin("Go on.");
    let plain = loop {
        let request = model.request();
        if count(&request, "tool_calls") == 0 {
            break request;
        }
        request.refuse(400, "Bad request.");
    };
    assert_contains(&plain.transcript().concat(), "Calls ls {}");
    assert_eq!(count(&plain, "left out"), 0);
    assert!(plain.transcript().concat().ends_with("Go on."));
    plain.say("Done.");
    assert_eq!(server.settle(&execution)["output"], "Done.");
}

#[test]
fn an_overflow_in_unknown_words_is_known_by_its_size() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let body = json!({"input": "The task.", "files": {"long": "A line of words.\n".repeat(1900)}});
    let execution = server.post("/executions", body).json();
    model.request().call("read_file", json!({"file_path": "long"}));
    model.request().refuse(400, "Anfrage abgelehnt.");
    let summary = model.request();
    assert!(summary.body.get("tools").is_none());
    summary.say("It was read.");
    model.request().say("Done.");
    assert_eq!(server.settle(&execution)["output"], "Done.");
}

#[test]
fn a_reply_that_the_filter_refuses_to_read_back_gives_way_to_a_note() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let first = server.begin("Speak.");
    model.request().say("FORBIDDEN");
    server.settle(&first);
    let failed = server.begin("More.");
    model.request().refuse(400, "Content Exists Risk");
    assert_eq!(server.settle(&failed)["status"], "failed");

    let execution = server.begin("Something else.");
    let clean = loop {
        let request = model.request();
        if count(&request, "FORBIDDEN") == 0 {
            break request;
        }
        request.refuse(400, "Content Exists Risk");
    };
    assert_eq!((count(&clean, "Speak."), count(&clean, "Something else.")), (1, 1));
    clean.say("Done.");
    assert_eq!(server.settle(&execution)["output"], "Done.");
}
