//! What one user can reach of another's: nothing.

use crate::support::*;

pub const ANN: &str = "key-of-ann-0123456789";
pub const BOB: &str = "key-of-bob-0123456789";
pub const ROOT: &str = "key-of-root-0123456789";

on_each_database!(
    the_journal_names_who_decided,
    only_an_admin_leaves_their_own_part_of_the_store,
    threads_from_before_the_keys_can_be_adopted,
);

pub fn with_keys(site: &mut Site) -> &mut Site {
    site.env("HOLDFAST_API_KEYS", format!("ann:{ANN},bob:{BOB},root:{ROOT}:admin"))
}

fn memories(namespace: Value) -> Value {
    json!({"mounts": {"/memories": {"store": namespace}}})
}

fn the_journal_names_who_decided(mut site: Site) {
    let server = with_keys(&mut site).replies([write_file("b", "x"), say("Done.")]).start();
    let paused = server.sign_in(ANN).run("Write.");
    assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
    let call = text(&paused["interrupts"][0]["tool_call_id"]);
    let resumed = server.watch(&paused).until("execution_resumed").data;
    assert_fields(&resumed, json!({"decided_by": "ann", "decisions": {call: "approve"}}));
}

#[test]
fn a_path_without_a_route_needs_a_key_too() {
    let mut site = Site::new();
    let server = with_keys(&mut site).start();
    for path in ["/api/v1/threads/main/files", "/healthz/", "/nothing"] {
        let refused = server.get_root(path);
        refused.assert_problem(401, "unauthorized");
        assert_eq!(refused.header("www-authenticate"), r#"Bearer realm="holdfast""#);
    }
}

#[test]
fn thread_ids_and_idempotency_keys_are_each_users_own() {
    let mut site = Site::new();
    let server = with_keys(&mut site).start();
    for (key, input) in [(ANN, "From Ann."), (BOB, "From Bob.")] {
        let start = server.sign_in(key).request(Method::POST, "/executions").header("idempotency-key", "same");
        server.settle(&start.json(&json!({"input": input, "thread_id": THREAD})).fetch().json());
        assert_eq!(server.transcript(), [format!("user: {input}"), "assistant: Done.".into()]);
    }
}

fn only_an_admin_leaves_their_own_part_of_the_store(mut site: Site) {
    let server = with_keys(&mut site).start();
    let statuses = |namespace: &[&str]| {
        let query = |name: &str| namespace.iter().map(|segment| format!("{name}={segment}&")).collect::<String>();
        let item = format!("/store/items?{}key=k", query("namespace"));
        let put = server.request(Method::PUT, "/store/items");
        let replies = [
            put.json(&json!({"namespace": namespace, "key": "k", "value": {}})).fetch(),
            server.get(&item),
            server.post("/store/search", json!({"namespace_prefix": namespace})),
            server.get(&format!("/store/namespaces?{}", query("prefix"))),
            server.post("/store/namespaces", json!({"prefix": namespace})),
            server.delete(&item),
        ];
        replies.map(|reply| reply.status)
    };
    let allowed = [204, 200, 200, 200, 200, 204];
    for foreign in [&["users", "bob"][..], &["users", "anna"], &["users", "Ann"], &["users"], &["teams", "ann"]] {
        server.sign_in(ANN);
        assert_eq!(statuses(foreign), [403; 6], "{foreign:?}");
        server.sign_in(ROOT);
        assert_eq!(statuses(foreign), allowed, "{foreign:?}");
    }
    server.sign_in(ANN);
    assert_eq!([statuses(&["users", "ann"]), statuses(&["users", "ann", "notes"])], [allowed; 2]);
    assert_eq!(statuses(&[])[2..5], [403; 3]);
}

#[test]
fn the_context_names_the_user_whatever_the_body_and_the_schema_say() {
    let schemas = [
        Value::Null,
        json!({"user_id": {"type": "string", "required": true}}),
        json!({"user_id": {"type": "integer", "default": 7}}),
    ];
    for schema in schemas {
        let mut site = Site::new();
        if !schema.is_null() {
            site.agent(json!({"context_schema": schema}));
        }
        let server = with_keys(&mut site).agent(memories(json!(["users", "{context.user_id}"]))).start();
        for (name, context) in [("a", json!({"user_id": "ann"})), ("b", Value::Null)] {
            let start = json!({"input": "Hi.", "context": context, "files": {format!("/memories/{name}"): "x"}});
            server.settle(&server.sign_in(BOB).post("/executions", start).json());
        }
        let stored = server.sign_in(ROOT).post("/store/search", json!({})).json();
        assert_eq!(column(list(&stored["items"]), "namespace"), [json!(["users", "bob"]), json!(["users", "bob"])]);
    }
}

#[test]
fn a_schema_without_the_user_takes_later_turns_and_steering() {
    let mut site = Site::new();
    let model = Model::new();
    let server = with_keys(&mut site).model(&model).agent(json!({"context_schema": {"tone": "string"}})).start();
    let post = |more: Value| {
        let body = json!({"input": "Hi.", "thread_id": THREAD, "on_busy": "steer", "context": more});
        server.sign_in(BOB).post("/executions", body).json()
    };
    let first = post(json!({"tone": "dry", "user_id": "ann"}));
    model.request().say("Hello.");
    server.settle(&first);
    let second = post(Value::Null);
    let _held = model.request();
    assert_eq!(post(json!({"user_id": "ann"}))["id"], second["id"]);
}

#[test]
fn no_context_leads_a_mount_to_what_another_user_has() {
    let cases = [
        (json!(["users", "{context.user_id}", "{context.a}"]), 201),
        (json!(["projects", "{context.a}", "{context.user_id}"]), 201),
        (json!(["notes-of-{context.user_id}"]), 201),
        (json!(["handbook"]), 201),
        (json!(["users", "{context.a}"]), 403),
        (json!(["{context.b}", "{context.a}", "{context.user_id}"]), 403),
        (json!(["teams", "{context.a}"]), 403),
        (json!(["teams", "{context.user_id}{context.a}"]), 403),
    ];
    for (namespace, status) in cases {
        let mut site = Site::new();
        let server = with_keys(&mut site).agent(memories(namespace.clone())).start();
        let start = json!({"input": "Hi.", "context": {"a": "ann", "b": "users"}});
        let statuses = [BOB, ROOT].map(|key| server.sign_in(key).post("/executions", start.clone()).status);
        assert_eq!(statuses, [status, 201], "{namespace}");
    }
}

#[test]
fn a_former_admins_thread_no_longer_leads_to_anothers_files() {
    let mut site = Site::new();
    let server = with_keys(&mut site).agent(memories(json!(["users", "{context.of}"]))).start();
    let start = json!({"input": "Hi.", "thread_id": THREAD, "context": {"of": "ann"}, "files": {"/memories/m": "x"}});
    server.settle(&server.sign_in(ROOT).post("/executions", start).json());
    assert_eq!(server.get("/threads/main/files/memories/m").text(), "x");
    server.terminate();

    let server = site.env("HOLDFAST_API_KEYS", format!("root:{ROOT}")).start();
    for reply in
        [server.sign_in(ROOT).get("/threads/main/files/memories/m"), server.put("/threads/main/files/memories/m", "y")]
    {
        assert!((400..500).contains(&reply.status), "{reply:?}");
    }
    server.post("/executions", json!({"input": "Again.", "thread_id": THREAD})).assert_problem(403, "forbidden");
}

#[test]
fn a_former_admin_cannot_resume_into_anothers_files() {
    let mut site = Site::new();
    site.agent(memories(json!(["users", "{context.of}"]))).replies([write_file("/memories/m", "x"), say("Done.")]);
    let server = with_keys(&mut site).start();
    let start = json!({"input": "Hi.", "context": {"of": "ann"}});
    let paused = server.settle(&server.sign_in(ROOT).post("/executions", start).json());
    server.terminate();

    let server = site.env("HOLDFAST_API_KEYS", format!("root:{ROOT}")).start();
    server.sign_in(ROOT).resume(&paused, &[approve()]).assert_problem(403, "forbidden");
    assert_eq!(server.cancel(&paused)["status"], "cancelled");
}

#[test]
fn a_thread_that_has_not_run_leads_to_no_mount_that_a_run_would_be_refused() {
    for (namespace, stored) in
        [(json!(["users", "ann", "{context.user_id}"]), 0), (json!(["users", "{context.user_id}"]), 1)]
    {
        let mut site = Site::new();
        let server = with_keys(&mut site).agent(memories(namespace.clone())).start();
        server.sign_in(BOB).post("/threads", json!({"id": THREAD})).json();
        server.put("/threads/main/files/memories/m", "x");
        assert_eq!(
            list(&server.sign_in(ROOT).post("/store/search", json!({})).json()["items"]).len(),
            stored,
            "{namespace}"
        );
    }
}

fn threads_from_before_the_keys_can_be_adopted(mut site: Site) {
    let server = site.agent(memories(json!(["users", "{context.user_id}"]))).start();
    assert_fields(&server.get("/me").json(), json!({"user": null, "roles": ["user", "admin"]}));
    let start =
        json!({"input": "Old.", "thread_id": THREAD, "context": {"user_id": "bob"}, "files": {"/memories/m": "x"}});
    let old = server.settle(&server.post("/executions", start).json());
    server.post("/threads", json!({"id": "both", "metadata": {"old": true}})).json();
    server.terminate();

    let server = with_keys(&mut site).start();
    assert_eq!(server.sign_in(ANN).items("/threads"), [] as [Value; 0]);
    server.post("/threads", json!({"id": "both"})).json();
    server.terminate();

    let server = site.env("HOLDFAST_ADOPT_KEYLESS_THREADS", "ann").start();
    assert_eq!(server.sign_in(ANN).settle(&old), old);
    assert_eq!(server.get("/threads/both").json()["metadata"], json!({}));
    server.get("/threads/main/files/memories/m").assert_problem(404, "not_found");
    assert_eq!(server.run("New.")["status"], "completed");
    assert_eq!(server.transcript().len(), 4);
    assert_contains(&server.terminate().stderr, "not adopted");
}
