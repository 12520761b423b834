//! Tells this process's subscribers what happens on a thread.
//!
//! A feed is only a shortcut: the journal is the truth. Nobody waits for a subscriber. One that falls behind loses its
//! backlog and reads the journal, and text is kept once however many read it.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::db::ThreadKey;
use crate::journal::{Fact, Recorded};
use crate::protocol::{ExecutionId, Position};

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

    /// Notes a head that was read from the database.
    pub fn advance(&self, head: Position) {
        if self.raise(head) < head {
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
        let (text, finished) = Default::default();
        let live = LiveText { source, after, text, finished };
        LiveWriter { feed: self.clone(), live: Arc::new(live), announced: false }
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LiveKind {
    Message,
    Reasoning,
    ToolOutput,
}

pub struct Source {
    pub execution: ExecutionId,
    pub subagent: Option<String>,
    pub kind: LiveKind,
    /// Of the message, or of the call.
    pub id: String,
}

/// A reply or a command's output, as far as it has come. Its maker bounds its size.
pub struct LiveText {
    pub source: Source,
    after: Position,
    text: Mutex<String>,
    finished: AtomicBool,
}

impl LiveText {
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
        self.live.finished.store(true, Ordering::Release);
    }
}
