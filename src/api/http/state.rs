//! The state that every HTTP handler can extract.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::Engine;
use crate::node::Node;

/// The node that the APIs serve, and the settings that their handlers need.
pub struct ApiState {
    pub node: Node,
    /// The longest that an event stream stays silent.
    pub heartbeat: Duration,
}

/// The extractor with which a handler gets the [`ApiState`].
pub type SharedApiState = axum::extract::State<Arc<ApiState>>;

impl ApiState {
    pub fn engine(&self) -> &Engine {
        self.node.engine()
    }
}
