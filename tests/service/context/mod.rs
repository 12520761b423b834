//! `{context.NAME}` in prompts, headers and git sources.

mod clones;
mod mcp_sessions;
mod models;

use crate::support::*;

fn tenant_schema() -> Value {
    json!({"tenant": {"type": "string", "required": true}})
}

fn start(server: &Server, thread: &str, context: Value) -> Reply {
    server.post("/executions", json!({"input": "Go.", "thread_id": thread, "context": context}))
}

#[test]
fn a_placeholder_that_cannot_work_stops_the_start() {
    let model =
        |headers: Value| json!({"provider": "openai", "name": "m", "base_url": "http://m.test", "headers": headers});
    let mut with_fallback = model(json!({}));
    with_fallback["fallback"] = model(json!({"X-A": "{context.tennant}"}));
    let server = json!({"m": {"url": "http://m.test", "headers": {"X-A": "{context.other}"}}});
    let clone = |url: &str, reference: &str| json!({"workspace": {"git": url, "ref": reference}});
    for (settings, cause) in [
        (
            json!({"model": with_fallback}),
            "fallback.headers.X-A: `tennant` is not in context_schema; did you mean `tenant`?",
        ),
        (json!({"model": model(json!({"X-A": "${context.tenant}"}))}), "with no `$`"),
        (json!({"model": model(json!({"X-A": "{context.tenant"}))}), "never closed"),
        (json!({"model": model(json!({"X-A": "{context.tenant}"})), "context_schema": null}), "add `context_schema"),
        (json!({"subagents": [{"name": "s", "description": "d", "mcp_servers": server}]}), "`other` is not in"),
        (json!({"mcp_servers": {"m": {"url": "http://m.test/{context.tenant}"}}}), "is not filled in here"),
        (clone("https://git.test/{context.other}", "main"), "workspace.git: `other` is not in"),
        (clone("https://git.test/a", "{context.other}"), "workspace.ref: `other` is not in"),
        (clone("https://{context.tenant}.git.test/a", "main"), "only in the URL's path"),
        (clone("https://git.test{context.tenant}/a", "main"), "only in the URL's path"),
        (clone("https://{context.tenant}@git.test/a", "main"), "only in the URL's path"),
        (clone("{context.tenant}", "main"), "only in the URL's path"),
    ] {
        let mut site = Site::new();
        site.agent(json!({"context_schema": tenant_schema(), "sandbox": {"network": ["git.test"]}}));
        assert_contains(&site.agent(settings).refusal(), cause);
    }
}
