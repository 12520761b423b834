//! The types and rules that everything else is built on. Nothing here waits, or touches a disk or the network.

pub mod conversation;
pub mod journal;
pub mod machine;
pub mod protocol;
