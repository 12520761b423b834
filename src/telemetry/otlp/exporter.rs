//! Sends spans to a collector over OTLP/HTTP, as configured by the standard `OTEL_*` variables.
//!
//! Nothing waits for the collector. Spans go through a bounded queue to a separate thread, and are dropped when the
//! queue is full.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use opentelemetry::trace::{SpanKind, TraceId};
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::WithExportConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchSpanProcessor, Config, SamplingDecision, ShouldSample, SpanData, SpanExporter, SpanProcessor,
};
use tracing::warn;

use super::settings::{OtlpSetting, collector_url, otlp_setting};
use super::spans::to_span;
use crate::core::protocol::ThreadId;
use crate::telemetry::open_work::FinishedTracedWork;

/// How long a stopping server waits for the collector to take the last spans.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Exports a sample of the executions as traces.
pub struct TraceExporter {
    queue: BatchSpanProcessor,
    sampler: Box<dyn ShouldSample>,
}

impl TraceExporter {
    /// Starts the exporter, or returns `None` if no variable names a collector. This function blocks. An error never
    /// repeats the URL, because the URL may hold a key.
    pub fn from_env() -> Result<Option<Self>, String> {
        let Some(url) = collector_url()? else { return Ok(None) };
        if let Some(OtlpSetting { variable, value }) = otlp_setting("PROTOCOL")
            && !value.eq_ignore_ascii_case("http/protobuf")
        {
            return Err(format!("{variable}: expected http/protobuf, not `{value}`"));
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().with_endpoint(url).build();
        let exporter = exporter.map_err(|error| format!("cannot export traces: {error}"))?;
        let mut queue =
            BatchSpanProcessor::builder(FailureLoggingExporter { exporter, failing: AtomicBool::new(false) }).build();
        queue.set_resource(&resource());
        Ok(Some(Self { queue, sampler: Config::default().sampler }))
    }

    /// Queues the span for a piece of work, if its execution is sampled.
    pub(in crate::telemetry) fn send(&self, thread: &ThreadId, finished: &FinishedTracedWork<'_>) {
        // A ratio sampler looks at the top bits of the id's second half, which are fixed in a UUID. Shift them out.
        let sampling_id = TraceId::from(finished.execution.0.as_u128() << 8);
        let sampled = self.sampler.should_sample(None, sampling_id, "", &SpanKind::Internal, &[], &[]);
        if sampled.decision == SamplingDecision::RecordAndSample {
            self.queue.on_end(to_span(thread, finished));
        }
    }

    /// Sends the spans that are still queued. This function blocks.
    pub fn close(&self) {
        if let Err(error) = self.queue.shutdown_with_timeout(FLUSH_TIMEOUT) {
            warn!(%error, "the collector did not take the last spans");
        }
    }
}

/// Describes this service to the collector. Its name is `holdfast`, unless the environment sets another.
fn resource() -> Resource {
    let name = Resource::builder().build().get(&Key::new("service.name"));
    let name = name.filter(|name| !name.as_str().starts_with("unknown_service")).unwrap_or("holdfast".into());
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    Resource::builder().with_service_name(name).with_attribute(version).build()
}

/// Logs one warning when exports begin to fail, because the SDK would log nothing.
#[derive(Debug)]
struct FailureLoggingExporter {
    exporter: opentelemetry_otlp::SpanExporter,
    failing: AtomicBool,
}

impl SpanExporter for FailureLoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        let was_failing = self.failing.swap(outcome.is_err(), Ordering::Relaxed);
        if !was_failing && let Err(error) = &outcome {
            warn!(%error, "cannot export traces; spans are dropped until the collector takes them");
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
