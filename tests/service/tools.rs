//! Declared tools, the catalog and questions.

use crate::support::*;

on_each_database!(a_loaded_tool_outlasts_a_pause_but_not_a_change_or_the_turn);

fn tool(name: &str, script: &str, keys: Value) -> Value {
    let mut tool = json!({"name": name, "description": "A tool.", "parameters": {"type": "object"}, "command": ["sh", "-c", script]});
    tool.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    tool
}

fn a_loaded_tool_outlasts_a_pause_but_not_a_change_or_the_turn(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let catalog = |script: &str| json!({"catalog": [tool("echo", script, json!({"approval": true}))]});
    let (load, echo) = (call("load_tools", json!({"names": ["echo"]})), call("echo", json!({"n": 1})));
    let script = json!([{"when": "Load", "replies": [load, echo, say("Done.")]}, {"replies": [echo, say("Done.")]}]);
    let server = site.agent(catalog("cat")).script(script).start();
    let paused = server.run("Load it.");
    server.kill();

    let server = site.agent(catalog("rm -r .")).start();
    assert_contains(
        &server.resume(&paused, &[approve()]).assert_problem(409, "incompatible_topology"),
        "`echo` has been changed",
    );
    server.kill();

    let server = site.agent(catalog("cat")).start();
    server.resume(&paused, &[approve()]).json();
    assert_eq!(text(&results(&server.history(&paused))[1]["content"]).trim(), r#"{"n":1}"#);
    assert_contains(text(&results(&server.history(&server.begin("Again.")))[0]["content"]), "load_tools");
}

#[test]
fn a_result_is_the_answer_only_where_the_whole_batch_is_direct_and_succeeds() {
    if !shell_works("auto") {
        return;
    }
    let direct = |name: &str, script: &str| tool(name, script, json!({"return_direct": true}));
    let [good, bad, list] = ["good", "bad", "ls"].map(|name| call(name, json!({})));
    let case = |when: &str, calls: Value| json!({"when": when, "replies": [calls, say("The model's.")]});
    let script = json!([
        case("Alone", good.clone()),
        case("Mixed", together([good.clone(), list])),
        case("Failing", together([good, bad]))
    ]);
    let mut site = Site::new();
    let server = site
        .agent(json!({"tools": [direct("good", "printf Direct."), direct("bad", "exit 1")]}))
        .script(script)
        .start();
    let outputs = ["Alone", "Mixed", "Failing"].map(|input| server.run(input)["output"].take());
    assert_eq!(outputs, ["Direct.", "The model's.", "The model's."]);
}

#[test]
fn a_question_is_asked_even_where_all_else_is_approved() {
    let mut site = Site::new();
    let ask = call("ask_human", json!({"question": "Which solvent?"}));
    let server = site.auto_approve().agent(json!({"human_supervised": true})).replies([ask, say("Done.")]).start();
    let paused = server.run("Go.");
    assert_eq!(paused["interrupts"][0]["kind"], "question");
    server.resume(&paused, &[approve()]).assert_problem(422, "invalid_decisions");
    server.resume(&paused, &[json!({"type": "respond", "message": "Ethanol."})]).json();
    assert_eq!(server.transcript()[2], "tool: Ethanol.");
}
