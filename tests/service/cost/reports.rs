//! `GET /usage`.

use super::*;
use crate::users::{ANN, BOB, ROOT, with_keys};

on_each_database!(
    usage_is_grouped_and_outlasts_threads,
    usage_follows_the_adoption_of_keyless_threads,
    an_upgrade_finds_the_tokens_of_earlier_executions,
);

/// Runs an execution that costs two cents.
#[track_caller]
fn spend(server: &Server, model: &Model, metadata: Value) -> Value {
    let execution = server.post("/executions", json!({"input": "Go.", "thread_id": THREAD, "metadata": metadata}));
    two_cents(model).say("Done.");
    server.settle(&execution.json())
}

/// Returns each group's key, executions and cost. Each page has one group, so that every cursor is used.
#[track_caller]
fn report(server: &Server, query: &str) -> Value {
    let mut groups = Vec::new();
    let mut cursor = String::new();
    loop {
        let page = server.get(&format!("/usage?{query}&limit=1{cursor}")).json();
        groups.extend(list(&page["items"]).iter().map(|it| json!([it["key"], it["executions"], it["cost_usd"]])));
        let Some(next) = page["next"].as_str() else { return groups.into() };
        cursor = format!("&cursor={next}");
    }
}

fn usage_is_grouped_and_outlasts_threads(mut site: Site) {
    let model = Model::new();
    let server = with_keys(&mut site).agent(json!({"model": priced(&model)})).start();
    let first = spend(server.sign_in(ANN), &model, json!({"customer": "é &'", "seats": 3}));
    spend(&server, &model, json!({"customer": "", "nul\0": "a", "note": "nul\0"}));
    spend(&server, &model, json!({"customer": ["no", "label"]}));
    server.post("/threads/main/fork", json!({})).json();
    server.post("/threads/main/rewind", json!({"checkpoint_id": first["checkpoint_id"]})).json();
    assert_eq!(server.delete("/threads/main").status, 204);
    spend(server.sign_in(BOB), &model, json!({"customer": "é &'"}));

    assert_eq!(report(&server, "group_by=user"), json!([["bob", 1, 0.02]]));
    assert_eq!(report(&server, "group_by=metadata.customer"), json!([["é &'", 1, 0.02]]));
    assert_eq!(report(server.sign_in(ANN), "group_by=agent"), json!([["tester", 3, 0.06]]));
    assert_eq!(report(server.sign_in(ROOT), "group_by=user"), json!([["ann", 3, 0.06], ["bob", 1, 0.02]]));
    assert_eq!(report(&server, "group_by=model"), json!([["openai:mock", 4, 0.08]]));
    let by_customer = json!([[null, 1, 0.02], ["", 1, 0.02], ["é &'", 2, 0.04]]);
    assert_eq!(report(&server, "group_by=metadata.customer"), by_customer);
    assert_eq!(report(&server, "group_by=metadata.seats"), json!([[null, 3, 0.06], ["3", 1, 0.02]]));

    let day = &text(&first["created_at"])[..10];
    assert_eq!(report(&server, "group_by=day")[0][0], day);
    assert_eq!(report(&server, &format!("group_by=agent&from={day}&to=9000-01-01")), json!([["tester", 4, 0.08]]));
    assert_eq!(report(&server, &format!("group_by=metadata.seats&to={day}T00:00:00Z")), json!([]));
    assert_eq!(report(&server, "group_by=user&from=9000-01-01"), json!([]));
}

#[test]
fn a_bad_query_is_named() {
    let site = Site::new();
    let server = site.start();
    for (query, wanted) in [
        ("group_by=thread", "group_by"),
        ("group_by=metadata.", "group_by"),
        ("group_by=metadata.%00", "group_by"),
        ("from=yesterday", "from"),
        ("to=2027-01-01T12:00:00Z", "by the day"),
        ("from=2027-01-02&to=2027-01-02", "after `from`"),
        ("cursor=uAA", "cursor"),
        ("limit=0", "limit"),
    ] {
        assert_contains(&server.get(&format!("/usage?{query}")).assert_problem(422, "invalid_request"), wanted);
    }
}

fn usage_follows_the_adoption_of_keyless_threads(mut site: Site) {
    let model = Model::new();
    let server = site.agent(json!({"model": priced(&model)})).start();
    spend(&server, &model, json!({}));
    let as_ann = server.request(Method::POST, "/executions?wait=0").header("x-holdfast-user", "ann");
    as_ann.json(&json!({"input": "Go."})).fetch().json();
    two_cents(&model).say("Done.");
    until("both to be reported", || report(&server, "group_by=user") == json!([[null, 1, 0.02], ["ann", 1, 0.02]]));
    spend(&server, &model, json!({}));
    server.terminate();

    let server = with_keys(&mut site).env("HOLDFAST_ADOPT_KEYLESS_THREADS", "ann").start();
    assert_eq!(report(server.sign_in(ANN), "group_by=agent"), json!([["tester", 3, 0.06]]));
    assert_eq!(report(server.sign_in(ROOT), "group_by=user"), json!([["ann", 3, 0.06]]));
    assert_eq!(report(&server, "group_by=model"), json!([["openai:mock", 3, 0.06]]));
}

fn an_upgrade_finds_the_tokens_of_earlier_executions(mut site: Site) {
    let model = Model::new();
    let server = site.agent(json!({"model": priced(&model)})).start();
    let ended = spend(&server, &model, json!({"customer": "a"}));
    server.post("/threads/main/fork", json!({})).json();
    let paused = server.begin("Write.");
    two_cents(&model).call("write_file", json!({"file_path": "a", "content": "nul \0"}));
    let paused = server.settle(&paused);
    server.terminate();

    // The tables are now as an earlier release left them.
    for table in ["log", "totals", "lock"] {
        site.sql(&format!("DROP TABLE holdfast_usage_{table}"));
    }
    for name in ["cost", "known_cost_calls", "unknown_cost_calls"] {
        site.sql(&format!("ALTER TABLE holdfast_executions DROP COLUMN {name}"));
    }
    site.sql("DELETE FROM holdfast_migrations WHERE description = 'usage'");
    let server = site.start();
    assert_fields(&server.get(&at(&ended)).json()["usage"], json!({"input_tokens": 1000, "cost_usd": null}));
    let body = decisions(&paused, &[approve()]);
    server.post(&format!("{}/resume", at(&paused)), body).json();
    two_cents(&model).say("Done.");
    assert_fields(&server.settle(&paused)["usage"], json!({"cost_usd": null, "partial_cost_usd": 0.02}));
    let expected = json!({
        "key": "openai:mock", "executions": 2, "input_tokens": 3000, "output_tokens": 300, "cached_tokens": 0,
        "cache_write_tokens": 0, "reasoning_tokens": 0, "cost_usd": null, "partial_cost_usd": 0.02,
        "unknown_cost_calls": 2,
    });
    assert_eq!(server.items("/usage?group_by=model"), [expected]);
    assert_eq!(report(&server, "group_by=metadata.customer"), json!([[null, 1, null], ["a", 1, null]]));
}
