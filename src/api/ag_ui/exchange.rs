//! Turns a front end's request into at most one command.
//!
//! The front end holds the conversation itself, and sends all of it every time. Comparing the request with the thread
//! shows what it means: answers to a pause, new input, another try at a failed model call, or a repeat that changes
//! nothing.

use super::request::AgUiRequest;
use crate::core::protocol::{
    ClientDeclaration, ErrorCode, Execution, ExecutionErrorCode, InputMessage, JournalPosition, OnBusy, Owner,
    RequestError, StartRequest, TextOr,
};
use crate::engine::commands::{AcceptedExecution, Resume, ResumeOptions, Start, StartOptions};
use crate::engine::queries::LatestExecution;
use crate::engine::{Engine, ExecutionWatch};

const MAX_NOTES_BYTES: usize = 256 << 10;
/// A request that loses a race is compared with the thread again, and then usually turns out to be a repeat.
const MAX_ATTEMPTS: usize = 3;

/// Where the events of an AG-UI run come from.
pub enum RunEventSource {
    /// An execution is under way, and the watch has its events until the next pause or the end.
    Live {
        watch: Box<ExecutionWatch>,
        /// The position after which the watch begins, if the client may have missed earlier events.
        missed_until: Option<JournalPosition>,
    },
    /// Nothing is under way, so the run only reports how the thread's last execution stands.
    Idle { last: Option<Box<Execution>>, head: JournalPosition },
}

impl From<AcceptedExecution> for RunEventSource {
    fn from(accepted: AcceptedExecution) -> Self {
        Self::Live { watch: Box::new(accepted.watch), missed_until: None }
    }
}

/// Carries out whatever is new in the request, and returns the source of the run's events.
pub async fn submit_request(
    engine: &Engine,
    owner: &Owner,
    request: &AgUiRequest,
) -> Result<RunEventSource, RequestError> {
    if request.client.notes.len() > MAX_NOTES_BYTES {
        let detail = format!("the context, state and system messages are larger than {MAX_NOTES_BYTES} bytes");
        return Err(RequestError::invalid(detail));
    }
    engine.agents().check_client_tools(owner, &request.agent, request.client.clone()).await?;
    for _ in 1..MAX_ATTEMPTS {
        match try_submit(engine, owner, request).await {
            Err(error) if may_have_lost_race(&error) => {}
            result => return result,
        }
    }
    try_submit(engine, owner, request).await
}

fn may_have_lost_race(error: &RequestError) -> bool {
    matches!(error.code, ErrorCode::NotInterrupted | ErrorCode::InvalidDecisions | ErrorCode::ThreadBusy)
}

async fn try_submit(engine: &Engine, owner: &Owner, request: &AgUiRequest) -> Result<RunEventSource, RequestError> {
    // The ids are read first, so that the execution is no older than any message that is known.
    let known = engine.conversations().known_messages(owner, &request.thread_id).await?;
    let latest = engine.executions().latest(owner, &request.thread_id).await?;
    request.check_interrupt_ids(&known)?;
    let input = request.new_input(&known).await?;

    if let Some(execution) = &latest.execution
        && !execution.interrupts.is_empty()
        && let Some(decisions) = request.decisions(execution, !input.is_empty())?
    {
        let options = ResumeOptions { client: Some(request.client.clone()), input, ..ResumeOptions::default() };
        let resume = Resume { owner: owner.clone(), execution: execution.id, decisions, options };
        return Ok(engine.execute(resume).await?.into());
    }
    if !input.is_empty() {
        // An AG-UI client has no way to cancel, so new input replaces whatever is running.
        let mut start = start_command(owner, request, input, OnBusy::Interrupt);
        start.options.expect_new_messages = Some(known);
        return Ok(engine.execute(start).await?.into());
    }
    if retries_model_call(request, &latest) {
        let mut start = start_command(owner, request, Vec::new(), OnBusy::Reject);
        start.options.allow_empty_input = true;
        start.options.expect_head = Some(known.head());
        return Ok(engine.execute(start).await?.into());
    }
    rejoin(engine, owner, latest).await
}

/// A front end retries a failed model call by sending the same messages again.
fn retries_model_call(request: &AgUiRequest, latest: &LatestExecution) -> bool {
    let failure = latest.execution.as_ref().and_then(|execution| execution.error.as_ref());
    failure.is_some_and(|error| error.code == ExecutionErrorCode::ModelError)
        && request.last_user_message().is_some_and(|message| message.translated.is_ok())
}

fn start_command(owner: &Owner, request: &AgUiRequest, input: Vec<InputMessage>, on_busy: OnBusy) -> Start {
    let declares_something = *request.client != ClientDeclaration::default();
    Start {
        owner: owner.clone(),
        request: StartRequest {
            agent: Some(request.agent.clone()),
            thread_id: Some(request.thread_id.clone()),
            context: request.context.clone(),
            on_busy: Some(on_busy),
            ..StartRequest::new(TextOr::Other(input))
        },
        options: StartOptions { client: declares_something.then(|| request.client.clone()), ..StartOptions::default() },
    }
}

/// Answers a request that changes nothing, by watching the execution that is under way or reporting the last one.
async fn rejoin(engine: &Engine, owner: &Owner, latest: LatestExecution) -> Result<RunEventSource, RequestError> {
    let LatestExecution { execution, head } = latest;
    match execution {
        Some(execution) if execution.status.is_queued_or_running() => {
            let watch = engine.executions().watch_until_pause(owner, execution.id, head.plus(1)).await?;
            Ok(RunEventSource::Live { watch: Box::new(watch), missed_until: Some(head) })
        }
        last => Ok(RunEventSource::Idle { last: last.map(Box::new), head }),
    }
}
