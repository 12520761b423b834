//! Hooks that could never work stop the start.

use super::*;

#[test]
fn a_bad_hook_is_refused_with_its_key_and_the_cause() {
    let url = "http://127.0.0.1:1";
    for (hooks, message) in [
        (json!({"before_tools": []}), "did you mean `before_tool`?"),
        (json!({"before_tool": [{"tools": ["execute"]}]}), "hooks.before_tool[0]: needs exactly one of"),
        (json!({"before_tool": [{"url": url, "worker": "w"}]}), "needs exactly one of"),
        (json!({"before_tool": [{"url": url, "tools": ["exceute"]}]}), "no tool `exceute`; did you mean `execute`?"),
        (json!({"before_tool": [{"url": url, "tools": []}]}), "would never run"),
        (json!({"before_stop": [{"url": url, "tools": ["ls"]}]}), "hooks.before_stop[0].tools: only"),
        (json!({"after_tool": [{"command": ["python3", "hooks/absent.py"]}]}), "no file `hooks/absent.py`"),
        (json!({"before_stop": [{"command": ["sh", "hooks/absent.sh"]}]}), "no file `hooks/absent.sh`"),
        (json!({"after_tool": [{"command": ["true"], "headers": {}}]}), "`headers` go with `url`"),
        (json!({"after_model": [{"url": "ftp://a"}]}), "http:// or https://"),
        (json!({"after_model": [{"url": url, "headers": {"A": "${UNSET}"}}]}), "headers.A: UNSET is not set"),
        (json!({"before_model": [{"worker": "a b"}]}), "hooks.before_model[0].worker: expected a name"),
    ] {
        assert_contains(&Site::new().agent(json!({"hooks": hooks})).refusal(), message);
    }
}

#[test]
fn a_hook_is_not_sent_a_key_of_the_server() {
    let mut site = Site::new();
    site.write("holdfast.toml", "[[api_keys]]\nuser = \"ann\"\nkey_env = \"ANN_KEY\"");
    site.env("ANN_KEY", "a".repeat(40));
    site.agent(json!({"hooks": {"before_tool": [{"url": "http://127.0.0.1:1", "headers": {"A": "${ANN_KEY}"}}]}}));
    assert_contains(&site.refusal(), "gives ANN_KEY to");
}

#[test]
fn a_check_that_would_look_for_its_own_file_in_the_workspace_is_refused() {
    for command in [["sh", "-c", "true && python3 hooks/check.py"], ["python3", "-m", "hooks.check"]] {
        let mut site = Site::new();
        site.write("agent/hooks/check.py", "exit(1)");
        site.agent(json!({"hooks": {"before_stop": [{"command": command}]}}));
        assert_contains(&site.refusal(), "would not reach the hook's own `hooks/check.py`");
    }
}
