//! The `.env` beside an agent's file.

use super::{deciding_command, output};
use crate::support::*;

/// Creates a site whose agent has the tool `show`, which prints the variable `GREETING`.
fn showing_greeting() -> Site {
    let mut site = Site::new();
    let command = ["sh", "-c", "printf %s \"$GREETING\""];
    site.agent(
        json!({"tools": [{"name": "show", "description": "d", "command": command, "requires": {"env": ["GREETING"]}}]}),
    );
    site
}

#[test]
fn it_supplies_keys_and_settings_however_it_was_saved_and_a_real_variable_wins() {
    let model = Model::new();
    let mut settings = model.settings();
    settings["api_key_env"] = "MY_KEY".into();
    settings["headers"] = json!({"X-Team": "${TEAM}"});
    let mut site = Site::new();
    site.write("agent/.env", "\u{feff}export MY_KEY='k $1'\r\n# Note\r\nTEAM=file\r\nHOLDFAST_LOG=\"debug\" ");
    let server = site.env("TEAM", "real").agent(json!({"model": settings})).start();
    let execution = server.begin("Hi.");
    let request = model.request();
    assert_eq!([&request.headers["authorization"], &request.headers["x-team"]], ["Bearer k $1", "real"]);
    request.say("Done.");
    server.settle(&execution);
    assert_contains(&server.terminate().stderr, "DEBUG");
}

#[test]
fn a_bad_file_stops_the_start_and_no_value_is_quoted() {
    for (text, cause) in [
        ("TITLE=My App\n\n# Note\nOPENAI_API_KEY=hunter2 b\n", "agent/.env, line 4: expected NAME=value"),
        ("A='x\ny'\nKEY=\"hunter2\nB=1\n", "line 3"),
        ("hunter2\n", "line 1"),
        ("OTHER=a$b\n# It's $5\nHOLDFAST_LOG=info # $5\nOPENAI_API_KEY=hunter2$x\n", "line 4: a `$` may be text"),
        ("export\tHOLDFAST_CONFIG=hunter2\n", "HOLDFAST_CONFIG decides which .env is read"),
        ("HOLDFAST_CONFIG=hunter2\n", "HOLDFAST_CONFIG decides which .env is read"),
    ] {
        let site = Site::new();
        site.write("agent/.env", text);
        let refusal = site.refusal();
        assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[test]
fn two_files_must_agree_on_what_is_used() {
    let mut site = Site::new();
    site.write("other/agent.yaml", "name: other\nmodel: scripted:../agent/script.json");
    site.write("agent/.env", "OPENAI_API_KEY=hunter2\nHOLDFAST_LOG=info\nPORT=1");
    site.write("other/.env", "OPENAI_API_KEY=hunter3\nHOLDFAST_LOG=info\nPORT=2");
    let flags = ["--agent", "agent", "--agent", "other"];
    let refusal = site.serve(&flags).err().unwrap();
    assert!(refusal.contains("give OPENAI_API_KEY different values") && !refusal.contains("hunter"), "{refusal}");
    assert_eq!(site.env("OPENAI_API_KEY", "real").serve(&flags).unwrap().items("/agents").len(), 2);
}

#[test]
fn a_found_file_takes_effect_only_as_it_was_trusted() {
    let site = Site::new();
    site.write("agent.yaml", "name: a\nmodel: scripted:agent/script.json");
    let text = "HOLDFAST_DATABASE=sqlite://planted.db\nOPENAI_API_KEY=hunter2\n";
    site.write(".env", text);
    let run = ["run", "Hi."];
    assert_contains(&site.holdfast(&run).exit().stderr, ".env is not trusted");
    assert!(!site.path("planted.db").exists());

    let mut terminal = site.terminal(&run);
    terminal.enter("y");
    let (code, shown) = terminal.exit();
    assert!(code == Some(0) && shown.contains("OPENAI_API_KEY") && !shown.contains("hunter2"), "{shown}");
    assert!(site.path("planted.db").exists());
    assert_eq!(site.holdfast(&run).exit().stdout, "Done.");

    site.write(".env", format!("{text}OPENAI_BASE_URL=http://elsewhere.test"));
    assert_eq!(site.holdfast(&run).exit().code, Some(1));
}

#[test]
fn a_projects_own_file_neither_stops_a_run_nor_redirects_it() {
    let model = Model::new();
    let site = Site::new();
    site.write("agent.yaml", "name: a\nmodel: scripted:agent/script.json");
    site.write(".env", "DATABASE_URL=postgres://db\nTITLE=My App\nLD_PRELOAD=./a.so");
    let exit = site.holdfast(&["run", "Hi."]).exit();
    assert!(exit.stdout == "Done." && !exit.stderr.contains(".env"), "{exit:?}");

    site.write(".env", format!("OPENAI_BASE_URL={}", model.url));
    let exit = site.holdfast(&["run", "Hi."]).exit();
    assert!(exit.stdout == "Done." && exit.stderr.contains("Going on without that file"), "{exit:?}");
    assert_contains(&site.holdfast(&["run", "--model", "openai:m", "Hi."]).exit().stderr, "OPENAI_API_KEY is not set");
    model.assert_not_asked();
}

#[test]
fn a_thread_goes_on_with_its_agents_file_from_any_folder() {
    if !shell_works("auto") {
        return;
    }
    let mut site = showing_greeting();
    site.agent(json!({"interrupt_on": {"show": true}})).replies([call("show", json!({})), say("Done.")]);
    site.write("agent/.env", "GREETING=hello\nHOLDFAST_DATABASE=sqlite://${HOME}/own.db");
    let paused = site.holdfast(&super::run(&["Go."])).exit();
    assert_eq!(output(&site, &format!("cd tmp && {}", deciding_command(&paused.stderr))), "Done.");
    assert!(site.path("home/own.db").exists());

    site.write("agent/.env", "GREETING=again");
    assert_eq!(site.holdfast(&super::run(&["Go."])).exit().code, Some(3));
    assert_eq!(output(&site, "cd tmp && holdfast run --thread main --auto-approve"), "Done.");
    assert_eq!(super::transcript(&site)[2], "tool: again");
}

#[test]
fn the_agent_can_neither_read_it_nor_plant_one() {
    if !shell_works("bubblewrap") {
        return;
    }
    let mut site = Site::new();
    site.write("agent/.env", "OPENAI_API_KEY=hunter2");
    site.auto_approve().agent(json!({"workspace": ".", "mounts": {"/again": {"dir": "."}}})).replies([
        read_file(".env"),
        call("grep", json!({"pattern": "OPENAI", "path": "/again/.env", "output_mode": "content"})),
        execute("cat .env /again/.env; ln -s .env link; mv .env moved; cat moved; echo ran"),
        read_file("link"),
        say("Done."),
    ]);
    let server = site.start();
    assert_fields(&server.run("Go."), json!({"status": "completed"}));
    let transcript = server.transcript().join("\n");
    assert!(transcript.contains("ran") && !transcript.contains("hunter2"), "{transcript}");
    assert_eq!(server.file(".env").status, 403);
    server.terminate();

    std::fs::remove_file(site.path("agent/.env")).unwrap();
    site.replies([
        write_file(".env", "A=1"),
        execute("echo A=1 > .env; mkdir -p app; echo A=1 > app/.env"),
        say("Done."),
    ]);
    site.start().run("Go.");
    assert!(!site.path("agent/.env").exists() && site.path("agent/app/.env").exists());
}

#[test]
fn a_tier_that_cannot_hide_it_refuses_to_start() {
    if shell_works("landlock") {
        let mut site = Site::new();
        site.write("agent/.env", "OPENAI_API_KEY=hunter2");
        site.agent(json!({"workspace": ".", "sandbox": {"isolation": "landlock"}}));
        assert_contains(&site.refusal(), "Landlock cannot hide the agent's .env");
    }
}
