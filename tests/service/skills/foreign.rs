//! The placeholders of skills that were written for other tools, through the file tools and the shell.

use crate::support::*;

const BODY: &str = "Run `sh ${CLAUDE_SKILL_DIR}/hi.sh`.";

fn last_result(request: &Request) -> String {
    request.transcript().pop().unwrap()
}

/// Starts a turn, and has the model read the skill `greet`. Returns the skill's path and the next request.
fn read_skill(server: &Server, model: &Model) -> (String, Request) {
    let skill = server.items("/agents/tester/skills").into_iter().find(|skill| skill["name"] == "greet").unwrap();
    server.begin("Greet.");
    model.request().call("read_file", json!({"file_path": skill["path"]}));
    (text(&skill["path"]).to_owned(), model.request())
}

#[test]
fn the_command_that_the_model_is_shown_runs_in_every_tier() {
    for isolation in ["bubblewrap", "landlock", "none"].into_iter().filter(|isolation| shell_works(isolation)) {
        let model = Model::new();
        let mut site = Site::new();
        site.skill("greet", "Greets.", BODY);
        site.write("agent/skills/greet/hi.sh", "echo GREETED");
        let server = site.model(&model).auto_approve().agent(json!({"sandbox": {"isolation": isolation}})).start();
        let (_, request) = read_skill(&server, &model);
        let command = last_result(&request).split('`').nth(1).unwrap().to_owned();
        request.call("execute", json!({"command": command}));

        let request = model.request();
        assert_contains(&last_result(&request), "GREETED\n[Exit code 0]");
        request.call("read_file", json!({"file_path": command.strip_prefix("sh ").unwrap()}));
        assert_contains(&last_result(&model.request()), "echo GREETED");
    }
}

#[test]
fn a_writable_skill_is_shown_as_it_is_with_a_note_and_can_be_edited() {
    let model = Model::new();
    let mut site = Site::new();
    site.skill("greet", "Greets.", BODY);
    let keys = json!({"skills": [{"dir": "skills", "writable": true}], "sandbox": {"shell": false}});
    let server = site.model(&model).auto_approve().agent(keys).start();
    let (path, request) = read_skill(&server, &model);
    assert_contains(&last_result(&request), BODY);
    let folder = path.strip_suffix("/SKILL.md").unwrap();
    assert_contains(&last_result(&request), &format!("write {folder} in place of ${{CLAUDE_SKILL_DIR}}"));

    let edited = BODY.replace("hi.sh", "hello.sh");
    request.call("edit_file", json!({"file_path": path, "old_string": BODY, "new_string": edited}));
    model.request();
    assert_contains(&site.read("agent/skills/greet/SKILL.md"), &edited);
}
