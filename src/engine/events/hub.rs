//! Holds the feed of each thread that this node runs or watches, and keeps the feeds up with other nodes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::feed::{FeedSubscription, ThreadFeed};
use super::feed_registry::FeedRegistry;
use super::relay::LiveTextRelay;
use crate::core::protocol::JournalPosition;
use crate::db::{Db, DbError, NodeId, ThreadKey};
use crate::task::{PeriodicTask, Shutdown};
use crate::telemetry::Telemetry;

/// How soon another node's commits are noticed. This node's own commits need no polling.
const POLL_PERIOD: Duration = Duration::from_millis(250);

/// Hands out the threads' feeds on this node.
pub struct EventHub {
    pub(super) db: Arc<Db>,
    pub(super) shutdown: Shutdown,
    pub(super) telemetry: Arc<Telemetry>,
    feeds: Arc<FeedRegistry>,
    /// Only PostgreSQL can carry live text between nodes.
    relay: Option<Arc<LiveTextRelay>>,
}

/// Marks a thread as running on this node for as long as it is held.
pub struct FeedPublisher {
    pub feed: Arc<ThreadFeed>,
    _stops_relay: DropGuard,
}

impl Drop for FeedPublisher {
    fn drop(&mut self) {
        self.feed.remove_publisher();
    }
}

impl EventHub {
    pub fn start(db: Arc<Db>, node: &NodeId, telemetry: Arc<Telemetry>, shutdown: &Shutdown) -> Arc<Self> {
        let feeds = Arc::new(FeedRegistry::default());
        let relay =
            db.notification_channel().map(|signals| Arc::new(LiveTextRelay::new(signals, node.clone(), feeds.clone())));
        if let Some(relay) = relay.clone() {
            let relaying = async move { tokio::join!(relay.send_requests(), relay.receive()) };
            tokio::spawn(shutdown.finished().clone().run_until_cancelled_owned(relaying));
        }
        let hub = Arc::new(Self { db, shutdown: shutdown.clone(), telemetry, feeds, relay });
        PeriodicTask::new("follow other nodes", POLL_PERIOD).spawn(shutdown, &hub, Self::poll_heads);
        hub
    }

    pub fn feed(&self, thread: ThreadKey) -> Arc<ThreadFeed> {
        self.feeds.get_or_create(thread)
    }

    /// A thread's driver calls this. Until the publisher is dropped, live text goes to any node that requests it.
    pub fn begin_publishing(&self, thread: ThreadKey) -> FeedPublisher {
        let feed = self.feed(thread);
        feed.add_publisher();
        let stopped = CancellationToken::new();
        let publisher = FeedPublisher { feed: feed.clone(), _stops_relay: stopped.clone().drop_guard() };
        if let Some(relay) = self.relay.clone() {
            tokio::spawn(async move { relay.forward_feed(thread, feed, stopped).await });
        }
        publisher
    }

    /// Asks whichever other node runs the thread to send its live text here.
    pub fn request_live_text(&self, thread: ThreadKey) {
        if let Some(relay) = &self.relay
            && !self.feed(thread).is_published_here()
        {
            relay.request_from_start(thread);
        }
    }

    /// Subscribes to a thread that may be running anywhere. `known_head` stands in if the thread has just been deleted.
    pub async fn subscribe(&self, thread: ThreadKey, known_head: JournalPosition) -> Result<FeedSubscription, DbError> {
        let feed = self.feed(thread);
        let is_first_subscriber = !feed.has_subscribers();
        let subscription = feed.subscribe();
        if is_first_subscriber {
            self.request_live_text(thread);
        }
        // The head is read after subscribing, so that no entry falls between the two.
        let heads = self.db.read().await?.conn().heads(&[thread]).await?;
        feed.note_head(heads.first().map_or(known_head, |(_, head)| *head));
        Ok(subscription)
    }

    /// Tells each feed how far its journal has come, or that its thread has been deleted.
    async fn poll_heads(self: Arc<Self>) -> Result<(), DbError> {
        let feeds = self.feeds.in_use();
        if feeds.is_empty() {
            return Ok(());
        }
        let threads: Vec<_> = feeds.iter().map(|(thread, _)| *thread).collect();
        let mut reader = self.db.read().await?;
        // The heads are read last, so that they include every entry that came before a failure.
        let failed = reader.conn().threads_with_unrecorded_failures(&threads).await?;
        let heads: HashMap<_, _> = reader.conn().heads(&threads).await?.into_iter().collect();
        for (thread, feed) in feeds {
            match heads.get(&thread) {
                Some(&head) => feed.note_head(head),
                None => feed.note_deleted(),
            }
            feed.note_unrecorded_failure(failed.contains(&thread));
        }
        Ok(())
    }
}
