//! Follows an execution to its end, or to a pause that no handler answers.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Error, Event, Holdfast, Outcome, parse_id};
use crate::api::http;
use crate::core::protocol::{self, Decision, EventBody, Interrupt, Owner};
use crate::runtime::{Acknowledged, Runtime, blocking};

pub(super) enum Request {
    /// The body of the HTTP API's request.
    Start(Value),
    Resume(String, BTreeMap<String, Decision>),
    /// With the id of the failed execution.
    Retry(String),
}

type Callback = Box<dyn FnMut(&Event) + Send>;
type Handler = Box<dyn FnMut(Interrupt) -> BoxFuture<'static, Decision> + Send>;

/// How the caller wants an execution followed.
pub(super) struct Follower {
    holdfast: Holdfast,
    pub on_event: Option<Callback>,
    pub on_interrupt: Option<Handler>,
    pub with_state: bool,
}

struct Following {
    follower: Follower,
    acknowledged: Acknowledged,
    ready: std::vec::IntoIter<protocol::Event>,
    /// Those of the last event, if it was a pause.
    pending: Vec<Interrupt>,
    /// Whether the last event was a pause or an end.
    at_rest: bool,
    /// That of the last stored event.
    position: protocol::Position,
}

impl Follower {
    pub fn new(holdfast: Holdfast) -> Self {
        Self { holdfast, on_event: None, on_interrupt: None, with_state: false }
    }

    pub async fn outcome(self, request: Request) -> Result<Outcome, Error> {
        let mut following = self.send(request).await?;
        while following.next().await?.is_some() {}
        let Following { follower: Self { holdfast, with_state, .. }, acknowledged, .. } = following;
        holdfast.settled(acknowledged.execution, with_state).await
    }

    pub fn events(self, request: Request) -> Events {
        let step = |mut following: Following| async move {
            Ok::<_, Error>(following.next().await?.map(|event| (event, following)))
        };
        let begun = stream::once(self.send(request));
        Events(begun.map_ok(move |following| stream::try_unfold(following, step)).try_flatten().fuse().boxed())
    }

    async fn send(self, request: Request) -> Result<Following, Error> {
        let runtime = self.holdfast.runtime()?.clone();
        let acknowledged = match request {
            Request::Start(body) => {
                runtime.start(Owner::keyless(), parse(body).await.map_err(Error::refused)?, None).await
            }
            Request::Resume(id, decisions) => resume(&runtime, parse_id(&id)?, decisions).await,
            Request::Retry(id) => runtime.retry(Owner::keyless(), parse_id(&id)?).await,
        };
        let acknowledged = acknowledged.map_err(Error::refused)?;
        let ready = Vec::new().into_iter();
        Ok(Following {
            follower: self,
            acknowledged,
            ready,
            pending: Vec::new(),
            at_rest: false,
            position: Default::default(),
        })
    }
}

impl Following {
    async fn next(&mut self) -> Result<Option<Event>, Error> {
        let id = self.acknowledged.execution;
        let refused = |error| Error::refused(error).of(id);
        loop {
            if let Some(event) = self.ready.next() {
                let event = self.pass(event);
                if self.at_rest {
                    self.follower.holdfast.leave_export(id).await;
                }
                return Ok(Some(event));
            }
            if let Some(events) = self.acknowledged.watch.next().await.map_err(refused)? {
                self.ready = events.into_iter();
            } else if !self.at_rest {
                self.follower.holdfast.runtime().map_err(|error| error.of(id))?;
                return Err(refused(protocol::Error::not_found("the execution's thread has been deleted")));
            } else if !self.answer().await.map_err(|error| error.of(id))? {
                return Ok(None);
            }
        }
    }

    fn pass(&mut self, event: protocol::Event) -> Event {
        let protocol::Event { body, execution_id, subagent_name, position, .. } = event;
        self.position = position.unwrap_or(self.position);
        (self.at_rest, self.pending) = match &body {
            EventBody::ExecutionInterrupted { interrupts } => (true, interrupts.clone()),
            other => (other.is_last(), Vec::new()),
        };
        let event = Event { body, execution_id: execution_id.to_string(), subagent_name };
        if let Some(on_event) = &mut self.follower.on_event {
            on_event(&event);
        }
        event
    }

    /// Puts a pause to the handler, until it expires or someone else answers it. Gives whether there is more to follow.
    async fn answer(&mut self) -> Result<bool, Error> {
        let pending = std::mem::take(&mut self.pending);
        let Some(handler) = self.follower.on_interrupt.as_mut().filter(|_| !pending.is_empty()) else {
            return Ok(false);
        };
        let runtime = self.follower.holdfast.runtime()?.clone();
        let id = self.acknowledged.execution;
        let owner = Owner::keyless();
        let asking = async {
            let mut decisions = BTreeMap::new();
            for interrupt in pending.clone() {
                decisions.insert(interrupt.id.clone(), handler(interrupt).await);
            }
            decisions
        };
        let mut lookout = runtime.follow_past(&owner, id, self.position).await.map_err(Error::refused)?;
        let decisions = tokio::select! {
            decisions = asking => Some(decisions),
            _ = lookout.watch.next() => None,
        };
        drop(lookout);
        let runtime = self.follower.holdfast.runtime()?.clone();
        let resumed = match decisions {
            Some(decisions) => resume(&runtime, id, decisions).await.map(Some),
            None => Ok(None),
        };
        self.acknowledged = match resumed {
            Ok(Some(acknowledged)) => acknowledged,
            Err(error) if still_waits(&runtime, id, &pending).await? => return Err(Error::refused(error)),
            _ => runtime.follow_past(&owner, id, self.position).await.map_err(Error::refused)?,
        };
        self.at_rest = false;
        Ok(true)
    }
}

/// Whether the execution is still at the pause that has these interrupts.
async fn still_waits(runtime: &Runtime, id: protocol::ExecutionId, pending: &[Interrupt]) -> Result<bool, Error> {
    let execution = runtime.execution(&Owner::keyless(), id, Duration::ZERO, false).await.map_err(Error::refused)?;
    Ok(execution.interrupts.iter().map(|it| &it.id).eq(pending.iter().map(|it| &it.id)))
}

async fn resume(
    runtime: &Runtime,
    id: protocol::ExecutionId,
    decisions: BTreeMap<String, Decision>,
) -> Result<Acknowledged, protocol::Error> {
    runtime.resume(Owner::keyless(), id, parse(json!({"decisions": decisions})).await?).await
}

/// As a body of the HTTP API is, since JSON that is nested deeper could be stored and never read again.
async fn parse<T: DeserializeOwned + Send + 'static>(body: Value) -> Result<T, protocol::Error> {
    blocking(move || http::parse_body(body.to_string().as_bytes())).await
}

/// The events of a run, to its end or to a pause that no handler answers. A failure or a cancel is the last event; an
/// `Err` means that the request was refused, or that the execution can be followed no further.
///
/// Dropping it does not stop the execution.
#[must_use = "nothing starts until it is polled"]
pub struct Events(BoxStream<'static, Result<Event, Error>>);

impl Stream for Events {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Events").finish_non_exhaustive()
    }
}
