//! Tells this process's subscribers what happens on a thread.
//!
//! A feed is only a shortcut: the journal is the truth. Nobody waits for a subscriber. One that falls behind loses its
//! backlog and reads the journal, and text is kept once however many read it.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::core::journal::{Fact, FrameId, Recorded};
use crate::core::protocol::{ExecutionId, Position};
use crate::db::ThreadKey;

/// The most entries, and the most texts, that wait for one subscriber.
const MAX_BACKLOG: usize = 64;

/// The feeds that someone holds.
#[derive(Default)]
pub struct Feeds(Mutex<HashMap<ThreadKey, Weak<Feed>>>);

impl Feeds {
    pub fn of(&self, thread: ThreadKey) -> Arc<Feed> {
        let mut feeds = self.0.lock();
        feeds.get(&thread).and_then(Weak::upgrade).unwrap_or_else(|| {
            let feed = Arc::new(Feed::default());
            feeds.insert(thread, Arc::downgrade(&feed));
            feed
        })
    }

    pub fn get(&self, thread: ThreadKey) -> Option<Arc<Feed>> {
        self.0.lock().get(&thread)?.upgrade()
    }

    /// Also forgets those that nobody holds.
    pub fn held(&self) -> Vec<(ThreadKey, Arc<Feed>)> {
        let mut feeds = self.0.lock();
        feeds.retain(|_, feed| feed.strong_count() > 0);
        feeds.iter().filter_map(|(&thread, feed)| Some((thread, feed.upgrade()?))).collect()
    }
}

#[derive(Default)]
pub struct Feed {
    /// The furthest position that the journal is known to have reached.
    head: watch::Sender<Position>,
    /// Fires when an execution may have paused or ended.
    settled: watch::Sender<()>,
    /// Fires for anything that a subscriber should look at.
    news: watch::Sender<()>,
    deleted: AtomicBool,
    has_unrecorded_failure: AtomicBool,
    audience: Mutex<Audience>,
}

#[derive(Default)]
struct Audience {
    mailboxes: Vec<Weak<Mutex<Mailbox>>>,
    /// For whoever joins while they are being made.
    texts: Vec<Arc<LiveText>>,
}

impl Audience {
    fn deliver(&mut self, deliver: impl Fn(&mut Mailbox)) {
        self.mailboxes.retain(|mailbox| mailbox.upgrade().map(|mailbox| deliver(&mut mailbox.lock())).is_some());
    }
}

#[derive(Default)]
struct Mailbox {
    entries: VecDeque<Arc<Recorded>>,
    texts: VecDeque<Arc<LiveText>>,
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == MAX_BACKLOG {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl Feed {
    /// Announces entries that this process has committed.
    pub fn publish(&self, entries: Vec<Recorded>) {
        let Some(head) = entries.last().map(|last| last.position) else { return };
        let settled = entries.iter().any(|it| matches!(it.entry.fact, Fact::Paused { .. } | Fact::Ended(_)));
        let entries: Vec<_> = entries.into_iter().map(Arc::new).collect();
        let mut audience = self.audience.lock();
        audience.texts.retain(|text| !text.is_finished());
        audience.deliver(|mailbox| entries.iter().for_each(|entry| push_bounded(&mut mailbox.entries, entry.clone())));
        drop(audience);
        let before = self.raise(head);
        // A gap is another process's work, which may have settled something too.
        if settled || before.plus(entries.len()) < head {
            self.settled.send_replace(());
        }
    }

    /// Notes whether an execution has failed without an entry. If one has, all who wait are woken to look.
    pub fn note_unrecorded_failure(&self, has_one: bool) {
        self.has_unrecorded_failure.store(has_one, Ordering::Release);
        if has_one {
            self.settled.send_replace(());
            self.news.send_replace(());
        }
    }

    pub fn has_unrecorded_failure(&self) -> bool {
        self.has_unrecorded_failure.load(Ordering::Acquire)
    }

    /// Notes a head that was read from the database.
    pub fn advance(&self, head: Position) {
        if self.raise(head) < head {
            self.audience.lock().texts.retain(|text| !(text.is_relayed && text.is_finished()));
            self.settled.send_replace(());
        }
    }

    /// Gives the head as it was.
    fn raise(&self, head: Position) -> Position {
        let mut before = head;
        if self.head.send_if_modified(|known| {
            before = *known;
            *known = head.max(before);
            head > before
        }) {
            self.news.send_replace(());
        }
        before
    }

    pub fn delete(&self) {
        self.deleted.store(true, Ordering::Release);
        self.settled.send_replace(());
        self.news.send_replace(());
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted.load(Ordering::Acquire)
    }

    pub fn head(&self) -> Position {
        *self.head.borrow()
    }

    pub async fn passes(&self, position: Position) {
        // The sender is ours, so it outlives the wait.
        let _ = self.head.subscribe().wait_for(|head| *head > position).await;
    }

    pub fn settlements(&self) -> watch::Receiver<()> {
        self.settled.subscribe()
    }

    pub fn is_watched(&self) -> bool {
        self.audience.lock().mailboxes.iter().any(|mailbox| mailbox.strong_count() > 0)
    }

    /// Adds a piece from another node to its text. Gives false where something before it is missing.
    pub fn take_in(&self, Piece { source, after, offset, text, last }: Piece) -> bool {
        let mut audience = self.audience.lock();
        let known = audience.texts.iter().find(|it| it.is_relayed && it.after == after && it.source == source).cloned();
        let live = match known {
            Some(live) => live,
            None if offset > 0 => return last,
            None => {
                let live = Arc::new(LiveText::new(source, after, true));
                // A node that dies never finishes its texts.
                if audience.texts.len() >= MAX_BACKLOG {
                    audience.texts.remove(0);
                }
                audience.texts.push(live.clone());
                audience.deliver(|mailbox| push_bounded(&mut mailbox.texts, live.clone()));
                live
            }
        };
        let mut whole = live.text.lock();
        let seen = whole.len().checked_sub(offset);
        whole.push_str(seen.and_then(|seen| text.get(seen..)).unwrap_or_default());
        live.finished.fetch_or(last, Ordering::Release);
        self.news.send_replace(());
        seen.is_some()
    }

    pub fn subscribe(self: &Arc<Self>) -> Subscription {
        let mut audience = self.audience.lock();
        let texts = audience.texts.iter().cloned().collect();
        let mailbox = Arc::new(Mutex::new(Mailbox { entries: VecDeque::new(), texts }));
        audience.mailboxes.retain(|mailbox| mailbox.strong_count() > 0);
        audience.mailboxes.push(Arc::downgrade(&mailbox));
        Subscription { feed: self.clone(), news: self.news.subscribe(), mailbox }
    }

    /// Begins a text that is made after the entry at `after`. Subscribers learn of it with its first piece.
    pub fn writer(self: &Arc<Self>, source: Source, after: Position) -> LiveWriter {
        LiveWriter { feed: self.clone(), live: Arc::new(LiveText::new(source, after, false)), announced: false }
    }
}

pub struct Subscription {
    pub feed: Arc<Feed>,
    news: watch::Receiver<()>,
    mailbox: Arc<Mutex<Mailbox>>,
}

impl Subscription {
    /// Waits for anything since the last wait.
    pub async fn news(&mut self) {
        let _ = self.news.changed().await;
    }

    /// The entry after `position`, if it came by the shortcut.
    pub fn entry_after(&self, position: Position) -> Option<Arc<Recorded>> {
        let mut mailbox = self.mailbox.lock();
        mailbox.entries.retain(|entry| entry.position > position);
        mailbox.entries.pop_front_if(|entry| entry.position == position.plus(1))
    }

    /// The texts that were begun at or before `position` and have not been taken yet.
    pub fn take_texts(&self, position: Position) -> Vec<Arc<LiveText>> {
        let mut mailbox = self.mailbox.lock();
        let (begun, later) = mailbox.texts.drain(..).partition::<Vec<_>, _>(|text| text.after <= position);
        mailbox.texts.extend(later);
        begun
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LiveKind {
    Message,
    Reasoning,
    ToolOutput,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub execution: ExecutionId,
    pub frame: FrameId,
    pub subagent: Option<String>,
    pub kind: LiveKind,
    /// Of the message, or of the call.
    pub id: String,
}

/// Part of a text, on its way between nodes.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    source: Source,
    after: Position,
    offset: usize,
    text: String,
    last: bool,
}

/// A reply or a command's output, as far as it has come. Its maker bounds its size.
pub struct LiveText {
    pub source: Source,
    /// The last entry before it.
    pub after: Position,
    /// Whether another node makes it, so that its pieces may come late or never.
    pub is_relayed: bool,
    text: Mutex<String>,
    finished: AtomicBool,
}

impl LiveText {
    fn new(source: Source, after: Position, is_relayed: bool) -> Self {
        Self { source, after, is_relayed, text: Mutex::default(), finished: AtomicBool::default() }
    }

    pub fn piece(&self, offset: usize, text: &str, last: bool) -> Piece {
        Piece { source: self.source.clone(), after: self.after, offset, text: text.into(), last }
    }

    pub fn finish(&self) {
        self.finished.store(true, Ordering::Release);
    }

    /// `offset` must be a length that the text has had.
    pub fn since(&self, offset: usize) -> String {
        self.text.lock().get(offset..).unwrap_or_default().to_owned()
    }

    pub fn is_finished(&self) -> bool {
        self.finished.load(Ordering::Acquire)
    }
}

/// Dropping it finishes the text.
pub struct LiveWriter {
    feed: Arc<Feed>,
    live: Arc<LiveText>,
    announced: bool,
}

impl LiveWriter {
    pub fn push(&mut self, piece: &str) {
        self.live.text.lock().push_str(piece);
        if !std::mem::replace(&mut self.announced, true) {
            let mut audience = self.feed.audience.lock();
            audience.texts.push(self.live.clone());
            audience.deliver(|mailbox| push_bounded(&mut mailbox.texts, self.live.clone()));
        }
        self.feed.news.send_replace(());
    }

    pub fn text(&self) -> String {
        self.live.since(0)
    }
}

impl Drop for LiveWriter {
    fn drop(&mut self) {
        self.live.finish();
    }
}
