//! What each release stored opens whole. `tests/releases/record.py` made the archives, each with its release's binary.

mod review;
mod surface;
mod team;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use flate2::read::GzDecoder;

use crate::support::*;

#[test]
fn every_release_opens_on_sqlite() {
    for_each_release("sqlite", || Some(Site::new()));
}

#[test]
fn every_release_opens_on_postgres() {
    for_each_release("postgres", Site::on_postgres);
}

fn for_each_release(database: &str, new_site: impl Fn() -> Option<Site>) {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases")).unwrap();
    let archives: Vec<_> =
        files.map(|it| it.unwrap().path()).filter(|it| it.extension() == Some("gz".as_ref())).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let Some(site) = new_site().filter(|_| shell_works("auto")) else { return };
        println!("opening {}", archive.display());
        let answers = restore(&site, &archive, database);
        opens_and_goes_on(&site, &answers);
        // Earlier releases lack these recordings.
        let of_team = format!("{database}-team");
        if site.path(&of_team).exists() {
            let mut site = new_site().unwrap();
            let answers = restore(&site, &archive, &of_team);
            team::opens_and_goes_on(&mut site, &answers);
        }
        let of_review = format!("{database}-review");
        if site.path(&of_review).exists() {
            let site = new_site().unwrap();
            let answers = restore(&site, &archive, &of_review);
            review::opens_and_goes_on(&site, &answers);
        }
    }
}

/// Restores a release's archive. Returns the responses that the release recorded, by path.
fn restore(site: &Site, archive: &Path, recording: &str) -> Value {
    tar::Archive::new(GzDecoder::new(File::open(archive).unwrap())).unpack(site.path("")).unwrap();
    for folder in ["agent", "data"] {
        fs::remove_dir_all(site.path(folder)).unwrap();
        fs::rename(site.path(recording).join(folder), site.path(folder)).unwrap();
    }
    if let Some(url) = site.variable("HOLDFAST_DATABASE") {
        let mut psql = Command::new("psql");
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"])
            .arg(site.path(recording).join("dump.sql"))
            .arg(url);
        assert!(psql.stdout(Stdio::null()).status().unwrap().success());
    }
    serde_json::from_str(&site.read(&format!("{recording}/answers.json"))).unwrap()
}

fn opens_and_goes_on(site: &Site, answers: &Value) {
    let server = site.start();
    for (path, then) in answers.as_object().unwrap() {
        assert_eq!(&with_fields_of(then, server.get(&format!("/{path}")).json()), then, "{path}");
    }
    let calls_of = |execution: &Value| server.items(&format!("{}/model-calls", at(execution))).len();
    let calls: usize = server.items("/executions").iter().map(calls_of).sum();
    assert_fields(&server.items("/usage")[0], json!({"key": null, "cost_usd": null, "unknown_cost_calls": calls}));
    assert_eq!(server.file("plan.txt").text(), "draft \0 \u{1f9ea}");
    let runs = server.get_root("/langgraph/threads/main/runs").json();
    assert_eq!(column(list(&runs), "status"), ["success", "success"]);

    let paused = &answers["executions"]["items"][0];
    assert_eq!(server.resume(paused, &[approve()]).json()["output"], "Done.");
    assert_contains(text(&results(&server.history(paused)).last().unwrap()["content"]), "20000");
    assert_eq!(server.get("/store/items?namespace=notes&key=/a").json()["value"]["content"], "edited");
    if answers.get("agents/poet/versions").is_some() {
        stored_agent_goes_on(&server);
    }
    earlier_data_counts_until_it_is_deleted(site, &server);
}

fn earlier_data_counts_until_it_is_deleted(site: &Site, server: &Server) {
    let used = || server.get("/me").json()["storage"]["used_bytes"].as_i64().unwrap();
    let sum =
        |rows: &str| site.sql(&format!("SELECT CAST(COALESCE(sum(size), 0) AS BIGINT) FROM ({rows}) AS sizes"))[0];
    let threads = "(SELECT key FROM holdfast_threads WHERE owner = '')";
    let entries = sum(&format!("SELECT octet_length(body) AS size FROM holdfast_journal WHERE thread IN {threads}"));
    let contents = sum(&format!(
        "SELECT length(data) AS size FROM holdfast_chunks
         WHERE id IN (SELECT chunk FROM holdfast_chunk_users WHERE thread IN {threads})"
    ));
    let items =
        sum("SELECT 100 + length(namespace) + length(key) + bytes AS size FROM holdfast_store WHERE owner = ''");
    assert!(used() > entries + contents + items, "{} {entries} {contents} {items}", used());
    for thread in server.items("/threads") {
        assert_eq!(server.delete(&format!("/threads/{}", text(&thread["id"]))).status, 204);
    }
    assert_eq!(used(), items);
}

/// An execution of the stored agent's first version was waiting for a worker, and the call's time has run out since.
fn stored_agent_goes_on(server: &Server) {
    let get = |path: &str| server.request(Method::GET, path).header("x-holdfast-user", "ann").fetch().json();
    let execution = get(&format!("{}?wait=45&include=state", at(&get("/executions")["items"][0])));
    assert_fields(&execution, json!({"status": "completed", "agent": "poet", "agent_version": 1}));
    let messages = &execution["state"]["messages"];
    assert_eq!(messages[2]["outcome"]["error"]["code"], "timeout");
    assert_contains(text(&messages[3]["content"]), "Uploaded.");
}

/// Returns `now` without the fields that have been added since `then`.
fn with_fields_of(then: &Value, now: Value) -> Value {
    match now {
        Value::Object(fields) => (fields.into_iter())
            .filter_map(|(name, value)| Some((name.clone(), with_fields_of(then.get(&name)?, value))))
            .collect(),
        Value::Array(items) => items.into_iter().enumerate().map(|(at, it)| with_fields_of(&then[at], it)).collect(),
        other => other,
    }
}
