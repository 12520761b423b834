//! Webhooks: what is sent, and that it arrives whatever fails on the way.

use std::collections::BTreeSet;

use crate::support::*;
use crate::users::{ANN, ROOT, with_keys};

const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=";

on_each_database!(
    each_pause_and_end_is_told,
    a_failure_is_retried_up_to_the_bound_and_can_be_redelivered,
    retry_after_holds_the_whole_destination,
    gone_disables_the_destination_until_a_redelivery,
    a_delivery_outlives_the_node_that_was_sending_it,
    several_nodes_send_each_once,
    old_deliveries_are_removed_and_those_of_a_deleted_thread,
);

/// Each destination has a name, a receiver and more lines of TOML.
pub fn send_to<'a>(site: &'a mut Site, destinations: &[(&str, &WebhookReceiver, &str)]) -> &'a mut Site {
    let table = |(name, receiver, more): &(&str, &WebhookReceiver, &str)| {
        format!("[[webhooks]]\nname = '{name}'\nurl = '{}'\nsecret_env = 'HOOK_SECRET'\n{more}\n", receiver.url)
    };
    site.write("holdfast.toml", destinations.iter().map(table).collect::<String>());
    site.env("HOOK_SECRET", SECRET)
}

/// Waits for that many deliveries to have the status.
#[track_caller]
fn deliveries(server: &Server, status: &str, count: usize) -> Vec<Value> {
    let found = || server.items(&format!("/webhooks/deliveries?status={status}"));
    until(status, || found().len() == count);
    found()
}

fn each_pause_and_end_is_told(mut site: Site) {
    let receiver = WebhookReceiver::new();
    let model = Model::new();
    let server = with_keys(send_to(&mut site, &[("all", &receiver, "")])).model(&model).start();
    let execution = server.sign_in(ANN).post("/executions", json!({"input": "Go.", "metadata": {"a": "\0"}})).json();
    let assert_told = |event: &str, execution: &Value| {
        let mut data = execution.as_object().unwrap().clone();
        let timestamp = data["updated_at"].clone();
        let told = "id thread_id agent status output structured_output interrupts error usage checkpoint_id metadata";
        data.retain(|field, _| told.split(' ').any(|name| name == field));
        data.extend([("user".into(), json!("ann")), ("omitted".into(), json!([]))]);
        assert_eq!(receiver.accept(), json!({"type": event, "timestamp": timestamp, "data": data}));
    };
    model.request().call("write_file", json!({"file_path": "a", "content": "b"}));
    let paused = server.settle(&execution);
    assert_told("execution.interrupted", &paused);

    server.post(&format!("{}/resume", at(&paused)), decisions(&paused, &[approve()])).json();
    let request = model.request();
    request.count_tokens(10, 3);
    request.say("Done \0.");
    assert_told("execution.completed", &server.settle(&execution));

    let execution = server.begin("Fail.");
    model.request().refuse(400, "No.");
    assert_told("execution.failed", &server.settle(&execution));
    assert_told("execution.cancelled", &server.cancel(&server.begin("Stop.")));

    for path in ["/webhooks", "/webhooks/deliveries"] {
        server.get(path).assert_problem(403, "forbidden");
    }
    for path in ["/webhooks/all/redeliver", "/webhooks/deliveries/any/redeliver"] {
        server.sign_in(ANN).post(path, json!({})).assert_problem(403, "forbidden");
    }
    assert_eq!(column(&deliveries(server.sign_in(ROOT), "delivered", 4), "attempts"), [1; 4]);
    for path in ["/webhooks/any/redeliver", "/webhooks/deliveries/any/redeliver", "/webhooks/deliveries/%00/redeliver"]
    {
        server.post(path, json!({})).assert_problem(404, "not_found");
    }
}

fn a_failure_is_retried_up_to_the_bound_and_can_be_redelivered(mut site: Site) {
    let receiver = WebhookReceiver::new();
    let elsewhere = WebhookReceiver::new();
    let server = send_to(&mut site, &[("ci", &receiver, "retry_seconds = [0, 0]")]).start();
    let execution = server.run("Go.");
    let message = receiver.post().answer(500, &[]);
    assert_eq!(receiver.post().answer(404, &[]), message);
    assert_eq!(receiver.post().answer(307, &[("location", &elsewhere.url)]), message);

    let expected = json!({
        "id": message.0, "destination": "ci", "event": "execution.completed", "execution_id": execution["id"],
        "attempts": 3, "next_attempt_at": null, "last_error": "HTTP 307, and redirects are not followed",
    });
    assert_fields(&deliveries(&server, "failed", 1)[0], expected);
    let metrics = server.get_root("/metrics");
    assert_contains(metrics.text(), r#"holdfast_webhook_attempts_total{destination="ci",result="retried"} 2"#);
    assert_contains(metrics.text(), r#"holdfast_webhooks_undelivered{destination="ci",status="failed"} 1"#);

    server.post(&format!("/webhooks/deliveries/{}/redeliver", message.0), json!({})).json();
    assert_eq!(receiver.post().answer(200, &[]), message);
    assert_fields(&deliveries(&server, "delivered", 1)[0], json!({"attempts": 1, "last_error": null}));
    elsewhere.assert_quiet();
    let log = server.terminate().stderr;
    assert_contains(&log, "webhook given up");
    assert!(!log.contains("PRIVATE") && !log.contains(&SECRET[6..]), "{log}");
}

fn retry_after_holds_the_whole_destination(mut site: Site) {
    let busy = WebhookReceiver::new();
    let free = WebhookReceiver::new();
    let server = send_to(&mut site, &[("busy", &busy, "retry_seconds = [0]"), ("free", &free, "")]).start();
    server.run("One.");
    free.accept();
    let first = busy.post().answer(429, &[("retry-after", "3600")]);
    until("the hold", || server.items("/webhooks")[0]["held_until"].is_string());
    let wait = site.sql("SELECT due_at - updated_at FROM holdfast_deliveries WHERE destination = 'busy'")[0];
    assert!((3_540_000..3_660_000).contains(&wait), "{wait}");

    // The destinations are looked at in their order, so the first has been passed over.
    server.run("Two.");
    free.accept();
    assert_eq!(column(&server.items("/webhooks/deliveries?destination=busy"), "attempts"), [0, 1]);
    site.sql("UPDATE holdfast_webhook_holds SET ends_at = 1");
    assert_ne!(busy.post().answer(200, &[]), first);
    site.sql("UPDATE holdfast_deliveries SET due_at = created_at WHERE attempts = 1 AND last_error = 'HTTP 429'");
    assert_eq!(busy.post().answer(200, &[]), first);
}

fn gone_disables_the_destination_until_a_redelivery(mut site: Site) {
    let receiver = WebhookReceiver::new();
    let server = send_to(&mut site, &[("ci", &receiver, "")]).start();
    server.run("One.");
    receiver.post().answer(410, &[]);
    deliveries(&server, "failed", 1);
    server.terminate();

    let server = site.start();
    server.run("Two.");
    assert_eq!(column(&deliveries(&server, "failed", 2), "attempts"), [0, 1]);
    receiver.assert_quiet();
    assert_fields(&server.items("/webhooks")[0], json!({"name": "ci", "disabled": true, "pending": 0, "failed": 2}));

    assert_eq!(server.post("/webhooks/ci/redeliver", json!({})).json(), json!({"count": 2}));
    assert_ne!(receiver.accept(), receiver.accept());
    deliveries(&server, "delivered", 2);
    assert_fields(&server.items("/webhooks")[0], json!({"disabled": false, "failed": 0}));
}

fn a_delivery_outlives_the_node_that_was_sending_it(mut site: Site) {
    let receiver = WebhookReceiver::new();
    let server =
        send_to(&mut site, &[("ci", &receiver, "timeout_seconds = 120")]).env("HOLDFAST_DRAIN_SECONDS", "0").start();
    server.run("Go.");
    let unanswered = receiver.post();
    // A node that stops hands it back, so the next does not wait.
    server.terminate();
    let server = site.start();
    let cut = receiver.post();
    assert_eq!(cut.message(), unanswered.message());
    server.kill();

    let server = site.start();
    // The time-out and the lease pass.
    site.sql("UPDATE holdfast_deliveries SET due_at = due_at - 130000");
    assert_eq!(receiver.post().answer(200, &[]), cut.message());
    assert_eq!(deliveries(&server, "delivered", 1)[0]["attempts"], 2);
}

fn several_nodes_send_each_once(mut site: Site) {
    let receiver = WebhookReceiver::new();
    send_to(&mut site, &[("ci", &receiver, "timeout_seconds = 120")]);
    let servers = race(3, |_| site.start());
    let started = race(30, |racer| servers[racer % 3].post("/executions", json!({"input": "Go."})).json());
    let told: BTreeSet<_> = (0..30).map(|_| receiver.accept()["data"]["id"].to_string()).collect();
    assert_eq!(told, started.iter().map(|it| it["id"].to_string()).collect());
    assert_eq!(column(&deliveries(&servers[0], "delivered", 30), "attempts"), [1; 30]);
    receiver.assert_quiet();
}

fn old_deliveries_are_removed_and_those_of_a_deleted_thread(mut site: Site) {
    let receiver = WebhookReceiver::new();
    let server = send_to(&mut site, &[("ci", &receiver, "retry_seconds = [3600]")]).start();
    for status in [200, 500] {
        server.run("Go.");
        receiver.post().answer(status, &[]);
    }
    server.terminate();
    site.sql("UPDATE holdfast_deliveries SET updated_at = updated_at - 8 * 24 * 3600000");
    let server = site.start();
    deliveries(&server, "delivered", 0);
    deliveries(&server, "pending", 1);
    server.delete(&format!("/threads/{THREAD}")).text();
    assert_eq!(site.rows("deliveries"), 0);
}

#[test]
fn a_slow_destination_holds_up_nothing_else() {
    let mut site = Site::new();
    let [slow, hasty, quick] = [(); 3].map(|()| WebhookReceiver::new());
    let hurried = "timeout_seconds = 0.1\nretry_seconds = []";
    let destinations = [("slow", &slow, "timeout_seconds = 120"), ("hasty", &hasty, hurried), ("quick", &quick, "")];
    let server = send_to(&mut site, &destinations).start();
    for _ in 0..12 {
        assert_eq!(server.run("Go.")["id"], quick.accept()["data"]["id"]);
    }
    let attempts = column(&server.items("/webhooks/deliveries?destination=slow"), "attempts");
    assert_eq!(attempts, [&[0; 4][..], &[1; 8]].concat());
    assert_eq!(column(&deliveries(&server, "failed", 12), "last_error"), ["no answer within 100ms"; 12]);
}

#[test]
fn filters_choose_what_is_sent_and_a_caller_can_name_only_a_configured_destination() {
    let mut site = Site::new();
    let receiver = WebhookReceiver::new();
    let own = WebhookReceiver::new();
    let destinations = [
        ("asked", &receiver, "on_request = true"),
        ("failures", &receiver, "events = ['execution.failed']"),
        ("others", &receiver, "agents = ['other']"),
    ];
    let server = send_to(&mut site, &destinations).start();
    server.run("Go.");
    let start = |webhook: &str| server.post("/executions?wait=45", json!({"input": "Go.", "webhook": webhook}));
    for refused in [&own.url, &format!("{}&more", receiver.url), "others", ""] {
        assert_contains(&start(refused).assert_problem(422, "invalid_request"), "Holdfast calls no other");
    }
    assert_eq!([site.rows("deliveries"), site.rows("executions")], [0, 1]);

    for named in ["asked", &receiver.url] {
        assert_eq!(start(named).json()["id"], receiver.accept()["data"]["id"]);
    }
    assert_eq!(column(&server.items("/webhooks/deliveries"), "destination"), ["asked"; 2]);
    own.assert_quiet();
}

#[test]
fn the_largest_fields_are_left_out_of_a_large_payload() {
    let mut site = Site::new();
    let receiver = WebhookReceiver::new();
    let server = send_to(&mut site, &[("ci", &receiver, "")]).replies([say(&"long".repeat(6000))]).start();
    server.post("/executions", json!({"input": "Go.", "metadata": {"a": 1}})).json();
    assert_fields(&receiver.accept()["data"], json!({"output": null, "metadata": {"a": 1}, "omitted": ["output"]}));
}

#[test]
fn a_bad_destination_stops_the_start_and_no_secret_is_shown() {
    let mut site = Site::new();
    let receiver = WebhookReceiver::new();
    let cases = [
        ("a b", "", "webhooks[0]: name: expected"),
        ("ci", "events = ['done']", "expected one of `execution.interrupted`"),
        ("ci", "events = []", "nothing would be sent"),
        ("ci", "secret = 'PRIVATE'", "unknown field `secret`"),
        ("ci", "retry_seconds = [nan]", "retry_seconds: expected 0 to 86400"),
    ];
    for (name, more, wanted) in cases {
        let refusal = send_to(&mut site, &[(name, &receiver, more)]).refusal();
        assert!(refusal.contains(wanted) && !refusal.contains("PRIVATE"), "{refusal}");
    }
    assert_contains(&send_to(&mut site, &[("ci", &receiver, ""); 2]).refusal(), "is called `ci` too");
    send_to(&mut site, &[("ci", &receiver, "")]);
    for (secret, wanted) in [("whsec_PRIVATEA", "HOOK_SECRET: expected 1 to 4 secrets"), ("", "is not set")] {
        let refusal = site.env("HOOK_SECRET", secret).refusal();
        assert!(refusal.contains(wanted) && !refusal.contains("PRIVATE"), "{refusal}");
    }
    site.env("HOOK_SECRET", SECRET).agent(json!({"sandbox": {"env": ["HOOK_SECRET"]}}));
    assert_contains(&site.refusal(), "gives HOOK_SECRET to a command");
}
