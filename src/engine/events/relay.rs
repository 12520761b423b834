//! Carries live text from the node that runs a thread to the nodes that have subscribers for the thread.
//!
//! A node sends nothing about a thread until another node requests it, and the other node renews its request for as long
//! as it has subscribers. Each fragment carries its offset, so a receiver can drop duplicates, and can ask for the text
//! from the start after a gap. Delivery is best effort: stored events come from the journal whether or not anything
//! arrives here.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::feed::{FeedSubscription, ThreadFeed};
use super::feed_registry::FeedRegistry;
use super::live_text::{LiveText, LiveTextFragment};
use crate::core::protocol::JournalPosition;
use crate::db::{DbError, MAX_NOTIFICATION_BYTES, NodeId, NotificationChannel, ThreadKey};

const RENEWAL_PERIOD: Duration = Duration::from_secs(1);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
/// A request that is not renewed within this time lapses.
const REQUEST_LIFETIME: Duration = Duration::from_secs(5);
const MAX_THREADS_PER_REQUEST: usize = 300;
/// New text is gathered for this long before it is sent, since each `NOTIFY` is a transaction.
const BATCH_DELAY: Duration = Duration::from_millis(25);
/// The room that is left in a message for everything but the fragment's text.
const ENVELOPE_BYTES: usize = 500;
/// If this much text does not fit in a message, the id of its source is too long, and shorter text would not help.
const MIN_FRAGMENT_BYTES: usize = 500;

/// What nodes send to each other. Nodes of different versions may run side by side, so the JSON must not change.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RelayMessage {
    #[serde(rename = "ask")]
    Request {
        threads: Vec<i64>,
        /// Whether the texts in progress are to be sent from their start.
        #[serde(rename = "afresh")]
        from_start: bool,
    },
    Text {
        thread: i64,
        #[serde(rename = "piece")]
        fragment: LiveTextFragment,
    },
    Head {
        thread: i64,
        head: JournalPosition,
    },
}

/// Requests, sends and receives live text through PostgreSQL's notifications.
pub(super) struct LiveTextRelay {
    signals: NotificationChannel,
    node: NodeId,
    feeds: Arc<FeedRegistry>,
    /// The threads that other nodes have requested.
    incoming_requests: Mutex<HashMap<ThreadKey, IncomingRelayRequest>>,
    /// Signals an incoming request that is more than a renewal.
    new_incoming_request: watch::Sender<()>,
    /// The threads whose texts this node is about to request from the start.
    to_request_from_start: Mutex<HashSet<ThreadKey>>,
    wake_requester: Notify,
}

/// Another node's request for one thread's live text.
#[derive(Clone, Copy)]
struct IncomingRelayRequest {
    /// When the texts were last requested from their start. A renewal does not change this.
    began_at: Instant,
    expires_at: Instant,
}

/// What has been sent about one thread since its texts were last requested from their start.
struct OutgoingRelayStream {
    request_began_at: Instant,
    subscription: FeedSubscription,
    texts: Vec<OutgoingRelayText>,
    sent_head: JournalPosition,
}

struct OutgoingRelayText {
    live: Arc<LiveText>,
    sent_bytes: usize,
}

impl LiveTextRelay {
    pub fn new(signals: NotificationChannel, node: NodeId, feeds: Arc<FeedRegistry>) -> Self {
        Self {
            signals,
            node,
            feeds,
            incoming_requests: Mutex::default(),
            new_incoming_request: watch::Sender::default(),
            to_request_from_start: Mutex::default(),
            wake_requester: Notify::new(),
        }
    }

    /// Has the node that runs the thread send its texts in progress from their start.
    pub fn request_from_start(&self, thread: ThreadKey) {
        self.to_request_from_start.lock().insert(thread);
        self.wake_requester.notify_one();
    }

    /// Sends and renews the requests for threads that have subscribers here and run elsewhere. This never returns.
    pub async fn send_requests(&self) {
        let mut renewed_at = Instant::now();
        loop {
            let _ = timeout(RENEWAL_PERIOD, self.wake_requester.notified()).await;
            let from_start = Vec::from_iter(self.to_request_from_start.lock().drain());
            let mut messages = self.encode_requests(&from_start, true);
            if renewed_at.elapsed() >= RENEWAL_PERIOD {
                messages.extend(self.encode_requests(&self.feeds.subscribed_remote_threads(), false));
                renewed_at = Instant::now();
                self.incoming_requests.lock().retain(|_, request| request.expires_at > renewed_at);
            }
            if !self.try_send(messages).await {
                self.to_request_from_start.lock().extend(from_start);
            }
        }
    }

    /// Receives what other nodes send, and reconnects after any error. This never returns.
    pub async fn receive(&self) {
        loop {
            let Err(error) = self.receive_until_disconnected().await;
            tracing::debug!(%error, "not hearing other nodes");
            sleep(RECONNECT_DELAY).await;
        }
    }

    /// Sends a thread's live text and head while another node requests them, until the thread's driver has `stopped`.
    pub async fn forward_feed(&self, thread: ThreadKey, feed: Arc<ThreadFeed>, stopped: CancellationToken) {
        let mut new_request = self.new_incoming_request.subscribe();
        let mut stream = None::<OutgoingRelayStream>;
        loop {
            let is_last_round = stopped.is_cancelled();
            let request_began_at = self.current_request(thread).map(|request| request.began_at);
            stream.take_if(|stream| Some(stream.request_began_at) != request_began_at);
            if let Some(request_began_at) = request_began_at {
                let stream = stream.get_or_insert_with(|| OutgoingRelayStream {
                    request_began_at,
                    subscription: feed.subscribe(),
                    texts: Vec::new(),
                    sent_head: JournalPosition::default(),
                });
                let messages = self.encode_updates(thread, stream);
                if !self.try_send(messages).await {
                    // The next renewal then counts as a new request, so everything is sent again.
                    self.incoming_requests.lock().remove(&thread);
                }
            }
            if is_last_round {
                return;
            }
            let feed_changed = async {
                let Some(stream) = &mut stream else { return std::future::pending().await };
                sleep(BATCH_DELAY).await;
                stream.subscription.changed().await;
            };
            tokio::select! {
                () = feed_changed => {}
                _ = new_request.changed() => {}
                () = stopped.cancelled() => {}
            }
        }
    }

    async fn receive_until_disconnected(&self) -> Result<Infallible, DbError> {
        let mut listener = self.signals.listen().await?;
        // While there was no connection, this node may have missed both fragments and requests from the start.
        self.incoming_requests.lock().clear();
        for thread in self.feeds.subscribed_remote_threads() {
            self.request_from_start(thread);
        }
        loop {
            let payload = listener.next().await?;
            // A newer version may send messages that this version cannot parse.
            if let Some((sender, json)) = payload.split_once(' ')
                && sender != self.node.0
                && let Ok(message) = serde_json::from_str(json)
            {
                self.handle_message(message);
            }
        }
    }

    fn handle_message(&self, message: RelayMessage) {
        match message {
            RelayMessage::Request { threads, from_start } => self.note_requests(threads, from_start),
            RelayMessage::Text { thread, fragment } => {
                if let Some(feed) = self.feeds.get_if_subscribed(ThreadKey(thread))
                    && !feed.receive_fragment(&fragment)
                {
                    self.request_from_start(ThreadKey(thread));
                }
            }
            RelayMessage::Head { thread, head } => {
                if let Some(feed) = self.feeds.get_if_subscribed(ThreadKey(thread)) {
                    feed.note_head(head);
                }
            }
        }
    }

    fn note_requests(&self, threads: Vec<i64>, from_start: bool) {
        let now = Instant::now();
        let expires_at = now + REQUEST_LIFETIME;
        let mut requests = self.incoming_requests.lock();
        let mut has_new_request = false;
        for thread in threads.into_iter().map(ThreadKey) {
            match requests.get_mut(&thread) {
                Some(request) if !from_start && request.expires_at > now => request.expires_at = expires_at,
                _ => {
                    requests.insert(thread, IncomingRelayRequest { began_at: now, expires_at });
                    has_new_request = true;
                }
            }
        }
        if has_new_request {
            self.new_incoming_request.send_replace(());
        }
    }

    fn current_request(&self, thread: ThreadKey) -> Option<IncomingRelayRequest> {
        self.incoming_requests.lock().get(&thread).copied().filter(|request| request.expires_at > Instant::now())
    }

    fn encode_requests(&self, threads: &[ThreadKey], from_start: bool) -> Vec<String> {
        let encode_batch = |batch: &[ThreadKey]| {
            self.encode(&RelayMessage::Request { threads: batch.iter().map(|thread| thread.0).collect(), from_start })
        };
        threads.chunks(MAX_THREADS_PER_REQUEST).map(encode_batch).collect()
    }

    /// Returns the messages for all that the stream has not sent yet, and counts them as sent.
    fn encode_updates(&self, thread: ThreadKey, stream: &mut OutgoingRelayStream) -> Vec<String> {
        // A text is whole before the entry that ends it is committed. So the head is read first, and sent last.
        let head = stream.subscription.feed.head();
        let new_texts =
            stream.subscription.take_texts(JournalPosition(i64::MAX)).into_iter().filter(|live| !live.is_relayed);
        stream.texts.extend(new_texts.map(|live| OutgoingRelayText { live, sent_bytes: 0 }));
        let mut messages = Vec::new();
        stream.texts.retain_mut(|text| self.encode_fragments(thread, text, &mut messages));
        if stream.sent_head < head {
            stream.sent_head = head;
            messages.push(self.encode(&RelayMessage::Head { thread: thread.0, head }));
        }
        messages
    }

    /// Adds messages for the unsent part of a text. Returns whether more of the text may follow.
    fn encode_fragments(&self, thread: ThreadKey, text: &mut OutgoingRelayText, messages: &mut Vec<String>) -> bool {
        let is_finished = text.live.is_finished();
        let unsent = text.live.text_from(text.sent_bytes);
        let mut unsent = unsent.as_str();
        let mut fragment_bytes = MAX_NOTIFICATION_BYTES - ENVELOPE_BYTES;
        while !unsent.is_empty() || is_finished {
            let (part, rest) = unsent.split_at(unsent.floor_char_boundary(fragment_bytes));
            let is_last = is_finished && rest.is_empty();
            let fragment = text.live.fragment(text.sent_bytes, part, is_last);
            let message = self.encode(&RelayMessage::Text { thread: thread.0, fragment });
            // JSON's escapes can make the text six times as long.
            if message.len() > MAX_NOTIFICATION_BYTES {
                if fragment_bytes <= MIN_FRAGMENT_BYTES {
                    return false;
                }
                fragment_bytes /= 2;
                continue;
            }
            messages.push(message);
            text.sent_bytes += part.len();
            unsent = rest;
            if is_last {
                break;
            }
        }
        !is_finished
    }

    fn encode(&self, message: &RelayMessage) -> String {
        format!("{} {}", self.node.0, serde_json::json!(message))
    }

    /// Returns whether the messages were sent.
    async fn try_send(&self, messages: Vec<String>) -> bool {
        let log_failure = |error: &DbError| tracing::debug!(%error, "cannot reach other nodes");
        messages.is_empty() || self.signals.send(&messages).await.inspect_err(log_failure).is_ok()
    }
}
