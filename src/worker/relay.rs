//! Carries live text from the node that runs a thread to those that have subscribers for it.
//!
//! Nothing is sent about a thread until another node asks, and asking is repeated for as long as it is watched. Each
//! piece has its offset, so a receiver drops what it has and asks afresh after a gap. All of it is a hint: stored
//! events come by the journal whether or not any of this arrives.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Node;
use super::feed::{Feed, LiveText, Piece, Subscription};
use crate::core::protocol::Position;
use crate::db::{DbError, MAX_SIGNAL_BYTES, NodeId, Signals, ThreadKey};

const ASK_AGAIN: Duration = Duration::from_secs(1);
const ASK_LASTS: Duration = Duration::from_secs(5);
const THREADS_IN_AN_ASK: usize = 300;
/// Pieces are merged for this long, since each `NOTIFY` is a transaction.
const MERGE: Duration = Duration::from_millis(25);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    /// With `afresh`, for the text so far too.
    Ask {
        threads: Vec<i64>,
        afresh: bool,
    },
    Text {
        thread: i64,
        piece: Piece,
    },
    Head {
        thread: i64,
        head: Position,
    },
}

pub struct Relay {
    signals: Signals,
    node: NodeId,
    /// What other nodes have asked for.
    wanted: Mutex<HashMap<ThreadKey, Interest>>,
    asked: watch::Sender<()>,
    /// What this node is about to ask for afresh.
    lacking: Mutex<HashSet<ThreadKey>>,
    lacks: Notify,
}

#[derive(Clone, Copy)]
struct Interest {
    until: Instant,
    /// When the text so far was last asked for.
    since: Instant,
}

/// What has been told of a thread since it was last asked for afresh.
struct Speech {
    since: Instant,
    subscription: Subscription,
    /// Each with how much of it was sent.
    texts: Vec<(Arc<LiveText>, usize)>,
    told: Position,
}

impl Relay {
    pub fn new(signals: Signals, node: NodeId) -> Self {
        let (wanted, asked, lacking, lacks) = Default::default();
        Self { signals, node, wanted, asked, lacking, lacks }
    }

    pub fn ask_afresh(&self, thread: ThreadKey) {
        self.lacking.lock().insert(thread);
        self.lacks.notify_one();
    }

    /// Asks for the threads that this node watches and does not run, for ever.
    pub async fn ask(&self, node: &Node) {
        let mut asked_for_all = Instant::now();
        loop {
            let _ = timeout(ASK_AGAIN, self.lacks.notified()).await;
            let lacking = Vec::from_iter(self.lacking.lock().drain());
            let mut watched = Vec::new();
            if asked_for_all.elapsed() >= ASK_AGAIN {
                (watched, asked_for_all) = (node.watched_elsewhere(), Instant::now());
                self.wanted.lock().retain(|_, interest| interest.until > asked_for_all);
            }
            let asks = [(&lacking, true), (&watched, false)].into_iter().flat_map(|(threads, afresh)| {
                let ask = |some: &[ThreadKey]| Message::Ask { threads: some.iter().map(|it| it.0).collect(), afresh };
                threads.chunks(THREADS_IN_AN_ASK).map(ask).collect::<Vec<_>>()
            });
            if !self.send(asks.map(|ask| self.encode(&ask)).collect()).await {
                self.lacking.lock().extend(lacking);
            }
        }
    }

    /// Takes in what other nodes send, for ever.
    pub async fn listen(&self, node: &Node) {
        loop {
            let Err(error) = self.listen_until_cut(node).await;
            tracing::debug!(%error, "not hearing other nodes");
            sleep(ASK_AGAIN).await;
        }
    }

    async fn listen_until_cut(&self, node: &Node) -> Result<std::convert::Infallible, DbError> {
        let mut listener = self.signals.listen().await?;
        // Both pieces and asks for the text so far may have been missed.
        self.wanted.lock().clear();
        node.watched_elsewhere().into_iter().for_each(|thread| self.ask_afresh(thread));
        loop {
            let heard = listener.next().await?;
            let foreign = heard.split_once(' ').filter(|(sender, _)| *sender != self.node.0);
            // A newer version may say things that this one does not know.
            match foreign.and_then(|(_, json)| serde_json::from_str(json).ok()) {
                Some(Message::Ask { threads, afresh }) => self.note(threads, afresh),
                Some(Message::Text { thread, piece }) => {
                    let has_gap = node.watched_feed(ThreadKey(thread)).is_some_and(|feed| !feed.take_in(piece));
                    if has_gap {
                        self.ask_afresh(ThreadKey(thread));
                    }
                }
                Some(Message::Head { thread, head }) => {
                    node.watched_feed(ThreadKey(thread)).inspect(|feed| feed.advance(head));
                }
                None => {}
            }
        }
    }

    fn note(&self, threads: Vec<i64>, afresh: bool) {
        let now = Instant::now();
        let mut wanted = self.wanted.lock();
        let mut is_news = false;
        for thread in threads.into_iter().map(ThreadKey) {
            let standing = wanted.get(&thread).filter(|interest| !afresh && interest.until > now);
            is_news |= standing.is_none();
            let interest = Interest { until: now + ASK_LASTS, since: standing.map_or(now, |it| it.since) };
            wanted.insert(thread, interest);
        }
        if is_news {
            self.asked.send_replace(());
        }
    }

    /// Sends what happens on a thread whenever that is wanted, until its driver has `stopped`.
    pub async fn speak(&self, thread: ThreadKey, feed: Arc<Feed>, stopped: CancellationToken) {
        let mut asked = self.asked.subscribe();
        let mut speech = None::<Speech>;
        loop {
            let is_last = stopped.is_cancelled();
            let since = self.wanted.lock().get(&thread).filter(|it| it.until > Instant::now()).map(|it| it.since);
            speech.take_if(|speech| Some(speech.since) != since);
            if let Some(since) = since {
                let Speech { subscription, texts, told, .. } = speech.get_or_insert_with(|| Speech {
                    since,
                    subscription: feed.subscribe(),
                    texts: Vec::new(),
                    told: Position::default(),
                });
                // In this order: a text is whole before the entry that ends it is committed.
                let head = feed.head();
                let mut messages = Vec::new();
                let begun = subscription.take_texts(Position(i64::MAX)).into_iter().filter(|text| !text.is_relayed);
                texts.extend(begun.map(|text| (text, 0)));
                texts.retain_mut(|(text, sent)| self.tell(thread, text, sent, &mut messages));
                if std::mem::replace(told, head) < head {
                    messages.push(self.encode(&Message::Head { thread: thread.0, head }));
                }
                if !self.send(messages).await {
                    // The next ask then counts as a first one.
                    self.wanted.lock().remove(&thread);
                }
            }
            if is_last {
                return;
            }
            let news = async {
                let Some(Speech { subscription, .. }) = &mut speech else { return std::future::pending().await };
                sleep(MERGE).await;
                subscription.news().await;
            };
            tokio::select! {
                () = news => {}
                _ = asked.changed() => {}
                () = stopped.cancelled() => {}
            }
        }
    }

    /// Adds messages for what has not been `sent` of a text. Gives whether more may come.
    fn tell(&self, thread: ThreadKey, live: &LiveText, sent: &mut usize, messages: &mut Vec<String>) -> bool {
        let finished = live.is_finished();
        let text = live.since(*sent);
        let mut rest = text.as_str();
        let mut room = MAX_SIGNAL_BYTES - 500;
        while !rest.is_empty() || finished {
            let (text, later) = rest.split_at(rest.floor_char_boundary(room));
            let last = finished && later.is_empty();
            let message = self.encode(&Message::Text { thread: thread.0, piece: live.piece(*sent, text, last) });
            match message.len() {
                ..=MAX_SIGNAL_BYTES => messages.push(message),
                // Escapes can make it six times as long. With still less room, it is the id that is too long.
                _ if room > 500 => {
                    room /= 2;
                    continue;
                }
                _ => return false,
            }
            (*sent, rest) = (*sent + text.len(), later);
            if last {
                break;
            }
        }
        !finished
    }

    fn encode(&self, message: &Message) -> String {
        format!("{} {}", self.node.0, serde_json::json!(message))
    }

    /// Gives whether they went.
    async fn send(&self, messages: Vec<String>) -> bool {
        let failed = |error: &DbError| tracing::debug!(%error, "cannot reach other nodes");
        messages.is_empty() || self.signals.send(&messages).await.inspect_err(failed).is_ok()
    }
}
