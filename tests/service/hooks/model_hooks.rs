//! What `before_model` and `after_model` hooks see and change.

use super::*;

#[test]
fn before_model_changes_one_request_and_nothing_that_is_stored() {
    let hooks = HookServer::new();
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).agent(json!({"hooks": {"before_model": [hooks.hook()]}})).start();
    let execution = server.begin("It is hunter2.");
    hooks.answer(Value::Null);
    model.request().call("ls", json!({}));

    let request = hooks.0.request();
    let mut event: Value = serde_json::from_str(&request.body.to_string().replace("hunter2", "***")).unwrap();
    assert!(list(&event["tools"]).contains(&json!("write_file")));
    event["system"] = "Be brief.".into();
    event["tools"] = json!(["ls"]);
    event["messages"].as_array_mut().unwrap().push(json!({"role": "user", "content": "Hurry."}));
    request.write(&event.to_string());
    drop(request);

    let asked = model.request();
    assert_eq!(asked.system_prompt(), "Be brief.");
    assert_eq!(column(&column(list(&asked.body["tools"]), "function"), "name"), ["ls"]);
    let sent = asked.transcript();
    assert_eq!([&sent[0], &sent[2][..5], &sent[3]], ["user: It is ***.", "tool:", "user: Hurry."]);
    asked.say("Done.");
    server.settle(&execution);
    assert_eq!(server.transcript()[0], "user: It is hunter2.");
}

#[test]
fn after_model_rewrites_a_reply_that_nobody_has_seen_and_its_calls_are_judged() {
    let hooks = HookServer::new();
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).agent(json!({"hooks": {"after_model": [hooks.hook()]}})).start();
    let execution = server.begin("Go.");
    let mut events = server.watch(&execution);
    model.request().say("It is hunter2.");
    let write = json!({"name": "write_file", "args": {"file_path": "a", "content": "A"}});
    let event = hooks.answer(json!({"content": "It is ***.", "tool_calls": [write]}));
    assert_fields(&event, json!({"hook": "after_model", "content": "It is hunter2.", "tool_calls": []}));

    let seen: Vec<_> = events.by_ref().take(3).collect();
    assert_eq!(kinds(&seen), ["execution_started", "message_completed", "execution_interrupted"]);
    assert_eq!(seen[1].data["message"]["content"], "It is ***.");
    assert_eq!(seen[2].data["interrupts"][0]["name"], "write_file");
}

#[test]
fn a_model_hook_that_denies_or_fails_ends_the_execution() {
    for (point, answer, cause) in [
        ("before_model", json!({"decision": "deny", "reason": "Off topic."}), "Off topic."),
        ("before_model", json!({"tools": ["launch"]}), "`launch` is not in the event"),
        ("before_model", json!({"messages": [{"role": "user"}]}), "messages[0]: missing field `content`"),
        ("after_model", json!({"decision": "deny", "reason": "Rude."}), "Rude."),
        ("after_model", json!({"decision": "ask"}), "only a before_tool hook can ask"),
    ] {
        let mut site = Site::new();
        let server = site.agent(json!({"hooks": {point: [constant_hook(answer)]}})).start();
        let error = &server.run("Go.")["error"];
        assert_eq!(error["code"], "model_error");
        assert_contains(text(&error["message"]), cause);
        assert_eq!(server.transcript(), ["user: Go."]);
    }
}
