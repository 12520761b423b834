//! A reviewer's decision on an execution that has its owner's groups and trusted context.

use super::{ANN_OF_ACME, as_user, set_keys, team_site};
use crate::support::*;

/// Returns a site whose server has stopped, and an execution of Ann's that waits for Fay.
fn paused_for_finance() -> (Site, Value) {
    let mut site = team_site(Site::new());
    site.agent(json!({
        "access": {"groups": ["acme"]},
        "mounts": {"/team": {"store": ["teams", "{context.tenant}"]}},
        "interrupt_on": {"write_file": {"reviewers": ["finance"]}},
    }));
    let server = site.start();
    let paused = as_user(&server, "ann").run("Pause.");
    server.terminate();
    (site, paused)
}

#[test]
fn a_reviewer_cannot_continue_for_an_owner_who_has_left() {
    let (mut site, paused) = paused_for_finance();
    for ann in ["context = {tenant = 'acme'}", "groups = ['acme']\ncontext = {tenant = 'globex'}"] {
        set_keys(&mut site, ann);
        let server = site.start();
        let refused = as_user(&server, "fay").resume(&paused, &[approve()]);
        assert_contains(&refused.assert_problem(403, "forbidden"), "no longer has");
        server.terminate();
    }
    set_keys(&mut site, ANN_OF_ACME);
    let server = site.start();
    assert_eq!(as_user(&server, "fay").resume(&paused, &[approve()]).json()["status"], "completed");
}

#[test]
fn a_shared_mount_that_is_added_beside_a_teams_does_not_block_a_reviewer() {
    let (mut site, paused) = paused_for_finance();
    let mounts = json!({"/team": {"store": ["teams", "{context.tenant}"]}, "/faq": {"store": ["faq"]}});
    let server = site.agent(json!({"mounts": mounts})).start();
    assert_eq!(as_user(&server, "fay").resume(&paused, &[approve()]).json()["status"], "completed");
}
