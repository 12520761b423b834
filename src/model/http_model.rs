//! Makes one request to a model's server and reads the reply, in any wire format.
//!
//! Every read has a deadline and a limit on its size.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use reqwest::Response;
use sse_stream::SseByteStream;
use tokio::time::timeout;

use super::codecs::codec_for;
use super::deadline::{ReplyDeadline, TRAILING_DATA_TIMEOUT};
use super::endpoint::{ModelEndpoint, is_unauthorized};
use super::error::{AttemptError, AttemptErrorKind};
use super::json;
use super::reply_draft::ReplyDraft;
use super::request::ModelAttemptRequest;
use super::request_body::SharedRequestHead;
use super::request_fields::ProviderFields;
use super::response_text::decode_utf8;
use super::target::TargetModel;
use super::wire::{ReplyDecodeStatus, WireCodec};
use crate::agent::{BadSetting, KnownProvider, ModelConfig};
use crate::core::protocol::Usage;
use crate::extension::Scope;
use crate::net::{EnvLookup, requested_retry_delay, root_cause};

/// The largest single event, and the largest body that is not a stream.
const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_CHARS_BEFORE_ADVICE: usize = 1000;
/// How long to wait for a response to close after its last event, so that the connection can be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);
/// In a request with fewer words than this, a low count of tokens does not show that the server dropped input.
const MIN_WORDS_TO_DETECT_DROPPED_INPUT: u64 = 1000;
/// The ways in which an event stream can begin: with a comment, or with the first three bytes of a field's name.
const EVENT_STREAM_STARTS: [&str; 5] = [":", "dat", "eve", "id:", "ret"];

static NEXT_TARGET_ID: AtomicU64 = AtomicU64::new(0);

/// The part of a response's body that has not been read yet.
type ResponseTextStream = BoxStream<'static, reqwest::Result<String>>;

/// A model that is reached over HTTP.
pub struct HttpModel {
    codec: &'static dyn WireCodec,
    endpoint: ModelEndpoint,
    target: TargetModel,
    shared_head: SharedRequestHead,
}

impl HttpModel {
    pub fn new(row: &KnownProvider, config: &ModelConfig, env: EnvLookup<'_>) -> Result<Self, BadSetting> {
        // Settings that were built in code do not yet have the defaults from the table of models.
        let config = &config.clone().with_family_defaults();
        let format = config.wire_format().unwrap_or(row.wire_format);
        let codec = codec_for(format);
        let reserved_fields = [codec.layout().conversation_field, "model", "stream", "tools", "system", "instructions"];
        if let Some(key) = reserved_fields.into_iter().find(|key| config.extra_body.contains_key(*key)) {
            return Err(BadSetting::new(format!("extra_body.{key}"), "Holdfast writes this field itself; remove it"));
        }
        let endpoint = ModelEndpoint::new(row, format, config, env)?;
        let endpoint_url = &endpoint.endpoint_url;
        let host = endpoint_url.url.host_str().unwrap_or_default().to_owned();
        let identity = format!("{}\n{}", without_query(endpoint_url.url.as_str()), config.name);
        let maker = blake3::hash(identity.as_bytes()).to_hex()[..16].to_owned();
        // An image that a server refuses would fail every later request in its thread, so an unknown server is sent no
        // images.
        let vision = config.vision.unwrap_or(endpoint_url.is_hosted && row.vision);
        let fields = ProviderFields { row, format, config, endpoint_url, key: endpoint.authentication.fixed_key() };
        let config = ModelConfig { extra_body: fields.merged_with_extra_body(), fallback: None, ..config.clone() };
        let target = TargetModel { id: NEXT_TARGET_ID.fetch_add(1, Relaxed), config, host, maker, vision };
        Ok(Self { codec, endpoint, target, shared_head: SharedRequestHead::default() })
    }

    pub fn host(&self) -> &str {
        &self.target.host
    }

    pub fn sees_images(&self) -> bool {
        self.target.vision
    }

    /// Returns the value of [`Reply::maker`](crate::core::protocol::Reply::maker) for this model's replies.
    pub fn maker(&self) -> &str {
        &self.target.maker
    }

    pub fn secrets(&self, scope: &Scope) -> Vec<String> {
        self.endpoint.secrets(scope)
    }

    /// Sends the request, and writes the reply into `draft` as it arrives.
    pub async fn write_reply(
        &self,
        request: ModelAttemptRequest<'_>,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<(), AttemptError> {
        let body = request.cache.build_body(self.codec, &self.target, &self.shared_head, request.content());
        draft.prefix = Some(body.prefix);
        let mut deadline = ReplyDeadline::new(&self.target.config);
        let response = deadline.run(self.endpoint.post(body.json.into(), request.scope)).await??;
        if !response.status().is_success() {
            return Err(self.error_with_advice(response, request.scope).await);
        }

        // The first bytes decide how the body is read, because some servers label a stream as a document, and others
        // label a document as a stream.
        let mut rest = text_stream(response);
        let mut text = String::new();
        deadline.run(read_at_least(3, &mut rest, &mut text)).await??;
        if EVENT_STREAM_STARTS.iter().any(|start| text.starts_with(start)) {
            self.read_events(text, rest, &mut deadline, draft).await?;
        } else {
            deadline.run(read_at_least(usize::MAX, &mut rest, &mut text)).await??;
            self.read_document(text.trim(), draft)?;
        }
        draft.warnings.extend(dropped_input_warning(draft.usage, body.word_count));
        Ok(())
    }

    /// Reads an error response. If the server wants a key and none was sent, the error says how to send a key.
    async fn error_with_advice(&self, response: Response, scope: &Scope) -> AttemptError {
        let wants_key = is_unauthorized(&response);
        let error = read_error_response(response).await;
        let names = self.target.config.secret_names();
        // A 403 may also be about the content of the request, or may pass.
        let is_about_key = error.kind == AttemptErrorKind::Permanent && error.refused_part.is_none();
        let of_user = (is_about_key && !names.is_empty()).then(|| {
            format!("the request had your secret {}; PUT /api/v1/secrets/NAME replaces one", names.join(" and "))
        });
        match of_user.as_deref().or(self.endpoint.authentication.advice()) {
            Some(advice) if wants_key => {
                let error = error.without(&scope.user_secrets).await;
                // The advice must fit within the limit on a message, however long the server's page is.
                let message: String =
                    error.public_message(&self.secrets(scope)).chars().take(MAX_CHARS_BEFORE_ADVICE).collect();
                AttemptError::permanent(format!("{message} ({advice})"))
            }
            _ => error,
        }
    }

    /// Reads a stream of server-sent events, of which `start` has already been read.
    async fn read_events(
        &self,
        start: String,
        rest: ResponseTextStream,
        deadline: &mut ReplyDeadline<'_>,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<(), AttemptError> {
        let unparsed_bytes = AtomicUsize::new(0);
        let chunks = stream::iter([Ok(start)])
            .chain(rest.map_err(std::io::Error::other))
            // Some servers leave out the blank line after their last event.
            .chain(stream::iter([Ok("\n\n".to_owned())]))
            .map(|chunk| match chunk {
                Ok(chunk) if unparsed_bytes.fetch_add(chunk.len(), Relaxed) > MAX_EVENT_BYTES => {
                    Err(std::io::ErrorKind::FileTooLarge.into())
                }
                chunk => chunk.map(Bytes::from),
            });
        let mut events = pin!(SseByteStream::new(chunks));
        let mut decoder = self.codec.decoder();

        loop {
            let event = match deadline.run(events.next()).await {
                Ok(Some(Ok(event))) => event,
                Ok(None) => return Ok(()),
                // If the connection is lost after the reply has ended, only the usage is missing.
                _ if draft.finish_reason.is_some() => return Ok(()),
                Ok(Some(Err(_))) if unparsed_bytes.load(Relaxed) > MAX_EVENT_BYTES => return Err(oversized_error()),
                Ok(Some(Err(error))) => return Err(broken_stream_error(&error)),
                Err(timed_out) => return Err(timed_out),
            };
            unparsed_bytes.store(0, Relaxed);
            let data = event.data.as_deref().unwrap_or_default().trim();
            let status = match event.event.as_deref() {
                Some("error") => {
                    return Err(AttemptError::from_event(&json::parse(data).unwrap_or_else(|_| data.into())));
                }
                Some("ping" | "keepalive") => ReplyDecodeStatus::NeedsMore,
                _ if data.is_empty() => ReplyDecodeStatus::NeedsMore,
                _ if data == "[DONE]" => decoder.read_done_marker(draft),
                _ => decoder.read(data, draft)?,
            };
            if status == ReplyDecodeStatus::Done {
                let _ = timeout(DRAIN_TIMEOUT, async { while events.next().await.is_some() {} }).await;
                return Ok(());
            }
            deadline.extend_on_progress(draft);
        }
    }

    /// Reads a body that is not an event stream. Either the server ignored `stream`, or it is not a model server.
    fn read_document(&self, body: &str, draft: &mut ReplyDraft<'_>) -> Result<(), AttemptError> {
        if body.is_empty() {
            return Err(AttemptError::transient("the server's answer was empty"));
        }
        if body.starts_with('{') {
            self.codec.decoder().read(body, draft)?;
        }
        match draft.finish_reason {
            Some(_) => Ok(()),
            None => Err(AttemptError::permanent(format!(
                "the answer is not a model's reply; check base_url. It was: {body}"
            ))),
        }
    }
}

/// Returns a warning if the server counted far fewer prompt tokens than the request had words.
fn dropped_input_warning(usage: Usage, words: u64) -> Option<String> {
    let counted = usage.input_tokens;
    // Each word is at least one token. Cached tokens are added in case the server left them out of its count.
    let is_too_low =
        counted > 0 && words >= MIN_WORDS_TO_DETECT_DROPPED_INPUT && counted + usage.cached_tokens < words / 2;
    is_too_low.then(|| {
        format!(
            "The model's server counted {counted} prompt tokens for {words} words, so it probably dropped input. \
             Raise its context size, or set model.context_window to it."
        )
    })
}

fn text_stream(response: Response) -> ResponseTextStream {
    decode_utf8(response.bytes_stream()).boxed()
}

/// Appends to `text` until it has `min_bytes` or the response ends. White space at the start is skipped.
async fn read_at_least(min_bytes: usize, rest: &mut ResponseTextStream, text: &mut String) -> Result<(), AttemptError> {
    while text.len() < min_bytes
        && let Some(chunk) = rest.try_next().await.map_err(|error| broken_stream_error(&error))?
    {
        text.push_str(if text.is_empty() { chunk.trim_ascii_start() } else { &chunk });
        if text.len() > MAX_EVENT_BYTES {
            return Err(oversized_error());
        }
    }
    Ok(())
}

/// Turns a response whose status is not a success into an error.
async fn read_error_response(response: Response) -> AttemptError {
    let status = response.status();
    let headers = response.headers().clone();
    if status.is_redirection() {
        let location = headers.get("location").and_then(|value| value.to_str().ok());
        let destination = location.map_or("another address", without_query);
        return AttemptError::permanent(format!(
            "HTTP {status}: redirects are not followed; if {destination} is right, put it in base_url"
        ));
    }
    // The status is reported even if the body never arrives.
    let mut body = String::new();
    let _ = timeout(TRAILING_DATA_TIMEOUT, read_at_least(MAX_ERROR_BYTES, &mut text_stream(response), &mut body)).await;
    let mut error = AttemptError::from_status(status.as_u16(), &body);
    match (error.kind, headers.get("x-should-retry").map(|value| value.as_bytes())) {
        (AttemptErrorKind::Transient, Some(b"false")) => error.kind = AttemptErrorKind::Permanent,
        (AttemptErrorKind::Permanent, Some(b"true")) => error.kind = AttemptErrorKind::Transient,
        _ => {}
    }
    if error.kind == AttemptErrorKind::Transient {
        error.retry_after = requested_retry_delay(&headers, SystemTime::now()).or(error.retry_after);
    }
    error
}

fn without_query(url: &str) -> &str {
    url.split_once('?').map_or(url, |(before_query, _)| before_query)
}

fn broken_stream_error(error: &dyn std::error::Error) -> AttemptError {
    AttemptError::transient(format!("the reply broke off: {}", root_cause(error)))
}

fn oversized_error() -> AttemptError {
    AttemptError::permanent(format!("the server sent more than {} MiB in one piece", MAX_EVENT_BYTES >> 20))
}
