//! The user who asked can decide their own part of a pause through each client, and no more.

use super::*;

fn mixed_pause(site: &mut Site) -> Server {
    with_reviewers(site).replies([together([write_file("a", "a"), question()]), say("Done.")]).start()
}

#[test]
fn through_langgraph() {
    let mut site = Site::new();
    let server = mixed_pause(&mut site);
    let paused = server.sign_in(ANN).run("Go.");
    let resume = |resume: Value| {
        let body = json!({"assistant_id": "tester", "command": {"resume": resume}});
        server.bare(Method::POST, "/langgraph/threads/main/runs/wait").bearer_auth(ANN).json(&body).fetch()
    };
    assert_eq!(resume(json!({"decisions": [approve(), respond()]})).status, 403);
    let left = resume(json!("That one.")).json();
    assert_eq!(column(list(&left["__interrupt__"][0]["value"]["review_configs"]), "reviewers"), [json!(["finance"])]);
    assert_eq!(resume(json!({"decisions": [approve()]})).status, 403);
    assert_eq!(decide(&server, FAY, &paused, &[(0, approve())]).json()["status"], "completed");
}

#[test]
fn through_ag_ui() {
    let mut site = Site::new();
    let server = mixed_pause(&mut site);
    let paused = server.sign_in(ANN).run("Go.");
    let run = |messages: Value, resume: Value| {
        let body = json!({"threadId": THREAD, "runId": "r", "messages": messages, "resume": resume});
        let reply = server.bare(Method::POST, "/ag-ui/tester").bearer_auth(ANN).json(&body).fetch();
        String::from_utf8_lossy(&reply.body).into_owned()
    };
    let id = |index: usize| &paused["interrupts"][index]["id"];
    let answer = json!({"interruptId": id(1), "status": "resolved", "payload": "That one."});
    let approval = json!({"interruptId": id(0), "status": "resolved", "payload": {"approved": true}});
    let left_open = json!({"interruptId": id(0), "status": "cancelled"});
    assert_contains(&run(json!([]), json!([approval, answer])), "forbidden");
    assert_contains(&run(json!([]), json!([left_open, answer])), r#""reviewers":["finance"]"#);
    assert_eq!(server.settle(&paused)["interrupts"], json!([paused["interrupts"][0]]));

    let message = json!([{"id": "u", "role": "user", "content": "Never mind."}]);
    assert_contains(&run(message.clone(), json!([])), "forbidden");
    run(message, json!([left_open]));
    assert_eq!(server.settle(&paused)["status"], "cancelled");
}

#[test]
fn through_the_terminal() {
    let mut site = Site::new();
    let calls = together([write_file("a", "a"), read_file("a")]);
    let rules = json!({"write_file": {"reviewers": ["finance"]}, "read_file": true});
    let server = with_team(&mut site).agent(json!({"interrupt_on": rules})).replies([calls, say("Done.")]).start();
    site.env("HOLDFAST_API_KEY", ANN);
    let exit = site.shell(&format!("holdfast run --server {} --thread main --auto-approve Go.", server.url)).exit();
    assert_eq!(exit.code, Some(3), "{}", exit.stderr);
    assert_contains(&exit.stderr, "Waiting for finance to review write_file");
    assert!(!exit.stderr.contains("--decide"), "{}", exit.stderr);
    assert!(inbox_of(&server, ANN).is_empty());
    assert_eq!(inbox_of(&server, FAY).len(), 1);
}
