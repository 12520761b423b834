//! Finds the feed of a thread. A feed exists only while a driver, a subscriber or a waiting request holds it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::feed::ThreadFeed;
use crate::db::ThreadKey;

/// The feeds that are in use on this node.
#[derive(Default)]
pub(super) struct FeedRegistry(Mutex<HashMap<ThreadKey, Weak<ThreadFeed>>>);

impl FeedRegistry {
    pub fn get_or_create(&self, thread: ThreadKey) -> Arc<ThreadFeed> {
        let mut feeds = self.0.lock();
        feeds.get(&thread).and_then(Weak::upgrade).unwrap_or_else(|| {
            let feed = Arc::new(ThreadFeed::default());
            feeds.insert(thread, Arc::downgrade(&feed));
            feed
        })
    }

    /// Returns the thread's feed if the feed has a subscriber.
    pub fn get_if_subscribed(&self, thread: ThreadKey) -> Option<Arc<ThreadFeed>> {
        let feed = self.0.lock().get(&thread)?.upgrade();
        feed.filter(|feed| feed.has_subscribers())
    }

    /// Returns the threads that have subscribers on this node and do not run on it.
    pub fn subscribed_remote_threads(&self) -> Vec<ThreadKey> {
        let feeds = self.in_use().into_iter().filter(|(_, feed)| feed.has_subscribers() && !feed.is_published_here());
        feeds.map(|(thread, _)| thread).collect()
    }

    /// Returns the feeds that are in use, and forgets the other feeds.
    pub fn in_use(&self) -> Vec<(ThreadKey, Arc<ThreadFeed>)> {
        let mut feeds = self.0.lock();
        feeds.retain(|_, feed| feed.strong_count() > 0);
        feeds.iter().filter_map(|(&thread, feed)| Some((thread, feed.upgrade()?))).collect()
    }
}
