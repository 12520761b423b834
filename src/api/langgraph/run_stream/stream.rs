//! Drives a run's watch, and hands out its frames in batches.

use bytes::Bytes;
use futures_util::{Stream, stream};

use super::event_id::RunEventId;
use super::modes::StreamMode;
use super::writer::{RunFrameWriter, StreamedTextKind};
use crate::api::langgraph::run_control::{RunProgress, RunWatch};
use crate::core::protocol::{EventBody, RequestError};

/// Once a batch has grown to this size, it is sent before the next entry is read.
const BATCH_BYTES: usize = 64 << 10;

/// Returns a run's frames. If `modes` is empty, the modes that the run was made with apply. With `after`, the stream goes
/// on after that frame.
pub fn run_frames(
    watch: RunWatch,
    modes: Vec<String>,
    after: Option<RunEventId>,
) -> impl Stream<Item = Result<Bytes, RequestError>> + Send {
    let writer = RunFrameWriter::new(watch.run().clone(), modes, after);
    stream::try_unfold(Some((watch, writer)), async |open| {
        let Some((mut watch, mut writer)) = open else { return Ok(None) };
        writer.write_metadata_once()?;
        while writer.output.is_empty() || (watch.is_ready() && writer.output.len() < BATCH_BYTES) {
            let Some(progress) = watch.next().await? else {
                watch.close().await?;
                return Ok(Some((writer.output.into(), None)));
            };
            write_progress(&mut writer, &mut watch, progress).await?;
        }
        Ok(Some((std::mem::take(&mut writer.output).into(), Some((watch, writer)))))
    })
}

async fn write_progress(
    writer: &mut RunFrameWriter,
    watch: &mut RunWatch,
    progress: RunProgress,
) -> Result<(), RequestError> {
    let agent = &progress.agent;
    if let Some(position) = progress.position {
        writer.last_id.entry = position;
        writer.last_id.frame = 0;
    }
    if agent.is_main() || writer.includes_subagents {
        match &progress.event {
            Some(EventBody::MessageDelta { message_id, text, .. }) => {
                writer.append_text(agent, StreamedTextKind::Reply, message_id, text);
            }
            Some(EventBody::ReasoningDelta { message_id, text, .. }) => {
                writer.append_text(agent, StreamedTextKind::Reasoning, message_id, text);
            }
            Some(EventBody::ToolOutputDelta { tool_call_id, text, .. }) if writer.wants(StreamMode::Tools) => {
                writer.append_text(agent, StreamedTextKind::ToolOutput, tool_call_id, text);
            }
            _ if progress.position.is_some() => writer.write_entry(watch, &progress).await?,
            _ => {}
        }
    }
    writer.flush_texts()
}
