//! A provider that the embedding program wrote, held to the time-outs and limits of any other.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::draft::{Draft, End, Kind};
use super::fault::{self, Fault};
use super::{Request, exchange};
use crate::agent::ModelConfig;
use crate::core::protocol::Usage;
use crate::extension::{DynProvider, ModelReply, ProviderError, TextSink};

pub struct Custom {
    provider: Arc<dyn DynProvider>,
    first_token_timeout: Duration,
    idle_timeout: Duration,
    pub vision: bool,
}

impl Custom {
    pub fn new(provider: Arc<dyn DynProvider>, config: &ModelConfig) -> Self {
        let ModelConfig { first_token_timeout, idle_timeout, vision, .. } = *config;
        Self { provider, first_token_timeout, idle_timeout, vision: vision.unwrap_or(true) }
    }

    pub async fn ask(&self, request: Request<'_>, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let request = exchange::show(request);
        let text = draft.open(Kind::Text)?;
        let heard = Notify::new();
        let full = Notify::new();
        let mut written = Ok(());
        let mut push = |piece: &str| {
            if written.is_ok() && !piece.is_empty() {
                written = draft.append(text, piece);
                if written.is_ok() { &heard } else { &full }.notify_one();
            }
        };
        let replying = async { self.provider.reply(&request, &mut TextSink(&mut push)).await };
        let reply = tokio::select! {
            biased;
            reply = AssertUnwindSafe(replying).catch_unwind() => match reply {
                Ok(reply) => reply.map_err(Fault::from),
                Err(_) => Err(Fault::lasting("the provider panicked")),
            },
            () = full.notified() => Ok(ModelReply::default()),
            fault = self.silence(&heard) => Err(fault),
        };
        let ModelReply { text: whole, tool_calls, usage } = written.and(reply)?;

        // As a server's counts are, so that sums of them cannot overflow.
        let count = |tokens: u64| tokens.min(u32::MAX.into());
        draft.usage = Usage {
            input_tokens: count(usage.input_tokens),
            output_tokens: count(usage.output_tokens),
            cached_tokens: count(usage.cached_tokens),
            cache_write_tokens: count(usage.cache_write_tokens),
            reasoning_tokens: count(usage.reasoning_tokens),
        };
        draft.set_text(text, &whole)?;
        for call in tool_calls {
            let part = draft.open(Kind::Call)?;
            draft.identify(part, &call.id, &call.name)?;
            draft.append(part, &serde_json::Value::Object(call.args).to_string())?;
        }
        draft.end = Some(End::Complete);
        Ok(())
    }

    /// Ends once the provider has said nothing for too long.
    async fn silence(&self, heard: &Notify) -> Fault {
        let Self { first_token_timeout, idle_timeout, .. } = *self;
        if timeout(first_token_timeout, heard.notified()).await.is_err() {
            return Fault::passing(format!("no reply began within {first_token_timeout:?} (first_token_timeout)"));
        }
        while timeout(idle_timeout, heard.notified()).await.is_ok() {}
        Fault::passing(format!("the reply stalled for {idle_timeout:?} (idle_timeout)"))
    }
}

impl From<ProviderError> for Fault {
    fn from(error: ProviderError) -> Self {
        let mut fault = Self::passing(error.to_string());
        fault.kind = match error {
            ProviderError::Passing(_) => fault::Kind::Passing,
            ProviderError::TooLong(_) => fault::Kind::Overflow,
            ProviderError::Lasting(_) => fault::Kind::Lasting,
        };
        fault
    }
}
