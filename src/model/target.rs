//! The facts about a model that shape the requests to it.

use crate::agent::ModelConfig;

/// The model that a request is written for.
pub struct TargetModel {
    /// An id that is unique within this process.
    pub id: u64,
    pub config: ModelConfig,
    pub host: String,
    /// See [`Reply::maker`](crate::core::protocol::Reply::maker).
    pub maker: String,
    pub vision: bool,
}
