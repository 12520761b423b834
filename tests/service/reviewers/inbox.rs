//! `GET /interrupts`.

use super::*;

on_each_database!(
    the_inbox_is_paged_from_the_oldest_pause_and_drops_what_has_ended,
    each_subagents_call_has_its_own_message,
    a_pause_from_before_the_inbox_is_listed_and_follows_an_adoption,
);

fn saying(words: &str, mut reply: Value) -> Value {
    reply["text"] = words.into();
    reply
}

fn run_on(server: &Server, key: &str, thread: &str) -> Value {
    server.settle(&server.sign_in(key).post("/executions", json!({"input": "Go.", "thread_id": thread})).json())
}

fn the_inbox_is_paged_from_the_oldest_pause_and_drops_what_has_ended(mut site: Site) {
    let calls = saying("I will\0 write.", together([write_file("a", "a"), ls(), question()]));
    let server = with_reviewers(&mut site).replies([calls]).start();
    let first = run_on(&server, ANN, "first");
    run_on(&server, MAX, "second");
    run_on(&server, BOB, "third");

    let all = inbox_of(&server, MAX);
    assert_eq!(column(&all, "name"), ["write_file", "ls", "ask_human", "write_file", "ls"]);
    assert_eq!(column(&all, "user"), ["ann", "ann", "max", "bob", "bob"]);
    assert_fields(&all[0], first["interrupts"][0].clone());
    let origin = json!({"execution_id": first["id"], "thread_id": "first", "agent_message": "I will\0 write."});
    assert_fields(&all[0], origin);
    for limit in 1..=3 {
        let mut page = server.get(&format!("/interrupts?limit={limit}")).json();
        let mut paged = list(&page["items"]).to_vec();
        while let Some(cursor) = page["next"].as_str() {
            page = server.get(&format!("/interrupts?limit={limit}&cursor={cursor}")).json();
            paged.extend_from_slice(list(&page["items"]));
        }
        assert_eq!(paged, all);
    }
    for bad in ["limit=0", "cursor=1.x.2", "cursor=7"] {
        server.get(&format!("/interrupts?{bad}")).assert_problem(422, "invalid_request");
    }
    assert!(inbox_of(&server, ROOT).is_empty());

    server.sign_in(ANN).cancel(&first);
    server.sign_in(BOB).delete("/threads/third").text();
    assert_eq!(column(&inbox_of(&server, FAY), "thread_id"), ["second"]);
    // One row is for the owner, and each of the two groups has two.
    assert_eq!(site.rows("inbox"), 5);
}

fn each_subagents_call_has_its_own_message(mut site: Site) {
    let task = |description: &str| call("task", json!({"description": description}));
    let script = json!([
        {"when": "Begin", "replies": [saying("Private.", together([task("Write a"), task("Write b")]))]},
        {"when": "Write a", "replies": [saying("Here is a.", write_file("a", "a"))]},
        {"when": "Write b", "replies": [saying("Here is b.", write_file("b", "b"))]},
    ]);
    let server = with_reviewers(&mut site).script(script).start();
    server.sign_in(ANN).run("Begin");
    let items = inbox_of(&server, FAY);
    assert_eq!(items.len(), 2);
    for item in items {
        assert_eq!(item["agent_message"], format!("Here is {}.", text(&item["args"]["content"])));
    }
}

fn a_pause_from_before_the_inbox_is_listed_and_follows_an_adoption(mut site: Site) {
    let server = site.replies([saying("Writing.", write_file("a", "a")), say("Done.")]).start();
    let paused = server.run("Go.");
    let listed = server.items("/interrupts");
    assert_fields(&listed[0], json!({"user": null, "agent_message": "Writing.", "paused_at": paused["updated_at"]}));
    server.kill();
    site.sql("DROP TABLE holdfast_inbox");
    site.sql("DELETE FROM holdfast_migrations WHERE description = 'inbox'");
    let server = site.start();
    assert_eq!(server.items("/interrupts"), listed);
    server.kill();

    let server = with_reviewers(&mut site).env("HOLDFAST_ADOPT_KEYLESS_THREADS", "ann").start();
    assert_eq!(column(&inbox_of(&server, ANN), "user"), ["ann"]);
    // The pause was recorded without reviewers, so it stays its owner's.
    assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
}
