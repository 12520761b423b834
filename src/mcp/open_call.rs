//! A call that has been sent to a server and has no result yet. It owns all that it needs, so it can outlast the effect that
//! sent it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rmcp::model::{CallToolRequest, CallToolRequestParams, ProgressNotificationParam};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use super::client::McpServerClient;
use super::connection::{McpConnection, McpRequestListener, PROGRESS_BACKLOG};
use super::elicitation;
use super::elicitation_router::LiveElicitation;
use super::error::{McpCallError, McpRequestError};
use super::failure;
use super::progress::McpProgressOutput;
use crate::core::journal::Elicitation;

const ROUND_PAUSE: Duration = Duration::from_millis(250);
/// The most questions that a server may have open for one call.
pub const MAX_QUESTIONS: usize = 16;

pub struct OpenMcpCall {
    server_client: Arc<McpServerClient>,
    /// Dropping this tells the server to stop.
    response: BoxFuture<'static, Result<Value, McpRequestError>>,
    progress: mpsc::Receiver<ProgressNotificationParam>,
    questions: mpsc::Receiver<LiveElicitation>,
    /// When the call has taken its `max_timeout`.
    deadline: Instant,
    /// When the call, or the last answer to one of its questions, was sent.
    sent_at: Instant,
}

/// What an open call has come to.
pub enum McpCallStep {
    Responded(Result<Value, McpRequestError>),
    TimedOut(McpCallError),
    Asks(Box<HeldMcpCall>),
}

/// An open call whose server waits for the user's answer.
pub struct HeldMcpCall {
    call: OpenMcpCall,
    elicitation: Elicitation,
    reply: oneshot::Sender<Result<Value, String>>,
}

pub enum HeldCallStep {
    Ended(HeldCallReport),
    AsksAgain(Box<HeldMcpCall>),
}

/// What the node that holds a call tells the node that runs the call's thread.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HeldCallReport {
    Ended {
        result: Result<Value, McpCallError>,
        /// Whether the server was still waiting when the user answered.
        was_answered: bool,
    },
    /// The call is now held under `id`.
    AsksAgain { elicitation: Elicitation, id: Uuid },
}

impl OpenMcpCall {
    /// The call is sent when it is first [advanced](Self::advance).
    pub fn new(
        server_client: Arc<McpServerClient>,
        connection: Arc<McpConnection>,
        params: CallToolRequestParams,
        user: &str,
    ) -> Self {
        let (progress_sender, progress) = mpsc::channel(PROGRESS_BACKLOG);
        let (question_sender, questions) = mpsc::channel(MAX_QUESTIONS);
        let listener = McpRequestListener { progress: progress_sender, questions: question_sender, user: user.into() };
        let redactor = server_client.redactor.clone();
        let response = Box::pin(async move {
            send_rounds(&connection, params, &listener).await.map(|result| redactor.without_credentials(result))
        });
        let sent_at = Instant::now();
        let deadline = sent_at + server_client.max_timeout;
        Self { server_client, response, progress, questions, deadline, sent_at }
    }

    /// Waits for the response or for a question. It gives up when the server has been silent for its `timeout`, or when the
    /// whole call has taken its `max_timeout`.
    pub async fn advance(mut self, output: &mut McpProgressOutput<'_>) -> McpCallStep {
        let redactor = self.server_client.redactor.clone();
        let mut silence_ends = self.sent_at + self.server_client.timeout;
        loop {
            tokio::select! {
                biased;
                response = &mut self.response => {
                    while let Ok(notification) = self.progress.try_recv() {
                        output.show(&notification, |message| redactor.for_display(message));
                    }
                    return McpCallStep::Responded(response);
                }
                () = sleep_until(silence_ends) => return McpCallStep::TimedOut(failure::fell_silent(&self.server_client)),
                () = sleep_until(self.deadline) => return McpCallStep::TimedOut(failure::overran(&self.server_client)),
                Some(LiveElicitation { params, reply }) = self.questions.recv() => {
                    match elicitation::parse(params, &redactor) {
                        Ok(elicitation) => return McpCallStep::Asks(Box::new(HeldMcpCall { call: self, elicitation, reply })),
                        Err(why) => drop(reply.send(Err(why))),
                    }
                }
                Some(notification) = self.progress.recv() => {
                    silence_ends = Instant::now() + self.server_client.timeout;
                    output.show(&notification, |message| redactor.for_display(message));
                }
            }
        }
    }
}

impl HeldMcpCall {
    pub fn elicitation(&self) -> &Elicitation {
        &self.elicitation
    }

    /// Waits for the answer, passes it on, and follows the call to its end or its next question. While the user is asked,
    /// only `max_timeout` applies.
    pub async fn resume(self, answer: oneshot::Receiver<Value>) -> HeldCallStep {
        let Self { mut call, reply, .. } = self;
        let server_client = call.server_client.clone();
        let mut was_answered = false;
        let step_before_answer = tokio::select! {
            biased;
            response = &mut call.response => Some(McpCallStep::Responded(response)),
            () = sleep_until(call.deadline) => Some(McpCallStep::TimedOut(failure::overran(&server_client))),
            Ok(answer) = answer => {
                was_answered = reply.send(Ok(answer)).is_ok();
                call.sent_at = Instant::now();
                None
            }
        };
        let step = match step_before_answer {
            Some(step) => step,
            None => call.advance(&mut McpProgressOutput::new(&mut |_| {})).await,
        };
        let result = match step {
            McpCallStep::Asks(next) => return HeldCallStep::AsksAgain(next),
            McpCallStep::TimedOut(error) => Err(error),
            McpCallStep::Responded(response) => {
                response.map_err(|error| failure::of_request(&server_client, error.after_acceptance()))
            }
        };
        HeldCallStep::Ended(HeldCallReport::Ended { result, was_answered })
    }
}

/// Sends the call until it has a result, or questions for the user. A server may return only its state, and is then called
/// again with that state.
async fn send_rounds(
    connection: &McpConnection,
    mut params: CallToolRequestParams,
    listener: &McpRequestListener,
) -> Result<Value, McpRequestError> {
    let mut has_begun = false;
    loop {
        let request = CallToolRequest::new(params.clone()).into();
        let response = connection.request_with_listener(request, Some(listener)).await;
        let result = response.map_err(|error| if has_begun { error.after_acceptance() } else { error })?;
        let asks_nothing = result["inputRequests"].as_object().is_none_or(|requests| requests.is_empty());
        match result["requestState"].as_str() {
            Some(state) if result["resultType"] == "input_required" && asks_nothing => {
                params.request_state = Some(state.to_owned());
                params.input_responses = None;
                has_begun = true;
            }
            _ => return Ok(result),
        }
        sleep(ROUND_PAUSE).await;
    }
}
