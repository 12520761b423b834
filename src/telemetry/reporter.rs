//! Reports the entries that a node commits to the node's metrics and traces.

use std::sync::Arc;

use super::metrics::NodeMetrics;
use super::open_work::{FinishedTracedWork, OpenTracedWork};
use super::otlp::TraceExporter;
use crate::core::journal::{JournalFact, RecordedEntry};
use crate::core::protocol::{JournalPosition, ThreadId};

/// A node's metrics, and its trace exporter if a collector is configured.
pub struct Telemetry {
    pub metrics: NodeMetrics,
    traces: Option<Arc<TraceExporter>>,
}

impl Telemetry {
    pub fn new(traces: Option<Arc<TraceExporter>>) -> Self {
        Self { metrics: NodeMetrics::new(), traces }
    }
}

/// Reads one thread's journal for its lease holder, and reports each piece of work when it ends.
pub struct TelemetryReporter {
    telemetry: Arc<Telemetry>,
    thread: ThreadId,
    /// The position up to which `open_work` reflects the journal.
    head: JournalPosition,
    open_work: OpenTracedWork,
}

impl TelemetryReporter {
    pub fn new(telemetry: Arc<Telemetry>, thread: ThreadId) -> Self {
        Self { telemetry, thread, head: JournalPosition::default(), open_work: OpenTracedWork::default() }
    }

    pub fn open_work(&self) -> &OpenTracedWork {
        &self.open_work
    }

    /// Continues from the work that was open at a position, unless the reporter has already read that far.
    pub fn skip_to(&mut self, position: JournalPosition, open_work: OpenTracedWork) {
        if position > self.head {
            self.head = position;
            self.open_work = open_work;
        }
    }

    /// Notes an entry that was read from the journal. The node that committed the entry has already reported it.
    pub fn replay(&mut self, recorded: &RecordedEntry) {
        self.advance(recorded);
    }

    /// Reports an entry that this node has just committed.
    pub fn report(&mut self, recorded: &RecordedEntry) {
        if let JournalFact::Recovered { .. } = recorded.entry.fact {
            self.telemetry.metrics.count_takeover();
        }
        for finished in self.advance(recorded) {
            self.telemetry.metrics.count_work(&finished);
            if let Some(traces) = &self.telemetry.traces {
                traces.send(&self.thread, &finished);
            }
        }
    }

    /// Returns the work that the entry ends.
    fn advance<'a>(&mut self, recorded: &'a RecordedEntry) -> Vec<FinishedTracedWork<'a>> {
        let Some(execution) = recorded.entry.execution else { return Vec::new() };
        // If another writer appends first, the lease holder reads the journal again, so an entry can arrive twice.
        if recorded.position <= self.head {
            return Vec::new();
        }
        self.head = recorded.position;
        self.open_work.apply(execution, recorded)
    }
}
