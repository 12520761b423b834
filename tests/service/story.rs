//! The main story, under each tier of the sandbox: a skill, a file, an approval, `kill -9`, and the resume.

use crate::support::*;

on_each_database!(under_bubblewrap, under_landlock);

fn under_bubblewrap(site: Site) {
    tell(site, "bubblewrap");
}

fn under_landlock(site: Site) {
    tell(site, "landlock");
}

fn tell(mut site: Site, isolation: &str) {
    if !shell_works(isolation) {
        return;
    }
    let model = Model::new();
    site.skill("sorting", "Puts lists in order.", "Write the list to a file and run sort on it.");
    site.model(&model).agent(json!({"interrupt_on": {"write_file": false}, "sandbox": {"isolation": isolation}}));
    let server = site.start();
    assert_eq!(server.get("/agents/tester").json()["sandbox"]["isolation"], isolation);
    let skill = server.items("/agents/tester/skills").remove(0);

    let execution = server.begin("Sort pear and apple.");
    let mut live = server.watch(&execution);
    let request = model.request();
    assert_contains(request.system_prompt(), "Puts lists in order.");
    assert_contains(request.system_prompt(), text(&skill["path"]));
    request.call("read_file", json!({"file_path": skill["path"]}));
    let request = model.request();
    assert_contains(&request.transcript()[2], "run sort on it");
    request.call("write_file", json!({"file_path": "list.txt", "content": "pear\napple\n"}));
    let command = json!({"command": "sort list.txt | tee sorted.txt"});
    model.request().call("execute", command.clone());

    let paused = server.settle(&execution);
    assert_eq!(paused["status"], "interrupted");
    assert_fields(&paused["interrupts"][0], json!({"kind": "approval", "name": "execute", "args": command}));
    let seen: Vec<_> = live.by_ref().filter(|event| event.id.is_some()).take(9).collect();
    server.file("sorted.txt").assert_problem(404, "not_found");

    server.kill();
    let server = site.start();
    assert_eq!(server.get(&at(&execution)).json(), paused);
    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve()])).json();
    let request = model.request();
    assert_eq!(request.transcript().last().unwrap(), "tool: apple\npear\n[Exit code 0]");
    request.say("Apple, then pear.");

    let expected = json!({"status": "completed", "output": "Apple, then pear.", "interrupts": [], "error": null});
    assert_fields(&server.settle(&execution), expected);
    assert_eq!(server.file("sorted.txt").text(), "apple\npear\n");
    let history = server.history(&execution);
    let step = ["message_completed", "tool_call_started", "tool_call_completed"];
    let expected: [&[&str]; 6] = [
        &["execution_started"],
        &step,
        &step,
        &["message_completed", "execution_interrupted", "execution_resumed"],
        &step[1..],
        &["message_completed", "execution_completed"],
    ];
    assert_eq!(kinds(&history), expected.concat());
    assert_eq!(history[..9], seen);
    model.assert_not_asked();
}
