//! A key with the role `service`, which acts for an application's own users.

use crate::support::*;
use crate::users::{ANN, BOB, ROOT};

const APP: &str = "key-of-app-0123456789";

fn with_service(site: &mut Site) -> &mut Site {
    site.env("HOLDFAST_API_KEYS", format!("ann:{ANN},bob:{BOB},root:{ROOT}:admin,app:{APP}:Service"))
}

fn get_as(server: &Server, user: &str, path: &str) -> Reply {
    server.request(Method::GET, path).header("x-holdfast-user", user).fetch()
}

#[test]
fn only_a_service_acts_for_a_user_and_with_a_users_rights() {
    let mut site = Site::new();
    let server = with_service(&mut site).start();
    server.sign_in(BOB).run("Hello.");
    for key in [ANN, ROOT] {
        get_as(server.sign_in(key), "bob", "/threads/main").assert_problem(403, "forbidden");
    }

    server.sign_in(APP);
    assert_fields(&server.get("/me").json(), json!({"user": "app", "roles": ["user", "service"]}));
    server.get("/threads/main").assert_problem(404, "not_found");
    assert_eq!(get_as(&server, "bob", "/threads/main").json()["id"], THREAD);
    assert_fields(&get_as(&server, "root", "/me").json(), json!({"user": "root", "roles": ["user"]}));
    assert_eq!(get_as(&server, "Zo%C3%AB%20", "/me").json()["user"], "Zoë ");
    for bad in ["", "a%0Ab", "%FF"] {
        get_as(&server, bad, "/me").assert_problem(422, "invalid_request");
    }
}

#[test]
fn a_schedule_fires_for_a_user_whom_only_a_service_knows() {
    let mut site = Site::new();
    let server = with_service(&mut site).env("HOLDFAST_SCHEDULE_MIN_SECONDS", "1").start();
    let request = server.sign_in(APP).request(Method::POST, "/schedules").header("x-holdfast-user", "eve");
    let schedule = request.json(&json!({"cron": "* * * * * *", "input": "Go."})).fetch().json();
    let began = std::time::Instant::now();
    while get_as(&server, "eve", "/executions").json()["items"] == json!([]) {
        assert!(began.elapsed() < TEST_TIMEOUT, "{schedule} never fired");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
