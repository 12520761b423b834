//! The time limits on a reply: how long to wait for its first token, and for each token after that.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::error::AttemptError;
use super::reply_draft::ReplyDraft;
use crate::agent::ModelConfig;

/// How long to wait for data once the outcome is known: the usage after a reply's end, or the body of an error.
pub const TRAILING_DATA_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest time-out that is used, which keeps deadlines within the clock's range.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// The time at which to stop waiting for more of a reply.
///
/// Only progress in the reply extends the deadline, so pings, comments and empty chunks cannot keep a request alive.
pub struct ReplyDeadline<'a> {
    config: &'a ModelConfig,
    expires_at: Instant,
    progress: ReplyProgress,
}

/// How far a reply had got when its deadline was last extended.
#[derive(Default, PartialEq)]
struct ReplyProgress {
    bytes: usize,
    server_may_buffer: bool,
    is_finished: bool,
}

impl<'a> ReplyDeadline<'a> {
    pub fn new(config: &'a ModelConfig) -> Self {
        let expires_at = Instant::now() + config.first_token_timeout.min(MAX_TIMEOUT);
        Self { config, expires_at, progress: ReplyProgress::default() }
    }

    /// Awaits `work`, and fails if the deadline passes first.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Result<T, AttemptError> {
        // A flood of empty events keeps `work` always ready, so the timer alone would never fire.
        if Instant::now() > self.expires_at {
            return Err(self.timeout_error());
        }
        timeout_at(self.expires_at, work).await.map_err(|_| self.timeout_error())
    }

    /// Extends the deadline if the draft has changed since the last call.
    pub fn extend_on_progress(&mut self, draft: &ReplyDraft<'_>) {
        let progress = ReplyProgress {
            bytes: draft.bytes(),
            server_may_buffer: draft.server_may_buffer && draft.bytes() > 0,
            is_finished: draft.finish_reason.is_some(),
        };
        if progress == self.progress {
            return;
        }
        self.progress = progress;
        let (allowed_silence, _) = self.allowed_silence();
        let limit = if self.progress.is_finished { TRAILING_DATA_TIMEOUT } else { MAX_TIMEOUT };
        self.expires_at = Instant::now() + allowed_silence.min(limit);
    }

    /// Returns the longest silence that is allowed at this point of the reply, and the name of its setting.
    fn allowed_silence(&self) -> (Duration, &'static str) {
        let ModelConfig { first_token_timeout, idle_timeout, .. } = *self.config;
        if self.progress.server_may_buffer && first_token_timeout > idle_timeout {
            (first_token_timeout, "first_token_timeout")
        } else {
            (idle_timeout, "idle_timeout")
        }
    }

    fn timeout_error(&self) -> AttemptError {
        if self.progress.bytes == 0 {
            return AttemptError::no_first_token(self.config.first_token_timeout);
        }
        let (allowed_silence, setting) = self.allowed_silence();
        AttemptError::stalled(allowed_silence, setting)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::agent::ProviderKind;
    use crate::model::anthropic::MessagesCodec;
    use crate::model::delta::ReplyDelta;
    use crate::model::responses::ResponsesCodec;
    use crate::model::wire::WireCodec;

    /// Returns, after each event, whether the next event may take longer than `idle_timeout`.
    fn waits_past_idle_timeout(codec: &dyn WireCodec, events: [Value; 3]) -> [bool; 3] {
        let config = ModelConfig::new(ProviderKind::OpenAi, "m");
        let mut on_delta = |_: ReplyDelta<'_>| {};
        let mut deadline = ReplyDeadline::new(&config);
        let mut decoder = codec.decoder();
        let mut draft = ReplyDraft::new(&mut on_delta);
        events.map(|event| {
            assert!(decoder.read(&event.to_string(), &mut draft).is_ok());
            deadline.extend_on_progress(&draft);
            deadline.expires_at > Instant::now() + config.idle_timeout
        })
    }

    #[test]
    fn a_part_that_the_api_holds_back_may_be_silent_for_as_long_as_a_first_token() {
        let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
        for block in [json!({"type": "tool_use", "id": "a", "name": "ls"}), json!({"type": "thinking"})] {
            let text_event = start(0, json!({"type": "text", "text": "Writing."}));
            let events = [text_event, start(1, block), json!({"type": "content_block_stop", "index": 1})];
            assert_eq!(waits_past_idle_timeout(&MessagesCodec, events), [false, true, false]);
        }
        let item = |stage| json!({"type": format!("response.output_item.{stage}"), "item": {"type": "reasoning"}});
        let text_event = json!({"type": "response.output_text.delta", "delta": "Hm."});
        assert_eq!(
            waits_past_idle_timeout(&ResponsesCodec, [text_event, item("added"), item("done")]),
            [false, true, false]
        );
    }
}
