//! One call of an MCP tool, through all that its server asks of the user.
//!
//! A call is sent again in only two cases: the server has shown that it did not accept the call, or it asks for the call to
//! be continued.

use std::collections::BTreeMap;
use std::sync::Arc;

use rmcp::model::{CallToolRequestParams, ErrorCode};
use serde_json::{Value, json};
use uuid::Uuid;

use super::client::McpServerClient;
use super::elicitation::{self, elicitation_result};
use super::error::{McpCallError, McpRequestError, URL_ELICITATION_REQUIRED};
use super::failure::{self, DID_NOT_RUN, call_error};
use super::host::{McpCallHost, McpSignInNeed, McpUserContact};
use super::open_call::{HeldCallReport, MAX_QUESTIONS, McpCallStep, OpenMcpCall};
use super::progress::McpProgressOutput;
use super::result::{McpContent, McpToolResult};
use crate::core::journal::{AnswerDelivery, CallRound, Elicitation, UserRequest};
use crate::core::protocol::{ToolArgs, ToolErrorCode};

/// The errors that some servers send in place of a 404 when they have forgotten a session.
const SESSION_ERRORS: [ErrorCode; 3] = [ErrorCode::INVALID_REQUEST, ErrorCode(-32000), ErrorCode(-32001)];
/// The key of `_meta` that has the call's id, which a server can use as an idempotency key.
const CALL_ID_KEY: &str = "holdfast/call_id";
/// The size limit for the state that a server wants back with the answers. It is kept in the journal.
const MAX_STATE_BYTES: usize = 256 << 10;
const TOO_LATE: &str = "[The server had stopped waiting when the user answered its question.]";

#[derive(Debug, PartialEq)]
pub enum McpCallOutcome {
    Finished(McpToolResult),
    /// The call goes on once the user has decided.
    AwaitsUser(UserRequest),
}

type CallResult = Result<McpCallOutcome, McpCallError>;

/// A call of the tool that the server knows by the name in `params`.
pub struct McpCall<'a> {
    server_client: &'a Arc<McpServerClient>,
    params: CallToolRequestParams,
    contact: &'a McpUserContact,
}

impl<'a> McpCall<'a> {
    pub fn new(
        server_client: &'a Arc<McpServerClient>,
        name: &str,
        args: ToolArgs,
        call_id: Option<&str>,
        contact: &'a McpUserContact,
    ) -> Self {
        let mut params = CallToolRequestParams::new(name.to_owned()).with_arguments(args);
        if let Some(id) = call_id {
            params.meta.get_or_insert_default().insert(CALL_ID_KEY.into(), id.into());
        }
        Self { server_client, params, contact }
    }

    /// Sends the call, or goes on with it if the user has answered one of its questions.
    pub async fn run(mut self, output: McpProgressOutput<'_>) -> CallResult {
        let McpUserContact { last_request, decision, .. } = self.contact;
        let (Some(request @ UserRequest::Elicitation { delivery, .. }), Some(decision)) =
            (last_request.as_deref(), decision)
        else {
            return self.send(output).await;
        };
        // The resume has checked the answer.
        let answer = elicitation_result(request.schema(), decision).unwrap_or_else(|_| json!({"action": "cancel"}));
        match delivery.clone() {
            AnswerDelivery::HeldCall { id } => return self.answer_held_call(id, answer).await,
            AnswerDelivery::AfterVisits { .. } if answer["action"] != "accept" => {
                let refusal = self.server_client.sentence("wants the user to visit a page, and the user declined.");
                return Err(call_error(ToolErrorCode::Rejected, format!("{refusal} {DID_NOT_RUN}")));
            }
            AnswerDelivery::AfterVisits { later } => {
                if let Some(outcome) = self.ask_for_visits(later) {
                    return Ok(outcome);
                }
            }
            AnswerDelivery::NextRound(CallRound { key, mut later, mut answers, state }) => {
                answers.insert(key, answer);
                if let Some((key, next)) = later.pop_first() {
                    return Ok(self.ask(next, AnswerDelivery::NextRound(CallRound { key, later, answers, state })));
                }
                self.params.input_responses = Some(answers);
                self.params.request_state = state;
            }
        }
        self.send(output).await
    }

    async fn send(&self, mut output: McpProgressOutput<'_>) -> CallResult {
        let server_client = self.server_client;
        let user = self.contact.host.as_deref().map(McpCallHost::user_name).unwrap_or_default();
        let mut has_renewed_session = false;
        loop {
            let connection = match server_client.connection().await {
                Ok(connection) => connection,
                Err(error) => return self.after_error(error).await,
            };
            let call = OpenMcpCall::new(server_client.clone(), connection.clone(), self.params.clone(), user);
            match call.advance(&mut output).await {
                McpCallStep::Responded(Ok(result)) => return self.after_result(&result),
                McpCallStep::Responded(Err(McpRequestError::SessionExpired)) if !has_renewed_session => {
                    has_renewed_session = true;
                }
                McpCallStep::Responded(Err(error)) => {
                    if server_client.is_http()
                        && matches!(&error, McpRequestError::ErrorResponse(error) if SESSION_ERRORS.contains(&error.code))
                    {
                        connection.retire();
                    }
                    return self.after_error(error).await;
                }
                McpCallStep::TimedOut(error) => return Err(error),
                McpCallStep::Asks(held) => {
                    let elicitation = held.elicitation().clone();
                    let id = self.host()?.hold(*held).await.map_err(|cause| self.cannot_ask(&cause))?;
                    return Ok(self.ask(elicitation, AnswerDelivery::HeldCall { id }));
                }
            }
        }
    }

    fn after_result(&self, result: &Value) -> CallResult {
        if result["resultType"] != "input_required" {
            return Ok(McpCallOutcome::Finished(McpToolResult::parse(result)));
        }
        let mut later = BTreeMap::new();
        for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
            if request["method"] != "elicitation/create" {
                return Err(self.cannot_ask("it is no elicitation"));
            }
            later.insert(key.clone(), self.parse_question(&request["params"])?);
        }
        let state = result["requestState"].as_str().map(String::from);
        if later.len() > MAX_QUESTIONS || state.as_ref().is_some_and(|state| state.len() > MAX_STATE_BYTES) {
            return Err(self.cannot_ask("it asks for too much at once"));
        }
        let (key, first) = later.pop_first().ok_or_else(|| self.cannot_ask("it does not say what it wants"))?;
        self.host()?;
        Ok(self.ask(first, AnswerDelivery::NextRound(CallRound { key, later, answers: BTreeMap::new(), state })))
    }

    async fn after_error(&self, error: McpRequestError) -> CallResult {
        // An earlier round may have acted, so the call must not begin anew.
        if self.params.input_responses.is_some() {
            return Err(failure::of_request(self.server_client, error.after_acceptance()));
        }
        match (&error, self.contact.host.as_deref()) {
            (McpRequestError::NeedsSignIn(challenge), Some(host)) => {
                if let Some(need) = McpSignInNeed::new(self.server_client, challenge) {
                    let request = need.request(host, &self.contact.given_up_sign_ins).await;
                    let failed = |why| call_error(ToolErrorCode::ToolFailed, format!("{why} {DID_NOT_RUN}"));
                    return request.map(McpCallOutcome::AwaitsUser).map_err(failed);
                }
            }
            (McpRequestError::ErrorResponse(refusal), Some(_)) if refusal.code == URL_ELICITATION_REQUIRED => {
                let listed = refusal.data.as_ref().and_then(|data| data["elicitations"].as_array());
                let pages = listed.into_iter().flatten().take(MAX_QUESTIONS).map(|page| self.parse_question(page));
                if let Some(outcome) = self.ask_for_visits(pages.collect::<Result<_, _>>()?) {
                    return Ok(outcome);
                }
            }
            _ => {}
        }
        Err(failure::of_request(self.server_client, error))
    }

    async fn answer_held_call(&self, id: Uuid, answer: Value) -> CallResult {
        match self.host()?.answer_held_call(id, answer).await {
            Some(HeldCallReport::AsksAgain { elicitation, id }) => {
                Ok(self.ask(elicitation, AnswerDelivery::HeldCall { id }))
            }
            Some(HeldCallReport::Ended { result, was_answered: true }) => self.after_result(&result?),
            Some(HeldCallReport::Ended { result: Ok(result), .. }) => {
                let mut result = McpToolResult::parse(&result);
                result.content.insert(0, McpContent::Text(TOO_LATE.into()));
                Ok(McpCallOutcome::Finished(result))
            }
            Some(HeldCallReport::Ended { result: Err(error), .. }) => {
                Err(McpCallError { message: format!("{TOO_LATE} {}", error.message), ..error })
            }
            None => {
                let what = "was waiting for the user's answer when Holdfast stopped, so it may not have got the answer. \
                            The call was not sent again.";
                Err(failure::unfinished(self.server_client, ToolErrorCode::OutcomeUnknown, what))
            }
        }
    }

    /// Asks the user to visit the first of the pages. Returns `None` if there is none.
    fn ask_for_visits(&self, pages: Vec<Elicitation>) -> Option<McpCallOutcome> {
        let mut pages = pages.into_iter();
        let first = pages.next()?;
        Some(self.ask(first, AnswerDelivery::AfterVisits { later: pages.collect() }))
    }

    fn ask(&self, elicitation: Elicitation, delivery: AnswerDelivery) -> McpCallOutcome {
        let server = self.server_client.name.clone();
        McpCallOutcome::AwaitsUser(UserRequest::Elicitation { server, elicitation, delivery })
    }

    fn parse_question(&self, params: &Value) -> Result<Elicitation, McpCallError> {
        elicitation::parse(params.clone(), &self.server_client.redactor).map_err(|why| self.cannot_ask(&why))
    }

    fn host(&self) -> Result<&'a dyn McpCallHost, McpCallError> {
        self.contact.host.as_deref().ok_or_else(|| self.cannot_ask("there is no user to ask"))
    }

    fn cannot_ask(&self, why: &str) -> McpCallError {
        let what = format!("asks for input that Holdfast cannot give: {why}.");
        failure::unfinished(self.server_client, ToolErrorCode::ToolFailed, &what)
    }
}
