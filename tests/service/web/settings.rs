//! Which agents have the web tools, and when a fetch asks.

use super::*;

fn subagent(web: Value) -> Value {
    json!({"subagents": [{"name": "reader", "description": "Reads.", "web": web}]})
}

#[test]
fn the_tools_are_off_until_they_are_named() {
    let url = WebServer::new().url("/");
    for result in results_of(&mut site_with(Value::Null), [fetch(&url), call("web_search", json!({"query": "a"}))]) {
        assert_failed(&result, "unknown_tool", "There is no tool");
    }
}

#[test]
fn only_the_open_web_asks_unless_interrupt_on_says_otherwise() {
    let web = WebServer::new();
    let status = |hosts: Value, interrupt_on: Value| {
        let mut site = site_with(json!({"fetch": hosts}));
        site.agent(json!({"interrupt_on": interrupt_on})).replies([fetch(&web.url("/")), say("Done.")]);
        site.start().run("Go.")["status"].clone()
    };
    assert_eq!(status(json!(true), json!({})), "interrupted");
    assert_eq!(status(json!(true), json!({"web_fetch": false})), "completed");
    assert_eq!(status(json!([web.host]), json!({"web_fetch": true})), "interrupted");
    assert!(web.visits().is_empty());
    assert_eq!(status(json!([web.host]), json!({})), "completed");
    assert_eq!(web.visits().len(), 1);
}

#[test]
fn a_subagent_inherits_the_web_or_narrows_it() {
    let kept = WebServer::new();
    let dropped = WebServer::new();
    let visits = |web: Value| {
        let mut site = site_with(json!({"fetch": [kept.host, dropped.host]}));
        let task = call("task", json!({"subagent_type": "reader", "description": "Fetch both."}));
        let fetches = together([fetch(&kept.url("/")), fetch(&dropped.url("/"))]);
        site.agent(subagent(web));
        site.script(json!([{"when": "Fetch", "replies": [fetches, say("Read.")]}, {"replies": [task, say("Done.")]}]));
        assert_eq!(site.start().run("Go.")["status"], "completed");
        [&kept, &dropped].map(|server| std::mem::take(&mut *server.visits.lock()).len())
    };
    assert_eq!(visits(Value::Null), [1, 1]);
    assert_eq!(visits(json!({"fetch": [kept.host]})), [1, 0]);
    assert_eq!(visits(json!(false)), [0, 0]);
}

#[test]
fn a_bad_setting_stops_the_start() {
    let listed = json!({"fetch": ["a.example"]});
    let own_tool = json!({"tools": [{"name": "web_fetch", "description": "Mine.", "command": ["true"]}]});
    for (web, keys, cause) in [
        (json!(true), json!({}), "a map such as"),
        (json!({"fetch": ["https://a.example"]}), json!({}), "no scheme"),
        (json!({"search": {"provider": "searxng"}}), json!({}), "web.search.url"),
        (json!({"search": {"provider": "brave"}}), json!({}), "BRAVE_API_KEY is not set"),
        (json!({"search": {"provider": "brave", "api_key": "k"}}), json!({}), "that variable in `api_key_env`"),
        (json!({"search": {"provider": "tavily"}}), json!({}), "TAVILY_API_KEY is not set"),
        (listed.clone(), subagent(json!({"fetch": true})), "wider than the parent's"),
        (listed.clone(), subagent(json!({"fetch": ["b.example"]})), "wider than the parent's"),
        (json!({"fetch": true}), subagent(json!({"fetch": ["127.0.0.1"]})), "wider than the parent's"),
        (listed.clone(), subagent(json!({"search": {"provider": "brave"}})), "as its parent does"),
        (listed, own_tool.clone(), "a tool that `web` brings"),
    ] {
        assert_contains(&site_with(web).agent(keys).refusal(), cause);
    }
    // Without `web`, the name is free.
    assert_eq!(site_with(Value::Null).agent(own_tool).start().run("Go.")["status"], "completed");
}
