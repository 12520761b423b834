//! One node's Prometheus metrics. No label takes its value from a request or from a model, so their number is bounded.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use super::trail::{CANCELLED, Finished, Work};
use crate::core::protocol::{ExecutionStatus, Webhook};

/// An MCP server may offer ever new ones. The rest are counted as one.
const MAX_TOOL_NAMES: usize = 512;
const QUICK_SECONDS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, 30.0];
const SLOW_SECONDS: [f64; 12] = [0.01, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0];

type By<const LABELS: usize, M> = Family<[(&'static str, String); LABELS], M>;

pub struct Metrics {
    registry: Registry,
    requests: By<3, Counter>,
    request_seconds: By<2, Histogram>,
    executions: By<3, Counter>,
    model_calls: By<2, Counter>,
    model_tokens: By<2, Counter>,
    model_seconds: By<1, Histogram>,
    tool_calls: By<2, Counter>,
    tool_seconds: By<1, Histogram>,
    webhook_attempts: By<2, Counter>,
    firings: By<1, Counter>,
    takeovers: Counter,
    commit_seconds: Histogram,
    subscribers: Gauge,
    tool_names: Mutex<HashSet<String>>,
}

/// What is looked up for each scrape.
pub struct Gauges {
    pub threads_running: usize,
    /// On all nodes. `None` while the database is away.
    pub unfinished: Option<Vec<(ExecutionStatus, i64)>>,
    pub webhooks: Vec<Webhook>,
}

/// Counts as one until it is dropped.
pub struct Subscriber(Gauge);

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(super) fn new() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let quick: fn() -> Histogram = || Histogram::new(QUICK_SECONDS);
        let slow: fn() -> Histogram = || Histogram::new(SLOW_SECONDS);
        let mut registry = Registry::with_prefix("holdfast");
        let to = &mut registry;
        Self {
            requests: add(to, "http_requests", "Requests that were answered", By::default()),
            request_seconds: add(
                to,
                "http_request_duration_seconds",
                "Until the headers",
                By::new_with_constructor(quick),
            ),
            executions: add(to, "executions_ended", "Executions that this node ended", By::default()),
            model_calls: add(to, "model_calls", "Requests to models", By::default()),
            model_tokens: add(to, "model_tokens", "As the provider counted them", By::default()),
            model_seconds: add(
                to,
                "model_call_duration_seconds",
                "Until the last token",
                By::new_with_constructor(slow),
            ),
            tool_calls: add(to, "tool_calls", "Calls that got a result", By::default()),
            tool_seconds: add(to, "tool_call_duration_seconds", "Of calls that ran", By::new_with_constructor(slow)),
            webhook_attempts: add(to, "webhook_attempts", "Requests to webhooks' destinations", By::default()),
            firings: add(to, "schedule_firings", "Firings that this node recorded", By::default()),
            takeovers: add(to, "takeovers", "Executions taken from a holder that stopped", Counter::default()),
            commit_seconds: add(to, "commit_duration_seconds", "Of a running thread's commits", quick()),
            subscribers: add(to, "subscribers", "Open event streams", Gauge::default()),
            tool_names: Mutex::default(),
            registry,
        }
    }

    /// `route` is a pattern, and not the path that matched it.
    pub fn count_request(&self, method: &str, route: &str, status: u16, took: Duration) {
        let method = label("method", method);
        let route = label("route", route);
        self.requests.get_or_create(&[method.clone(), route.clone(), label("status", status)]).inc();
        self.request_seconds.get_or_create(&[method, route]).observe(took.as_secs_f64());
    }

    pub fn count_commit(&self, took: Duration) {
        self.commit_seconds.observe(took.as_secs_f64());
    }

    pub fn count_webhook(&self, destination: &str, result: &str) {
        self.webhook_attempts.get_or_create(&[label("destination", destination), label("result", result)]).inc();
    }

    pub fn count_firing(&self, result: &str) {
        self.firings.get_or_create(&[label("result", result)]).inc();
    }

    pub fn subscriber(&self) -> Subscriber {
        self.subscribers.inc();
        Subscriber(self.subscribers.clone())
    }

    pub(super) fn count_takeover(&self) {
        self.takeovers.inc();
    }

    pub(super) fn count(&self, finished: &Finished<'_>) {
        let error = finished.error.as_deref();
        let result = label("result", error.unwrap_or("ok"));
        // Another node's clock may have timed the beginning.
        let seconds = finished.ended.0.saturating_sub(finished.began.0).max(0) as f64 / 1000.0;
        match finished.work {
            Work::Agent(_) if finished.within.is_some() => {}
            Work::Agent(ref agent) => {
                let (status, code) = match error {
                    None => (ExecutionStatus::Completed, ""),
                    Some(CANCELLED) => (ExecutionStatus::Cancelled, ""),
                    Some(code) => (ExecutionStatus::Failed, code),
                };
                let labels = [label("agent", &agent.name), label("status", status.as_str()), label("code", code)];
                self.executions.get_or_create(&labels).inc();
            }
            Work::Model(call) => {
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
                self.model_seconds.get_or_create(&[model]).observe(seconds);
            }
            Work::Tool { name, ran, .. } => {
                let tool = label("tool", if self.has_room_for(name) { name } else { "(other)" });
                self.tool_calls.get_or_create(&[tool.clone(), result]).inc();
                if ran {
                    self.tool_seconds.get_or_create(&[tool]).observe(seconds);
                }
            }
        }
    }

    fn has_room_for(&self, tool: &str) -> bool {
        let mut names = self.tool_names.lock();
        names.contains(tool) || (names.len() < MAX_TOOL_NAMES && names.insert(tool.into()))
    }

    /// Blocking. In the OpenMetrics text format.
    pub fn render(&self, Gauges { threads_running, unfinished, webhooks }: Gauges) -> Result<String, std::fmt::Error> {
        let mut now = Registry::default();
        now.register(
            "holdfast_threads_running",
            "Threads that this node runs",
            ConstGauge::new(threads_running as i64),
        );
        now.register("holdfast_database_up", "Whether it answered", ConstGauge::new(i64::from(unfinished.is_some())));
        let by_status = By::<1, Gauge>::default();
        for (status, count) in unfinished.into_iter().flatten() {
            by_status.get_or_create(&[label("status", status.as_str())]).set(count);
        }
        now.register("holdfast_executions_unfinished", "In the database, so the same on every node", by_status);
        let undelivered = By::<2, Gauge>::default();
        for Webhook { name, pending, failed, .. } in webhooks {
            for (status, count) in [("pending", pending), ("failed", failed)] {
                undelivered.get_or_create(&[label("destination", &name), label("status", status)]).set(count);
            }
        }
        now.register("holdfast_webhooks_undelivered", "In the database, so the same on every node", undelivered);
        if let Some(bytes) = resident_bytes() {
            now.register(
                "process_resident_memory_bytes",
                "Of the server, without its commands",
                ConstGauge::new(bytes),
            );
        }
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)?;
        encode(&mut text, &now)?;
        Ok(text)
    }
}

fn label(name: &'static str, value: impl ToString) -> (&'static str, String) {
    (name, value.to_string())
}

/// On Linux.
fn resident_bytes() -> Option<i64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: i64 = status.split_once("\nVmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}
