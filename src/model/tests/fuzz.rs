//! Property tests that damage the streams of all three wire formats, and split them into chunks at any byte.

use std::collections::HashSet;

use fastrand::Rng;
use proptest::prelude::*;

use super::*;
use crate::fuzz::{check_property, mutated_bytes, mutated_texts, mutated_values, seeded_rngs};

/// Returns a complete reply from each of [`PROVIDERS`], with reasoning, text and two tool calls.
fn streams() -> [Vec<Value>; 3] {
    let piece = |index: u8, id: Option<&str>, name: Option<&str>, arguments: &str| {
        chat_delta(
            json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}),
        )
    };
    let start =
        |index: u8, block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let change = |index: u8, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let item = |stage: &str, index: u8, item: &Value| json!({"type": format!("response.output_item.{stage}"), "output_index": index, "item": item});
    let more = |what: &str, id: &str, delta: &str| json!({"type": format!("response.{what}.delta"), "item_id": id, "delta": delta});
    let reasoning =
        json!({"type": "reasoning", "id": "rs", "summary": [{"text": "Hm"}], "encrypted_content": "SEALED"});
    let message = json!({"type": "message", "id": "msg", "phase": "commentary", "content": [{"text": "Voilà 😀"}]});
    let function = |id: &str, arguments: &str| json!({"type": "function_call", "id": id, "call_id": id, "name": "ls", "arguments": arguments});
    let usage = json!({"input_tokens": 9, "output_tokens": 4, "cache_read_input_tokens": 3});
    let chat = vec![
        chat_delta(json!({"role": "assistant", "reasoning": "Hm", "extra_content": {"signature": "SIG"}})),
        chat_delta(
            json!({"reasoning_details": [{"type": "reasoning.text", "text": "Hm"}, {"type": "reasoning.text"}]}),
        ),
        chat_delta(json!({"content": [{"type": "thinking", "thinking": [{"text": "Hm"}], "signature": "SIG"}]})),
        chat_delta(json!({"content": "<think>Hm</thi"})),
        chat_delta(json!({"content": "nk>Voilà "})),
        chat_delta(json!({"content": "😀"})),
        piece(0, Some("a"), Some("ls"), "{\"x\""),
        piece(0, None, None, ":[\"é\"]}"),
        piece(1, Some("b"), Some("ls"), "{}"),
        chat_finish("tool_calls"),
        json!({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 4}}),
    ];
    let anthropic = vec![
        json!({"type": "message_start", "message": {"usage": usage}}),
        start(0, json!({"type": "thinking", "thinking": "Hm", "signature": ""})),
        change(0, json!({"type": "signature_delta", "signature": "SIG"})),
        start(1, json!({"type": "text", "text": "Voilà "})),
        change(1, json!({"type": "text_delta", "text": "😀"})),
        start(2, json!({"type": "tool_use", "id": "a", "name": "ls", "input": {}})),
        change(2, json!({"type": "input_json_delta", "partial_json": "{\"x\""})),
        change(2, json!({"type": "input_json_delta", "partial_json": ":[\"é\"]}"})),
        start(3, json!({"type": "tool_use", "id": "b", "name": "ls", "input": {}})),
        json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage}),
        json!({"type": "message_stop"}),
    ];
    let responses = vec![
        item("added", 0, &reasoning),
        more("reasoning_summary_text", "rs", "Hm"),
        item("done", 0, &reasoning),
        item("added", 1, &message),
        more("output_text", "msg", "Voilà 😀"),
        item("done", 1, &message),
        item("added", 2, &function("a", "")),
        more("function_call_arguments", "a", "{\"x\""),
        item("done", 2, &function("a", "{\"x\":[\"é\"]}")),
        item("done", 3, &function("b", "{}")),
        json!({"type": "response.completed", "response": {"status": "completed", "usage": usage, "output": []}}),
    ];
    [chat, anthropic, responses]
}

/// A model of each provider, and a server that sends the chunks that a test gives it.
struct ChunkedReplyHarness {
    runtime: tokio::runtime::Runtime,
    models: [ModelChain; 3],
    /// The chunks of the next response's body. The client never joins two chunks.
    pieces: Arc<Mutex<Vec<Bytes>>>,
    request: Arc<Mutex<Bytes>>,
}

impl ChunkedReplyHarness {
    fn new() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let pieces = Arc::<Mutex<Vec<Bytes>>>::default();
        let request = Arc::<Mutex<Bytes>>::default();
        let server_pieces = Arc::clone(&pieces);
        let last_request = Arc::clone(&request);
        let answer = move |body: Bytes| async move {
            *last_request.lock().unwrap() = body;
            let pieces = std::mem::take(&mut *server_pieces.lock().unwrap());
            Body::from_stream(stream::iter(pieces).map(Ok::<_, std::io::Error>))
        };
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = QueuedResponseServer {
            url: format!("http://{}/v1", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| stream.set_nodelay(true).unwrap());
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self { runtime, models: PROVIDERS.map(|provider| model(&server.config(provider))), pieces, request }
    }

    fn ask(&self, provider: usize, turns: &[Arc<ConversationTurn>], pieces: Vec<Bytes>) -> (ModelAttempt, Vec<String>) {
        *self.pieces.lock().unwrap() = pieces;
        self.runtime.block_on(attempt_with_deltas(&self.models[provider], turns, RetryProgress::default()))
    }

    fn reply(&self, provider: usize, pieces: Vec<Bytes>) -> Option<AssistantReply> {
        self.ask(provider, &[user("hi")], pieces).0.outcome.ok().map(|answer| answer.reply)
    }

    /// Checks that the outcome keeps the guarantees of the `model` module for any body, and does not depend on how the
    /// body is split.
    fn check(&self, provider: usize, body: &[u8], rng: &mut Rng) -> Option<()> {
        let (whole, whole_deltas) = self.ask(provider, &[user("hi")], vec![body.to_vec().into()]);
        let (chunked, chunked_deltas) = self.ask(provider, &[user("hi")], split_randomly(body, rng));
        assert_eq!(
            comparable_outcome(&whole, &whole_deltas),
            comparable_outcome(&chunked, &chunked_deltas),
            "{:?}",
            String::from_utf8_lossy(body)
        );
        let check_failure = |ModelFailure { message, .. }| {
            assert!(message.chars().count() < 2100 && !message.contains(KEY) && !message.contains(char::is_control));
        };
        let reply = whole.outcome.map_err(check_failure).ok()?.reply;

        let mut ids = HashSet::new();
        for ToolCall { id, args, malformed, .. } in reply.calls() {
            let is_plain = id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            assert!(is_plain && (1..=40).contains(&id.len()) && ids.insert(id), "{id:?}");
            assert!(malformed.is_none() || args.is_empty());
        }
        // Nest the reply as deeply as the journal does.
        let stored = serde_json::to_string(&[[&reply]]).unwrap();
        assert_eq!(serde_json::from_str::<[[AssistantReply; 1]; 1]>(&stored).unwrap()[0][0], reply);
        let turns = [user("hi"), Arc::new(ConversationTurn::Assistant(reply)), user("and?")];
        self.ask(rng.usize(..PROVIDERS.len()), &turns, Vec::new());
        serde_json::from_slice::<Value>(&self.request.lock().unwrap()).expect("the next request is JSON");
        Some(())
    }
}

/// Returns the outcome without the values that differ on every run: the durations, and the ids that replace invalid
/// ids.
fn comparable_outcome(attempt: &ModelAttempt, deltas: &[String]) -> impl PartialEq + std::fmt::Debug {
    let outcome = attempt.outcome.as_ref().map_err(|failure| (failure.retryable, failure.cause)).map(|answer| {
        let mut parts = answer.reply.parts.clone();
        for part in &mut parts {
            if let ReplyPart::Call(call) = part {
                call.id.truncate("call_".len());
            }
        }
        (parts, answer.warnings.clone())
    });
    (outcome, attempt.call.usage, deltas.to_vec())
}

fn split_randomly(mut body: &[u8], rng: &mut Rng) -> Vec<Bytes> {
    let mut pieces = Vec::new();
    while !body.is_empty() {
        // The first chunks are tiny, because the first bytes decide whether the body is read as a stream.
        let longest = if pieces.len() < 8 { 4 } else { [2, 20, 400][rng.usize(..3)] };
        let (piece, rest) = body.split_at(rng.usize(1..=longest).min(body.len()));
        pieces.push(piece.to_vec().into());
        body = rest;
    }
    pieces
}

#[test]
fn damaged_bytes_give_a_sound_reply_or_a_failure() {
    let harness = ChunkedReplyHarness::new();
    let streams = streams();
    let bodies = (0..streams.len())
        .prop_flat_map(move |index| (Just(index), mutated_bytes(vec![sse_frames(&streams[index]).into()])));
    check_property((bodies, seeded_rngs()), |((provider, body), mut rng)| harness.check(provider, &body, &mut rng));
}

#[test]
fn events_of_any_shape_and_order_give_a_sound_reply_or_a_failure() {
    let harness = ChunkedReplyHarness::new();
    let mut streams = streams().map(|events| vec![json!(events)]);
    let failure = json!([{"type": "error", "error": {"code": 429, "message": format!("Slow down, {KEY}.")}}]);
    let call = json!({"id": "a", "function": {"name": "ls", "arguments": {"x": 1}}});
    let documents = [
        json!({"choices": [{"message": {"content": "Hi", "tool_calls": [call]}, "finish_reason": "stop"}]}),
        json!({"type": "message", "stop_reason": "tool_use", "content": [{"type": "tool_use", "name": "ls", "input": {"x": 1}}]}),
        json!({"object": "response", "status": "completed", "output": [{"type": "reasoning", "content": [{"text": "Hm"}]}]}),
    ];
    streams.iter_mut().zip(documents).for_each(|(examples, document)| examples.extend([document, failure.clone()]));
    let answers = (0..streams.len()).prop_flat_map(move |index| (Just(index), mutated_values(streams[index].clone())));
    check_property((answers, seeded_rngs()), |((provider, answer), mut rng)| {
        let body = answer.as_array().map_or_else(|| answer.to_string(), |events| sse_frames(events));
        harness.check(provider, body.as_bytes(), &mut rng)
    });
}

#[test]
fn every_framing_gives_the_reply_and_no_beginning_of_it_gives_a_part() {
    let harness = ChunkedReplyHarness::new();
    let streams = streams();
    let expected =
        [0, 1, 2].map(|provider| harness.reply(provider, vec![sse_frames(&streams[provider]).into()]).unwrap());
    for reply in &expected {
        let args: Vec<_> = reply.calls().map(|call| json!(call.args)).collect();
        assert_eq!((reply.text().as_str(), args), ("Voilà 😀", vec![json!({"x": ["é"]}), json!({})]));
    }
    check_property((0..streams.len(), seeded_rngs()), |(provider, mut rng)| {
        let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
        let mut body = [pick(&["", "\u{feff}"]), pick(&["", "\n", "\n\n\n\n"])].concat();
        for event in &streams[provider] {
            let before = pick(&["", ": comment\n", ":\n\n", "event: any\n", "id: 1\n", "event: ping\ndata: {}\n\n"]);
            let data = event.to_string().replacen(',', pick(&[",", ",\ndata:"]), 1);
            body += &format!("{before}data:{}{data}\n\n", pick(&["", " "]));
        }
        let body = body.replace('\n', pick(&["\n", "\r\n", "\r"]));
        assert_eq!(
            harness.reply(provider, split_randomly(body.as_bytes(), &mut rng)).as_ref(),
            Some(&expected[provider]),
            "{body:?}"
        );
        let beginning = &body.as_bytes()[..rng.usize(..body.len())];
        assert!(
            harness
                .reply(provider, split_randomly(beginning, &mut rng))
                .is_none_or(|reply| reply == expected[provider])
        );
        Some(())
    });
}

#[test]
fn arguments_that_are_valid_json_are_never_changed_and_no_beginning_of_them_is_taken() {
    let examples = [r#"{"a": ["x,]", "```<|end|>\n"], "b": {"é": null}}"#, "```json\n{\"a\": \"b\nc\",}\n```<|call|>"];
    check_property((mutated_texts(&examples), seeded_rngs()), |(text, mut rng)| {
        let read = |text: &str| {
            let mut on_delta = |_: ReplyDelta<'_>| {};
            let mut draft = reply_draft::ReplyDraft::new(&mut on_delta);
            let part = draft.open_part(reply_draft::ReplyPartKind::Call).ok()?;
            draft.set_call_identity(part, "a", text).and_then(|()| draft.append(part, text)).ok()?;
            draft.finish_reason = Some(reply_draft::FinishReason::Complete);
            draft.finish(&[], None).ok()?.reply.calls().next().filter(|call| call.malformed.is_none()).cloned()
        };
        let args = read(&text)?.args;
        if let Ok(Value::Object(strict)) = serde_json::from_str(&text) {
            assert_eq!(args, strict);
            let text = text.trim();
            assert_eq!(read(&text[..text.floor_char_boundary(rng.usize(1..text.len()))]), None);
        }
        Some(())
    });
}

#[test]
fn lenient_json_differs_from_strict_only_by_lone_surrogates() {
    check_property(
        mutated_texts(&[r#"{"a": ["\ud83d\ude00 \\ud83d", 1.5, null]}"#, r#""\ud83d \ude00\u00e9\n""#]),
        |text| {
            let lenient: Value = json::parse(&text).ok()?;
            let has_surrogates = text.to_lowercase().contains("\\ud");
            assert!(serde_json::from_str::<Value>(&text).map_or(has_surrogates, |strict| strict == lenient));
            Some(())
        },
    );
    let unit = prop_oneof![0xd800..=0xdfff_u16, any::<u16>(), Just(u16::from(b'\\')), Just(u16::from(b'u'))];
    check_property(prop::collection::vec(unit, 0..12), |units| {
        let escape = |&unit: &u16| match u8::try_from(unit) {
            Ok(b'\\') => "\\\\".to_owned(),
            Ok(b'u') => "ud800".to_owned(),
            _ => format!("\\u{unit:04x}"),
        };
        let text = format!("\"{}\"", units.iter().map(escape).collect::<String>());
        assert_eq!(json::parse::<String>(&text).unwrap(), String::from_utf16_lossy(&units).replace('u', "ud800"));
        Some(())
    });
}
