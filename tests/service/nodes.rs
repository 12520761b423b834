//! Several processes on one database.

use sqlx::Connection;

use crate::support::*;

on_each_database!(
    all_of_several_that_start_at_once_serve,
    one_resumes_and_streams_what_another_began,
    racing_resumes_on_two_nodes_have_one_winner,
    a_cancel_reaches_the_node_that_runs_it,
    a_cancel_succeeds_while_the_owner_is_dead,
    a_survivor_takes_over_once_the_lease_runs_out,
);

fn all_of_several_that_start_at_once_serve(site: Site) {
    let servers = race(3, |_| site.start());
    for server in &servers {
        assert_eq!(server.run("Go.")["status"], "completed");
    }
    assert_eq!(servers[0].transcript(), ["user: Go.", "assistant: Done."].repeat(3));
}

fn one_resumes_and_streams_what_another_began(mut site: Site) {
    site.replies([write_file("a", "shared"), say("Done.")]);
    let first = site.start();
    let second = site.start();
    let paused = first.run("Write.");
    let streams = [first.watch(&paused), second.watch(&paused)];

    assert_eq!(second.resume(&paused, &[approve()]).json()["status"], "completed");
    let history = first.history(&paused);
    assert_eq!(history.last().unwrap().kind, "execution_completed");
    assert_eq!(streams.map(Events::stored), [history.clone(), history]);
    assert_eq!(first.file("a").text(), "shared");
}

fn racing_resumes_on_two_nodes_have_one_winner(mut site: Site) {
    site.replies([write_file("a", "a"), say("Done.")]);
    let servers = [site.start(), site.start()];
    let paused = servers[0].run("Write.");
    let mut statuses = race(4, |racer| servers[racer % 2].resume(&paused, &[approve()]).status);
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409, 409]);
    assert_eq!(results(&servers[1].history(&paused)).len(), 1);
}

fn a_cancel_reaches_the_node_that_runs_it(mut site: Site) {
    let model = Model::new();
    let owner = site.model(&model).start();
    let other = site.start();
    let execution = owner.begin("Go.");
    let request = model.request();
    request.stream("So far");
    owner.watch(&execution).until("message_delta");

    assert_eq!(other.cancel(&execution)["status"], "cancelled");
    request.assert_abandoned();
    assert_eq!(other.transcript(), ["user: Go.", "assistant: So far"]);
}

fn a_cancel_succeeds_while_the_owner_is_dead(mut site: Site) {
    let model = Model::new();
    let owner = site.env("HOLDFAST_LEASE_SECONDS", "1").model(&model).start();
    // It serves another agent, so it cannot take the execution over before the cancel comes.
    let other = site.agent(json!({"name": "other", "model": "scripted:script.json"})).start();
    let execution = owner.begin("Go.");
    let _cut = model.request();
    owner.kill();

    let cancelling = || assert_eq!(other.cancel(&execution)["status"], "cancelled");
    // No moment shows the end without the lease and the thread being free.
    let half_freed = "executions e JOIN holdfast_threads t ON t.key = e.thread
        WHERE e.status = 'cancelled' AND (t.lease_node IS NOT NULL OR t.due IS NOT NULL)";
    std::thread::scope(|scope| {
        let cancel = scope.spawn(cancelling);
        until("the cancel", || {
            let over = cancel.is_finished();
            assert_eq!(site.rows(half_freed), 0);
            over
        });
    });
    assert_eq!(other.get("/threads/main").json()["status"], "idle");
    let next = other.post("/executions", json!({"input": "Go.", "thread_id": THREAD, "agent": "other"})).json();
    assert_eq!(other.settle(&next)["status"], "completed");
}

fn a_survivor_takes_over_once_the_lease_runs_out(mut site: Site) {
    let model = Model::new();
    let owner = site.env("HOLDFAST_LEASE_SECONDS", "2").model(&model).start();
    let survivor = site.env("HOLDFAST_LEASE_SECONDS", "60").start();
    let execution = owner.begin("Go.");
    let _cut = model.request();
    let events = survivor.watch(&execution);
    owner.kill();

    model.request().say("Done.");
    assert_eq!(
        kinds(&events.stored()),
        ["execution_started", "model_retry", "message_completed", "execution_completed"]
    );
}

fn deltas_until(events: &mut Events, text_so_far: &mut String, wanted: &str) {
    while text_so_far != wanted {
        let delta = events.until("message_delta").data;
        assert_eq!(delta["offset"], text_so_far.len());
        text_so_far.push_str(text(&delta["text"]));
    }
}

#[test]
fn live_text_reaches_another_node_whole_and_before_its_message() {
    let (Some(mut site), model) = (Site::on_postgres(), Model::new()) else { return };
    let owner = site.model(&model).start();
    let other = site.start();
    let execution = owner.begin("Go.");
    let request = model.request();
    // Too long for one notification, and more so once it is escaped.
    let opening = "é\0\u{1}".repeat(9000);
    request.stream(&opening);
    let mut events = other.watch(&execution);
    let mut seen = String::new();
    deltas_until(&mut events, &mut seen, &opening);
    request.stream(" more");
    deltas_until(&mut events, &mut seen, &format!("{opening} more"));
    deltas_until(&mut other.watch(&execution), &mut String::new(), &seen);

    request.say(" end");
    let rest: Vec<_> = events.collect();
    assert_eq!(kinds(&rest), ["message_delta", "message_completed", "execution_completed"]);
    assert_eq!(rest[0].data["text"], " end");
}

#[test]
fn a_frozen_node_that_wakes_changes_nothing() {
    let (Some(mut site), model) = (Site::on_postgres(), Model::new()) else { return };
    let frozen = site.auto_approve().env("HOLDFAST_LEASE_SECONDS", "2").model(&model).start();
    let execution = frozen.begin("Go.");
    let stale = model.request();
    frozen.freeze();
    let survivor = site.env("HOLDFAST_LEASE_SECONDS", "60").start();
    let fresh = model.request();
    stale.call("write_file", json!({"file_path": "stale", "content": "x"}));
    frozen.thaw();
    fresh.say("Done.");

    let history = frozen.history(&execution);
    assert_eq!(frozen.terminate().code, Some(0));
    assert_eq!(kinds(&history), ["execution_started", "model_retry", "message_completed", "execution_completed"]);
    assert_eq!(survivor.transcript(), ["user: Go.", "assistant: Done."]);
    survivor.file("stale").assert_problem(404, "not_found");
}

#[test]
fn a_database_that_goes_away_is_waited_for() {
    let (Some(mut site), model) = (Site::on_postgres(), Model::new()) else { return };
    let owner = site.env("HOLDFAST_LEASE_SECONDS", "120").model(&model).start();
    let other = site.start();
    let execution = owner.begin("Go.");
    let request = model.request();
    let mut events = other.watch(&execution);
    events.until("execution_started");

    let (url, rest) = site.variable("HOLDFAST_DATABASE").unwrap().split_once("5432/").unwrap();
    let (name, query) = rest.split_once('?').unwrap();
    let administer = |statement: String| {
        RUNTIME.block_on(async {
            let mut conn = sqlx::PgConnection::connect(&format!("{url}5432/postgres?{query}")).await.unwrap();
            sqlx::query(sqlx::AssertSqlSafe(statement)).execute(&mut conn).await.unwrap();
        })
    };
    administer(format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"));
    administer(format!("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = '{name}'"));
    request.stream("Said meanwhile");
    assert_eq!(owner.get_root("/readyz").status, 503);
    administer(format!("ALTER DATABASE {name} ALLOW_CONNECTIONS true"));

    deltas_until(&mut events, &mut String::new(), "Said meanwhile");
    request.say(".");
    assert_eq!(events.until("execution_completed").data["output"], "Said meanwhile.");
}

#[test]
fn a_row_that_stays_locked_costs_no_lease() {
    let (Some(mut site), model) = (Site::on_postgres(), Model::new()) else { return };
    let server = site.env("HOLDFAST_LEASE_SECONDS", "1").model(&model).start();
    let begin = |id| (server.post("/executions", json!({"input": "Go.", "thread_id": id})).json(), model.request());
    let running = ["locked", "free"].map(begin);
    let mut locker =
        RUNTIME.block_on(sqlx::PgConnection::connect(site.variable("HOLDFAST_DATABASE").unwrap())).unwrap();
    let lock = sqlx::raw_sql("BEGIN; SELECT FROM holdfast_threads WHERE id = 'locked' FOR UPDATE");
    RUNTIME.block_on(lock.execute(&mut locker)).unwrap();

    let lease = |id| site.sql(&format!("SELECT lease_until FROM holdfast_threads WHERE id = '{id}'"))[0];
    until("the free thread's lease to outlast the other", || lease("free") > lease("locked") + 2000);
    let renewed = lease("free");
    RUNTIME.block_on(locker.close()).unwrap();
    until("the other to be renewed", || lease("locked") >= renewed);
    for (execution, request) in running {
        request.say("Done.");
        assert_eq!(
            kinds(&server.history(&execution)),
            ["execution_started", "message_completed", "execution_completed"]
        );
    }
}
