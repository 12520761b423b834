//! What the model is offered of MCP servers: their instructions, and as many tools as it takes.

use crate::support::*;

fn site_with_script(model: &Model) -> Option<Site> {
    if !std::path::Path::new("/usr/bin/python3").exists() {
        environment::skip("python3 is not installed");
        return None;
    }
    let mut site = Site::new();
    site.model(model).auto_approve().write("agent/server.py", include_str!("many_tools.py"));
    Some(site)
}

fn server_with(tools: usize) -> Value {
    json!({"type": "stdio", "command": "python3", "args": ["server.py", tools]})
}

fn offered(request: &Request) -> Vec<String> {
    list(&request.body["tools"]).iter().map(|tool| text(&tool["function"]["name"]).to_owned()).collect()
}

#[test]
fn instructions_reach_the_agent_that_has_the_server_and_stay_the_same_when_tools_are_loaded() {
    let model = Model::new();
    let Some(mut site) = site_with_script(&model) else { return };
    let mut on_demand = server_with(2);
    on_demand["on_demand"] = true.into();
    let helper = json!({"name": "helper", "description": "Helps.", "mcp_servers": {"own": server_with(3)}});
    let server = site.agent(json!({"mcp_servers": {"m": on_demand}, "subagents": [helper]})).start();
    server.begin("Go.");

    let request = model.request();
    let prompt = request.system_prompt().to_owned();
    assert_contains(&prompt, r#"{"server":"m","instructions":"There are 2 tools."}"#);
    assert!(!prompt.contains("3 tools"));
    request.call("load_tools", json!({"names": ["m_t001"]}));
    let request = model.request();
    assert_eq!(request.system_prompt(), prompt);
    request.call("task", json!({"description": "Help.", "subagent_type": "helper"}));
    assert_contains(model.request().system_prompt(), r#"{"server":"own","instructions":"There are 3 tools."}"#);
}

#[test]
fn tools_beyond_the_models_limit_go_to_the_catalog_from_the_largest_server() {
    let model = Model::new();
    let Some(mut site) = site_with_script(&model) else { return };
    let servers = json!({"big": server_with(200), "small": server_with(2)});
    let server = site.agent(json!({"mcp_servers": servers, "catalog": []})).start();
    let execution = server.begin("Go.");
    assert_contains(text(&server.watch(&execution).until("warning").data["message"]), "at most 128 tools");

    let request = model.request();
    assert_eq!(offered(&request).len(), 96);
    assert!(offered(&request).contains(&"small_t001".into()));
    let last: Vec<_> = (168..200).map(|number| format!("big_t{number}")).collect();
    request.call("load_tools", json!({"names": last}));
    let names = offered(&model.request());
    assert_eq!((names.len(), &names[96..]), (128, &last[..]));
}
