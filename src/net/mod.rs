//! Shared code for Holdfast's outgoing HTTP requests: how a client is built, how configured headers and their secrets
//! are read, and how long to wait before a retry.

mod client;
mod context_headers;
pub mod egress;
mod headers;
mod retry;

pub use client::{build_http_client, http_client_builder, http_client_for, is_local_url, root_cause};
pub use context_headers::{ContextHeaders, FilledHeaders};
pub use headers::{
    EnvLookup, MIN_SECRET_BYTES, configured_header, expand_header_variables, is_secret_name, missing_key_message,
    sensitive_header_value,
};
pub use retry::{MAX_RETRY_AFTER, backoff, requested_retry_delay};
