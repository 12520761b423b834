//! Takes the exporter's place in a build without the `opentelemetry` feature.

use super::settings::collector_url;
use crate::core::protocol::ThreadId;
use crate::telemetry::open_work::FinishedTracedWork;

/// There is no value of this type.
pub enum TraceExporter {}

impl TraceExporter {
    /// Refuses a configured collector, so that the operator does not wait for traces that never come.
    pub fn from_env() -> Result<Option<Self>, String> {
        if collector_url()?.is_none() {
            return Ok(None);
        }
        Err("this build exports no traces; build it with the Cargo feature `opentelemetry`, or set \
             OTEL_TRACES_EXPORTER=none"
            .into())
    }

    pub(in crate::telemetry) fn send(&self, _: &ThreadId, _: &FinishedTracedWork<'_>) {
        match *self {}
    }

    pub fn close(&self) {
        match *self {}
    }
}
