//! Writes a run's progress as the server-sent frames of LangGraph's stream modes.
//!
//! Nothing is stored for a stream. Each frame's id says where in the run the frame is, so a client can reconnect to any
//! node, and is then sent exactly what it lacks.

mod entries;
mod event_id;
mod live_text;
mod modes;
mod stream;
mod writer;

pub use event_id::RunEventId;
pub use stream::run_frames;
