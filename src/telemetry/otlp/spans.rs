//! Turns finished work into spans that follow OpenTelemetry's GenAI conventions.
//!
//! Ids are derived from the execution and a position in its journal. So every node computes the same id for a parent
//! without having seen the parent's span, and an execution is one trace however often it pauses or moves.

use opentelemetry::trace::{Event, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

use crate::core::protocol::{ExecutionId, ThreadId};
use crate::telemetry::open_work::{CANCELLED, FinishedTracedWork, TracedWorkKind};

/// A call's id is cut to this length, because the model's server chooses the id.
const MAX_CALL_ID_BYTES: usize = 128;

pub(super) fn to_span(thread: &ThreadId, finished: &FinishedTracedWork<'_>) -> SpanData {
    let FinishedTracedWork { execution, id, parent_id, began, ended, error_code, ref kind } = *finished;
    let text = |key: &'static str, value: &str| KeyValue::new(key, value.to_owned());
    let mut attributes = Vec::new();
    let mut events = SpanEvents::default();
    let (operation, subject, span_kind) = match kind {
        TracedWorkKind::Agent(agent) => {
            attributes.push(text("gen_ai.agent.name", &agent.name));
            attributes
                .extend(agent.model.as_deref().map(|label| text("gen_ai.provider.name", provider_and_model(label).0)));
            for milestone in &agent.milestones {
                events.events.push(Event::new(milestone.name.clone(), milestone.at.into(), Vec::new(), 0));
            }
            ("invoke_agent", agent.name.as_str(), SpanKind::Internal)
        }
        TracedWorkKind::Model(call) => {
            let (provider, model) = provider_and_model(&call.model);
            let count = |key: &'static str, count: u64| KeyValue::new(key, i64::try_from(count).unwrap_or(i64::MAX));
            attributes.extend([
                text("gen_ai.provider.name", provider),
                text("gen_ai.request.model", model),
                count("gen_ai.usage.input_tokens", call.usage.input_tokens),
                count("gen_ai.usage.cache_read.input_tokens", call.usage.cached_tokens),
                count("gen_ai.usage.cache_creation.input_tokens", call.usage.cache_write_tokens),
                count("gen_ai.usage.output_tokens", call.usage.output_tokens),
            ]);
            attributes.extend(call.usage.cost_usd.map(|cost| KeyValue::new("holdfast.cost_usd", cost.dollars())));
            ("chat", model, SpanKind::Client)
        }
        TracedWorkKind::Tool { name, call_id, .. } => {
            let call_id = &call_id[..call_id.floor_char_boundary(MAX_CALL_ID_BYTES)];
            attributes.extend([text("gen_ai.tool.name", name), text("gen_ai.tool.call.id", call_id)]);
            ("execute_tool", *name, SpanKind::Internal)
        }
    };
    attributes.extend([text("gen_ai.operation.name", operation), text("gen_ai.conversation.id", thread.as_str())]);
    let mut status = Status::Unset;
    match error_code {
        None => {}
        // Someone asked for the cancel, so it is not an error.
        Some(CANCELLED) => attributes.push(KeyValue::new("holdfast.cancelled", true)),
        Some(code) => {
            attributes.push(text("error.type", code));
            status = Status::error("");
        }
    }
    let trace_id = TraceId::from(execution.0.as_u128());
    SpanData {
        span_context: SpanContext::new(trace_id, span_id(execution, id), TraceFlags::SAMPLED, false, TraceState::NONE),
        parent_span_id: parent_id.map_or(SpanId::INVALID, |work_id| span_id(execution, work_id)),
        parent_span_is_remote: false,
        span_kind,
        name: format!("{operation} {subject}").into(),
        start_time: began.min(ended).into(),
        end_time: ended.into(),
        attributes,
        dropped_attributes_count: 0,
        events,
        links: SpanLinks::default(),
        status,
        instrumentation_scope: InstrumentationScope::builder("holdfast")
            .with_version(env!("CARGO_PKG_VERSION"))
            .build(),
    }
}

fn span_id(execution: ExecutionId, work_id: i64) -> SpanId {
    let mut id = [0; 8];
    blake3::Hasher::new().update(execution.0.as_bytes()).update(&work_id.to_le_bytes()).finalize_xof().fill(&mut id);
    SpanId::from_bytes(id)
}

/// Splits a `provider:name` label, and returns the provider by the name that the conventions use.
fn provider_and_model(label: &str) -> (&str, &str) {
    match label.split_once(':').unwrap_or(("", label)) {
        ("openai-responses", name) => ("openai", name),
        parts => parts,
    }
}
