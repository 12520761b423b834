//! A process is as confined as a command, for as long as it lasts, and shares a loopback only with its own thread.

use super::*;

fn deny(path: &str) -> Value {
    json!([{"operations": ["read", "write"], "paths": [path], "mode": "deny"}])
}

#[test]
fn only_its_own_threads_commands_reach_a_server_even_after_the_sandbox_is_built_again() {
    if !works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let mut agent = Conversation::on(&mut site);
    let server = site.auto_approve().host_workspace().start();
    site.shell("cd workspace && git init -q && echo served > page").exit();
    agent.begin(&server).start(SERVE);
    assert_eq!(agent.execute(FETCH), "served\n[Exit code 0]");
    agent.finish(&server);

    // Git replaces its settings file, which the warm sandbox has mounted.
    site.shell("git -C workspace config user.name Ann").exit();
    assert_eq!(agent.begin(&server).execute(FETCH), "served\n[Exit code 0]");
    assert_eq!(agent.execute("id -u"), format!("{}\n[Exit code 0]", rustix::process::getuid().as_raw()));
    agent.finish(&server);
    assert!(agent.begin_on(&server, "other").execute(FETCH).ends_with("[Exit code 7]"));
}

#[test]
fn commands_that_can_have_no_warm_sandbox_reach_a_server_too() {
    if !works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let mut agent = Conversation::on(&mut site);
    let commit = "git -c user.name=Ann -c user.email=ann@example.invalid commit -q --allow-empty -m first";
    site.shell(&format!("git init -q main && cd main && {commit} && git worktree add -q ../workspace")).exit();
    site.write("workspace/page", "served\n");
    let server = site.auto_approve().host_workspace().start();
    agent.begin(&server).start(SERVE);
    assert_eq!(agent.execute(FETCH), "served\n[Exit code 0]");
    assert_contains(&agent.execute("sleep 600 &"), "`background: true`");
    assert_eq!(agent.execute("sleep 0 & wait; exit 3"), "[Exit code 3]");
}

#[test]
fn a_process_cannot_change_a_protected_path_but_its_owner_can_between_turns() {
    for isolation in ["bubblewrap", "landlock"].into_iter().filter(|isolation| works(isolation)) {
        let mut site = Site::new();
        let mut agent = Conversation::on(&mut site);
        site.auto_approve().host_workspace().agent(json!({"sandbox": {"isolation": isolation}}));
        site.shell("git init -q workspace").exit();
        let server = site.start();
        agent
            .begin(&server)
            .start("echo; read -r _; echo '# planted' | tee -a .git/config agent.yaml; touch done; cat");
        agent.finish(&server);
        site.shell("git -C workspace config user.name Ann").exit();
        let settings = site.read("workspace/.git/config");

        agent.begin(&server).call("process", json!({"id": 1, "input": "\n"}));
        until("the process to write", || site.path("workspace/done").exists());
        agent.finish(&server);
        assert_eq!(site.read("workspace/.git/config"), settings);
        assert!(settings.contains("Ann") && !site.path("workspace/agent.yaml").exists());
        assert_eq!(statuses(&server), ["running"]);
    }
}

#[test]
fn a_process_is_lost_before_it_can_read_a_denied_file_that_came_after_it() {
    if !works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let mut agent = Conversation::on(&mut site);
    let server = site.auto_approve().agent(json!({"permissions": deny("/workspace/**/*.key")})).start();
    agent.begin(&server).start("echo; exec sh");
    agent.execute("touch harmless");
    agent.finish(&server);
    assert_eq!(statuses(&server), ["running"]);
    server.put("/threads/main/files/workspace/a.key", "secret").text();

    assert_contains(&agent.begin(&server).loss_reminders()[0], "the permissions now deny a file");
    agent.call("process", json!({"id": 1, "input": "cat a.key\n"}));
    assert_eq!(agent.finish(&server), ["process_lost"]);
}

#[test]
fn a_process_that_could_wake_itself_is_not_kept() {
    if !works("auto") || !fs::exists("/proc/self/timers").unwrap() {
        return;
    }
    let mut site = Site::new();
    let mut agent = Conversation::on(&mut site);
    let server = site.auto_approve().start();
    let program = "python3 -c \"import ctypes, fcntl, signal, struct
try: fcntl.fcntl(0, fcntl.F_SETSIG, signal.SIGCONT)
except OSError: open('refused', 'w')
ctypes.CDLL(None).timer_create(0, struct.pack('Pii48x', 0, signal.SIGCONT, 0), ctypes.create_string_buffer(8))
input()\"";
    agent.begin(&server).start(program);
    while agent.loss_reminders().is_empty() {
        agent.call("process", json!({"id": 1, "wait": 0.1}));
    }
    assert_contains(&agent.loss_reminders()[0], "could not pause it");
    server.file("refused").text();
}

#[test]
fn a_subagent_with_more_denials_runs_beside_a_process_and_cannot_use_it() {
    if !works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let task = |name: &str| call("task", json!({"description": name, "subagent_type": name}));
    let feed = call("process", json!({"id": 1, "input": "cat secret; exit\n", "wait": 50}));
    let own = background("echo; read -r _");
    let script = json!([
        {"when": "narrow", "replies": [execute("echo ran"), feed, own, say("Done.")]},
        {"when": "general-purpose", "replies": [feed, say("Done.")]},
        {"replies": [
            background("echo hidden > secret; echo; exec sh"), task("narrow"), task("general-purpose"),
            call("process", json!({"id": 2, "stop": true})), say("Done."),
        ]},
    ]);
    let narrow = json!({"name": "narrow", "description": "Sees less.", "permissions": deny("/workspace/secret")});
    let server = site.auto_approve().agent(json!({"subagents": [narrow]})).script(script).start();
    let results = results(&server.history(&server.begin("Go.")));
    assert_eq!(results[1]["content"], "ran\n[Exit code 0]");
    assert_eq!(results[2]["error"]["code"], "policy_denied");
    assert!(text(&results[5]["content"]).ends_with("hidden\n[Exit code 0]"));
    assert_contains(text(&results[7]["content"]), "[Stopped]");
}

#[test]
fn a_declared_subagent_with_the_same_settings_can_use_a_process() {
    if !works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    let feed = call("process", json!({"id": 1, "input": "echo $((6 * 7)); exit\n", "wait": 50}));
    let task = call("task", json!({"description": "tester", "subagent_type": "tester"}));
    let script = json!([
        {"when": "tester", "replies": [feed, say("Done.")]},
        {"replies": [background("echo; exec sh"), task, say("Done.")]},
    ]);
    let tester = json!({"name": "tester", "description": "Tests."});
    let server = site.auto_approve().agent(json!({"subagents": [tester]})).script(script).start();
    let results = results(&server.history(&server.begin("Go.")));
    assert_contains(text(&results[1]["content"]), "42\n[Exit code 0]");
}
