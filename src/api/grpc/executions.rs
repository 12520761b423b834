//! `holdfast.v1.Executions`.

use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use super::access::Caller;
use super::pb::executions_server::Executions;
use super::{pb, requests};
use crate::api::http::extract::execution_id;
use crate::api::rest::CANCEL_WAIT;
use crate::auth::unauthorized;
use crate::core::protocol::{Error, Event, ExecutionId, Owner, Position};
use crate::runtime::{Runtime, Watch, blocking};

type Answer<T> = Result<Response<T>, Status>;

pub struct Service(pub Runtime);

impl Service {
    async fn view(&self, owner: &Owner, id: ExecutionId, wait: Duration) -> Answer<pb::Execution> {
        Ok(Response::new(self.0.execution(owner, id, wait, false).await?.into()))
    }
}

#[tonic::async_trait]
impl Executions for Service {
    type WatchExecutionStream = BoxStream<'static, Result<pb::Event, Status>>;

    async fn start_execution(&self, request: Request<pb::StartExecutionRequest>) -> Answer<pb::Execution> {
        let (Caller { owner, .. }, request) = Caller::of(request)?;
        let wait = requests::wait(request.wait, Duration::ZERO)?;
        let (request, key) = blocking(move || requests::start(request)).await?;
        let id = self.0.start(owner.clone(), request, key).await?.execution;
        self.view(&owner, id, wait).await
    }

    async fn get_execution(&self, request: Request<pb::GetExecutionRequest>) -> Answer<pb::Execution> {
        let (Caller { owner, .. }, request) = Caller::of(request)?;
        self.view(&owner, execution_id(&request.id)?, requests::wait(request.wait, Duration::ZERO)?).await
    }

    async fn watch_execution(&self, request: Request<pb::WatchExecutionRequest>) -> Answer<Self::WatchExecutionStream> {
        let (Caller { owner, until }, request) = Caller::of(request)?;
        let watch = self.0.watch(&owner, execution_id(&request.id)?, Position(request.after)).await?;
        let batches = stream::try_unfold((watch, self.0.clone()), move |(watch, runtime)| async move {
            let Some(mut watch) = watch else { return Ok::<_, Status>(None) };
            let events = next(&mut watch, &runtime, until).await?;
            let rest = Some(watch).filter(|_| !events.iter().any(|event| event.body.is_last()));
            Ok(Some((stream::iter(events).map(|event| Ok(pb::Event::from(event))), (rest, runtime))))
        });
        Ok(Response::new(batches.try_flatten().boxed()))
    }

    async fn resume_execution(&self, request: Request<pb::ResumeExecutionRequest>) -> Answer<pb::Execution> {
        let (Caller { owner, .. }, request) = Caller::of(request)?;
        let id = execution_id(&request.id)?;
        let wait = requests::wait(request.wait, Duration::ZERO)?;
        let request = blocking(move || requests::resume(request)).await?;
        drop(self.0.resume(owner.clone(), id, request).await?);
        self.view(&owner, id, wait).await
    }

    async fn cancel_execution(&self, request: Request<pb::CancelExecutionRequest>) -> Answer<pb::Execution> {
        let (Caller { owner, .. }, request) = Caller::of(request)?;
        let id = execution_id(&request.id)?;
        let wait = requests::wait(request.wait, CANCEL_WAIT)?;
        self.0.cancel(owner.clone(), id).await?;
        self.view(&owner, id, wait).await
    }

    async fn retry_execution(&self, request: Request<pb::RetryExecutionRequest>) -> Answer<pb::Execution> {
        let (Caller { owner, .. }, request) = Caller::of(request)?;
        let wait = requests::wait(request.wait, Duration::ZERO)?;
        let id = self.0.retry(owner.clone(), execution_id(&request.id)?).await?.execution;
        self.view(&owner, id, wait).await
    }
}

/// For an execution whose last event is yet to be sent. Any other end is an error, so that no client takes it for that.
async fn next(watch: &mut Watch, runtime: &Runtime, until: Option<Instant>) -> Result<Vec<Event>, Error> {
    let expiry = async {
        match until {
            Some(until) => tokio::time::sleep_until(until.into()).await,
            None => std::future::pending().await,
        }
    };
    let events = tokio::select! {
        biased;
        () = expiry => return Err(unauthorized("the token expired; watch again with a new one")),
        events = watch.next() => events?,
    };
    match events {
        Some(events) => Ok(events),
        None => runtime.ready().await.and(Err(Error::not_found("the execution's thread has been deleted"))),
    }
}
