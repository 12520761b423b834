//! The API for Rust programs. Like the HTTP API, it only converts requests and results, and leaves the rules to the
//! engine.

mod agent;
mod builder;
mod embedded_node;
mod error;
mod handle;
mod observer;
mod outcome;
mod request;
mod run;
mod temporary_dir;

pub use agent::Agent;
pub use builder::Builder;
pub use error::Error;
pub use handle::Holdfast;
pub use observer::Events;
pub use outcome::{Completion, Event, Outcome, Pause};
pub use run::{Resume, Run};
