//! Tells the other nodes of a PostgreSQL database that a worker call waits or has ended.
//!
//! A signal only saves time. Each node also polls for what it waits for, so a signal may be lost.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::core::protocol::CallId;
use crate::db::{Db, DbError, NodeId, NotificationChannel};

const RECONNECT_DELAY: Duration = Duration::from_secs(1);

/// Nodes of different versions may run side by side, so the JSON must not change. The relay of live text shares the
/// channel, and each of the two ignores the other's messages.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum WorkerSignal {
    CallWaits { queue: String },
    CallEnded { id: CallId },
}

pub(super) struct NodeSignals {
    channel: NotificationChannel,
    node: NodeId,
}

impl NodeSignals {
    /// Returns `None` if the database has no channel between nodes.
    pub fn of(db: &Db, node: &NodeId) -> Option<Arc<Self>> {
        Some(Arc::new(Self { channel: db.notification_channel()?, node: node.clone() }))
    }

    /// Sends a signal in the background.
    pub fn send(self: &Arc<Self>, signal: &WorkerSignal) {
        let message = format!("{} {}", self.node.0, serde_json::json!(signal));
        let signals = self.clone();
        tokio::spawn(async move {
            if let Err(error) = signals.channel.send(&[message]).await {
                tracing::debug!(%error, "cannot tell other nodes of a worker call");
            }
        });
    }

    /// Passes on the other nodes' signals, and reconnects after any error. This never returns.
    pub async fn receive(&self, on_signal: impl Fn(WorkerSignal)) {
        loop {
            let Err(error) = self.receive_until_disconnected(&on_signal).await;
            tracing::debug!(%error, "not hearing of other nodes' worker calls");
            tokio::time::sleep(RECONNECT_DELAY).await;
        }
    }

    async fn receive_until_disconnected(&self, on_signal: impl Fn(WorkerSignal)) -> Result<Infallible, DbError> {
        let mut listener = self.channel.listen().await?;
        loop {
            if let Some((sender, json)) = listener.next().await?.split_once(' ')
                && sender != self.node.0
                && let Ok(signal) = serde_json::from_str(json)
            {
                on_signal(signal);
            }
        }
    }
}
