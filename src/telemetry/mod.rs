//! A node's metrics and traces, both read off the journal entries that it commits.
//!
//! They hold names, counts, times and error codes, and nothing that a person, a model or a tool said.

mod export;
mod metrics;
mod spans;
mod trail;

use std::sync::Arc;

pub use export::Traces;
pub use metrics::{Gauges, Metrics, Subscriber};
pub use trail::{OpenWork, Trail};

pub struct Telemetry {
    pub metrics: Metrics,
    traces: Option<Arc<Traces>>,
}

impl Telemetry {
    pub fn new(traces: Option<Arc<Traces>>) -> Self {
        Self { metrics: Metrics::new(), traces }
    }
}
