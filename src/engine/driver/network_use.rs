//! Carries a running call's request to record its use of the network to the driver, and the answer back.
//!
//! This is the one fact that is committed while its effect goes on. The connection waits until the fact is durable.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::core::journal::{JournalEntry, JournalFact};
use crate::core::machine::MachineState;
use crate::core::protocol::FrameId;

struct NetworkUseRequest {
    frame: FrameId,
    call_id: String,
    recorded: oneshot::Sender<()>,
}

/// The effects' end of the channel.
#[derive(Clone)]
pub(super) struct NetworkUseReporter(mpsc::UnboundedSender<NetworkUseRequest>);

/// The driver's end of the channel. A call makes at most one request.
pub(super) struct NetworkUseRequests {
    pub reporter: NetworkUseReporter,
    incoming: mpsc::UnboundedReceiver<NetworkUseRequest>,
    /// The requests that the next commit answers.
    taken: Vec<NetworkUseRequest>,
}

impl NetworkUseReporter {
    /// Returns a future that asks for the record, and yields whether it was made before `cancel`.
    pub fn record(&self, frame: FrameId, call_id: String, cancel: CancellationToken) -> BoxFuture<'static, bool> {
        let requests = self.0.clone();
        async move {
            let (recorded, answer) = oneshot::channel();
            // If the driver has ended, the request is dropped, and that is the answer.
            let _ = requests.send(NetworkUseRequest { frame, call_id, recorded });
            matches!(cancel.run_until_cancelled(answer).await, Some(Ok(())))
        }
        .boxed()
    }
}

impl Default for NetworkUseRequests {
    fn default() -> Self {
        let (sender, incoming) = mpsc::unbounded_channel();
        Self { reporter: NetworkUseReporter(sender), incoming, taken: Vec::new() }
    }
}

impl NetworkUseRequests {
    /// Waits for a request. Dropping the future loses none.
    pub async fn wait(&mut self) {
        self.taken.extend(self.incoming.recv().await);
    }

    /// Returns the entries for the requests so far. A call whose result is committed needs none.
    pub fn entries(&mut self, state: &MachineState) -> Vec<JournalEntry> {
        self.taken.extend(std::iter::from_fn(|| self.incoming.try_recv().ok()));
        let execution = state.current_execution().map(|current| current.id);
        let entry_for = |NetworkUseRequest { frame, call_id, .. }: &NetworkUseRequest| {
            state.open_call(*frame, call_id).filter(|call| call.undoable)?;
            Some(JournalEntry { execution, frame: *frame, fact: JournalFact::NetworkUsed { call_id: call_id.clone() } })
        };
        self.taken.iter().filter_map(entry_for).collect()
    }

    /// Lets the connections go ahead. Call this once the [entries](Self::entries) are committed.
    pub fn confirm(&mut self) {
        for request in self.taken.drain(..) {
            let _ = request.recorded.send(());
        }
    }
}
