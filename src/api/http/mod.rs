//! The parts that all APIs share, since all run over HTTP: connections, access checks, request bodies, errors and event
//! streams. Nothing here knows the routes of a particular API, apart from which paths are public.

pub mod access;
pub mod acting_user;
pub mod body;
mod connection;
pub mod extract;
mod json;
mod keyless;
pub mod linger;
pub mod problem;
pub mod request_metrics;
mod server;
pub mod sse;
mod state;
pub mod stated_attributes;

pub use access::ApiAccessPolicy;
pub use body::read_and_parse_body;
pub use connection::AcceptedConnection;
pub use json::{MAX_REQUEST_VALUES, parse_json_body};
pub use server::{LAST_RESPONSES_TIMEOUT, serve};
pub use state::{ApiState, SharedApiState};
