//! A client of the public HTTP API. It calls a server, or calls the router in this process without a socket.
//!
//! Responses stay untyped JSON values, so that the fields and events of a newer server do no harm.

mod api_client;
mod events;

pub use api_client::{ApiClient, ApiProblem, json_items, json_str, url_encode};
pub use events::ExecutionEventStream;
