//! The parts of an execution's tokens: those from the provider's cache, those written to it, and reasoning.

use crate::support::*;

on_each_database!(the_parts_add_up_and_an_upgrade_finds_earlier_cache_reads);

fn count(request: &Request, cached: u64) {
    let usage = json!({
        "prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens": 10, "completion_tokens_details": {"reasoning_tokens": if cached > 50 { 4 } else { 0 }},
    });
    request.write(&format!("data: {}\n\n", json!({"choices": [], "usage": usage})));
}

fn the_parts_add_up_and_an_upgrade_finds_earlier_cache_reads(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let executions = [30, 60].map(|cached| {
        let execution = server.begin("Look.");
        let first = model.request();
        count(&first, cached);
        first.call("ls", json!({"path": "nul \0"}));
        let second = model.request();
        count(&second, cached + 1);
        second.say("Done.");
        server.settle(&execution)
    });
    let expected = json!({
        "input_tokens": 200, "output_tokens": 20, "cached_tokens": 121, "cache_write_tokens": 0, "reasoning_tokens": 8,
        "cost_usd": null,
    });
    assert_eq!(executions[1]["usage"], expected);
    server.post("/threads/main/fork", json!({})).json();
    server.terminate();

    // The first execution is now as an earlier release left it, with the new column just added.
    site.sql("UPDATE holdfast_executions SET cached_tokens = 0 WHERE reasoning_tokens = 0");
    let database = if site.variable("HOLDFAST_DATABASE").is_some() { "postgres" } else { "sqlite" };
    let migration = format!("{}/migrations/{database}/0015_cached_tokens.sql", env!("CARGO_MANIFEST_DIR"));
    site.sql(&std::fs::read_to_string(migration).unwrap());
    let server = site.start();
    let cached = executions.map(|execution| server.get(&at(&execution)).json()["usage"]["cached_tokens"].take());
    assert_eq!(cached, [61, 121]);
}
