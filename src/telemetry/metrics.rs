//! One node's Prometheus metrics. No label takes its value from a request or from a model, so the number of series is
//! bounded.

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use super::open_work::{CANCELLED, FinishedTracedWork, TracedWorkKind};
use crate::core::protocol::{ExecutionStatus, Webhook};

/// The most tool names that become labels, because an MCP server may keep offering new names. All further tools share
/// one label.
const MAX_TOOL_NAMES: usize = 512;
const QUICK_BUCKETS_SECONDS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0];
const SLOW_BUCKETS_SECONDS: [f64; 12] = [0.01, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0];

/// A metric with a fixed number of labels.
type LabelledMetric<const LABELS: usize, M> = Family<[(&'static str, String); LABELS], M>;

/// The counters and histograms of one node.
pub struct NodeMetrics {
    registry: Registry,
    requests: LabelledMetric<3, Counter>,
    request_seconds: LabelledMetric<2, Histogram>,
    executions: LabelledMetric<3, Counter>,
    model_calls: LabelledMetric<2, Counter>,
    model_tokens: LabelledMetric<2, Counter>,
    model_cost: LabelledMetric<1, Counter<f64, AtomicU64>>,
    unknown_cost_calls: LabelledMetric<1, Counter>,
    model_seconds: LabelledMetric<1, Histogram>,
    tool_calls: LabelledMetric<2, Counter>,
    tool_seconds: LabelledMetric<1, Histogram>,
    webhook_attempts: LabelledMetric<2, Counter>,
    schedule_firings: LabelledMetric<1, Counter>,
    takeovers: Counter,
    commit_seconds: Histogram,
    subscribers: Gauge,
    tool_names: Mutex<HashSet<String>>,
}

/// The values that are looked up for each scrape, rather than counted as things happen.
pub struct ScrapedGauges {
    pub threads_running: usize,
    /// The number of unfinished executions with each status, on all nodes. It is `None` while the database is
    /// unavailable.
    pub unfinished: Option<Vec<(ExecutionStatus, i64)>>,
    pub webhooks: Vec<Webhook>,
    /// The number of worker calls that are `waiting` and `claimed`, on all nodes.
    pub worker_calls: Vec<(String, i64)>,
}

/// Counts one open event stream until it is dropped.
pub struct SubscriberGuard(Gauge);

impl Drop for SubscriberGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl NodeMetrics {
    pub(super) fn new() -> Self {
        fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let quick: fn() -> Histogram = || Histogram::new(QUICK_BUCKETS_SECONDS);
        let slow: fn() -> Histogram = || Histogram::new(SLOW_BUCKETS_SECONDS);
        let mut registry = Registry::with_prefix("holdfast");
        Self {
            requests: register(
                &mut registry,
                "http_requests",
                "Requests that were answered",
                LabelledMetric::default(),
            ),
            request_seconds: register(
                &mut registry,
                "http_request_duration_seconds",
                "Until the headers",
                LabelledMetric::new_with_constructor(quick),
            ),
            executions: register(
                &mut registry,
                "executions_ended",
                "Executions that this node ended",
                LabelledMetric::default(),
            ),
            model_calls: register(&mut registry, "model_calls", "Requests to models", LabelledMetric::default()),
            model_tokens: register(
                &mut registry,
                "model_tokens",
                "As the provider counted them",
                LabelledMetric::default(),
            ),
            model_cost: register(
                &mut registry,
                "model_cost_usd",
                "Of the calls whose cost is known",
                LabelledMetric::default(),
            ),
            unknown_cost_calls: register(
                &mut registry,
                "model_unknown_cost_calls",
                "Requests to models whose cost is unknown",
                LabelledMetric::default(),
            ),
            model_seconds: register(
                &mut registry,
                "model_call_duration_seconds",
                "Until the last token",
                LabelledMetric::new_with_constructor(slow),
            ),
            tool_calls: register(&mut registry, "tool_calls", "Calls that got a result", LabelledMetric::default()),
            tool_seconds: register(
                &mut registry,
                "tool_call_duration_seconds",
                "Of calls that ran",
                LabelledMetric::new_with_constructor(slow),
            ),
            webhook_attempts: register(
                &mut registry,
                "webhook_attempts",
                "Requests to webhooks' destinations",
                LabelledMetric::default(),
            ),
            schedule_firings: register(
                &mut registry,
                "schedule_firings",
                "Firings that this node recorded",
                LabelledMetric::default(),
            ),
            takeovers: register(
                &mut registry,
                "takeovers",
                "Executions taken from a holder that stopped",
                Counter::default(),
            ),
            commit_seconds: register(
                &mut registry,
                "commit_duration_seconds",
                "Of a running thread's commits",
                quick(),
            ),
            subscribers: register(&mut registry, "subscribers", "Open event streams", Gauge::default()),
            tool_names: Mutex::default(),
            registry,
        }
    }

    /// Counts an HTTP request. `route` must be the route's pattern, not the path that matched it.
    pub fn count_request(&self, method: &str, route: &str, status: u16, duration: Duration) {
        let method = label("method", method);
        let route = label("route", route);
        self.requests.get_or_create(&[method.clone(), route.clone(), label("status", status)]).inc();
        self.request_seconds.get_or_create(&[method, route]).observe(duration.as_secs_f64());
    }

    pub fn count_commit(&self, duration: Duration) {
        self.commit_seconds.observe(duration.as_secs_f64());
    }

    pub fn count_webhook(&self, destination: &str, result: &str) {
        self.webhook_attempts.get_or_create(&[label("destination", destination), label("result", result)]).inc();
    }

    pub fn count_firing(&self, result: &str) {
        self.schedule_firings.get_or_create(&[label("result", result)]).inc();
    }

    /// Counts an open event stream for as long as the returned guard lives.
    pub fn count_subscriber(&self) -> SubscriberGuard {
        self.subscribers.inc();
        SubscriberGuard(self.subscribers.clone())
    }

    pub(super) fn count_takeover(&self) {
        self.takeovers.inc();
    }

    pub(super) fn count_work(&self, finished: &FinishedTracedWork<'_>) {
        let error = finished.error_code;
        let result = label("result", error.unwrap_or("ok"));
        // The beginning may have been stamped by another node's clock, so the difference may be negative.
        let seconds = finished.ended.0.saturating_sub(finished.began.0).max(0) as f64 / 1000.0;
        match finished.kind {
            TracedWorkKind::Agent(_) if finished.parent_id.is_some() => {}
            TracedWorkKind::Agent(ref agent) => {
                let (status, code) = match error {
                    None => (ExecutionStatus::Completed, ""),
                    Some(CANCELLED) => (ExecutionStatus::Cancelled, ""),
                    Some(code) => (ExecutionStatus::Failed, code),
                };
                let labels = [label("agent", &agent.name), label("status", status.as_str()), label("code", code)];
                self.executions.get_or_create(&labels).inc();
            }
            TracedWorkKind::Model(call) => {
                let model = label("model", &call.model);
                let usage = call.usage;
                self.model_calls.get_or_create(&[model.clone(), result]).inc();
                for (kind, tokens) in [
                    ("input", usage.input_tokens),
                    ("cached", usage.cached_tokens),
                    ("cache_write", usage.cache_write_tokens),
                    ("output", usage.output_tokens),
                    ("reasoning", usage.reasoning_tokens),
                ] {
                    self.model_tokens.get_or_create(&[model.clone(), label("type", kind)]).inc_by(tokens);
                }
                let labels = [model];
                if let Some(cost) = usage.cost_usd {
                    self.model_cost.get_or_create(&labels).inc_by(cost.dollars());
                } else {
                    self.unknown_cost_calls.get_or_create(&labels).inc();
                }
                self.model_seconds.get_or_create(&labels).observe(seconds);
            }
            TracedWorkKind::Tool { name, ran, .. } => {
                let tool = label("tool", if self.track_tool_name(name) { name } else { "(other)" });
                self.tool_calls.get_or_create(&[tool.clone(), result]).inc();
                if ran {
                    self.tool_seconds.get_or_create(&[tool]).observe(seconds);
                }
            }
        }
    }

    /// Returns whether this tool gets a label of its own, and remembers the name if there is room for it.
    fn track_tool_name(&self, tool: &str) -> bool {
        let mut names = self.tool_names.lock();
        names.contains(tool) || (names.len() < MAX_TOOL_NAMES && names.insert(tool.into()))
    }

    /// Returns all the metrics in the OpenMetrics text format. This function blocks, because it reads a file.
    pub fn render(&self, gauges: ScrapedGauges) -> Result<String, std::fmt::Error> {
        let ScrapedGauges { threads_running, unfinished, webhooks, worker_calls } = gauges;
        let mut scraped = Registry::default();
        scraped.register(
            "holdfast_threads_running",
            "Threads that this node runs",
            ConstGauge::new(threads_running as i64),
        );
        scraped.register(
            "holdfast_database_up",
            "Whether it answered",
            ConstGauge::new(i64::from(unfinished.is_some())),
        );
        let by_status = LabelledMetric::<1, Gauge>::default();
        for (status, count) in unfinished.into_iter().flatten() {
            by_status.get_or_create(&[label("status", status.as_str())]).set(count);
        }
        scraped.register("holdfast_executions_unfinished", "In the database, so the same on every node", by_status);
        let undelivered = LabelledMetric::<2, Gauge>::default();
        for Webhook { name, pending, failed, .. } in webhooks {
            for (status, count) in [("pending", pending), ("failed", failed)] {
                undelivered.get_or_create(&[label("destination", &name), label("status", status)]).set(count);
            }
        }
        scraped.register("holdfast_webhooks_undelivered", "In the database, so the same on every node", undelivered);
        let open_calls = LabelledMetric::<1, Gauge>::default();
        for (status, count) in worker_calls {
            open_calls.get_or_create(&[label("status", status)]).set(count);
        }
        scraped.register("holdfast_worker_calls_open", "In the database, so the same on every node", open_calls);
        if let Some(bytes) = resident_bytes() {
            scraped.register(
                "process_resident_memory_bytes",
                "Of the server, without its commands",
                ConstGauge::new(bytes),
            );
        }
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)?;
        encode(&mut text, &scraped)?;
        Ok(text)
    }
}

fn label(name: &'static str, value: impl ToString) -> (&'static str, String) {
    (name, value.to_string())
}

/// Returns the resident memory of this process, which is known only on Linux.
fn resident_bytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: i64 = status.split_once("\nVmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}
