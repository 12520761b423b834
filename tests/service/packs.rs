//! The bundled tools and workers, on a stand-in for Python. `tests/chemistry` has them on the real libraries.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

/// A stand-in for Python that has every module. As a tool, it says what it can read of its pack, its installation and
/// the data directory.
const PYTHON: &str = r#"#!/bin/sh
prefix=${0%/bin/*}
if [ "$2" = -c ]; then
    [ $# -lt 4 ] && exit
    echo probe >> "$prefix/probes"
    shift 4; echo; for module; do printf 1; done
elif [ "$3" = install:install ]; then
    cat > "$prefix/step"
else
    [ -r "${2%/*}/requirements/base.txt" ] && printf 'pack '
    cat "$prefix/share/note"
    head -c 1 "$prefix/../holdfast.db" > /dev/null 2>&1 && printf ' database'
    echo made > made.txt
fi
"#;

/// A stand-in for `uv`. It fails, or kills its caller, if a file tells it to.
const UV: &str = r#"#!/bin/sh
echo "$*" >> "$HOME/uv.log"
case $1 in
venv) for last; do :; done; cp -R "$HOME/../venv" "$last" ;;
pip) [ -e "$HOME/cut" ] && kill -9 $PPID; [ ! -e "$HOME/fail" ] ;;
esac
"#;

fn program(site: &Site, path: &str, script: &str) {
    fs::set_permissions(site.write(path, script), Permissions::from_mode(0o755)).unwrap();
}

/// Creates a site with `uv` on its `PATH`, and a venv that nothing points to.
fn site() -> Site {
    let mut site = Site::new();
    program(&site, "venv/bin/python3", PYTHON);
    program(&site, "programs/uv", UV);
    site.write("venv/pyvenv.cfg", "");
    site.write("venv/share/note", "venv");
    site.env("PATH", format!("{}:/usr/bin:/bin", site.path("programs").display()));
    site
}

fn site_with_python() -> Site {
    let mut site = site();
    site.env("HOLDFAST_PYTHON", site.path("venv/bin/python3"));
    site
}

fn calculate() -> Value {
    call("calculator", json!({"expression": "1"}))
}

fn outputs(server: &Server, execution: &Value) -> Vec<Value> {
    column(&results(&server.history(execution)), "content")
}

fn tool(server: &Server, name: &str) -> Value {
    server.items("/agents/tester/tools").into_iter().find(|tool| tool["name"] == name).unwrap_or_default()
}

#[test]
fn a_start_runs_no_python_and_the_first_request_has_no_bundled_schema() {
    let mut site = site_with_python();
    let model = Model::new();
    let server = site.model(&model).start();
    server.begin("Go.");
    let request = model.request();
    assert!(!site.path("venv/probes").exists());

    let listed = server.get("/agents/tester/tools?limit=100").json();
    let catalog: Vec<_> = list(&listed["items"]).iter().filter(|tool| tool["attached"] == false).collect();
    assert!(catalog.len() > 50, "{listed}");
    assert_eq!(site.read("venv/probes"), "probe\n");
    let offered: Vec<_> = list(&request.body["tools"]).iter().map(|tool| &tool["function"]["name"]).collect();
    assert!(offered.contains(&&json!("search_tools")));
    assert!(catalog.iter().all(|tool| !offered.contains(&&tool["name"])), "{offered:?}");
}

#[test]
fn a_running_server_finds_a_new_environment_and_shows_no_more_of_the_data_directory() {
    for (isolation, seen) in [("bubblewrap", "pack venv"), ("landlock", "pack venv"), ("none", "pack venv database")] {
        if !shell_works(isolation) {
            continue;
        }
        let mut site = site();
        program(&site, "programs/python3", "#!/bin/sh\nexit 1\n");
        site.agent(json!({"sandbox": {"isolation": isolation}, "tools": ["calculator"]}));
        let server = site.replies([calculate(), say("Done.")]).start();
        assert_contains(text(&outputs(&server, &server.begin("Go."))[0]), "run `holdfast tools install`");
        assert_eq!(site.holdfast(&["tools", "install"]).exit().code, Some(0));
        assert_eq!(outputs(&server, &server.begin("Again.")), [seen], "{isolation}");
    }
}

#[test]
fn an_install_keeps_its_extras_and_mends_one_that_failed_or_was_cut() {
    let site = site();
    let install = |extras: &[&str]| site.holdfast(&[&["tools", "install"], extras].concat()).exit();
    let last_command = || site.read("home/uv.log").lines().last().unwrap().to_owned();
    let unknown = install(&["nothing"]).stderr;
    let extra = unknown.split_once("the extras are: ").unwrap().1.split([',', '\n']).next().unwrap();

    let fail = site.write("home/fail", "");
    assert_contains(&install(&[extra]).stderr, "cannot install the libraries");
    assert!(!site.path("data/python/holdfast-extras.txt").exists());
    fs::remove_file(fail).unwrap();
    assert_eq!(install(&[extra]).code, Some(0));
    assert_eq!(site.read("data/python/step"), json!({"extras": [extra]}).to_string());

    let cut = site.write("home/cut", "");
    let weights = site.write("data/python/share/weights", "");
    assert_eq!(install(&[]).code, None);
    fs::remove_file(cut).unwrap();
    assert_contains(&install(&[]).stdout, &format!("with extras: {extra}."));
    for part in ["--force-reinstall", "/base.txt", &format!("/{extra}.txt")] {
        assert_contains(&last_command(), part);
    }
    assert_eq!(install(&[]).code, Some(0));
    assert!(weights.exists() && !last_command().contains("--force-reinstall"));
}

#[test]
fn a_bundled_tool_asks_on_demand_and_the_repl_as_execute_does() {
    let asks = |keys: Value| {
        let server_site = &mut site_with_python();
        let server = server_site.agent(keys).start();
        ["run_ase", "python_repl"].map(|name| list(&tool(&server, name)["allowed_decisions"]).len())
    };
    let attached = ["run_ase", "python_repl"];
    assert_eq!(asks(json!({})), [4, 4]);
    assert_eq!(asks(json!({"tools": attached})), [0, 4]);
    assert_eq!(asks(json!({"tools": attached, "interrupt_on": {"run_ase": true, "execute": false}})), [4, 0]);
    assert_eq!(asks(json!({"interrupt_on": {"execute": {"allowed_decisions": ["approve"]}}})), [4, 1]);
}

#[test]
fn an_agents_own_tool_takes_a_bundled_name_and_one_without_files_gets_no_pack() {
    let own = json!([{"name": "calculator", "description": "Mine.", "command": ["cat"]}]);
    let mut site = site_with_python();
    assert_eq!(tool(&site.agent(json!({"tools": own})).start(), "calculator")["description"], "Mine.");
    let server = site.agent(json!({"features": {"deep_agent": false}})).start();
    assert_eq!([tool(&server, "python_repl"), tool(&server, "search_tools")], [Value::Null, Value::Null]);
}

#[test]
fn a_declared_tool_gets_optional_variables_their_paths_and_their_hosts() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    program(&site, "opt/solver", "#!/bin/sh\nprintf 'solved '\n");
    let script = r#""$SOLVER"; printf '%s ' "${UNSET-unset}"; curl -sS --noproxy '' "$MIRROR""#;
    let requires = json!({"env": ["SOLVER"], "optional_env": ["MIRROR", "UNSET"], "paths": ["SOLVER"]});
    let tools = json!([
        {"name": "solve", "description": "d", "command": ["sh", "-c", script], "requires": requires, "network": ["$MIRROR", "$UNSET"]},
        {"name": "absent", "description": "d", "command": ["cat"], "requires": {"env": ["UNSET"], "remedy": "Ask Ann."}},
    ]);
    site.env("SOLVER", site.path("opt/solver")).env("MIRROR", publish(200, json!(7)));
    let server = site.agent(json!({"tools": tools})).replies([call("solve", json!({})), say("Done.")]).start();
    assert_eq!(outputs(&server, &server.begin("Go.")), ["solved unset 7"]);
    assert_eq!(tool(&server, "absent")["lacking"][1], "Ask Ann.");
}

#[test]
fn an_agent_that_runs_no_tools_answers_with_its_calls() {
    let mut site = site_with_python();
    let calls = together([calculate(), call("run_ase", json!({"bad": true}))]);
    let server = site.agent(json!({"use": "mock_agent"})).replies([calls, say("Asked twice.")]).start();
    let lines = [r#"{"name":"calculator","args":{"expression":"1"}}"#, r#"{"name":"run_ase","args":{"bad":true}}"#];
    assert_eq!(server.run("Go.")["output"], lines.join("\n"));
    assert!(!site.path("venv/probes").exists());
}

#[test]
fn options_reach_a_workers_subagents_and_its_switches() {
    if !shell_works("auto") {
        return;
    }
    let mut site = site_with_python();
    let model = Model::new();
    let offers = |body: &Value, name: &str| list(&body["tools"]).iter().any(|tool| tool["function"]["name"] == name);
    let server =
        site.model(&model).agent(json!({"use": "graspa_mcp", "options": {"executor_tools": ["calculator"]}})).start();
    server.begin("Go.");
    let planner = model.request();
    assert!(!offers(&planner.body, "calculator"));
    planner.call("task", json!({"description": "Simulate."}));
    assert!(offers(&model.request().body, "calculator"));

    let mut site = site_with_python();
    let model = Model::new();
    let options = json!({"generate_report": true, "structured_output": true});
    let server = site.model(&model).agent(json!({"use": "single_agent", "options": options})).start();
    server.begin("Go.");
    let request = model.request();
    assert!(offers(&request.body, "run_ase") && offers(&request.body, "generate_html"));
    for part in ["computational chemist", "generate_html", "## Answer format"] {
        assert_contains(request.system_prompt(), part);
    }
}

#[test]
fn a_worker_without_file_tools_hands_its_files_to_a_supervisor() {
    if !shell_works("auto") {
        return;
    }
    let mut site = site_with_python();
    let task = call("task", json!({"description": "Work.", "subagent_type": "single_agent"}));
    let hand_back = call("download_files", json!({"paths": ["made.txt"]}));
    site.agent(json!({"use": "main_agent", "options": {"workers": ["single_agent"]}})).script(json!([
        {"when": "Work.", "replies": [calculate(), hand_back, say("Made.")]},
        {"replies": [task, read_file("made.txt"), say("Done.")]},
    ]));
    let server = site.start();
    assert_contains(text(outputs(&server, &server.begin("Go.")).last().unwrap()), "1\tmade");
}

#[test]
fn the_shell_has_the_python_of_the_bundled_tools_unless_the_agent_has_other_work() {
    for isolation in ["bubblewrap", "landlock"].into_iter().filter(|isolation| shell_works(isolation)) {
        let mut site = site();
        assert_eq!(site.holdfast(&["tools", "install"]).exit().code, Some(0));
        let look = r#"python=$(command -v python3); cat "${python%/bin/*}/share/note" 2>/dev/null || printf system"#;
        site.auto_approve().replies([execute(look), say("Done.")]);
        for (settings, python) in [
            (json!({}), "venv"),
            (json!({"catalog": []}), "system"),
            (json!({"setup": "true"}), "system"),
            (json!({"setup": "true", "tools": ["calculator"]}), "venv"),
        ] {
            site.agent(
                json!({"sandbox": {"isolation": isolation}, "catalog": ["run_ase"], "setup": null, "tools": []}),
            );
            let server = site.agent(settings.clone()).start();
            assert_eq!(outputs(&server, &server.begin("Go.")), [format!("{python}\n[Exit code 0]")], "{settings}");
            server.terminate();
        }
    }
}
