//! A reviewer's decision on an execution that has its owner's groups and trusted context.

use super::{ANN_OF_ACME, accept_tokens, as_user, set_keys, team_site, token};
use crate::support::*;

on_each_database!(a_reviewer_never_reviews_for_another_tenant);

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

/// Signs in as a member of `finance` with these claims, and returns the users who wait in that member's inbox.
fn users_who_wait_for(server: &Server, mut claims: Value) -> Vec<Value> {
    claims["groups"] = json!(["finance"]);
    column(&server.sign_in(&token(claims)).items("/interrupts"), "user")
}

fn a_reviewer_never_reviews_for_another_tenant(site: Site) {
    let mut site = team_site(site);
    let server =
        accept_tokens(&mut site).agent(json!({"interrupt_on": {"write_file": {"reviewers": ["finance"]}}})).start();
    let [of_acme, of_globex, _] = ["amy", "gus", "bob"].map(|user| as_user(&server, user).run("Pause."));
    assert_eq!(of_acme["interrupts"][0]["tenant"], json!({"tenant": "acme"}));
    assert_eq!(column(&as_user(&server, "fay").items("/interrupts"), "user"), ["amy", "gus", "bob"]);
    assert_eq!(users_who_wait_for(&server, json!({"org": {"id": "acme"}, "plan": "gold"})), ["amy", "bob"]);
    server.resume(&of_globex, &[approve()]).assert_problem(404, "not_found");
    assert_eq!(server.resume(&of_acme, &[approve()]).json()["status"], "completed");
}

#[test]
fn all_trusted_values_make_up_a_tenant_unless_the_settings_name_some() {
    let mut site = team_site(Site::new());
    site.write("holdfast.toml", "");
    accept_tokens(&mut site).env("HOLDFAST_JWT_CONTEXT_CLAIMS", "org, email");
    site.agent(json!({"interrupt_on": {"write_file": {"reviewers": ["finance"]}}}));
    let pause = |server: &Server, user: &str| {
        server.sign_in(&token(json!({"sub": user, "org": "acme", "email": user}))).run("Pause.");
    };
    let server = site.start();
    pause(&server, "ann");
    assert_eq!(users_who_wait_for(&server, json!({"org": "acme", "email": "tom"})), Vec::<Value>::new());
    server.terminate();

    let server = site.env("HOLDFAST_TENANT_CONTEXT", "org").start();
    pause(&server, "amy");
    assert_eq!(users_who_wait_for(&server, json!({"org": "acme", "email": "tom"})), ["amy"]);
    assert_eq!(users_who_wait_for(&server, json!({"org": "globex", "email": "tom"})), Vec::<Value>::new());
    server.terminate();

    assert_contains(
        &site.env("HOLDFAST_TENANT_CONTEXT", "orgs").refusal(),
        "tenant_context: each name must be a trusted one",
    );
}
