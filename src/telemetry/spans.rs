//! Finished work as a span, in the words of OpenTelemetry's GenAI conventions.
//!
//! Ids follow from the execution and a position in its journal. So every node names a parent alike, without having
//! seen its span, and an execution is one trace however often it pauses or moves.

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{Event, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

use super::trail::{CANCELLED, Finished, Work};
use crate::core::protocol::{ExecutionId, ThreadId, Timestamp};

/// The model's server chooses it.
const MAX_CALL_ID_BYTES: usize = 128;

pub(super) fn span(thread: &ThreadId, finished: &Finished<'_>) -> SpanData {
    let Finished { execution, place, within, began, ended, ref error, ref work } = *finished;
    let text = |key: &'static str, value: &str| KeyValue::new(key, value.to_owned());
    let mut attributes = Vec::new();
    let mut events = SpanEvents::default();
    let (operation, subject, span_kind) = match work {
        Work::Agent(agent) => {
            attributes.push(text("gen_ai.agent.name", &agent.name));
            attributes.extend(agent.model.as_deref().map(|label| text("gen_ai.provider.name", split(label).0)));
            events
                .events
                .extend(agent.marks.iter().map(|mark| Event::new(mark.name.clone(), time(mark.at), Vec::new(), 0)));
            ("invoke_agent", agent.name.as_str(), SpanKind::Internal)
        }
        Work::Model(call) => {
            let (provider, model) = split(&call.model);
            let count = |key: &'static str, count: u64| KeyValue::new(key, i64::try_from(count).unwrap_or(i64::MAX));
            attributes.extend([
                text("gen_ai.provider.name", provider),
                text("gen_ai.request.model", model),
                count("gen_ai.usage.input_tokens", call.usage.input_tokens),
                count("gen_ai.usage.cache_read.input_tokens", call.usage.cached_tokens),
                count("gen_ai.usage.cache_creation.input_tokens", call.usage.cache_write_tokens),
                count("gen_ai.usage.output_tokens", call.usage.output_tokens),
            ]);
            ("chat", model, SpanKind::Client)
        }
        Work::Tool { name, call_id, .. } => {
            let call_id = &call_id[..call_id.floor_char_boundary(MAX_CALL_ID_BYTES)];
            attributes.extend([text("gen_ai.tool.name", name), text("gen_ai.tool.call.id", call_id)]);
            ("execute_tool", *name, SpanKind::Internal)
        }
    };
    attributes.extend([text("gen_ai.operation.name", operation), text("gen_ai.conversation.id", thread.as_str())]);
    // A cancel is what someone asked for, and no fault.
    let failed = error.as_deref().filter(|code| *code != CANCELLED);
    attributes.extend(failed.map(|code| text("error.type", code)));
    attributes.extend((error.is_some() && failed.is_none()).then(|| KeyValue::new("holdfast.cancelled", true)));
    let trace = TraceId::from(execution.0.as_u128());
    let id = span_id(execution, place);
    SpanData {
        span_context: SpanContext::new(trace, id, TraceFlags::SAMPLED, false, TraceState::NONE),
        parent_span_id: within.map_or(SpanId::INVALID, |place| span_id(execution, place)),
        parent_span_is_remote: false,
        span_kind,
        name: format!("{operation} {subject}").into(),
        start_time: time(began).min(time(ended)),
        end_time: time(ended),
        attributes,
        dropped_attributes_count: 0,
        events,
        links: SpanLinks::default(),
        status: failed.map_or(Status::Unset, |_| Status::error("")),
        instrumentation_scope: InstrumentationScope::builder("holdfast")
            .with_version(env!("CARGO_PKG_VERSION"))
            .build(),
    }
}

fn span_id(execution: ExecutionId, place: i64) -> SpanId {
    let mut id = [0; 8];
    blake3::Hasher::new().update(execution.0.as_bytes()).update(&place.to_le_bytes()).finalize_xof().fill(&mut id);
    SpanId::from_bytes(id)
}

/// A model's provider, as the conventions name it, and its name.
fn split(label: &str) -> (&str, &str) {
    match label.split_once(':').unwrap_or(("", label)) {
        ("openai-responses", name) => ("openai", name),
        parts => parts,
    }
}

fn time(at: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(at.0.try_into().unwrap_or(0))
}
