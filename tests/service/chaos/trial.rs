//! The test itself: the work, the order of the faults, and the checks at the end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::clients::{Clients, FollowedExecution};
use super::faults::{Cluster, FaultCounts};
use super::large_threads;
use crate::support::*;

/// With few slots, and several results between two faults, no step is interrupted often enough to count as a crash
/// loop.
const SLOTS: &str = "2";
const RESULTS_BETWEEN_FAULTS: std::ops::Range<usize> = 6..14;
/// The clients that run small threads. With the large threads' client, they are one more than the nodes have slots, so
/// that one is always queued.
const SMALL_CLIENTS: usize = 6;
const SMALL_STEPS: usize = 10;
const KILLS_PER_FREEZE: usize = 5;
const KILLS_PER_AIMED_KILL: usize = 20;
/// The most kills beyond the number that was asked for, while none has cut a commit.
const MAX_EXTRA_KILLS: usize = 10;

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn nothing_is_lost_or_done_twice() {
    let Some(mut site) = Site::on_postgres().filter(|_| shell_works("auto")) else { return };
    let kills = setting("HOLDFAST_TEST_KILLS", 6);
    let files = setting("HOLDFAST_TEST_FILES", 200);
    let seed = setting("HOLDFAST_TEST_SEED", 1);
    let command = |step| execute(&format!("echo {step} begun >> log; sleep 0.03; echo {step} ended >> log"));
    let replies: Vec<_> = (0..SMALL_STEPS).map(command).chain([say("Done.")]).collect();
    let scripts = large_threads::scripts(files).into_iter().chain([json!({"replies": replies})]);
    site.auto_approve().script(scripts.collect());
    site.env("HOLDFAST_LEASE_SECONDS", "1").env("HOLDFAST_MAX_RUNNING", SLOTS);

    let began = Instant::now();
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let clients = Arc::new(Clients::new());
    let small_results = watch::Sender::new(0);
    let large_results = watch::Sender::new(0);
    let mut cluster = Cluster::start(&site, &clients, large_results.subscribe());
    large_threads::create(&cluster.nodes[0]);
    let large_work = RUNTIME.spawn({
        let clients = clients.clone();
        let random = random.fork();
        async move { large_threads::work(&clients, &large_results, random).await }
    });
    let start_client =
        |number| RUNTIME.spawn(run_small_threads(number, clients.clone(), small_results.clone(), random.fork()));
    let small_work: Vec<_> = (0..SMALL_CLIENTS).map(start_client).collect();

    let mut seen = small_results.subscribe();
    // A commit may end just before the kill that was aimed at it, so the faults go on until one has been cut.
    while cluster.counts.kills < kills || cluster.counts.cut_commits == 0 {
        let enough = *seen.borrow() + random.usize(RESULTS_BETWEEN_FAULTS);
        wait_for("results", seen.wait_for(|seen| *seen >= enough)).unwrap();
        assert!(cluster.counts.kills < kills + MAX_EXTRA_KILLS, "no kill cut a commit");
        inflict_fault(&mut cluster, &mut random);
    }
    clients.stop.cancel();
    let small: Vec<_> = small_work.into_iter().flat_map(|client| wait_for("a client", client).unwrap()).collect();
    let large = wait_for("the large threads", large_work).unwrap();

    let node = &cluster.nodes[0];
    let log: String = (0..SMALL_STEPS).map(|step| format!("{step} begun\n{step} ended\n")).collect();
    for followed in &small {
        followed.assert_whole(node, SMALL_STEPS);
        let thread = text(&followed.execution["thread_id"]);
        assert_eq!(node.get(&format!("/threads/{thread}/files/workspace/log")).text(), log, "thread {thread}");
    }
    let all: Vec<_> = small.iter().chain(large.iter().flatten()).collect();
    assert_eq!(site.rows("executions"), all.len() as i64, "a repeated request started a second execution");
    race(large.len(), |number| large_threads::assert_exact(&site, node, number, files, &large[number]));

    let FaultCounts { kills, lost_disks, freezes, aimed_kills, cut_commits } = cluster.counts;
    assert!(freezes > 0, "there were too few kills for a freeze");
    let events: usize = all.iter().map(|followed| followed.events.len()).sum();
    let commands: usize = all.iter().map(|followed| results(&followed.events).len()).sum();
    println!(
        "seed {seed}: {} executions ({} on threads of {files} files), {commands} commands, {events} events; {kills} kills \
         ({lost_disks} with the disk, {aimed_kills} aimed at a large commit, {cut_commits} during one), {freezes} \
         freezes; {:.0?}",
        all.len(),
        all.len() - small.len(),
        began.elapsed()
    );
}

fn inflict_fault(cluster: &mut Cluster<'_>, random: &mut fastrand::Rng) {
    let FaultCounts { kills, freezes, cut_commits, .. } = cluster.counts;
    if kills > freezes * KILLS_PER_FREEZE {
        let victim = cluster.random_victim(random);
        // Some outlast the lease, and some do not.
        return cluster.freeze(victim, Duration::from_millis(random.u64(200..2000)));
    }
    let is_aimed = kills >= 2 && (cut_commits == 0 || kills.is_multiple_of(KILLS_PER_AIMED_KILL));
    let victim = if is_aimed { cluster.aim_at_large_commit() } else { cluster.random_victim(random) };
    cluster.kill(victim, random.u8(..4) == 0);
}

/// Runs one execution after another, each on a new thread, until the clients stop.
async fn run_small_threads(
    client: usize,
    clients: Arc<Clients>,
    results: watch::Sender<usize>,
    mut random: fastrand::Rng,
) -> Vec<FollowedExecution> {
    let mut followed = Vec::new();
    while !clients.stop.is_cancelled() {
        let thread = format!("small-{client}-{}", followed.len());
        followed.push(clients.run(&thread, "Go.", &results, &mut random).await);
    }
    followed
}
