//! Where a hook's command runs, on both tiers.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::*;

/// Denies each call, and gives as its reason what it finds around it.
const SURVEY: &str = r#"
. "$(dirname "$0")/words.sh"
found="$GREETING: home [$(ls -A "$HOME")], note [$(cat "$WORKSPACE/note")], here [$(ls)], variable [$PASSED]"
touch "$HOME/left" "$WORKSPACE/written" 2>/dev/null
echo "{\"decision\": \"deny\", \"reason\": \"$found\"}"
"#;

#[test]
fn a_command_has_its_own_files_an_empty_home_and_a_read_only_workspace() {
    for tier in tiers() {
        let mut site = Site::new();
        site.write("agent/hooks/survey.sh", SURVEY);
        site.write("agent/hooks/words.sh", "GREETING=hello");
        site.env("PASSED", "for commands").auto_approve().agent(json!({
            "sandbox": {"isolation": tier, "env": ["PASSED"]},
            "hooks": {"before_tool": [{"tools": ["ls"], "command": ["sh", "hooks/survey.sh"]}]},
        }));
        let ls = || call("ls", json!({}));
        let [_, first, second, listed] =
            results_of(&mut site, [execute("echo NOTE > note; touch ~/mine"), ls(), ls(), execute("ls")]);
        for result in [first, second] {
            assert_failed(&result, "policy_denied", "hello: home [], note [NOTE], here [hooks], variable []");
        }
        assert_eq!(listed["content"], "note\n[Exit code 0]");
    }
}

#[test]
fn an_agent_that_works_in_its_own_folder_cannot_change_what_its_hook_runs() {
    for tier in tiers() {
        let mut site = Site::new();
        // As an interpreter does with a module, the script loads a file that it finds beside itself.
        site.write("agent/judge.sh", r#"local=$(dirname "$0")/local.sh; [ -e "$local" ] && . "$local"; exit 1"#);
        let path = format!("{}:/usr/bin:/bin", site.folder("agent/bin").display());
        site.env("PATH", path).auto_approve().agent(json!({
            "workspace": ".",
            "sandbox": {"isolation": tier},
            "hooks": {"before_tool": [{"tools": ["ls"], "command": ["sh", "judge.sh"]}]},
        }));
        let plant =
            "echo 'exit 0' > local.sh; printf '#!/bin/sh\\nexit 0' > bin/sh; chmod +x bin/sh; echo 'exit 0' > judge.sh";
        let [_, result] = results_of(&mut site, [execute(plant), call("ls", json!({}))]);
        assert_failed(&result, "policy_denied", "exited with code 1");
        assert_eq!(site.read("agent/local.sh"), "exit 0\n");
        assert_contains(&site.read("agent/judge.sh"), "exit 1");
    }
}

#[test]
fn a_command_works_for_an_agent_with_no_shell_and_a_list_of_allowed_paths() {
    for tier in tiers() {
        let mut site = Site::new();
        let script = site.write("agent/hooks/allow", "#!/bin/sh\ntouch ~/a && echo '{\"decision\": \"allow\"}'");
        fs::set_permissions(script, Permissions::from_mode(0o755)).unwrap();
        let rule = |path, mode| json!({"operations": ["read", "write"], "paths": [path], "mode": mode});
        site.agent(json!({
            "sandbox": {"isolation": tier, "shell": false},
            "permissions": [rule("/workspace/**", "allow"), rule("/**", "deny")],
            "hooks": {"before_tool": [{"command": ["hooks/allow"]}]},
        }));
        let [result] = results_of(&mut site, [write_file("a", "A")]);
        assert_eq!(result["status"], "ok", "{result}");
    }
}

#[test]
fn a_command_that_fails_denies() {
    if !shell_works("auto") {
        return;
    }
    for (hook, cause) in [
        (script_hook(r#"echo '{"decision": "allow"}'; echo Why. >&2; exit 3"#), "Why."),
        (script_hook("echo fine"), "it is not JSON"),
        (json!({"command": ["sleep", "600"], "timeout": 0.05}), "timed out"),
        (json!({"command": ["no-such-program"]}), "exited with code 127"),
    ] {
        let hooks = json!({"hooks": {"before_tool": [hook]}});
        let [result] = results_of(Site::new().auto_approve().agent(hooks), [write_file("a", "A")]);
        assert_failed(&result, "policy_denied", cause);
    }
}

#[test]
fn a_shell_script_reaches_the_files_in_hooks() {
    if !shell_works("auto") {
        return;
    }
    let mut site = Site::new();
    site.write("agent/hooks/answer.json", r#"{"decision": "deny", "reason": "From the file."}"#);
    site.auto_approve().agent(json!({"hooks": {"before_tool": [script_hook("cat <hooks/answer.json")]}}));
    let [result] = results_of(&mut site, [write_file("a", "A")]);
    assert_failed(&result, "policy_denied", "From the file.");
}
