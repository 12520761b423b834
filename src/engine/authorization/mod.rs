//! Keeps users apart where they share something: the store, and the contexts that lead mounts and tools to a tenant's data.
//!
//! Threads, executions and idempotency keys need no rule here, since every database query for one names its owner. Which
//! agents a user has is decided in `agents/user_agents.rs`.

mod context;
mod mounts;
mod store;

pub(super) use context::{
    authorize_context, authorize_continuation, check_trusted_values, reauthorize_thread, refuse_claims, with_user_id,
};
pub(super) use mounts::authorize_added_mounts;
pub(super) use store::{authorize_store_item, authorize_store_prefix};
