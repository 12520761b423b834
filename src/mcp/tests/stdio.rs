//! Servers that are programs on the host.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::*;

const RUN_SERVER: &str = "exec python3 server.py";

fn script_server(name: &str, folder: &TempDir, script: &str) -> McpServerConfig {
    let command = ["sh", "-c", script].map(String::from).into();
    let env = [("GIVEN".into(), "${TOKEN}".into())].into();
    server_config(name, McpTransport::Stdio { command, env, folder: folder.path().into() })
}

fn server_folder() -> Option<TempDir> {
    if !Command::new("python3").arg("-V").output().is_ok_and(|output| output.status.success()) {
        crate::skip("python3 is not installed");
        return None;
    }
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("server.py"), include_str!("server.py")).unwrap();
    Some(folder)
}

fn read_log(folder: &TempDir) -> String {
    std::fs::read_to_string(folder.path().join("log")).unwrap_or_default()
}

#[tokio::test]
async fn every_page_is_read_and_one_odd_tool_spares_the_rest() {
    let Some(folder) = server_folder() else { return };
    let servers = new_pool(&[script_server("s", &folder, RUN_SERVER)]).unwrap();
    let McpToolsAndWarnings { tools, warnings } = servers.tools().await;
    let dotted = name::of_tool("s", "dotted.name", &[]);
    let names: Vec<_> = tools.iter().map(|tool| &*tool.spec.name).collect();
    assert_eq!(names, ["s_die", &dotted, "s_either", "s_env", "s_grow", "s_hang", "s_reply"]);
    assert_eq!((tools[0].read_only, tools[2].read_only), (false, true));
    let odd = "The MCP server s has a tool that is left out: the schema of s_odd does not describe an object.";
    assert_eq!(warnings, [odd]);
    assert_eq!(call(&tools[1], json!({})).await, text_result("dotted.name"));
    assert_eq!(call(&tools[3], json!({})).await, text_result(&format!("{SECRET} -")));

    assert!(Arc::ptr_eq(&tools[0], &servers.tools().await.tools[0]));
    assert_eq!(call(&tools[4], json!({})).await, text_result("grow"));
    wait_until(async || find_tool(&servers, "grown").await.is_some()).await;
}

#[tokio::test]
async fn a_death_during_a_call_is_reported_and_the_next_call_restarts_the_server() {
    let Some(folder) = server_folder() else { return };
    // The sleeper keeps the server's stdout open.
    let servers = new_pool(&[script_server("s", &folder, &format!("sleep 600 & {RUN_SERVER}"))]).unwrap();
    let die = find_tool(&servers, "die").await.unwrap();
    let dotted = find_tool(&servers, "dotted.name").await.unwrap();
    assert_eq!(code_and_retryable(call(&die, json!({})).await), (ToolErrorCode::OutcomeUnknown, false));
    assert_eq!(call(&dotted, json!({})).await, text_result("dotted.name"));
    assert_eq!(read_log(&folder), "die\ndotted.name\n");
    assert!(!Arc::ptr_eq(&die, &find_tool(&servers, "die").await.unwrap()));
}

#[tokio::test]
async fn every_kind_of_result_is_kept() {
    let Some(folder) = server_folder() else { return };
    let reply = find_tool(&new_pool(&[script_server("s", &folder, RUN_SERVER)]).unwrap(), "reply").await.unwrap();
    let mut blocks = vec![
        json!({"type": "text", "text": "failed"}),
        json!({"type": "image", "data": "AQI=", "mimeType": "image/png"}),
        json!({"type": "resource", "resource": {"uri": "a:b", "text": "c"}}),
        json!({"type": "resource_link", "uri": "a:d", "name": "d"}),
    ];
    let text_block = |text: &str| McpContent::Text(text.into());
    for extra in [None, Some("[Content of type \"video\" is not shown.]")] {
        blocks.extend(extra.map(|_| json!({"type": "video"})));
        let result = json!({"content": blocks, "structuredContent": {"why": 1}, "isError": true});
        let mut content = vec![text_block("failed"), McpContent::Image(vec![1, 2]), text_block("[Resource: a:b]\nc")];
        content.extend([Some("[Link: d <a:d>]"), extra, Some(r#"{"why":1}"#)].into_iter().flatten().map(text_block));
        assert_eq!(call(&reply, json!({"result": result})).await, Ok(McpToolResult { content, is_error: true }));
    }
    let twice = json!({"content": [{"type": "text", "text": "{\"a\": 1}"}], "structuredContent": {"a": 1}});
    assert_eq!(call(&reply, json!({"result": twice})).await, text_result("{\"a\": 1}"));
    let refusal = json!({"error": {"code": -32602, "message": "no"}});
    assert_eq!(code_and_retryable(call(&reply, refusal).await), (ToolErrorCode::InvalidArguments, false));
}

#[tokio::test]
async fn a_cancel_and_a_timeout_tell_the_server() {
    let Some(folder) = server_folder() else { return };
    let hang = find_tool(&new_pool(&[script_server("s", &folder, RUN_SERVER)]).unwrap(), "hang").await.unwrap();
    let cancel = CancellationToken::new();
    let ignore_output = &mut |_: &str| {};
    let contact = McpUserContact::default();
    let (outcome, ()) = tokio::join!(hang.call(ToolArgs::new(), None, &contact, &cancel, ignore_output), async {
        wait_until(async || read_log(&folder) == "hang\n").await;
        cancel.cancel();
    });
    assert_eq!(code_and_retryable(outcome), (ToolErrorCode::Cancelled, false));
    wait_until(async || read_log(&folder) == "hang\ncancelled\n").await;

    let short_timeout =
        McpServerConfig { timeout: Duration::from_millis(200), ..script_server("s", &folder, RUN_SERVER) };
    let hang = find_tool(&new_pool(&[short_timeout]).unwrap(), "hang").await.unwrap();
    assert_eq!(code_and_retryable(call(&hang, json!({})).await), (ToolErrorCode::Timeout, false));
    wait_until(async || read_log(&folder) == "hang\ncancelled\n".repeat(2)).await;
}

#[tokio::test]
async fn a_failed_start_is_explained_without_secrets_or_paths_and_not_repeated() {
    let Some(folder) = server_folder() else { return };
    let broken = "echo start >> log; echo \"bad key $GIVEN in '/srv/app/conf.py'\" >&2; exit 3";
    let servers = new_pool(&[script_server("down", &folder, broken)]).unwrap();
    let warning = "The MCP server down is unavailable: it ended at its start (exit status: 3); \
                   it last wrote: bad key [redacted] in '…/conf.py'";
    for _ in 0..2 {
        assert_eq!(servers.tools().await.warnings, [warning]);
    }
    assert_eq!(read_log(&folder), "start\n");
}

#[tokio::test]
async fn a_server_that_is_down_spares_the_others() {
    let Some(folder) = server_folder() else { return };
    let servers =
        new_pool(&[script_server("down", &folder, "exit 1"), script_server("s", &folder, RUN_SERVER)]).unwrap();
    assert_eq!(servers.tools().await.tools.len(), 7);
}

/// Runs this same test in a second process, which starts a server and is then killed.
#[tokio::test]
async fn the_whole_tree_ends_when_holdfast_is_killed() {
    const FIFO: &str = "HOLDFAST_TEST_MCP_FIFO";
    let Some(folder) = server_folder() else { return };
    if let Ok(fifo) = std::env::var(FIFO) {
        let wrapper = format!("trap '' TERM; (echo up; exec sleep 600) > '{fifo}' & sleep 600");
        let servers =
            new_pool(&[script_server("s", &folder, &format!("rm server.py; rmdir \"$PWD\"; {wrapper}"))]).unwrap();
        servers.tools().await;
        return;
    }
    let fifo = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let mut holdfast = Command::new(std::env::current_exe().unwrap());
    holdfast.args(["--exact", "mcp::tests::stdio::the_whole_tree_ends_when_holdfast_is_killed"]).env(FIFO, &fifo);
    let mut holdfast = holdfast.stdout(Stdio::null()).spawn().unwrap();
    let mut grandchild = BufReader::new(std::fs::File::open(fifo).unwrap());
    assert_eq!(grandchild.read_line(&mut String::new()).unwrap(), 3);
    holdfast.kill().unwrap();
    holdfast.wait().unwrap();
    let ended = std::thread::spawn(move || grandchild.read_to_end(&mut Vec::new()));
    wait_until(async || ended.is_finished()).await;
}

fn stateless_pool(folder: &TempDir) -> McpServerPool {
    std::fs::write(folder.path().join("server.py"), include_str!("stateless.py")).unwrap();
    new_pool(&[script_server("s", folder, RUN_SERVER)]).unwrap()
}

#[tokio::test]
async fn a_program_without_initialize_is_called_and_gets_its_own_names_of_arguments() {
    let Some(folder) = server_folder() else { return };
    let echo = find_tool(&stateless_pool(&folder), "echo").await.unwrap();
    let top = name::of_argument("$top").unwrap();
    let properties = json!({&top: {"type": "integer"}, "a.b": {}});
    assert_eq!(echo.spec.parameters, json!({"type": "object", "properties": properties, "required": [top]}));
    assert!(top.starts_with("_top_"), "{top}");
    assert_eq!(call(&echo, json!({top: 1, "a.b": 2})).await, text_result(r#"{"$top":1,"a.b":2}"#));
}

#[tokio::test]
async fn a_list_with_a_lifetime_is_read_again_once_that_is_over() {
    let Some(folder) = server_folder() else { return };
    let servers = stateless_pool(&folder);
    let first = find_tool(&servers, "echo").await.unwrap();
    assert!(Arc::ptr_eq(&first, &find_tool(&servers, "echo").await.unwrap()));
    servers.tool_caches[0].backdate(Duration::from_secs(30));
    assert!(!Arc::ptr_eq(&first, &find_tool(&servers, "echo").await.unwrap()));
}

#[tokio::test]
async fn only_the_listed_tools_are_kept_and_a_name_that_the_server_lacks_is_warned_of() {
    let Some(folder) = server_folder() else { return };
    let kept = ["env", "s_reply", "grwo"].map(String::from).into();
    let McpToolsAndWarnings { tools, warnings } =
        new_pool(&[McpServerConfig { tools: Some(kept), ..script_server("s", &folder, RUN_SERVER) }])
            .unwrap()
            .tools()
            .await;
    assert_eq!(tools.iter().map(|tool| &*tool.spec.name).collect::<Vec<_>>(), ["s_env", "s_reply"]);
    let [warning] = &warnings[..] else { panic!("{warnings:?}") };
    assert!(warning.contains("has no tool grwo") && warning.contains("nearest names are: grow, "), "{warning}");
}

#[tokio::test]
async fn variables_are_filled_into_a_command_and_hidden_in_the_servers_instructions() {
    let Some(folder) = server_folder() else { return };
    let script = "own=shell; exec python3 server.py \"${TOKEN}\" ${own} ${own%ell}";
    for (command, instructions) in [
        (&["${UNSET_PYTHON:-python3}", "server.py", "--key=${TOKEN}", "$${TOKEN}"][..], "--key=[redacted] ${TOKEN}"),
        (&["sh", "-ec", script], "[redacted] shell sh"),
    ] {
        let command = command.iter().map(|word| word.to_string()).collect();
        let transport = McpTransport::Stdio { command, env: Default::default(), folder: folder.path().into() };
        let servers = new_pool(&[server_config("s", transport)]).unwrap();
        servers.tools().await;
        let section = servers.prompt_section(None).unwrap();
        assert!(section.ends_with(&json!({"server": "s", "instructions": instructions}).to_string()), "{section}");
    }
}
