//! `HOLDFAST_SECRET_KEY`: a missing one, a wrong one, a new one, and what a value is bound to.

use super::*;
use crate::users::{ANN, BOB};

on_each_database!(
    the_key_changes_while_two_nodes_serve,
    a_wrong_key_loses_nothing,
    a_value_opens_only_for_its_user_and_name,
    secrets_from_before_the_keys_are_adopted,
);

fn doctor(site: &Site) -> String {
    site.holdfast(&["doctor", "--agent", "agent"]).exit().stdout
}

fn the_key_changes_while_two_nodes_serve(mut site: Site) {
    let model = Model::new();
    with_users_model_key(with_users(&mut site), &model);
    let behind = site.env(KEY_VARIABLE, format!("{},{}", key("ab"), key("cd"))).start();
    let ahead = site.env(KEY_VARIABLE, format!("{}, {}\n", key("CD"), key("ab"))).start();
    set(behind.sign_in(ANN), "TOKEN", OF_ANN);
    set(ahead.sign_in(BOB), "TOKEN", OF_BOB);
    assert_eq!(key_sent(ahead.sign_in(ANN), &model), OF_ANN);
    assert_eq!(key_sent(behind.sign_in(BOB), &model), OF_BOB);

    assert_contains(&doctor(&site), "1 under another key than the first");
    let rekeyed = site.holdfast(&["secrets", "rekey"]).exit();
    assert!(rekeyed.code == Some(0) && rekeyed.stdout.contains("Encrypted 1 "), "{rekeyed:?}");
    assert!(!doctor(&site).contains("another key"));
    assert_eq!(key_sent(behind.sign_in(ANN), &model), OF_ANN);

    behind.terminate();
    ahead.terminate();
    let server = site.env(KEY_VARIABLE, key("cd")).start();
    assert_eq!(key_sent(server.sign_in(ANN), &model), OF_ANN);
}

fn a_wrong_key_loses_nothing(mut site: Site) {
    let model = Model::new();
    let server = with_users(&mut site).start();
    set(server.sign_in(ANN), "TOKEN", OF_ANN);
    server.terminate();

    let server = site.env(KEY_VARIABLE, "").start();
    let refused = put(server.sign_in(ANN), "TOKEN", OF_BOB);
    assert_contains(&refused.assert_problem(409, "configuration_error"), "has not set HOLDFAST_SECRET_KEY");
    assert_eq!(names(&server), ["TOKEN"]);
    server.terminate();

    let server = with_users_model_key(&mut site, &model).env(KEY_VARIABLE, key("ee")).start();
    server.sign_in(ANN);
    for refused in [put(&server, "TOKEN", OF_BOB), put(&server, "NEW", OF_BOB), start(&server, THREAD)] {
        assert_contains(
            &refused.assert_problem(409, "configuration_error"),
            "not in this server's HOLDFAST_SECRET_KEY",
        );
    }
    assert_contains(&server.terminate().stderr, "1 of the users' secrets cannot be read");
    assert_contains(&doctor(&site), "1 of the users' secrets cannot be read");
    assert_eq!(site.holdfast(&["secrets", "rekey"]).exit().code, Some(1));

    let server = site.env(KEY_VARIABLE, key("ab")).start();
    assert_eq!(key_sent(server.sign_in(ANN), &model), OF_ANN);

    let deleted = site.env(KEY_VARIABLE, key("ee")).holdfast(&["secrets", "rekey", "--delete-unreadable"]).exit();
    assert_contains(&deleted.stdout, "Deleted 1 ");
    assert!(names(&server).is_empty());
}

fn a_value_opens_only_for_its_user_and_name(mut site: Site) {
    let model = Model::new();
    let server = with_users_model_key(with_users(&mut site), &model).start();
    set(server.sign_in(ANN), "TOKEN", OF_ANN);
    set(&server, "OTHER", OF_ANN);
    site.sql("UPDATE holdfast_secrets SET owner = 'bob' WHERE name = 'TOKEN'");
    site.sql("UPDATE holdfast_secrets SET name = 'TOKEN' WHERE name = 'OTHER'");
    for user in [ANN, BOB] {
        assert_contains(&start(server.sign_in(user), THREAD).assert_problem(409, "configuration_error"), "is damaged");
    }
    model.assert_not_asked();
}

fn secrets_from_before_the_keys_are_adopted(mut site: Site) {
    let model = Model::new();
    let server = with_users_model_key(site.env(KEY_VARIABLE, key("ab")), &model).start();
    set(&server, "TOKEN", OF_ANN);
    server.terminate();
    let server = with_users(&mut site).env("HOLDFAST_ADOPT_KEYLESS_THREADS", "ann").start();
    assert_eq!(key_sent(server.sign_in(ANN), &model), OF_ANN);
    assert_eq!(site.texts("SELECT owner FROM holdfast_secrets"), ["ann"]);
}
