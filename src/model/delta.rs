//! The pieces of a reply that are streamed to a listener during an attempt.

/// A piece of a reply that is still being written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplyDelta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
}
