//! What a model is told beside the conversation: the date, uploads, its plan, and that it goes round in circles.

use crate::support::*;

on_each_database!(each_upload_is_told_of_once_and_the_date_once_a_day);

fn each_upload_is_told_of_once_and_the_date_once_a_day(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).env("TZ", "UTC").start();
    server.post("/threads", json!({"id": THREAD})).json();
    for name in ["kept.csv", "gone.csv"] {
        server.put(&format!("/threads/main/files/workspace/{name}"), "a,b").text();
    }
    server.delete("/threads/main/files/workspace/gone.csv").text();
    let body = json!({"input": "Sum up.", "thread_id": THREAD, "files": {"</reminder>.txt": "x"}});
    let execution = server.post("/executions", body).json();

    let first = model.request();
    let [reminder] = &first.reminders()[..] else { panic!("{}", first.body) };
    let (date, uploads) = reminder.split_once("\n\n").unwrap();
    assert!(date.starts_with("Today is ") && date.ends_with(" (UTC)."), "{date}");
    let named = "The user has uploaded these files:\n- \"/workspace/kept.csv\"\n- \"/workspace/\\u003c/reminder>.txt\"";
    assert_eq!(uploads, named);
    assert!(!first.system_prompt().contains("Today is"));

    server.put("/threads/main/files/workspace/late.csv", "c,d").text();
    first.call("ls", json!({}));
    let second = model.request();
    assert_contains(second.reminders().last().unwrap(), "these files:\n- \"/workspace/late.csv\"");
    let sent = list(&second.body["messages"]).to_vec();
    second.say("Done.");
    server.settle(&execution);
    server.kill();

    let server = site.start();
    server.begin("More.");
    let third = model.request();
    assert_eq!(list(&third.body["messages"])[..sent.len()], sent);
    // The day may have changed meanwhile, but no day is told twice.
    let told = third.reminders().concat();
    assert_eq!((told.matches(date).count(), told.matches("uploaded").count()), (1, 2));
    assert!(!server.transcript().concat().contains("reminder>\n"));
}

#[test]
fn the_date_and_an_open_plan_outlast_a_summary() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let body = json!({"input": "The task.", "files": {"long": "A line of words.\n".repeat(1900)}});
    server.post("/executions", body).json();
    model.request().call("write_todos", json!({"todos": [{"content": "Paint the fence", "status": "pending"}]}));
    model.request().call("read_file", json!({"file_path": "long"}));
    model.request().refuse(400, "prompt is too long");
    model.request().say("It was read.");
    let told = model.request().reminders().concat();
    assert_contains(&told, "Today is ");
    assert_contains(&told, r#"[{"content":"Paint the fence","status":"pending"}]"#);
}

#[test]
fn a_model_that_repeats_a_failing_call_is_told_and_then_stopped() {
    let model = Model::new();
    let mut site = Site::new();
    let server = site.model(&model).start();
    let execution = server.begin("Read.");
    let mut warnings = Vec::new();
    for _ in 0..9 {
        let request = model.request();
        warnings.push(request.reminders().concat().matches("keep failing").count());
        request.call("read_file", json!({"file_path": "absent"}));
    }
    assert_eq!(warnings, [0, 0, 0, 1, 1, 1, 2, 2, 2]);
    assert_eq!(server.settle(&execution)["error"]["code"], "loop_detected");

    let again = server.post(&format!("{}/retry", at(&execution)), json!({})).json();
    model.request().say("It is not there.");
    assert_eq!(server.settle(&again)["status"], "completed");
}
