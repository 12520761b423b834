//! A node's metrics and traces. Both are derived from the journal entries that the node commits.
//!
//! Metrics and traces hold names, counts, times and error codes. They hold nothing that a person, a model or a tool said.

mod metrics;
mod open_work;
mod otlp;
mod reporter;

pub use metrics::{NodeMetrics, ScrapedGauges, SubscriberGuard};
pub use open_work::OpenTracedWork;
pub use otlp::TraceExporter;
pub use reporter::{Telemetry, TelemetryReporter};
