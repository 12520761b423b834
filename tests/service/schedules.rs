//! Schedules. A test makes one due by moving its next firing into the past.

use crate::support::*;
use crate::users::{ANN, BOB, ROOT, with_keys};

on_each_database!(
    one_is_made_changed_and_deleted,
    each_firing_starts_one_execution_whoever_races_or_dies,
    missed_firings_become_one_on_a_server_with_the_agent,
    a_busy_thread_is_met_as_on_busy_says,
    it_fires_by_the_clock_until_it_is_disabled,
    each_user_has_their_own_up_to_a_limit,
    it_stops_while_its_user_has_no_key,
);

/// Returns a cron expression that is due in half a year, so that the clock does not fire it.
fn rarely() -> String {
    let month = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).month();
    format!("30 9 1 {} *", (month + 5) % 12 + 1)
}

fn create(server: &Server, fields: Value) -> Reply {
    let mut body = json!({"cron": rarely(), "input": "Go."});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    server.post("/schedules", body)
}

fn path(schedule: &Value) -> String {
    format!("/schedules/{}", text(&schedule["id"]))
}

fn patch(server: &Server, schedule: &Value, fields: Value) -> Reply {
    server.request(Method::PATCH, &path(schedule)).json(&fields).fetch()
}

fn make_due(site: &Site) {
    site.sql("UPDATE holdfast_schedules SET next_at = 1000 WHERE next_at IS NOT NULL");
}

fn await_firings(site: &Site) {
    until("the firings", || site.sql("SELECT count(*) FROM holdfast_schedules WHERE next_at = 1000") == [0]);
}

/// Fires a schedule, and returns the schedule as it is afterwards.
fn fire(site: &Site, server: &Server, schedule: &Value) -> Value {
    make_due(site);
    await_firings(site);
    server.get(&path(schedule)).json()
}

fn last_execution(schedule: &Value) -> Value {
    json!({"id": schedule["last_execution_id"]})
}

fn one_is_made_changed_and_deleted(site: Site) {
    let server = site.start();
    let fields = json!({"timezone": "Asia/Kolkata", "input": "Go \0.", "metadata": {"a": "\0"}, "context": {"b": 1}});
    let made = create(&server, fields.clone()).json();
    assert_fields(&made, fields);
    assert_fields(&made, json!({"agent": "tester", "enabled": true, "thread_id": null, "last_firing_at": null}));
    assert!(text(&made["next_firing_at"]).ends_with("-01T04:00:00.000Z"), "{made}");
    assert_eq!(server.items("/schedules"), std::slice::from_ref(&made));

    let fired = [(); 2].map(|()| fire(&site, &server, &made));
    assert_fields(&fired[1], json!({"next_firing_at": made["next_firing_at"], "last_error": null}));
    let [first, second] = fired.map(|it| server.settle(&last_execution(&it)));
    assert_fields(&first, json!({"output": "Done.", "metadata": {"a": "\0", "schedule_id": made["id"]}}));
    assert_ne!(first["thread_id"], second["thread_id"]);

    let next = |fields| patch(&server, &made, fields).json()["next_firing_at"].clone();
    assert_eq!(next(json!({"enabled": false})), Value::Null);
    assert_eq!(next(json!({"timezone": "UTC"})), Value::Null);
    assert!(text(&next(json!({"enabled": true}))).ends_with("-01T09:30:00.000Z"));
    assert_eq!(next(json!({"ends_at": "2020-01-01T00:00:00+01:00"})), Value::Null);
    assert!(next(json!({"ends_at": null, "context": null, "thread_id": THREAD})).is_string());
    assert_fields(&fire(&site, &server, &made), json!({"input": "Go \0.", "context": null, "ends_at": null}));

    // A thread takes its schedules with it.
    let other = create(&server, json!({})).json();
    server.delete(&format!("/threads/{THREAD}")).text();
    assert_eq!(column(&server.items("/schedules"), "id"), [other["id"].clone()]);
    assert_eq!(server.delete(&path(&other)).status, 204);
    for gone in [server.get(&path(&made)), server.delete(&path(&other)), server.get("/schedules/%00")] {
        gone.assert_problem(404, "not_found");
    }
}

fn each_firing_starts_one_execution_whoever_races_or_dies(mut site: Site) {
    const SCHEDULES: i64 = 40;
    site.env("HOLDFAST_LEASE_SECONDS", "2");
    let mut servers = race(3, |_| site.start());
    for _ in 0..SCHEDULES {
        create(&servers[0], json!({})).json();
    }
    for round in 0..3 {
        make_due(&site);
        until("the first firing", || site.rows("executions") > round * SCHEDULES);
        // In the first round all three race to the end.
        servers.drain(..[0, 2, 3][round as usize]).for_each(|server| drop(server.kill()));
        servers.resize_with(3, || site.start());
        await_firings(&site);
        let counts = site.sql("SELECT count(*) FROM holdfast_executions GROUP BY metadata");
        assert_eq!(counts, [round + 1; SCHEDULES as usize]);
    }
    assert_eq!(site.rows("threads"), 3 * SCHEDULES);
    until("their ends", || servers[0].items("/executions?status=completed&limit=1000").len() == 3 * SCHEDULES as usize);
}

fn missed_firings_become_one_on_a_server_with_the_agent(mut site: Site) {
    let server = site.start();
    let missed = create(&server, json!({})).json();
    let over = create(&server, json!({})).json();
    server.terminate();
    make_due(&site);
    site.sql(&format!("UPDATE holdfast_schedules SET ends_at = 2000 WHERE id = '{}'", text(&over["id"])));

    assert_eq!(site.holdfast(&["run", "--agent", "agent", "Hello."]).exit().code, Some(0));
    let stranger = site.agent(json!({"name": "other"})).start();
    let own = create(&stranger, json!({})).json();
    make_due(&site);
    until("the other agent's", || stranger.get(&path(&own)).json()["last_execution_id"].is_string());
    assert_eq!(stranger.get(&path(&missed)).json()["last_firing_at"], Value::Null);

    let server = site.agent(json!({"name": "tester"})).start();
    await_firings(&site);
    assert_eq!(server.get(&path(&missed)).json()["next_firing_at"], missed["next_firing_at"]);
    let late = "no server could fire it before the schedule's end";
    assert_fields(&server.get(&path(&over)).json(), json!({"next_firing_at": null, "last_error": late}));
    assert_eq!(site.rows("executions"), 3);
}

fn a_busy_thread_is_met_as_on_busy_says(mut site: Site) {
    let model = Model::new();
    let server = site.model(&model).start();
    let input = json!([{"role": "user", "content": "Go.", "id": "same"}]);
    let schedule = create(&server, json!({"thread_id": THREAD, "input": input})).json();
    let first = fire(&site, &server, &schedule);
    let request = model.request();

    let refused = fire(&site, &server, &schedule);
    assert_contains(text(&refused["last_error"]), "thread main is busy");
    assert_fields(&refused, json!({"last_execution_id": null, "next_firing_at": schedule["next_firing_at"]}));
    assert_contains(server.get_root("/metrics").text(), r#"holdfast_schedule_firings_total{result="started"} 1"#);

    patch(&server, &schedule, json!({"on_busy": "steer"})).json();
    let steered = fire(&site, &server, &schedule);
    assert_fields(&steered, json!({"last_execution_id": first["last_execution_id"], "last_error": null}));
    patch(&server, &schedule, json!({"on_busy": "enqueue"})).json();
    let queued = fire(&site, &server, &schedule);
    request.say("One.");
    model.request().say("Two.");
    model.request().say("Three.");
    assert_eq!(server.settle(&last_execution(&queued))["output"], "Three.");
    let ids = column(&server.items(&format!("/threads/{THREAD}/messages")), "id");
    assert_eq!(ids.iter().map(text).collect::<std::collections::HashSet<_>>().len(), 6);
}

fn it_fires_by_the_clock_until_it_is_disabled(mut site: Site) {
    let server = site.env("HOLDFAST_SCHEDULE_MIN_SECONDS", "1").start();
    let schedule = create(&server, json!({"cron": "* * * * * *"})).json();
    until("two firings", || site.rows("executions") >= 2);
    let disabled = patch(&server, &schedule, json!({"enabled": false})).json();

    let later = create(&server, json!({"cron": "* * * * * *"})).json();
    until("another's firing", || server.get(&path(&later)).json()["last_firing_at"].is_string());
    assert_eq!(server.get(&path(&schedule)).json(), disabled);
}

fn each_user_has_their_own_up_to_a_limit(mut site: Site) {
    let adopted = create(&site.start(), json!({})).json();
    with_keys(&mut site).env("HOLDFAST_MAX_SCHEDULES", "3").env("HOLDFAST_ADOPT_KEYLESS_THREADS", "ann");
    let server = site.start();
    server.sign_in(ANN);
    let mut statuses = race(6, |_| create(&server, json!({})).status);
    statuses.sort_unstable();
    assert_eq!(statuses, [201, 201, 422, 422, 422, 422]);
    assert_eq!(server.settle(&last_execution(&fire(&site, &server, &adopted)))["status"], "completed");

    for other in [BOB, ROOT] {
        assert_eq!(server.sign_in(other).items("/schedules").len() + server.items("/executions").len(), 0);
        for reply in [server.get(&path(&adopted)), patch(&server, &adopted, json!({})), server.delete(&path(&adopted))]
        {
            reply.assert_problem(404, "not_found");
        }
        create(&server, json!({})).json();
    }
    server.sign_in(BOB).post("/schedules/disable", json!({"user": "ann"})).assert_problem(403, "forbidden");
    assert_eq!(server.sign_in(ROOT).post("/schedules/disable", json!({"user": "ann"})).json(), json!({"count": 3}));
    assert_eq!(column(&server.sign_in(ANN).items("/schedules"), "enabled"), [false; 3]);
    assert_eq!(column(&server.sign_in(BOB).items("/schedules"), "enabled"), [true]);
}

#[test]
fn what_could_not_fire_is_refused() {
    let site = Site::new();
    let server = site.start();
    let cases = [
        (json!({"cron": "soon"}), "cron: `soon` is not a pattern"),
        (json!({"cron": "61 * * * *", "enabled": false}), "is not a pattern"),
        (json!({"cron": "* * * * \0"}), "printable ASCII"),
        (json!({"cron": "0 0 30 2 *"}), "matches no date"),
        (json!({"cron": "0,30 0 0 1 1 *"}), "firings 30 s apart, and the least is 60 s"),
        (json!({"cron": null}), "cron is needed"),
        (json!({"timezone": "Mars/Olympus"}), "not an IANA name"),
        (json!({"timezone": "Etc/Unknown"}), "not an IANA name"),
        (json!({"ends_at": "2030-01-01T00:00:00"}), "not a time with an offset"),
        (json!({"ends_at": "2020-01-01T00:00:00Z"}), "would never fire"),
        (json!({"input": null}), "input is needed"),
        (json!({"input": " "}), "the message is blank"),
        (json!({"on_busy": "steer", "metadata": {"a": 1}}), "no metadata"),
        (json!({"webhook": "mine"}), "Holdfast calls no other"),
        (json!({"every": "day"}), "unknown field"),
    ];
    for (fields, wanted) in cases {
        assert_contains(&create(&server, fields).assert_problem(422, "invalid_request"), wanted);
    }
    create(&server, json!({"agent": "nobody"})).assert_problem(404, "unknown_agent");
    create(&server, json!({"input": "x".repeat(300_000)})).assert_problem(413, "too_large");
    assert_eq!(site.rows("schedules"), 0);
}

#[test]
fn a_firing_has_no_admins_rights() {
    let mut site = Site::new();
    let mounts = json!({"mounts": {"/team": {"store": ["teams", "{context.team}"]}}});
    let server = with_keys(&mut site).agent(mounts).start();
    let fields = json!({"input": "Go.", "context": {"team": "a"}});
    server.sign_in(ROOT).post("/executions", fields.clone()).json();
    create(&server, fields).assert_problem(403, "forbidden");
}

fn it_stops_while_its_user_has_no_key(mut site: Site) {
    let firings = |site: &Site| {
        make_due(site);
        await_firings(site);
        site.texts("SELECT owner FROM holdfast_schedules WHERE last_error IS NULL ORDER BY owner")
    };
    create(&site.start(), json!({})).json();
    let server = with_keys(&mut site).start();
    for key in [ANN, BOB] {
        create(server.sign_in(key), json!({})).json();
    }
    assert_eq!(firings(&site), ["ann", "bob"]);
    server.terminate();

    // That the server also takes tokens does not bring back a user who had a key.
    site.env("HOLDFAST_API_KEYS", format!("bob:{BOB}")).env("HOLDFAST_JWT_SECRET", "s".repeat(32));
    let server = site.start();
    assert_eq!(firings(&site), ["bob"]);
    server.terminate();

    let server = with_keys(&mut site).start();
    assert_contains(text(&server.sign_in(ANN).items("/schedules")[0]["last_error"]), "key had been removed");
    assert_eq!(firings(&site), ["ann", "bob"]);
}

#[test]
fn a_tokens_user_needs_no_key_and_a_node_that_lacks_the_user_leaves_the_firing_to_another() {
    let mut site = Site::new();
    let secret = "s".repeat(32);
    let _keys_only = with_keys(&mut site).env("HOLDFAST_SCHEDULE_MIN_SECONDS", "1").start();
    let server = site.env("HOLDFAST_JWT_SECRET", &secret).start();
    let claims = json!({"sub": "cy", "exp": jiff::Timestamp::now().as_second() + 3600});
    let key = jsonwebtoken::EncodingKey::from_secret(secret.as_bytes()).unwrap();
    server.sign_in(&jsonwebtoken::encode(&Default::default(), &claims, &key).unwrap());
    let schedule = create(&server, json!({"cron": "* * * * * *"})).json();
    until("three firings", || {
        assert_eq!(server.get(&path(&schedule)).json()["last_error"], Value::Null);
        site.rows("executions") >= 3
    });
}

#[test]
fn a_server_without_keys_fires_only_for_the_users_that_were_named_to_it() {
    let mut site = Site::new();
    let keyless = site.start();
    let request = keyless.request(Method::POST, "/schedules").header("x-holdfast-user", "eve");
    request.json(&json!({"cron": rarely(), "input": "Go."})).fetch().json();
    let server = with_keys(&mut site).start();
    create(server.sign_in(ANN), json!({})).json();
    server.terminate();

    make_due(&site);
    await_firings(&site);
    assert_eq!(site.texts("SELECT owner FROM holdfast_schedules WHERE last_error IS NULL"), ["eve"]);
    assert_eq!(site.rows("executions"), 1);
}

#[test]
fn a_firing_cancels_no_pause() {
    let mut site = Site::new();
    let server = site.replies([call("pick", json!({})), say("Picked.")]).start();
    let tools = json!([{"name": "pick", "description": "Picks.", "parameters": {"type": "object"}}]);
    let messages = json!([{"id": "m", "role": "user", "content": "Pick."}]);
    let run = json!({"threadId": THREAD, "runId": "r", "messages": messages, "tools": tools});
    server.bare(Method::POST, "/ag-ui/tester").json(&run).fetch().text();
    create(&server, json!({"thread_id": THREAD})).json();
    let cron = json!({"assistant_id": "tester", "schedule": rarely(), "input": {"messages": "Go."}, "multitask_strategy": "reject"});
    server.bare(Method::POST, "/langgraph/threads/main/runs/crons").json(&cron).fetch().json();
    make_due(&site);
    await_firings(&site);
    for schedule in server.items("/schedules") {
        assert_contains(text(&schedule["last_error"]), "thread main is busy");
    }
    assert_eq!(column(&server.items("/executions"), "status"), ["interrupted"]);
}
