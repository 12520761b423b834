//! What a worker's answer becomes, and the steps that come before its call.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

on_each_database!(an_edited_call_runs_as_it_was_approved, any_json_is_a_result);

fn an_edited_call_runs_as_it_was_approved(mut site: Site) {
    let server = with_refund(&mut site, json!({"approval": true})).start();
    let paused = server.run("Go.");
    assert_eq!(site.rows("worker_calls"), 0);
    let edit = json!({"type": "edit", "args": {"cents": "7"}});
    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[edit])).json();
    let job = claim(&server);
    assert_eq!(job["args"], json!({"cents": 7}));
    answer(&server, &job, "PAID").json();
    let expected = "A person changed this call's arguments to {\"cents\":7}. The result:\nPAID";
    assert_eq!(only_result(&server, &paused)["content"], expected);
}

fn any_json_is_a_result(mut site: Site) {
    let server = with_refund(&mut site, json!({})).start();
    let result_of = |body: Value| {
        let execution = server.begin("Go.");
        post_about(&server, &claim(&server), "result", body).json();
        only_result(&server, &execution)
    };
    let part = |text: &str| json!({"type": "text", "text": text});
    for (content, shown) in [
        (json!("a\0é"), "a\0é"),
        (json!(""), "The call succeeded, with no output."),
        (json!(null), "null"),
        (json!([]), "[]"),
        (json!({"paid": 5}), r#"{"paid":5}"#),
        (json!([part("a"), part("b")]), "a\nb"),
        (json!([{"score": 1, "text": "a", "type": "text"}]), r#"[{"score":1,"text":"a","type":"text"}]"#),
    ] {
        assert_fields(&result_of(json!({"content": content})), json!({"content": shown, "error": null}));
    }
    let failed = json!({"content": "No funds.", "error": {"code": "tool_failed", "retryable": false}});
    assert_fields(&result_of(json!({"error": "No funds."})), failed);
    assert_contains(text(&result_of(json!({"content": "x".repeat(200_000)}))["content"]), "The result is saved at");
}

#[test]
fn an_image_reaches_the_thread_and_a_broken_one_is_noted() {
    let mut png = Vec::new();
    image::RgbImage::new(1, 1).write_to(&mut std::io::Cursor::new(&mut png), image::ImageFormat::Png).unwrap();
    let mut site = Site::new();
    let server = with_refund(&mut site, json!({})).start();
    let execution = server.begin("Go.");
    let parts = json!([{"type": "image", "data": BASE64_STANDARD.encode(png)}, {"type": "image", "data": "AAAA"}]);
    answer(&server, &claim(&server), parts).json();
    assert_contains(text(&only_result(&server, &execution)["content"]), "A part of the result is left out");
    let messages = server.items(&format!("/threads/{THREAD}/messages"));
    assert_eq!(column(list(&messages[2]["content"]), "type"), ["image", "text"]);
}

#[test]
fn a_tool_from_the_catalog_can_give_the_answer() {
    let mut site = Site::new();
    site.agent(json!({"catalog": [refund_tool(json!({"return_direct": true}))]}));
    let server = site.replies([call("load_tools", json!({"names": ["refund"]})), refund(5), say("Not asked.")]).start();
    let execution = server.begin("Go.");
    answer(&server, &claim(&server), "PAID").json();
    assert_eq!(server.settle(&execution)["output"], "PAID");
}

#[test]
fn a_schedule_runs_a_worker_tool() {
    let mut site = Site::new();
    let server = with_refund(&mut site, json!({})).start();
    server.post("/schedules", json!({"cron": "0 0 1 1 *", "input": "Go."})).json();
    site.sql("UPDATE holdfast_schedules SET next_at = CAST(unixepoch('subsec') * 1000 AS INTEGER)");
    let job = claim(&server);
    answer(&server, &job, "PAID").json();
    assert_eq!(only_result(&server, &json!({"id": job["execution_id"]}))["content"], "PAID");
}

#[test]
fn arguments_that_do_not_fit_reach_no_worker() {
    let mut site = Site::new();
    with_refund(&mut site, json!({})).replies([call("refund", json!({"cents": "many"})), say("Done.")]);
    let server = site.start();
    assert_eq!(only_result(&server, &server.begin("Go."))["error"]["code"], "invalid_arguments");
    assert_eq!(site.rows("worker_calls"), 0);
}

#[test]
fn the_calls_of_one_reply_run_in_their_order() {
    let mut site = Site::new();
    let server = with_refund(&mut site, json!({})).replies([together([refund(1), refund(2)]), say("Done.")]).start();
    let execution = server.begin("Go.");
    for cents in 1..=2 {
        let job = claim(&server);
        assert!(job["args"]["cents"] == cents && claim_now(&server).is_empty());
        answer(&server, &job, cents).json();
    }
    assert_eq!(column(&results(&server.history(&execution)), "content"), ["1", "2"]);
}
