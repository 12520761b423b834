//! Publishes what happens on threads, and lets clients subscribe to it.
//!
//! The journal is the truth. Everything here is a shortcut to it, or carries live text, which is never stored.

mod event_body;
pub(super) mod feed;
mod feed_registry;
mod hub;
mod live_text;
mod relay;
mod text_deltas;
mod watch;

pub(super) use hub::{EventHub, FeedPublisher};
pub(super) use watch::WatchRange;
pub use watch::{ExecutionWatch, WatchItem};
