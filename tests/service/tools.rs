//! Declared tools, the catalog, questions, and what is made of a call before anyone is asked.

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
    let load = call("load_tools", json!({"names": ["echo"]}));
    let echo = call("echo", json!({"n": 1}));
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

#[test]
fn a_person_approves_the_converted_arguments_and_those_run_after_a_restart() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    let parameters = json!({"type": "object", "properties": {"ids": {"type": "array", "items": {"type": "integer"}}}});
    let echo = tool("echo", "cat", json!({"approval": true, "parameters": parameters}));
    let calls = together([call("echo", json!({"ids": "7"})), call("write_file", json!({"path": "a", "text": 1}))]);
    let server = site.agent(json!({"tools": [echo]})).replies([calls, say("Done.")]).start();
    let paused = server.run("Go.");
    let converted = [json!({"ids": [7]}), json!({"file_path": "a", "content": "1"})];
    assert_eq!(column(list(&paused["interrupts"]), "args"), converted);
    server.kill();

    let server = site.start();
    server.resume(&paused, &[approve(), json!({"type": "edit", "args": {"path": "b", "content": 2}})]).json();
    assert_eq!(text(&results(&server.history(&paused))[0]["content"]).trim(), r#"{"ids":[7]}"#);
    assert_eq!(server.file("b").text(), "2");
}

#[test]
fn only_the_changes_that_can_work_are_put_to_a_person() {
    let edit =
        |old: &str, new: &str| call("edit_file", json!({"file_path": "a", "old_string": old, "new_string": new}));
    let calls = together([write_file("a", "one"), edit("one", "two"), edit("absent", "x"), edit("two", "three")]);
    let mut site = Site::new();
    let server = site.replies([calls, say("Done.")]).start();
    let paused = server.run("Go.");
    let previews = column(list(&paused["interrupts"]), "preview");
    assert!(previews.len() == 3 && previews.iter().all(Value::is_string), "{previews:?}");

    server.resume(&paused, &[approve(), approve(), approve()]).json();
    assert_eq!(column(&results(&server.history(&paused)), "status"), ["ok", "ok", "error", "ok"]);
    assert_eq!(server.file("a").text(), "three");
}
