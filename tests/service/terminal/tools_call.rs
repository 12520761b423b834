//! `holdfast tools call`.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use super::output;
use crate::support::*;

fn call_as_json(site: &Site, args: &[&str]) -> Value {
    let exit = site.holdfast(&[&["tools", "call", "--agent", "agent", "--json"], args].concat()).exit();
    let result: Value = serde_json::from_str(&exit.stdout).unwrap_or_else(|_| panic!("{exit:?}"));
    assert_eq!(exit.code, Some(i32::from(!result["error"].is_null())));
    result
}

#[test]
fn a_tool_needs_no_key_and_no_database_and_permissions_hold() {
    let mut site = Site::new();
    site.env("HOLDFAST_DATABASE", format!("sqlite://{}", site.path("unused.db").display())).agent(json!({
        "model": "anthropic:claude-sonnet-5-6",
        "mcp_servers": {"other": {"url": "${UNSET}"}},
        "permissions": [{"operations": ["read"], "paths": ["/workspace/hidden"], "mode": "deny", "shell": false}],
        "interrupt_on": {"delete": {"allowed_decisions": ["reject"]}},
    }));
    site.write("project/hidden", "");
    let line = r#"echo '{"file_path": "a", "content": "x"}' | holdfast tools call write_file - --agent agent --workspace project"#;
    output(&site, line);
    assert_eq!(site.read("project/a"), "x");
    for (name, args, code) in [
        ("read_file", r#"{"file_path": "hidden"}"#, "policy_denied"),
        ("delete", r#"{"file_path": "a"}"#, "policy_denied"),
        ("read_file", "{}", "invalid_arguments"),
    ] {
        let result = call_as_json(&site, &[name, args, "--workspace", "project"]);
        assert_eq!(result["error"], json!({"code": code, "retryable": false}));
    }
    assert!(!site.path("unused.db").exists());
    assert_eq!(fs::read_dir(site.path("data/tool-calls")).unwrap().count(), 0);
}

#[test]
fn a_call_that_cannot_be_made_says_why() {
    let mut site = Site::new();
    site.agent(json!({"catalog": [{"name": "needy", "description": "d", "command": ["true"], "requires": {"env": ["TOKEN"]}}]}));
    for (args, cause) in [
        (&["red_file"][..], "Did you mean read_file?"),
        (&["ls", "{path: 1}"], "the arguments must be valid JSON"),
        (&["ls", "[]"], "must be a JSON object"),
        (&["ls", "--workspace", "missing"], "--workspace"),
        (&["needy"], "TOKEN"),
        (&["task"], "a subagent needs a model"),
        (&["execute", r#"{"command": "true", "background": true}"#], "leave out `background`"),
    ] {
        let exit = site.holdfast(&[&["tools", "call", "--agent", "agent"], args].concat()).exit();
        assert_eq!((exit.code, exit.stdout.as_str()), (Some(1), ""));
        assert_contains(&exit.stderr, cause);
    }
}

#[test]
fn a_catalog_tools_result_is_whole_and_its_files_are_kept() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    let command = ["sh", "-c", "cat > args; echo > $HOME/.cache; seq 30000"];
    site.agent(json!({"catalog": [{"name": "count", "description": "d", "command": command, "approval": true}]}));
    let result = call_as_json(&site, &["count"]);
    assert_eq!(text(&result["content"]).lines().count(), 30_000);
    let folder = Path::new(text(&result["files"]));
    assert_eq!(fs::read_to_string(folder.join("workspace/args")).unwrap(), "{}\n");
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn an_interrupt_stops_the_command() {
    if !shell_works("auto") {
        return;
    }
    let site = Site::new();
    site.folder("project");
    let args = r#"{"command": "touch began; sleep 600"}"#;
    let process = site.holdfast(&["tools", "call", "execute", args, "--workspace", "project", "--json"]);
    until("the command to begin", || site.path("project/began").exists());
    process.signal(Signal::INT);
    let exit = process.exit();
    assert_eq!(exit.code, Some(130));
    assert_eq!(serde_json::from_str::<Value>(&exit.stdout).unwrap()["error"]["code"], "cancelled");
}

#[test]
fn the_agents_hooks_judge_the_call() {
    let mut site = Site::new();
    site.agent(json!({"hooks": {"before_tool": [{"tools": ["write_file"], "worker": "guard"}]}}));
    let run = |name, args| site.holdfast(&["tools", "call", name, args, "--agent", "agent", "--json"]).exit();
    let denied = run("write_file", r#"{"file_path": "a", "content": "a"}"#);
    assert_eq!(denied.code, Some(1));
    assert_contains(&denied.stdout, "no worker can connect");
    assert_eq!(run("ls", "{}").code, Some(0));
}
