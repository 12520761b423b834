//! The groups and the trusted context of a firing, which has no key.

use super::{accept_tokens, as_user, set_keys, team_site, token};
use crate::support::*;

on_each_database!(a_tokens_schedule_stops_once_its_user_is_seen_with_less);

fn scheduling_site(site: Site) -> Site {
    let mut site = team_site(site);
    site.agent(json!({"access": {"groups": ["acme"]}, "mounts": {"/team": {"store": ["teams", "{context.tenant}"]}}}));
    site.env("HOLDFAST_SCHEDULE_MIN_SECONDS", "1");
    site
}

/// Makes a schedule that fires each second, and returns its path once it has started an execution.
fn firing_schedule(server: &Server) -> String {
    let schedule = server.post("/schedules", json!({"cron": "* * * * * *", "input": "Say."})).json();
    let path = format!("/schedules/{}", text(&schedule["id"]));
    until("a firing", || !server.get(&path).json()["last_execution_id"].is_null());
    path
}

fn await_error(server: &Server, path: &str, cause: &str) {
    until(cause, || server.get(path).json()["last_error"].as_str().is_some_and(|error| error.contains(cause)));
}

#[test]
fn a_keys_schedule_follows_the_settings() {
    let mut site = scheduling_site(Site::new());
    let server = site.start();
    let path = firing_schedule(as_user(&server, "ann"));
    server.terminate();

    set_keys(&mut site, "context = {tenant = 'acme'}");
    let server = site.start();
    await_error(as_user(&server, "ann"), &path, "there is no agent `tester`");
}

fn a_tokens_schedule_stops_once_its_user_is_seen_with_less(site: Site) {
    let mut site = scheduling_site(site);
    let server = accept_tokens(&mut site).start();
    let sign_in = |group: &str, tenant: &str| server.sign_in(&token(json!({"groups": [group], "org": {"id": tenant}})));
    let path = firing_schedule(sign_in("acme", "acme"));
    assert_eq!(server.get(&path).json().get("attributes"), None);
    await_error(sign_in("other", "acme"), &path, "there is no agent `tester`");
    await_error(sign_in("acme", "globex"), &path, "context.tenant");
    sign_in("acme", "acme");
    until("a firing", || server.get(&path).json()["last_error"].is_null());
}
