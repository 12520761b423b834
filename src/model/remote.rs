//! One exchange with a model's server, whatever its wire format. Every read has a deadline and a bound.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use reqwest::Response;
use sse_stream::SseByteStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::body::LastHead;
use super::draft::Draft;
use super::endpoint::{Endpoint, Env, causes, is_unauthorized};
use super::fault::{Fault, Kind};
use super::request_fields::RequestFields;
use super::utf8::Mender;
use super::wire::{Flow, Target, Wire};
use super::{Request, json, retry, wire_of};
use crate::agent::{BadSetting, ModelConfig, ProviderRow};

/// One event, or a body that is not a stream.
pub const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
const MAX_CHARS_BEFORE_ADVICE: usize = 1000;
/// For what follows a verdict: the usage after a reply's end, or the body of an error.
const TAIL_TIMEOUT: Duration = Duration::from_secs(5);
/// For the response to close after its last event, which lets the connection be used again.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);
/// Keeps deadlines within the clock's range.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
/// Below this many words, a low count of tokens proves nothing.
const MIN_WORDS_TO_JUDGE: u64 = 1000;

static TARGETS: AtomicU64 = AtomicU64::new(0);

pub struct Remote {
    wire: &'static dyn Wire,
    endpoint: Endpoint,
    target: Target,
    last_head: LastHead,
}

impl Remote {
    pub fn new(row: &ProviderRow, config: &ModelConfig, env: Env<'_>) -> Result<Self, BadSetting> {
        // Settings that were made in code have not been through the table of models.
        let config = &config.clone().with_table_values();
        let format = config.wire_format().unwrap_or(row.wire_format);
        let wire = wire_of(format);
        let ours = [wire.api().list, "model", "stream", "tools", "system", "instructions"];
        if let Some(key) = ours.into_iter().find(|key| config.extra_body.contains_key(*key)) {
            return Err(BadSetting::new(format!("extra_body.{key}"), "Holdfast writes this field itself; remove it"));
        }
        let endpoint = Endpoint::new(row, format, config, env)?;
        let address = &endpoint.address;
        let host = address.url.host_str().unwrap_or_default().to_owned();
        let identity = format!("{}\n{}", address.url.as_str().split('?').next().unwrap_or_default(), config.name);
        let maker = blake3::hash(identity.as_bytes()).to_hex()[..16].to_owned();
        // An image that a server refuses would fail every later request of its thread, so an unknown one gets none.
        let vision = config.vision.unwrap_or(address.hosted && row.vision);
        let fields = RequestFields { row, format, config, address, key: endpoint.authentication.fixed_key() };
        let config = ModelConfig { extra_body: fields.under_extra_body(), fallback: None, ..config.clone() };
        let target = Target { id: TARGETS.fetch_add(1, Relaxed), config, host, maker, vision };
        Ok(Self { wire, endpoint, target, last_head: LastHead::default() })
    }

    pub fn sees_images(&self) -> bool {
        self.target.vision
    }

    pub fn maker(&self) -> &str {
        &self.target.maker
    }

    pub fn secrets(&self) -> Vec<String> {
        self.endpoint.secrets()
    }

    pub async fn ask(&self, request: Request<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let body = request.cache.body(self.wire, &self.target, &self.last_head, request);
        draft.prefix = Some(body.prefix);
        let mut deadline = Deadline::new(&self.target.config);
        let mut response = deadline.within(self.endpoint.post(body.json.into())).await??;
        if !response.status().is_success() {
            return Err(self.refusal_with_advice(response).await);
        }
        let mut head = Vec::new();
        deadline.within(read_on(&mut response, &mut head, |head| content(head).len() >= 3)).await??;
        if is_event_stream(&head) {
            self.read_events(head, response, &mut deadline, draft).await?;
        } else {
            deadline.within(read_on(&mut response, &mut head, |_| false)).await??;
            self.read_document(&head, draft)?;
        }

        // Each word is at least one token. Cached tokens are added in case the server left them out of its count.
        let counted = draft.usage.input_tokens;
        if counted > 0 && body.words >= MIN_WORDS_TO_JUDGE && counted + draft.usage.cached_tokens < body.words / 2 {
            draft.warnings.push(format!(
                "The model's server counted {counted} prompt tokens for {} words, so it probably dropped input. \
                 Raise its context size, or set model.context_window to it.",
                body.words
            ));
        }
        Ok(())
    }

    /// Where a server asks for a key and none was sent, the fault says how to send one.
    async fn refusal_with_advice(&self, response: Response) -> Fault {
        let wants_key = is_unauthorized(&response);
        let fault = refusal(response).await;
        match self.endpoint.authentication.advice().filter(|_| wants_key) {
            Some(advice) => {
                // The advice must fit within the limit on a message, however long the server's page is.
                let words: String =
                    fault.public_message(&self.secrets()).chars().take(MAX_CHARS_BEFORE_ADVICE).collect();
                Fault::lasting(format!("{words} ({advice})"))
            }
            None => fault,
        }
    }

    async fn read_events(
        &self,
        head: Vec<u8>,
        response: Response,
        deadline: &mut Deadline<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<(), Fault> {
        let unparsed = AtomicUsize::new(0);
        let mut mender = Mender::default();
        let chunks = stream::iter([Ok(Bytes::from(head))])
            .chain(response.bytes_stream().map(|chunk| chunk.map_err(std::io::Error::other)))
            // Some servers leave out the blank line after their last event.
            .chain(stream::iter([Ok(Bytes::from_static(b"\n\n"))]))
            .map(|chunk| match chunk {
                Ok(chunk) if unparsed.fetch_add(chunk.len(), Relaxed) > MAX_EVENT_BYTES => {
                    Err(std::io::ErrorKind::FileTooLarge.into())
                }
                chunk => chunk.map(|chunk| mender.mend(chunk)),
            });
        let mut events = pin!(SseByteStream::new(chunks));
        let mut decoder = self.wire.decoder();

        loop {
            let event = match deadline.within(events.next()).await {
                Ok(Some(Ok(event))) => event,
                Ok(None) => return Ok(()),
                // Losing the connection after the reply's end costs only its usage.
                _ if draft.end.is_some() => return Ok(()),
                Ok(Some(Err(_))) if unparsed.load(Relaxed) > MAX_EVENT_BYTES => return Err(oversized()),
                Ok(Some(Err(error))) => return Err(broken(&error)),
                Err(missed) => return Err(missed),
            };
            unparsed.store(0, Relaxed);
            let data = event.data.as_deref().unwrap_or_default().trim();
            let flow = match event.event.as_deref() {
                Some("error") => return Err(Fault::from_event(&json::parse(data).unwrap_or_else(|_| data.into()))),
                Some("ping" | "keepalive") => Flow::More,
                _ if data.is_empty() => Flow::More,
                _ if data == "[DONE]" => decoder.done(draft),
                _ => decoder.read(data, draft)?,
            };
            if flow == Flow::Done {
                let _ = timeout(DRAIN_TIMEOUT, async { while events.next().await.is_some() {} }).await;
                return Ok(());
            }
            deadline.follow(draft);
        }
    }

    /// The server ignored `stream`, or is no model server at all.
    fn read_document(&self, body: &[u8], draft: &mut Draft<'_>) -> Result<(), Fault> {
        let body = String::from_utf8_lossy(content(body));
        let body = body.trim();
        if body.is_empty() {
            return Err(Fault::passing("the server's answer was empty"));
        }
        if body.starts_with('{') {
            self.wire.decoder().read(body, draft)?;
        }
        match draft.end {
            Some(_) => Ok(()),
            None => Err(Fault::lasting(format!("the answer is not a model's reply; check base_url. It was: {body}"))),
        }
    }
}

/// When to stop waiting. Only content moves it, so pings, comments and empty chunks keep nothing alive.
struct Deadline<'a> {
    config: &'a ModelConfig,
    at: Instant,
    reply_bytes: usize,
    held_back: bool,
    ended: bool,
}

impl<'a> Deadline<'a> {
    fn new(config: &'a ModelConfig) -> Self {
        let at = Instant::now() + config.first_token_timeout.min(MAX_TIMEOUT);
        Self { config, at, reply_bytes: 0, held_back: false, ended: false }
    }

    async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, Fault> {
        // A flood of empty events would never leave the timer a turn.
        if Instant::now() > self.at {
            return Err(self.missed());
        }
        timeout_at(self.at, work).await.map_err(|_| self.missed())
    }

    fn follow(&mut self, draft: &Draft<'_>) {
        let progress = (draft.bytes(), draft.held_back && draft.bytes() > 0, draft.end.is_some());
        if progress != (self.reply_bytes, self.held_back, self.ended) {
            (self.reply_bytes, self.held_back, self.ended) = progress;
            self.at = Instant::now() + self.pause().0.min(if self.ended { TAIL_TIMEOUT } else { MAX_TIMEOUT });
        }
    }

    /// The longest silence within a reply, and the setting that it comes from.
    fn pause(&self) -> (Duration, &'static str) {
        let ModelConfig { first_token_timeout, idle_timeout, .. } = *self.config;
        match self.held_back && first_token_timeout > idle_timeout {
            true => (first_token_timeout, "first_token_timeout"),
            false => (idle_timeout, "idle_timeout"),
        }
    }

    fn missed(&self) -> Fault {
        let (pause, setting) = self.pause();
        Fault::passing(match self.reply_bytes {
            0 => format!("no reply began within {:?} (first_token_timeout)", self.config.first_token_timeout),
            _ => format!("the reply stalled for {pause:?} ({setting})"),
        })
    }
}

/// Goes by the first bytes, since servers label streams and documents wrongly in both directions.
fn is_event_stream(head: &[u8]) -> bool {
    [":", "dat", "eve", "id:", "ret"].iter().any(|field| content(head).starts_with(field.as_bytes()))
}

/// Past a byte order mark and blank lines.
fn content(head: &[u8]) -> &[u8] {
    head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start()
}

/// Adds to `body` until it is `enough`, or the response ends.
async fn read_on(response: &mut Response, body: &mut Vec<u8>, enough: fn(&[u8]) -> bool) -> Result<(), Fault> {
    while !enough(body)
        && let Some(chunk) = response.chunk().await.map_err(|error| broken(&error))?
    {
        body.extend_from_slice(if body.is_empty() { chunk.trim_ascii_start() } else { &chunk });
        if body.len() > MAX_EVENT_BYTES {
            return Err(oversized());
        }
    }
    Ok(())
}

async fn refusal(mut response: Response) -> Fault {
    let status = response.status();
    if status.is_redirection() {
        let location = response.headers().get("location").and_then(|value| value.to_str().ok());
        let place = location.and_then(|url| url.split('?').next()).unwrap_or("another address");
        return Fault::lasting(format!(
            "HTTP {status}: redirects are not followed; if {place} is right, put it in base_url"
        ));
    }
    // The status stands even if the body never comes.
    let mut body = Vec::new();
    let _ = timeout(TAIL_TIMEOUT, read_on(&mut response, &mut body, |body| body.len() >= MAX_ERROR_BYTES)).await;
    let mut fault = Fault::from_status(status.as_u16(), &String::from_utf8_lossy(&body));
    match (fault.kind, response.headers().get("x-should-retry").map(|value| value.as_bytes())) {
        (Kind::Passing, Some(b"false")) => fault.kind = Kind::Lasting,
        (Kind::Lasting, Some(b"true")) => fault.kind = Kind::Passing,
        _ => {}
    }
    if fault.kind == Kind::Passing {
        fault.retry_after = retry::asked_for(response.headers(), SystemTime::now()).or(fault.retry_after);
    }
    fault
}

fn broken(error: &dyn std::error::Error) -> Fault {
    Fault::passing(format!("the reply broke off: {}", causes(error)))
}

fn oversized() -> Fault {
    Fault::lasting(format!("the server sent more than {} MiB in one piece", MAX_EVENT_BYTES >> 20))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::Delta;
    use super::super::anthropic::Messages;
    use super::super::responses::Responses;
    use super::*;
    use crate::agent::Provider;

    /// After each event, whether the next may take longer than `idle_timeout`.
    fn patience(wire: &dyn Wire, events: [Value; 3]) -> [bool; 3] {
        let config = ModelConfig::new(Provider::OpenAi, "m");
        let mut on_delta = |_: Delta<'_>| {};
        let mut deadline = Deadline::new(&config);
        let mut decoder = wire.decoder();
        let mut draft = Draft::new(&mut on_delta);
        events.map(|event| {
            assert!(decoder.read(&event.to_string(), &mut draft).is_ok());
            deadline.follow(&draft);
            deadline.at > Instant::now() + config.idle_timeout
        })
    }

    #[test]
    fn a_part_that_the_api_holds_back_may_be_silent_for_as_long_as_a_first_token() {
        let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
        for block in [json!({"type": "tool_use", "id": "a", "name": "ls"}), json!({"type": "thinking"})] {
            let said = start(0, json!({"type": "text", "text": "Writing."}));
            let events = [said, start(1, block), json!({"type": "content_block_stop", "index": 1})];
            assert_eq!(patience(&Messages, events), [false, true, false]);
        }
        let item = |stage| json!({"type": format!("response.output_item.{stage}"), "item": {"type": "reasoning"}});
        let said = json!({"type": "response.output_text.delta", "delta": "Hm."});
        assert_eq!(patience(&Responses, [said, item("added"), item("done")]), [false, true, false]);
    }
}
