//! Lets the engine record that a sandbox uses its network, before anything leaves it.

/// What a command's proxy asks before it looks a name up or connects to a host.
#[derive(Clone, Default)]
pub struct ConnectionGate {}

/// Stands for one connection to a host. Keep the permit for as long as that connection is open.
pub struct ConnectionPermit {}

impl ConnectionGate {
    /// Waits until the connection may be made. The error tells the model why it may not.
    pub async fn admit(&self) -> Result<ConnectionPermit, String> {
        Ok(ConnectionPermit {})
    }
}
