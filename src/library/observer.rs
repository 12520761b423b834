//! Sends a request, and observes its execution until the execution ends or reaches a pause that no handler answers.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};

use super::embedded_node::EmbeddedNode;
use super::request::EngineRequest;
use super::{Error, Event, Outcome};
use crate::core::protocol::{self, Decision, EventBody, Interrupt, Owner};
use crate::engine::Engine;
use crate::engine::commands::{self, AcceptedExecution};

type EventCallback = Box<dyn FnMut(&Event) + Send>;
type InterruptHandler = Box<dyn FnMut(Interrupt) -> BoxFuture<'static, Decision> + Send>;

/// The caller's callbacks and options for observing one execution.
pub(super) struct ExecutionObserver {
    node: Arc<EmbeddedNode>,
    pub on_event: Option<EventCallback>,
    pub on_interrupt: Option<InterruptHandler>,
    pub with_state: bool,
}

/// An execution whose request was accepted, and how far its events have been read.
struct ObservedExecution {
    observer: ExecutionObserver,
    accepted: AcceptedExecution,
    /// The events that have been received but not yet delivered.
    buffered: std::vec::IntoIter<protocol::Event>,
    /// The interrupts of the last event, if that event was a pause.
    pending_interrupts: Vec<Interrupt>,
    /// Whether the last event was a pause or an end.
    is_paused_or_ended: bool,
    /// The position of the last stored event.
    position: protocol::JournalPosition,
}

impl ExecutionObserver {
    pub fn new(node: Arc<EmbeddedNode>) -> Self {
        Self { node, on_event: None, on_interrupt: None, with_state: false }
    }

    pub async fn outcome(self, request: EngineRequest) -> Result<Outcome, Error> {
        let with_state = self.with_state;
        let mut observed = self.send(request).await?;
        while observed.next().await?.is_some() {}
        observed.observer.node.wait_for_outcome(observed.accepted.execution, with_state).await
    }

    pub fn events(self, request: EngineRequest) -> Events {
        let step = |mut observed: ObservedExecution| async move {
            Ok::<_, Error>(observed.next().await?.map(|event| (event, observed)))
        };
        let begun = stream::once(self.send(request));
        Events(begun.map_ok(move |observed| stream::try_unfold(observed, step)).try_flatten().fuse().boxed())
    }

    async fn send(self, request: EngineRequest) -> Result<ObservedExecution, Error> {
        let accepted = request.send(self.node.engine()?).await?;
        Ok(ObservedExecution {
            observer: self,
            accepted,
            buffered: Vec::new().into_iter(),
            pending_interrupts: Vec::new(),
            is_paused_or_ended: false,
            position: Default::default(),
        })
    }
}

impl ObservedExecution {
    async fn next(&mut self) -> Result<Option<Event>, Error> {
        let id = self.accepted.execution;
        let refused = |error| Error::refused(error).with_execution(id);
        loop {
            if let Some(event) = self.buffered.next() {
                let event = self.deliver(event);
                if self.is_paused_or_ended {
                    self.observer.node.export_to_log_dir(id).await;
                }
                return Ok(Some(event));
            }
            if let Some(events) = self.accepted.watch.next().await.map_err(refused)? {
                self.buffered = events.into_iter();
            } else if !self.is_paused_or_ended {
                // The events stop early either because of a shutdown or because the thread was deleted.
                self.observer.node.engine().map_err(|error| error.with_execution(id))?;
                return Err(refused(protocol::RequestError::not_found("the execution's thread has been deleted")));
            } else if !self.answer_pause().await.map_err(|error| error.with_execution(id))? {
                return Ok(None);
            }
        }
    }

    /// Notes where the execution stands, converts the event to its public form, and passes it to the callback.
    fn deliver(&mut self, event: protocol::Event) -> Event {
        let protocol::Event { body, execution_id, subagent_name, position, .. } = event;
        self.position = position.unwrap_or(self.position);
        if let EventBody::ExecutionInterrupted { interrupts } = &body {
            self.is_paused_or_ended = true;
            self.pending_interrupts = interrupts.clone();
        } else {
            self.is_paused_or_ended = body.ends_execution();
            self.pending_interrupts.clear();
        }
        let event = Event { body, execution_id: execution_id.to_string(), subagent_name };
        if let Some(on_event) = &mut self.observer.on_event {
            on_event(&event);
        }
        event
    }

    /// Asks the handler to decide a pause, but stops asking if the pause expires or another client answers it. Returns
    /// whether more events will follow.
    async fn answer_pause(&mut self) -> Result<bool, Error> {
        let pending_interrupts = std::mem::take(&mut self.pending_interrupts);
        if pending_interrupts.is_empty() {
            return Ok(false);
        }
        let Some(handler) = &mut self.observer.on_interrupt else { return Ok(false) };
        let engine = self.observer.node.engine()?.clone();
        let id = self.accepted.execution;
        let owner = Owner::keyless();
        let asking = async {
            let mut decisions = BTreeMap::new();
            for interrupt in pending_interrupts.clone() {
                decisions.insert(interrupt.id.clone(), handler(interrupt).await);
            }
            decisions
        };
        let after_pause = self.position.plus(1);
        let mut watch = engine.executions().watch_until_pause(&owner, id, after_pause).await.map_err(Error::refused)?;
        let decisions = tokio::select! {
            decisions = asking => Some(decisions),
            _ = watch.next() => None,
        };
        drop(watch);
        // The node may have been shut down while the handler was deciding.
        let engine = self.observer.node.engine()?.clone();
        let resumed = match decisions {
            Some(decisions) => engine.execute(commands::Resume::new(owner.clone(), id, decisions)).await.map(Some),
            None => Ok(None),
        };
        self.accepted = match resumed {
            Ok(Some(accepted)) => accepted,
            Err(error) if is_still_paused(&engine, id, &pending_interrupts).await? => {
                return Err(Error::refused(error));
            }
            _ => AcceptedExecution {
                execution: id,
                watch: engine.executions().watch_until_pause(&owner, id, after_pause).await.map_err(Error::refused)?,
            },
        };
        self.is_paused_or_ended = false;
        Ok(true)
    }
}

/// Whether the execution is still at the pause that has these interrupts.
async fn is_still_paused(
    engine: &Engine,
    id: protocol::ExecutionId,
    pending_interrupts: &[Interrupt],
) -> Result<bool, Error> {
    let execution = engine.executions().get(&Owner::keyless(), id, Duration::ZERO).await.map_err(Error::refused)?;
    let current_ids = execution.interrupts.iter().map(|interrupt| &interrupt.id);
    Ok(current_ids.eq(pending_interrupts.iter().map(|interrupt| &interrupt.id)))
}

/// The events of a run, up to its end or to a pause that no handler answers. A failure or a cancellation is the last
/// event. An `Err` means that the request was refused, or that the execution can no longer be observed.
///
/// Dropping the stream does not stop the execution.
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
