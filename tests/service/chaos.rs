//! Three nodes on PostgreSQL, killed and frozen at random while commands append to files.
//!
//! `HOLDFAST_TEST_KILLS=500` gives the long form, with 200 executions, and `HOLDFAST_TEST_SEED` another order of faults.

use std::sync::{Arc, RwLock};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::support::*;

const NODES: usize = 3;
/// With few slots, and several results between two faults, no step is interrupted often enough to count as a crash
/// loop.
const SLOTS: &str = "2";
const RESULTS_BETWEEN_FAULTS: std::ops::Range<usize> = 6..14;
/// This is more results than a kill uses up, with its share of the freezes.
const RESULTS_FOR_A_KILL: usize = 30;

type Addresses = Arc<RwLock<Vec<String>>>;

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn nothing_is_lost_or_done_twice() {
    let Some(mut site) = Site::on_postgres().filter(|_| shell_works("auto")) else { return };
    let kills = setting("HOLDFAST_TEST_KILLS", 6);
    let seed = setting("HOLDFAST_TEST_SEED", 1);
    let count = (kills * 2).min(200);
    let steps = (kills * RESULTS_FOR_A_KILL).div_ceil(count);
    let command = |step| execute(&format!("echo {step} begun >> log; sleep 0.03; echo {step} ended >> log"));
    let replies: Vec<_> = (0..steps).map(command).chain([say("Done.")]).collect();
    site.auto_approve().script(json!([{"replies": replies}]));
    site.env("HOLDFAST_LEASE_SECONDS", "1").env("HOLDFAST_MAX_RUNNING", SLOTS);
    let start = |disk: usize| site.serve(&["--agent", "agent", "--data-dir", &format!("disk{disk}")]).unwrap();
    let mut nodes: Vec<_> = (0..NODES).map(|disk| (disk, start(disk))).collect();

    let addresses = Arc::new(RwLock::new(nodes.iter().map(|(_, node)| node.url.clone()).collect()));
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let seen = watch::Sender::new(0);
    let begin = |number: usize| {
        let body = json!({"input": "Go.", "thread_id": number.to_string()});
        let execution = nodes[number % NODES].1.post("/executions", body).json();
        let subscriber = RUNTIME.spawn(subscribe(at(&execution), addresses.clone(), seen.clone(), random.fork()));
        (execution, subscriber)
    };
    let executions: Vec<_> = (0..count).map(begin).collect();

    let mut killed = 0;
    let mut disks_lost = 0;
    let mut frozen = 0;
    let mut wait_for_results = {
        let mut seen = seen.subscribe();
        let mut random = random.fork();
        // Returns whether there is work left.
        move || {
            let enough = (*seen.borrow() + random.usize(RESULTS_BETWEEN_FAULTS)).min(count * steps);
            let reached =
                RUNTIME.block_on(async { timeout(TEST_TIMEOUT, seen.wait_for(|seen| *seen >= enough)).await });
            *reached.expect("the executions have stalled").unwrap() < count * steps
        }
    };
    while killed < kills && wait_for_results() {
        let victim = random.usize(..NODES);
        if killed > frozen * 5 {
            // Some outlast the lease, and some do not.
            nodes[victim].1.freeze();
            std::thread::sleep(Duration::from_millis(random.u64(200..2000)));
            nodes[victim].1.thaw();
            frozen += 1;
            continue;
        }
        let (disk, node) = nodes.remove(victim);
        node.kill();
        killed += 1;
        if random.u8(..4) == 0 {
            std::fs::rename(site.path(&format!("disk{disk}")), site.path(&format!("lost{killed}"))).unwrap();
            disks_lost += 1;
        }
        nodes.insert(victim, (disk, start(disk)));
        addresses.write().unwrap()[victim] = nodes[victim].1.url.clone();
    }
    while wait_for_results() {}

    let log: String = (0..steps).map(|step| format!("{step} begun\n{step} ended\n")).collect();
    let node = &nodes[0].1;
    let mut events = 0;
    for (number, (execution, subscriber)) in executions.into_iter().enumerate() {
        assert_fields(&node.settle(&execution), json!({"status": "completed", "error": null}));
        assert_eq!(node.get(&format!("/threads/{number}/files/workspace/log")).text(), log, "thread {number}");
        let history = node.history(&execution);
        assert_eq!(column(&results(&history), "status"), vec!["ok"; steps]);
        assert_eq!(RUNTIME.block_on(async { timeout(TEST_TIMEOUT, subscriber).await }).unwrap().unwrap(), history);
        events += history.len();
    }
    assert!(killed > 0 && frozen > 0, "the work ran out too early");
    println!(
        "seed {seed}: {count} executions, {} commands, {events} events; {killed} kills ({disks_lost} with the disk), {frozen} freezes",
        count * steps
    );
}

/// Follows an execution from node to node, and returns every stored event that it was sent. Counts the results in
/// `seen`.
async fn subscribe(
    path: String,
    nodes: Addresses,
    seen: watch::Sender<usize>,
    mut random: fastrand::Rng,
) -> Vec<Event> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).build().unwrap();
    let mut events: Vec<Event> = Vec::new();
    loop {
        let url = format!("{}/api/v1{path}/events", nodes.read().unwrap()[random.usize(..NODES)]);
        let last = events.last().and_then(|last| last.id).unwrap_or_default();
        let mut response = client.get(url).header("last-event-id", last).send().await.ok();
        let mut unread = Vec::new();
        if response.as_ref().is_some_and(|response| response.status() == 204) {
            return events;
        }
        while let Some(response) = response.as_mut().filter(|response| response.status() == 200)
            && let Ok(Some(piece)) = response.chunk().await
        {
            unread.extend(piece);
            while let Some(end) = unread.windows(2).position(|pair| pair == b"\n\n") {
                let frame = String::from_utf8(unread.drain(..end + 2).collect()).unwrap();
                if frame.starts_with("id:") {
                    let event = parse_event(&frame);
                    seen.send_modify(|seen| *seen += usize::from(event.kind == "tool_call_completed"));
                    events.push(event);
                }
            }
        }
        sleep(Duration::from_millis(20)).await;
    }
}
