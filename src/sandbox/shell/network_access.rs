//! Whether a command's network is open, and how a command is stopped when it reaches for a closed one.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::agent::NetworkHost;

/// Who may use a command's proxy to reach the listed hosts.
#[derive(Clone, Default)]
pub enum NetworkAccess {
    /// Any process that can reach the proxy.
    #[default]
    Shared,
    /// Only the command's own processes.
    Private,
    /// Nobody.
    Closed(Arc<ClosedNetwork>),
}

/// Why a call cannot go on without the network.
#[derive(Clone, Debug, PartialEq)]
pub enum NetworkNeed {
    /// Its command asked the proxy for this listed host.
    Connection { host: NetworkHost, port: u16 },
    /// Its arguments ask for the network, so nothing has run.
    Declared,
    /// It has input for the background process with this id, whose network is open. Nothing has been sent.
    InputTo(u32),
}

/// The closed network of one call. The first need of it stops the call, unless it is too late for that.
pub struct ClosedNetwork {
    state: Mutex<ClosedState>,
    /// Cancels the call.
    stop: CancellationToken,
}

enum ClosedState {
    Stoppable,
    Stopped(NetworkNeed),
    /// Nobody can be asked, so requests are refused. The text tells the model what to do instead.
    Refusing(&'static str),
}

impl NetworkAccess {
    /// Returns a closed network whose first use cancels `stop`.
    pub fn stopping(stop: CancellationToken) -> Self {
        Self::Closed(Arc::new(ClosedNetwork { state: Mutex::new(ClosedState::Stoppable), stop }))
    }

    /// Returns a closed network that refuses each request with this advice.
    pub fn refusing(advice: &'static str) -> Self {
        let state = Mutex::new(ClosedState::Refusing(advice));
        Self::Closed(Arc::new(ClosedNetwork { state, stop: CancellationToken::new() }))
    }

    pub fn closed(&self) -> Option<&ClosedNetwork> {
        if let Self::Closed(closed) = self { Some(closed) } else { None }
    }

    /// Returns why the call was stopped, if it was.
    pub fn need(&self) -> Option<NetworkNeed> {
        if let ClosedState::Stopped(need) = &*self.closed()?.state.lock() { Some(need.clone()) } else { None }
    }

    /// Stops the call if its network is closed, and returns whether it did.
    pub fn stop_if_closed(&self, need: NetworkNeed) -> bool {
        self.closed().is_some_and(|closed| closed.stop(need).is_ok())
    }
}

impl ClosedNetwork {
    /// Stops the call. If it is too late for that, returns the advice for the model.
    pub(super) fn stop(&self, need: NetworkNeed) -> Result<(), &'static str> {
        let mut state = self.state.lock();
        match *state {
            ClosedState::Stoppable => *state = ClosedState::Stopped(need),
            ClosedState::Stopped(_) => {}
            ClosedState::Refusing(advice) => return Err(advice),
        }
        self.stop.cancel();
        Ok(())
    }

    /// Makes later requests fail with `advice`. Returns false if the call has been stopped already.
    pub(super) fn refuse_from_now(&self, advice: &'static str) -> bool {
        let mut state = self.state.lock();
        let is_stopped = matches!(*state, ClosedState::Stopped(_));
        if !is_stopped {
            *state = ClosedState::Refusing(advice);
        }
        !is_stopped
    }
}
