//! The nodes, and the kills and freezes that they suffer.

use std::time::{Duration, Instant};

use sqlx::{Connection, PgConnection};
use tokio::sync::watch;

use super::clients::Clients;
use crate::support::*;

const NODES: usize = 3;
/// A step that is cut five times fails as a crash loop. A step of a large thread takes long enough for that, so after this
/// many faults its node is spared.
const MAX_FAULTS_IN_LARGE_STEP: usize = 3;
const DRAFT_POLL_PERIOD: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct FaultCounts {
    pub kills: usize,
    pub lost_disks: usize,
    pub freezes: usize,
    pub aimed_kills: usize,
    /// The kills, aimed or not, that left behind contents which had been written ahead of a commit.
    pub cut_commits: usize,
}

pub struct Cluster<'a> {
    pub nodes: Vec<Server>,
    pub counts: FaultCounts,
    site: &'a Site,
    clients: &'a Clients,
    /// This connection stays open, because making one takes a good part of the time that a draft exists.
    database: PgConnection,
    /// The keys of the drafts that earlier kills have left behind.
    dead_drafts: Vec<i64>,
    /// The number of results of the large threads.
    large_results: watch::Receiver<usize>,
    /// The value of `large_results` at each fault that hit a large thread's node.
    large_faults: Vec<usize>,
}

impl<'a> Cluster<'a> {
    pub fn start(site: &'a Site, clients: &'a Clients, large_results: watch::Receiver<usize>) -> Self {
        let nodes: Vec<_> = (0..NODES).map(|node| start_node(site, node)).collect();
        *clients.addresses.write().unwrap() = nodes.iter().map(|node| node.url.clone()).collect();
        let database = RUNTIME.block_on(PgConnection::connect(site.variable("HOLDFAST_DATABASE").unwrap())).unwrap();
        let counts = FaultCounts::default();
        Self {
            nodes,
            counts,
            site,
            clients,
            database,
            dead_drafts: Vec::new(),
            large_results,
            large_faults: Vec::new(),
        }
    }

    /// Returns the node that has the lease of a large thread. Only one such thread runs at a time.
    fn large_threads_node(&mut self) -> Option<usize> {
        let query = "SELECT lease_node FROM holdfast_threads WHERE id LIKE 'large-%' AND lease_node IS NOT NULL";
        let holder: String = RUNTIME.block_on(sqlx::query_scalar(query).fetch_optional(&mut self.database)).unwrap()?;
        (0..NODES).find(|node| self.site.read(&format!("disk{node}/nodes/0")) == holder)
    }

    fn may_hit_large_thread(&self) -> bool {
        let results = *self.large_results.borrow();
        self.large_faults.iter().filter(|at| **at == results).count() < MAX_FAULTS_IN_LARGE_STEP
    }

    /// Returns the drafts that no earlier kill has left behind. A draft holds contents that are written ahead of a commit.
    fn new_drafts(&mut self) -> Vec<i64> {
        let query = sqlx::query_scalar("SELECT key FROM holdfast_drafts WHERE expires_at > 0 AND key <> ALL($1)");
        RUNTIME.block_on(query.bind(&self.dead_drafts).fetch_all(&mut self.database)).unwrap()
    }

    /// Chooses a node for the next fault.
    pub fn random_victim(&mut self, random: &mut fastrand::Rng) -> usize {
        let victim = random.usize(..NODES);
        if self.large_threads_node() == Some(victim) && !self.may_hit_large_thread() {
            (victim + 1) % NODES
        } else {
            victim
        }
    }

    /// Waits until a node is writing a large thread's contents ahead of their commit, and returns that node.
    pub fn aim_at_large_commit(&mut self) -> usize {
        self.counts.aimed_kills += 1;
        let began = Instant::now();
        loop {
            if self.may_hit_large_thread()
                && !self.new_drafts().is_empty()
                && let Some(node) = self.large_threads_node()
            {
                return node;
            }
            assert!(began.elapsed() < TEST_TIMEOUT, "no large commit began");
            std::thread::sleep(DRAFT_POLL_PERIOD);
        }
    }

    /// Notes a fault of this node, and returns whether it hits a large thread.
    fn note_fault(&mut self, node: usize) -> bool {
        let is_hit = self.large_threads_node() == Some(node);
        if is_hit {
            self.large_faults.push(*self.large_results.borrow());
        }
        is_hit
    }

    pub fn freeze(&mut self, node: usize, duration: Duration) {
        self.nodes[node].freeze();
        self.note_fault(node);
        std::thread::sleep(duration);
        self.nodes[node].thaw();
        self.counts.freezes += 1;
    }

    /// Kills a node, and starts another in its place.
    pub fn kill(&mut self, node: usize, loses_disk: bool) {
        self.nodes.remove(node).kill();
        self.counts.kills += 1;
        if self.note_fault(node) {
            let left_behind = self.new_drafts();
            self.counts.cut_commits += usize::from(!left_behind.is_empty());
            self.dead_drafts.extend(left_behind);
        }
        if loses_disk {
            let lost = self.site.path(&format!("lost{}", self.counts.kills));
            std::fs::rename(self.site.path(&format!("disk{node}")), &lost).unwrap();
            // The lost disks of a long run would take gigabytes. What is left of one goes with the site.
            RUNTIME.spawn_blocking(|| std::fs::remove_dir_all(lost));
            self.counts.lost_disks += 1;
        }
        self.nodes.insert(node, start_node(self.site, node));
        self.clients.addresses.write().unwrap()[node] = self.nodes[node].url.clone();
    }
}

fn start_node(site: &Site, node: usize) -> Server {
    site.serve(&["--agent", "agent", "--data-dir", &format!("disk{node}")]).unwrap()
}
