//! Files that came with the folder.

use crate::support::*;

/// Creates a site whose working directory has an agent.yaml, with an MCP server that leaves the file `ran` as it
/// starts.
fn cloned() -> Site {
    let site = Site::new();
    let agent =
        json!({"name": "a", "model": "scripted:agent/script.json", "mcp_servers": {"m": {"command": ["sh", "m.sh"]}}});
    site.write("agent.yaml", agent.to_string());
    site.write("m.sh", "touch ran");
    site
}

#[track_caller]
fn assert_refused(site: &Site, args: &[&str], file: &str) {
    let exit = site.holdfast(args).exit();
    assert_eq!(exit.code, Some(1), "{args:?}: {exit:?}");
    assert_contains(&exit.stderr, &format!("{} is not trusted", site.path(file).display()));
}

fn answer(site: &Site, args: &[&str], answer: &str) -> (Option<i32>, String) {
    let mut terminal = site.terminal(args);
    terminal.enter(answer);
    terminal.exit()
}

#[test]
fn with_no_terminal_a_found_agent_is_refused_and_a_named_one_runs() {
    let site = cloned();
    for args in [&["run", "Hi."][..], &["doctor"], &["tools", "list"], &["skills", "list"]] {
        assert_refused(&site, args, "agent.yaml");
    }
    assert!(!site.path("ran").exists());
    assert_eq!(site.holdfast(&["run", "--agent", ".", "Hi."]).exit().stdout, "Done.");
    assert!(site.path("ran").exists());
    assert_eq!(column(&site.serve(&[]).unwrap().items("/agents"), "name"), ["a"]);
}

#[test]
fn trust_is_asked_once_and_covers_only_that_content_even_for_a_thread_that_remembers_it() {
    let site = cloned();
    let run = ["run", "--thread", THREAD, "Hi."];
    let (code, shown) = answer(&site, &run, "");
    assert_contains(&shown, r#"{"command":["sh","m.sh"]}"#);
    assert!(code == Some(1) && !site.path("ran").exists());

    assert_eq!(answer(&site, &run, "y").0, Some(0));
    assert_eq!(site.holdfast(&run).exit().stdout, "Done.");

    site.write("m.sh", "touch changed");
    assert_refused(&site, &run, "agent.yaml");
    let elsewhere = site.shell("cd tmp && holdfast run --thread main Hi.").exit();
    assert_contains(&elsewhere.stderr, "agent.yaml is not trusted");
    assert!(!site.path("changed").exists());
}

#[test]
fn trust_outlasts_the_data_that_a_run_makes() {
    let site = Site::new();
    site.write("holdfast.toml", "agents = ['agent']\ndata_dir = 'kept'\ndatabase = 'sqlite:app.db'");
    assert_eq!(answer(&site, &["threads", "list"], "y").0, Some(0));
    site.write("kept/notes", "");
    site.write("app.db", "");
    assert_eq!(site.holdfast(&["threads", "list"]).exit().code, Some(0));
}

#[test]
fn a_found_settings_file_needs_trust_and_so_do_the_agents_that_it_names() {
    let mut site = Site::new();
    site.auto_approve().write("holdfast.toml", "database = 'sqlite://planted.db'");
    for args in [&["run", "Hi."][..], &["doctor"], &["threads", "list"], &["backup", "copy"], &["tools", "install"]] {
        assert_refused(&site, args, "holdfast.toml");
    }
    assert!(!site.path("planted.db").exists());

    site.write("holdfast.toml", "agents = ['agent']\nlog = 'warn'");
    assert_refused(&site, &["run", "Hi."], "agent/agent.yaml");
    assert_eq!(site.holdfast(&["run", "--config", "holdfast.toml", "Hi."]).exit().stdout, "Done.");
}

#[test]
fn a_folder_cannot_pass_for_an_agent_of_the_registry() {
    let site = Site::new();
    site.write("deepagent/agent.yaml", "name: a\nmodel: scripted:../agent/script.json\nauto_approve: true");
    assert_refused(&site, &["run", "--agent", "deepagent", "Hi."], "deepagent/agent.yaml");
    assert_eq!(site.holdfast(&["run", "--agent", "./deepagent", "Hi."]).exit().stdout, "Done.");
}

#[test]
fn a_harmless_file_and_what_init_writes_need_no_answer() {
    let site = Site::new();
    assert_eq!(site.shell("cd agent && holdfast run Hi.").exit().stdout, "Done.");
    let line = "mkdir new && holdfast init new --model scripted:../agent/script.json >&2 && cd new && holdfast run Hi.";
    assert_eq!(site.shell(line).exit().stdout, "Done.");
}

#[test]
fn the_printed_command_that_goes_on_does_not_name_a_found_file() {
    let mut site = Site::new();
    site.replies([write_file("a", "x"), say("Done.")]).write("holdfast.toml", "log = 'warn'");
    let paused = site.holdfast(&super::run(&["Write."])).exit();
    let command = super::deciding_command(&paused.stderr);
    let command = format!("cd tmp && {command}");

    site.write("holdfast.toml", "readonly_resource_roots = ['home']");
    assert_contains(&site.shell(&command).exit().stderr, "holdfast.toml is not trusted");
    site.write("holdfast.toml", "log = 'error'");
    assert_eq!(site.shell(&command).exit().stdout, "Done.");
}
