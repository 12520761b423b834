//! Clients that keep starting executions, and follow each from node to node whatever happens to the nodes.

use std::sync::RwLock;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::support::*;

const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// What the clients share with the test.
pub struct Clients {
    /// The URL of each node.
    pub addresses: RwLock<Vec<String>>,
    /// Once this is cancelled, no client starts another execution.
    pub stop: CancellationToken,
    http: reqwest::Client,
}

/// An execution that a client followed to its end.
pub struct FollowedExecution {
    pub execution: Value,
    /// Every stored event that the client was sent.
    pub events: Vec<Event>,
}

impl Clients {
    pub fn new() -> Self {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).build().unwrap();
        Self { addresses: RwLock::default(), stop: CancellationToken::new(), http }
    }

    fn url(&self, path: &str, random: &mut fastrand::Rng) -> String {
        format!("{}/api/v1{path}", random.choice(self.addresses.read().unwrap().iter()).unwrap())
    }

    /// Runs an execution to its end, and counts its calls' results in `results`.
    pub async fn run(
        &self,
        thread: &str,
        input: &str,
        results: &watch::Sender<usize>,
        random: &mut fastrand::Rng,
    ) -> FollowedExecution {
        let body = json!({"input": input, "thread_id": thread});
        // A node may die before it answers, so every attempt has the same key.
        let key = random.u64(..);
        let execution = loop {
            let start = self.http.post(self.url("/executions", random)).header("idempotency-key", key).json(&body);
            if let Ok(response) = start.send().await {
                assert!(!response.status().is_client_error(), "{response:?}");
                if response.status().is_success()
                    && let Ok(execution) = response.json().await
                {
                    break execution;
                }
            }
            sleep(RETRY_PAUSE).await;
        };
        FollowedExecution { events: self.follow(&execution, results, random).await, execution }
    }

    async fn follow(
        &self,
        execution: &Value,
        results: &watch::Sender<usize>,
        random: &mut fastrand::Rng,
    ) -> Vec<Event> {
        let mut events: Vec<Event> = Vec::new();
        loop {
            let url = self.url(&format!("{}/events", at(execution)), random);
            let last = events.last().and_then(|last| last.id).unwrap_or_default();
            let mut response = self.http.get(url).header("last-event-id", last).send().await.ok();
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
                        results.send_modify(|count| *count += usize::from(event.kind == "tool_call_completed"));
                        events.push(event);
                    }
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

impl FollowedExecution {
    /// Asserts that the execution completed with this many successful calls, and that the client was sent every stored
    /// event once and in order.
    pub fn assert_whole(&self, node: &Server, calls: usize) {
        assert_fields(&node.settle(&self.execution), json!({"status": "completed", "error": null}));
        let history = node.history(&self.execution);
        assert_eq!(column(&results(&history), "status"), vec!["ok"; calls]);
        assert_eq!(self.events, history);
    }
}
