//! The effects that keep a thread's copies of staged folders in line with the host's folders.
//!
//! `take_in` begins each turn with the person's edits. After the main agent's answer, `review` takes one step at a time:
//! `offer` asks a person, `plan` merges what they approved with their edits, and `write` changes the folders. Only `write`
//! changes anything on the host, and its plan is in the journal by then. So each step can be repeated after a crash.

mod inputs;
mod notes;
mod offer;
mod plan;
mod review;
mod take_in;
mod write;

pub(super) use inputs::StagingInputs;
