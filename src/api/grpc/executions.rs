//! The service `holdfast.v1.Executions`.

use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use super::access::GrpcCaller;
use super::pb;
use super::pb::executions_server::Executions;
use super::requests::{decisions, start_command, wait_time};
use crate::api::http::extract::parse_execution_id;
use crate::api::wait::DEFAULT_CANCEL_WAIT;
use crate::auth::unauthorized;
use crate::core::protocol::{Event, ExecutionId, JournalPosition, Owner, RequestError};
use crate::engine::commands::{AcceptedDecisions, CancelAsCaller, CancelledExecution, Decide, Retry};
use crate::engine::{Engine, ExecutionWatch};
use crate::task::run_blocking;

type RpcResult<T> = Result<Response<T>, Status>;

/// Implements each call with the engine's commands and queries.
pub struct GrpcExecutionService {
    pub engine: Engine,
}

impl GrpcExecutionService {
    /// Waits up to `wait` for the execution to pause or end, and responds with it.
    async fn respond_with_execution(&self, owner: &Owner, id: ExecutionId, wait: Duration) -> RpcResult<pb::Execution> {
        Ok(Response::new(self.engine.executions().get_with_early_cancel(owner, id, wait).await?.into()))
    }
}

#[tonic::async_trait]
impl Executions for GrpcExecutionService {
    type WatchExecutionStream = BoxStream<'static, Result<pb::Event, Status>>;

    async fn start_execution(&self, request: Request<pb::StartExecutionRequest>) -> RpcResult<pb::Execution> {
        let (GrpcCaller { owner, .. }, request) = GrpcCaller::split_from(request)?;
        let wait = wait_time(request.wait, Duration::ZERO)?;
        let command_owner = owner.clone();
        let start = run_blocking(move || start_command(command_owner, request)).await?;
        let id = self.engine.execute(start).await?.execution;
        self.respond_with_execution(&owner, id, wait).await
    }

    async fn get_execution(&self, request: Request<pb::GetExecutionRequest>) -> RpcResult<pb::Execution> {
        let (GrpcCaller { owner, .. }, request) = GrpcCaller::split_from(request)?;
        let id = parse_execution_id(&request.id)?;
        let wait = wait_time(request.wait, Duration::ZERO)?;
        self.respond_with_execution(&owner, id, wait).await
    }

    async fn watch_execution(
        &self,
        request: Request<pb::WatchExecutionRequest>,
    ) -> RpcResult<Self::WatchExecutionStream> {
        let (GrpcCaller { owner, token_expiry }, request) = GrpcCaller::split_from(request)?;
        let id = parse_execution_id(&request.id)?;
        let watch = self.engine.executions().watch(&owner, id, JournalPosition(request.after)).await?;
        let engine = self.engine.clone();
        let batches = stream::try_unfold(watch, move |watch| {
            let engine = engine.clone();
            async move {
                let Some(mut watch) = watch else { return Ok::<_, Status>(None) };
                let events = next_events(&mut watch, &engine, token_expiry).await?;
                let has_ended = events.iter().any(|event| event.body.ends_execution());
                let batch = stream::iter(events).map(|event| Ok(pb::Event::from(event)));
                Ok(Some((batch, if has_ended { None } else { Some(watch) })))
            }
        });
        Ok(Response::new(batches.try_flatten().boxed()))
    }

    async fn resume_execution(&self, request: Request<pb::ResumeExecutionRequest>) -> RpcResult<pb::Execution> {
        let (GrpcCaller { owner, .. }, request) = GrpcCaller::split_from(request)?;
        let id = parse_execution_id(&request.id)?;
        let wait = wait_time(request.wait, Duration::ZERO)?;
        let decisions = run_blocking(move || decisions(request)).await?;
        let decide = Decide { user: owner.clone(), execution: id, decisions };
        if let AcceptedDecisions::OfReviewer(review) = self.engine.execute(decide).await? {
            return Ok(Response::new(review.execution(self.engine.executions(), wait).await?.into()));
        }
        self.respond_with_execution(&owner, id, wait).await
    }

    async fn cancel_execution(&self, request: Request<pb::CancelExecutionRequest>) -> RpcResult<pb::Execution> {
        let (GrpcCaller { owner, .. }, request) = GrpcCaller::split_from(request)?;
        let id = parse_execution_id(&request.id)?;
        let wait = wait_time(request.wait, DEFAULT_CANCEL_WAIT)?;
        let cancelled = self.engine.execute(CancelAsCaller { caller: owner.clone(), execution: id }).await?;
        if cancelled == CancelledExecution::OfAnotherUser {
            return Ok(Response::new(self.engine.executions().get_for_admin(&owner, id, wait).await?.into()));
        }
        self.respond_with_execution(&owner, id, wait).await
    }

    async fn retry_execution(&self, request: Request<pb::RetryExecutionRequest>) -> RpcResult<pb::Execution> {
        let (GrpcCaller { owner, .. }, request) = GrpcCaller::split_from(request)?;
        let wait = wait_time(request.wait, Duration::ZERO)?;
        let retry = Retry { owner: owner.clone(), failed: parse_execution_id(&request.id)? };
        let id = self.engine.execute(retry).await?.execution;
        self.respond_with_execution(&owner, id, wait).await
    }
}

/// Waits for the next events of an execution whose last event has not been sent yet.
///
/// If the stream has to stop early, this returns an error, so that no client mistakes that for the execution's end.
async fn next_events(
    watch: &mut ExecutionWatch,
    engine: &Engine,
    token_expiry: Option<Instant>,
) -> Result<Vec<Event>, RequestError> {
    let token_expired = async {
        match token_expiry {
            Some(expiry) => tokio::time::sleep_until(expiry.into()).await,
            None => std::future::pending().await,
        }
    };
    let events = tokio::select! {
        biased;
        () = token_expired => return Err(unauthorized("the token expired; watch again with a new one")),
        events = watch.next() => events?,
    };
    if let Some(events) = events {
        return Ok(events);
    }
    // A watch ends early only when the server shuts down or the thread is deleted.
    engine.check_ready().await?;
    Err(RequestError::not_found("the execution's thread has been deleted"))
}
