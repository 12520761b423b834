//! From `agent.yaml` to a checked [`Definition`], and from that to the prompt.

mod definition;

pub use definition::*;
