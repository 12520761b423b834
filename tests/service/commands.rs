//! A newcomer's first commands: `demo`, `init`, `doctor`, and `serve` with nothing set.

use crate::support::*;

on_each_database!(what_init_writes_passes_doctor_and_is_served);

/// Returns the subjects of the lines of `doctor` that have this mark.
fn marked<'a>(report: &'a str, mark: &str) -> Vec<&'a str> {
    report.lines().filter_map(|line| line.strip_prefix(mark)?.split_whitespace().next()).collect()
}

fn what_init_writes_passes_doctor_and_is_served(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let model = Model::new();
    site.env("OPENAI_BASE_URL", &model.url);
    assert_eq!(site.holdfast(&["init", "--model", "openai:mock"]).exit().code, Some(0));

    let doctor = site.holdfast(&["doctor"]);
    model.request().say("OK");
    let exit = doctor.exit();
    assert_eq!(exit.code, Some(0), "{exit:?}");
    assert_eq!(
        marked(&exit.stdout, "ok"),
        ["access", "folders", "database", "agent", "sandbox", "review", "skills", "model"]
    );

    let server = site.serve(&[]).unwrap();
    assert_fields(&server.items("/agents")[0], json!({"name": "assistant", "model": "openai:mock"}));
    let skills = server.get("/agents/assistant/skills").json();
    assert_eq!(
        (column(list(&skills["items"]), "name"), &skills["warnings"]),
        (["meeting-notes", "chemgraph", "holdfast", "pbs-hpc", "skill-creator"].map(Value::from).to_vec(), &json!([]))
    );
}

#[test]
fn in_a_project_init_writes_a_trusted_agent_that_asks_once_and_cannot_touch_its_settings() {
    let mut site = Site::new();
    site.write("project/.env", "OTHER_TOKEN=not-for-the-agent\n");
    let attempts = together([read_file(".env"), write_file("agent.yaml", "auto_approve: true\n")]);
    site.replies([attempts, write_file("a.txt", "one\n"), say("Done.")]);
    let init = site.shell("cd project && holdfast init --model scripted:../agent/script.json").exit();
    assert_contains(&init.stdout, "Nothing is written to it until you approve the diff.");
    let settings = site.read("project/agent.yaml");

    let paused = site.shell("cd project && holdfast run --thread t Go.").exit();
    assert_eq!(paused.code, Some(3), "{paused:?}");
    assert_contains(&paused.stderr, "Write 1 changed file to the folder?");
    assert!(!paused.stderr.contains("not-for-the-agent") && !site.path("project/a.txt").exists());
    assert_eq!(site.shell("cd project && holdfast run --thread t --auto-approve").exit().stdout, "Done.");
    assert_eq!([site.read("project/a.txt"), site.read("project/agent.yaml")], ["one\n".into(), settings]);
}

#[test]
fn init_makes_no_workspace_of_a_new_folder_or_of_one_that_holds_the_data() {
    let site = Site::new();
    for folder in ["new", "home"] {
        assert_contains(&site.holdfast(&["init", folder]).exit().stdout, "begins with an empty workspace");
        assert_contains(&site.read(&format!("{folder}/agent.yaml")), "\n#workspace: .\n");
    }
}

#[test]
fn init_replaces_nothing() {
    let site = Site::new();
    let before = site.read("agent/agent.yaml");
    let exit = site.holdfast(&["init", "agent"]).exit();
    assert_eq!(exit.code, Some(1));
    assert_contains(&exit.stderr, "has an agent.yaml already");
    assert_eq!(site.read("agent/agent.yaml"), before);
}

#[test]
fn doctor_names_each_problem_with_its_remedy() {
    let model = Model::new();
    let mut site = Site::new();
    site.write("data/holdfast.db", "This is not a database.\n".repeat(100));
    let doctor =
        site.model(&model).agent(json!({"sandbox": {"shell": false}})).holdfast(&["doctor", "--agent", "agent"]);
    model.request().refuse(401, "Incorrect key.");
    let exit = doctor.exit();
    assert_eq!((exit.code, marked(&exit.stdout, "PROBLEM")), (Some(1), vec!["database", "model"]));
    for part in ["name another with --database", "Incorrect key.", "check the model's name, base_url and key"] {
        assert_contains(&exit.stdout, part);
    }
}

#[test]
fn doctor_names_a_mistake_in_the_agent() {
    let exit = Site::new().agent(json!({"skils": []})).holdfast(&["doctor", "--agent", "agent"]).exit();
    assert_eq!((exit.code, marked(&exit.stdout, "PROBLEM")), (Some(1), vec!["agent"]));
    assert_contains(&exit.stdout, "did you mean `skills`?");
}

#[test]
fn serve_with_no_model_offers_a_scripted_agent_and_says_so() {
    let site = Site::new();
    let server = site.serve(&[]).unwrap();
    assert_eq!(column(&server.items("/agents"), "name"), ["demo"]);
    let completed = server.resume(&server.run("Hello."), &[approve()]).json();
    assert_contains(text(&completed["output"]), "For a real model");
    assert_contains(&server.terminate().stderr, "no model is set");
}

#[test]
fn demo_tells_the_whole_story_and_leaves_nothing_behind() {
    if !shell_works("auto") {
        return;
    }
    let site = Site::new();
    let exit = site.holdfast(&["demo"]).exit();
    assert_eq!(exit.code, Some(0), "{exit:?}");
    let mut rest = exit.stdout.as_str();
    for part in [
        "scripted",
        "FAILED",
        "ok: 3 rope",
        "execution_interrupted",
        "+sort \"$1\" | uniq",
        "kill -9",
        "the folder is untouched",
        "changes_written",
        "execution_completed",
        "these have changed: CHANGES.md, tally.sh.",
    ] {
        assert_contains(rest, part);
        rest = rest.split_once(part).unwrap().1;
    }
    assert_eq!(exit.stdout.matches("execution_interrupted").count(), 1);
    assert_eq!(["tmp", "data", "home"].map(|name| site.path(name).read_dir().unwrap().count()), [0; 3]);
}

#[test]
fn a_server_outlives_sighup() {
    let site = Site::new();
    let server = site.start();
    server.hang_up();
    server.await_log("SIGHUP");
    assert_eq!(server.run("Hi.")["status"], "completed");
    assert_eq!(server.terminate().code, Some(0));
}

#[test]
fn a_script_or_an_agent_that_would_be_misread_is_refused_and_a_fence_is_passed_over() {
    let site = Site::new();
    site.write("agent/agent.yaml", "```yaml\nname: a\nmodel: scripted:script.yaml\n```\n");
    site.write("agent/script.yaml", "```\n- replies: [{text: 'See #12.'}]\n```\n");
    assert_eq!(site.start().run("Hi.")["output"], "See #12.");
    site.write("agent/script.yaml", "- replies:\n  - text: See #12.\n");
    assert_contains(&site.refusal(), "line 2: `#` begins a comment");
    site.write("agent/agent.yaml", "name: a\nmodel: openai:m\ncatalog:\n");
    assert_contains(&site.refusal(), "agent.yaml:3: `catalog` is empty");
}
