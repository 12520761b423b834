//! Each user signs in to an MCP server, and the sign-in outlasts restarts.

use super::notes_server::NotesServer;
use crate::support::*;

on_each_database!(
    a_sign_in_outlasts_a_crash_and_ends_at_another_node,
    two_users_share_no_token_and_no_session,
    nodes_refresh_a_rotating_token_once,
);

const ANN: &str = "ann-0123456789abcdef";
const BOB: &str = "bob-0123456789abcdef";

fn with_notes(site: &mut Site) -> NotesServer {
    let notes = NotesServer::start();
    site.agent(json!({"mcp_servers": {"notes": {"url": notes.url, "oauth": true}}}));
    site.env("HOLDFAST_SECRET_KEY", "ab".repeat(32));
    site.auto_approve().replies([call("notes_whoami", json!({})), say("Done.")]);
    notes
}

fn run_on_new_thread(server: &Server) -> Value {
    server.settle(&server.post("/executions", json!({"input": "Go."})).json())
}

#[track_caller]
fn link(paused: &Value) -> &str {
    assert_fields(&paused["interrupts"][0], json!({"kind": "authorization", "server": "notes"}));
    text(&paused["interrupts"][0]["url"])
}

/// Comes back to this server, as a browser that has no key.
fn come_back(server: &Server, callback: &reqwest::Url) -> Reply {
    server.get_root(&format!("{}?{}", callback.path(), callback.query().unwrap()))
}

#[track_caller]
fn sign_in(server: &Server, notes: &NotesServer, paused: &Value, account: &str) {
    assert_contains(come_back(server, &notes.consent(link(paused), account)).text(), "You are signed in to notes.");
}

#[track_caller]
fn result_of(server: &Server, execution: &Value) -> String {
    assert_fields(&server.settle(execution), json!({"status": "completed"}));
    text(&results(&server.history(execution))[0]["content"]).to_owned()
}

fn result_for(account: &str) -> String {
    format!("{account} in the session of {account}, with [redacted]")
}

fn a_sign_in_outlasts_a_crash_and_ends_at_another_node(mut site: Site) {
    let notes = with_notes(&mut site);
    let server = site.env("HOLDFAST_PUBLIC_URL", "https://agents.example/").start();
    let paused = server.run("Go.");
    let also_paused = run_on_new_thread(&server);
    server.kill();

    let server = site.start();
    let callback = notes.consent(link(&server.settle(&paused)), "ann");
    assert!(callback.as_str().starts_with("https://agents.example/api/v1/sign-ins/callback?"), "{callback}");
    let replies = race(2, |_| come_back(&server, &callback).status);
    assert_eq!(replies.iter().filter(|status| **status == 200).count(), 1, "{replies:?}");
    assert_eq!([result_of(&server, &paused), result_of(&server, &also_paused)], [result_for("ann"), result_for("ann")]);
    come_back(&server, &callback).assert_problem(404, "not_found");
    server.kill();

    let server = site.start();
    assert_eq!(result_of(&server, &run_on_new_thread(&server)), result_for("ann"));
    assert_eq!(notes.state.lock().grants, ["authorization_code"]);
    assert!(!server.terminate().stderr.contains("t0ken"));
    assert_eq!(site.files_holding("data", "t0ken"), Vec::<std::path::PathBuf>::new());
}

fn two_users_share_no_token_and_no_session(mut site: Site) {
    let notes = with_notes(&mut site);
    let server = site.env("HOLDFAST_API_KEYS", format!("ann:{ANN},bob:{BOB}")).start();
    for (key, account) in [(ANN, "ann"), (BOB, "bob")] {
        let paused = run_on_new_thread(server.sign_in(key));
        sign_in(&server, &notes, &paused, account);
        assert_eq!(result_of(&server, &paused), result_for(account));
    }
    let listed = server.items("/sign-ins");
    assert_eq!(column(&listed, "scopes"), [json!(["notes"])]);
    let path = format!("/sign-ins/{}", text(&listed[0]["id"]));
    assert_eq!(server.delete(&path).status, 204);
    server.delete(&path).assert_problem(404, "not_found");
    assert_eq!(notes.state.lock().revoked, ["refresh-t0ken-2"]);

    let paused = run_on_new_thread(&server);
    sign_in(&server, &notes, &paused, "bob-at-work");
    assert_eq!(result_of(&server, &paused), result_for("bob-at-work"));
    assert_eq!(result_of(&server, &run_on_new_thread(server.sign_in(ANN))), result_for("ann"));
}

fn nodes_refresh_a_rotating_token_once(mut site: Site) {
    let notes = with_notes(&mut site);
    let servers = [site.start(), site.start()];
    let paused = servers[0].run("Go.");
    sign_in(&servers[1], &notes, &paused, "ann");
    result_of(&servers[0], &paused);

    notes.forget("access");
    let results = race(4, |number| result_of(&servers[number % 2], &run_on_new_thread(&servers[number % 2])));
    assert_eq!(results, vec![result_for("ann"); 4]);
    assert_eq!(notes.state.lock().grants, ["authorization_code", "refresh_token"]);

    notes.forget("");
    let paused = run_on_new_thread(&servers[0]);
    sign_in(&servers[0], &notes, &paused, "ann");
    assert_eq!(result_of(&servers[0], &paused), result_for("ann"));
}

#[test]
fn the_model_waits_for_the_sign_in_and_goes_on_without_a_rejected_server() {
    let mut site = Site::new();
    let notes = with_notes(&mut site);
    let model = Model::new();
    let server = site.model(&model).start();
    let cancelled = run_on_new_thread(&server);
    assert_eq!(server.cancel(&cancelled)["status"], "cancelled");
    come_back(&server, &notes.consent(link(&cancelled), "ann")).assert_problem(404, "not_found");

    let paused = server.run("Go.");
    let asked_again = server.resume(&paused, &[approve()]).json();
    assert_ne!(link(&asked_again), link(&paused));
    model.assert_not_asked();
    server.post(&format!("{}/resume", at(&paused)), decisions(&asked_again, &[json!({"type": "reject"})])).json();
    let request = model.request();
    assert!(!request.body.to_string().contains("notes_whoami"));
    request.say("Done.");
    assert_eq!(server.settle(&paused)["status"], "completed");
    assert!(notes.state.lock().grants.is_empty());

    sign_in(&server, &notes, &server.run("Again."), "ann");
    assert_contains(model.request().system_prompt(), "These notes belong to ann.");
}

#[test]
fn without_a_secret_key_the_warning_names_it() {
    let mut site = Site::new();
    let notes = NotesServer::start();
    let server = site.agent(json!({"mcp_servers": {"notes": {"url": notes.url, "oauth": true}}})).start();
    let execution = server.run("Go.");
    assert_eq!(execution["status"], "completed");
    assert_contains(text(&server.watch(&execution).until("warning").data["message"]), "HOLDFAST_SECRET_KEY");
}

#[test]
fn a_terminal_shows_the_link_and_goes_on_by_itself() {
    let mut site = Site::new();
    let notes = with_notes(&mut site);
    let mut terminal = site.terminal(&["run", "--agent", "agent", "Go."]);
    let shown = terminal.expect("Open the link");
    let link = shown[shown.find("http://").unwrap()..].split(|c: char| c.is_control()).next().unwrap();
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    assert_contains(browser.get(notes.consent(link, "ann")).fetch().text(), "You are signed in");
    terminal.expect("Done.");
    assert_eq!(terminal.exit().0, Some(0));
}

#[test]
fn a_clients_secret_goes_only_to_its_own_issuer() {
    let mut site = Site::new();
    let notes = with_notes(&mut site);
    let mut oauth =
        json!({"client_id": "holdfast", "client_secret": "s3cret-0123456789", "grant": "client_credentials"});
    site.agent(json!({"mcp_servers": {"notes": {"url": notes.url, "oauth": oauth}}}));
    assert_contains(&site.refusal(), "need `issuer`");

    let real_issuer = NotesServer::start();
    oauth["issuer"] = json!(real_issuer.url.trim_end_matches("/mcp"));
    let server = site.agent(json!({"mcp_servers": {"notes": {"url": notes.url, "oauth": oauth}}})).start();
    let execution = server.run("Go.");
    assert_contains(text(&server.watch(&execution).until("warning").data["message"]), "`oauth.issuer` is");
    assert_eq!(notes.state.lock().grants, Vec::<String>::new());
}
