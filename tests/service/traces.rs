//! OpenTelemetry traces. A server that has exited has sent all that it will.

use std::net::TcpListener;

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, Span};

use crate::support::*;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";

fn spans_of(batch: ResourceSpans) -> impl Iterator<Item = Span> {
    batch.scope_spans.into_iter().flat_map(|scope| scope.spans)
}

fn spans(collector: &TraceCollector) -> Vec<Span> {
    collector.take().into_iter().flat_map(|(_, batch)| spans_of(batch)).collect()
}

fn object(attributes: &[KeyValue]) -> Value {
    let value = |attribute: &KeyValue| match attribute.value.clone().and_then(|it| it.value) {
        Some(Any::StringValue(text)) => json!(text),
        Some(Any::IntValue(number)) => json!(number),
        Some(Any::BoolValue(flag)) => json!(flag),
        other => panic!("unexpected {other:?}"),
    };
    attributes.iter().map(|attribute| (attribute.key.clone(), value(attribute))).collect()
}

/// Returns the names of the spans below `parent`, indented, in the order in which they were sent.
fn outline(spans: &[Span], parent: &[u8]) -> Vec<String> {
    let lines = |span: &Span| {
        let below = outline(spans, &span.span_id).into_iter().map(|line| format!("  {line}"));
        [span.name.clone()].into_iter().chain(below).collect::<Vec<_>>()
    };
    spans.iter().filter(|span| span.parent_span_id == parent).flat_map(lines).collect()
}

#[test]
fn an_execution_is_one_trace_through_a_subagent_a_pause_and_a_restart() {
    let collector = TraceCollector::new();
    let mut site = Site::new();
    let task = call("task", json!({"description": "SECRET task", "subagent_type": "general-purpose"}));
    site.env(ENDPOINT, &collector.url).script(json!([
        {"when": "SECRET input", "replies": [task, call("SECRET_tool", json!({})), say("SECRET output")]},
        {"when": "SECRET task", "replies": [write_file("SECRET", "SECRET content"), say("SECRET report")]},
    ]));
    let server = site.start();
    let paused = server.run("SECRET input");
    server.terminate();
    let server = site.start();
    assert_eq!(server.resume(&paused, &[approve()]).json()["status"], "completed");
    server.terminate();

    let spans = spans(&collector);
    let expected = [
        "invoke_agent tester",
        "  chat script.json",
        "  execute_tool task",
        "    invoke_agent general-purpose",
        "      chat script.json",
        "      execute_tool write_file",
        "      chat script.json",
        "  chat script.json",
        "  execute_tool (unknown)",
        "  chat script.json",
    ];
    assert_eq!((outline(&spans, &[]), spans.len()), (expected.map(String::from).to_vec(), expected.len()));
    let id = uuid::Uuid::parse_str(text(&paused["id"])).unwrap();
    let root = spans.last().unwrap();
    for span in &spans {
        assert_eq!(span.trace_id, id.as_bytes());
        assert!(
            span.start_time_unix_nano <= span.end_time_unix_nano && span.end_time_unix_nano <= root.end_time_unix_nano
        );
    }
    let events: Vec<_> = root.events.iter().map(|event| &event.name).collect();
    assert_eq!(events, ["holdfast.interrupted", "holdfast.resumed"]);
    assert!(root.start_time_unix_nano <= root.events[0].time_unix_nano);
    assert!(!format!("{spans:?}").contains("SECRET"));
}

#[test]
fn spans_have_the_conventions_attributes_and_of_an_error_only_its_code() {
    let collector = TraceCollector::new();
    let model = Model::new();
    let mut site = Site::new();
    site.env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("{}/v1/traces", collector.url));
    let server = site.env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=red").model(&model).start();
    let execution = server.begin("Go.");
    let request = model.request();
    request.count_tokens(30, 7);
    request.call("read_file", json!({"file_path": "SECRET"}));
    model.request().refuse(400, "SECRET words");
    assert_eq!(server.settle(&execution)["status"], "failed");
    let call_id = results(&server.history(&execution))[0]["tool_call_id"].clone();
    server.terminate();

    let batches = collector.take();
    assert!(!format!("{batches:?}").contains("SECRET"));
    assert_eq!(batches[0].0["x-team"], "red");
    assert_eq!(object(&batches[0].1.resource.as_ref().unwrap().attributes)["service.name"], "holdfast");
    let spans: Vec<_> = batches.into_iter().flat_map(|(_, batch)| spans_of(batch)).collect();
    let [chat, tool, refused, agent] = &spans[..] else { panic!("{spans:?}") };
    let expected = json!({
        "gen_ai.operation.name": "chat", "gen_ai.conversation.id": THREAD,
        "gen_ai.provider.name": "openai", "gen_ai.request.model": "mock",
        "gen_ai.usage.input_tokens": 30, "gen_ai.usage.cache_read.input_tokens": 0, "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_creation.input_tokens": 0,
    });
    assert_eq!((object(&chat.attributes), chat.kind()), (expected, SpanKind::Client));
    let expected = json!({
        "gen_ai.operation.name": "execute_tool", "gen_ai.conversation.id": THREAD,
        "gen_ai.tool.name": "read_file", "gen_ai.tool.call.id": call_id, "error.type": "not_found",
    });
    assert_eq!((object(&tool.attributes), tool.kind()), (expected, SpanKind::Internal));
    let expected = json!({
        "gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": THREAD,
        "gen_ai.agent.name": "tester", "gen_ai.provider.name": "openai", "error.type": "model_error",
    });
    assert_eq!((object(&agent.attributes), agent.kind()), (expected, SpanKind::Internal));
    let failed = |span: &Span| span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error);
    assert_eq!([chat, tool, refused, agent].map(failed), [false, true, true, true]);
}

#[test]
fn a_cancel_is_no_error() {
    let collector = TraceCollector::new();
    let model = Model::new();
    let mut site = Site::new();
    let server = site.env(ENDPOINT, &collector.url).model(&model).start();
    let execution = server.begin("Go.");
    let _unanswered = model.request();
    server.cancel(&execution);
    server.terminate();
    let marks = |span: &Span| ["holdfast.cancelled", "error.type"].map(|key| object(&span.attributes)[key].clone());
    assert_eq!(spans(&collector).iter().map(marks).collect::<Vec<_>>(), vec![[json!(true), Value::Null]; 2]);
}

#[test]
fn a_ratio_keeps_or_drops_whole_traces() {
    let collector = TraceCollector::new();
    let mut site = Site::new();
    site.env(ENDPOINT, &collector.url).env("OTEL_TRACES_SAMPLER", "traceidratio").env("OTEL_TRACES_SAMPLER_ARG", "0.5");
    let server = site.start();
    (0..40).for_each(|_| assert_eq!(server.run("Go.")["status"], "completed"));
    server.terminate();
    // All or none would be one chance in 2^39.
    let spans = spans(&collector);
    assert!((1..80).contains(&spans.len()), "{} spans", spans.len());
    assert_eq!(outline(&spans, &[]), ["invoke_agent tester", "  chat script.json"].repeat(spans.len() / 2));
}

#[test]
fn the_standard_switches_turn_it_off() {
    for (name, value) in [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none")] {
        let collector = TraceCollector::new();
        let mut site = Site::new();
        let server = site.env(ENDPOINT, &collector.url).env(name, value).start();
        assert_eq!(server.run("Go.")["status"], "completed");
        server.terminate();
        assert_eq!(spans(&collector), []);
    }
}

#[test]
fn a_collector_that_never_answers_holds_up_neither_work_nor_the_exit() {
    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut site = Site::new();
    site.env(ENDPOINT, format!("http://{}", deaf.local_addr().unwrap())).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    let server = site.env("OTEL_BSP_MAX_QUEUE_SIZE", "2").env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1").start();
    (0..5).for_each(|_| assert_eq!(server.run("Go.")["status"], "completed"));
    let exit = server.terminate();
    assert_eq!(exit.code, Some(0));
    assert_contains(&exit.stderr, "the collector did not take the last spans");
}

#[test]
fn a_collector_that_refuses_is_logged_once() {
    let collector = TraceCollector::new();
    let mut site = Site::new();
    let server =
        site.env(ENDPOINT, format!("{}/SECRET", collector.url)).env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1").start();
    server.run("Go.");
    let log = server.terminate().stderr;
    assert_eq!((log.matches("cannot export traces").count(), log.contains("SECRET")), (1, false), "{log}");
    assert_contains(&log, "404");
}

#[test]
fn a_setting_that_cannot_work_stops_the_start() {
    let collector = TraceCollector::new();
    let mut site = Site::new();
    let refusal = site.env(ENDPOINT, collector.url.replace("http://", "ann:SECRET@")).refusal();
    assert_eq!(refusal, format!("holdfast: {ENDPOINT}: expected a URL that begins with http:// or https://\n"));
    let refusal = site.env(ENDPOINT, collector.url.replace("//", "//ann:SECRET@")).refusal();
    assert!(refusal.contains("takes no user or password") && !refusal.contains("SECRET"), "{refusal}");
    let refusal = site.env(ENDPOINT, &collector.url).env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc").refusal();
    assert_contains(&refusal, "OTEL_EXPORTER_OTLP_PROTOCOL: expected http/protobuf, not `grpc`");
    site.env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "HTTP/protobuf")
        .env("OTEL_EXPORTER_OTLP_COMPRESSION", "none")
        .start();
}
