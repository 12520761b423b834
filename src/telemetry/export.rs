//! Sends spans to a collector over OTLP/HTTP, as the standard `OTEL_*` variables say.
//!
//! Nobody waits for the collector. Spans go through a bounded queue to a thread of their own, and are dropped when it
//! is full.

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

use super::spans::span;
use super::trail::Finished;
use crate::core::protocol::ThreadId;

/// For the last spans, as the server stops.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

pub struct Traces {
    queue: BatchSpanProcessor,
    sampler: Box<dyn ShouldSample>,
}

impl Traces {
    /// Blocking. `None` unless a variable names a collector. The error repeats no URL, which may hold a key.
    pub fn from_env() -> Result<Option<Self>, String> {
        let is = |name, word: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        let off = is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none");
        let Some((name, mut url)) = setting("ENDPOINT").filter(|_| !off) else { return Ok(None) };
        if !name.contains("_TRACES_") {
            url = format!("{}/v1/traces", url.trim_end_matches('/'));
        }
        let url = reqwest::Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| format!("{name}: expected a URL that begins with http:// or https://"))?;
        // The exporter would not send them, and its connection pool would log them.
        if !url.username().is_empty() || url.password().is_some() {
            return Err(format!("{name}: a URL takes no user or password; put them in OTEL_EXPORTER_OTLP_HEADERS"));
        }
        if let Some((name, value)) = setting("PROTOCOL").filter(|it| !it.1.eq_ignore_ascii_case("http/protobuf")) {
            return Err(format!("{name}: expected http/protobuf, not `{value}`"));
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().with_endpoint(url).build();
        let exporter = exporter.map_err(|error| format!("cannot export traces: {error}"))?;
        let mut queue = BatchSpanProcessor::builder(Logged { exporter, failing: AtomicBool::new(false) }).build();
        queue.set_resource(&resource());
        Ok(Some(Self { queue, sampler: Config::default().sampler }))
    }

    pub(super) fn send(&self, thread: &ThreadId, finished: &Finished<'_>) {
        // A ratio goes by the top of the id's second half, where a UUID has fixed bits.
        let lot = TraceId::from(finished.execution.0.as_u128() << 8);
        let sampled = self.sampler.should_sample(None, lot, "", &SpanKind::Internal, &[], &[]);
        if sampled.decision == SamplingDecision::RecordAndSample {
            self.queue.on_end(span(thread, finished));
        }
    }

    /// Blocking. Sends what is left.
    pub fn close(&self) {
        if let Err(error) = self.queue.shutdown_with_timeout(FLUSH_PATIENCE) {
            warn!(%error, "the collector did not take the last spans");
        }
    }
}

/// A blank variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The variable that decides one of the exporter's settings, and its value.
fn setting(key: &str) -> Option<(String, String)> {
    let names = [format!("OTEL_EXPORTER_OTLP_TRACES_{key}"), format!("OTEL_EXPORTER_OTLP_{key}")];
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}

fn resource() -> Resource {
    let name = Resource::builder().build().get(&Key::new("service.name"));
    let name = name.filter(|name| !name.as_str().starts_with("unknown_service")).unwrap_or("holdfast".into());
    let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
    Resource::builder().with_service_name(name).with_attribute(version).build()
}

/// Says once that exports have begun to fail. The SDK would say nothing.
#[derive(Debug)]
struct Logged {
    exporter: opentelemetry_otlp::SpanExporter,
    failing: AtomicBool,
}

impl SpanExporter for Logged {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        if let (Err(error), false) = (&outcome, self.failing.swap(outcome.is_err(), Ordering::Relaxed)) {
            warn!(%error, "cannot export traces; spans are dropped until the collector takes them");
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
