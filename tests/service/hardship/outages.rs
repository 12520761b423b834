//! A database that refuses connections, goes silent, or is locked by another process.

use sqlx::{Connection, SqliteConnection};
use tokio::net::{TcpListener, UnixStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use super::{UNDISTURBED, lease_end, start_elsewhere};
use crate::support::*;

/// A relay between one server and the site's PostgreSQL.
struct Relay {
    link: watch::Sender<LinkState>,
    task: JoinHandle<()>,
}

impl Relay {
    fn start(site: &mut Site) -> (Server, Self) {
        let direct = site.variable("HOLDFAST_DATABASE").unwrap().to_owned();
        let (url, folder) = direct.split_once("?host=").unwrap();
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = url.replace("localhost:5432", &listener.local_addr().unwrap().to_string());
        let (link, state) = watch::channel(LinkState::Up);
        let task = RUNTIME.spawn(relay(listener, format!("{folder}/.s.PGSQL.5432"), state));
        let server = site.env("HOLDFAST_DATABASE", url).start();
        site.env("HOLDFAST_DATABASE", direct);
        (server, Self { link, task })
    }

    /// A connection that has once been mute stays so, and is never closed, as when a host vanishes.
    fn set(&self, link: LinkState) {
        self.link.send_replace(link);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(listener: TcpListener, socket: String, state: watch::Receiver<LinkState>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        let socket = socket.clone();
        let mut state = state.clone();
        connections.spawn(async move {
            let carry = async {
                let mut server = UnixStream::connect(socket).await?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            };
            let is_mute = tokio::select! {
                biased;
                link = state.wait_for(|link| *link != LinkState::Up) => link.is_ok_and(|link| *link == LinkState::Mute),
                _ = carry => false,
            };
            if is_mute {
                std::future::pending::<()>().await;
            }
        });
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

#[test]
fn an_outage_that_outlasts_the_lease_takes_no_thread_from_its_node() {
    let (Some(mut site), model) = (Site::on_postgres(), Model::new()) else { return };
    let (lease_holder, holders_way) = Relay::start(site.env("HOLDFAST_LEASE_SECONDS", "5").model(&model));
    let execution = lease_holder.begin("Go.");
    let request = model.request();
    let (other, others_way) = Relay::start(&mut site);
    other.get(&at(&execution)).json();

    [&holders_way, &others_way].iter().for_each(|way| way.set(LinkState::Down));
    assert_contains(
        &start_elsewhere(&lease_holder).assert_problem(503, "unavailable"),
        "the database is not available",
    );
    request.say("Done.");
    until("the lease to run out", || lease_end(&site) < now());

    others_way.set(LinkState::Up);
    other.await_log("no thread is taken over for one ");
    // A request for the thread is no more reason to take it than the poll is.
    let next = other.post("/executions", json!({"input": "Next.", "thread_id": THREAD, "on_busy": "enqueue"}));
    assert_eq!(next.json()["status"], "queued");
    holders_way.set(LinkState::Up);
    assert_eq!(other.settle(&execution)["output"], "Done.");
    assert_eq!(kinds(&other.history(&execution)), UNDISTURBED);
}

#[test]
fn a_database_that_goes_silent_is_given_up_on_and_found_again() {
    let (Some(mut site), model) = (Site::on_postgres(), Model::new()) else { return };
    let (server, way) = Relay::start(site.env("HOLDFAST_LEASE_SECONDS", "2").model(&model));
    let execution = server.begin("Go.");
    let request = model.request();

    // This puts every connection in use at the moment when the database goes silent.
    let answers = race(33, |number| match number {
        0 => {
            (0..20).for_each(|_| drop(server.get("/threads")));
            way.set(LinkState::Mute);
            start_elsewhere(&server)
        }
        _ => std::iter::repeat_with(|| server.get("/threads")).find(|reply| reply.status != 200).unwrap(),
    });
    for answer in answers {
        assert_contains(&answer.assert_problem(503, "unavailable"), "the database is not available");
    }
    request.say("Done.");
    server.get_root("/readyz").assert_problem(503, "unavailable");

    way.set(LinkState::Up);
    until("the execution's end", || {
        let reply = server.get(&at(&execution));
        reply.status == 200 && reply.json()["output"] == "Done."
    });
    assert_eq!(kinds(&server.history(&execution)), UNDISTURBED);
    assert_eq!(column(&server.items("/threads"), "id"), [THREAD]);
}

#[test]
fn a_sqlite_file_that_another_process_locks_is_waited_for() {
    let mut site = Site::new();
    let model = Model::new();
    let server = site.env("HOLDFAST_LEASE_SECONDS", "1").model(&model).start();
    let execution = server.begin("Go.");
    let request = model.request();
    let url = format!("sqlite://{}", site.path("data/holdfast.db").display());
    let mut locker = RUNTIME.block_on(SqliteConnection::connect(&url)).unwrap();
    RUNTIME.block_on(sqlx::raw_sql("BEGIN IMMEDIATE").execute(&mut locker)).unwrap();

    request.say("Done.");
    // If each waited for the lock in its turn, the last would exceed the test's timeout.
    for answer in race(20, |_| start_elsewhere(&server)) {
        assert_contains(&answer.assert_problem(503, "unavailable"), "database is locked");
    }
    assert_eq!(server.get(&at(&execution)).json()["status"], "running");

    RUNTIME.block_on(locker.close()).unwrap();
    assert_eq!(kinds(&server.history(&execution)), UNDISTURBED);
    assert_eq!(column(&server.items("/threads"), "id"), [THREAD]);
}

#[test]
fn a_failover_to_a_replica_that_lags_is_as_a_crash() {
    let (Some(mut site), model) = (Site::on_postgres(), Model::new()) else { return };
    let server = site.env("HOLDFAST_LEASE_SECONDS", "2").model(&model).start();
    let execution = server.begin("Go.");
    model.request().call("ls", json!({"path": "/workspace"}));
    let request = model.request();
    site.sql("WITH gone AS (DELETE FROM holdfast_journal WHERE position > 2) UPDATE holdfast_threads SET head = 2");
    request.say("Lost.");

    let again = model.request();
    assert_eq!(again.transcript(), ["user: Go."]);
    again.say("Done.");
    assert_eq!(server.settle(&execution)["output"], "Done.");
}
