//! What every handler is given.

use std::sync::Arc;
use std::time::Duration;

use crate::runtime::Runtime;

pub struct App {
    pub runtime: Runtime,
    /// The longest that an event stream stays silent.
    pub heartbeat: Duration,
}

pub type Shared = axum::extract::State<Arc<App>>;
