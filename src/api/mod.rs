//! The network APIs: REST with its web console, gRPC, LangGraph's API and AG-UI.
//!
//! Each API has a Cargo feature and builds without the others. It translates its protocol to the engine's commands and
//! queries. What several APIs need is in `effect_wording`, `http` and `wait`.

#[cfg(feature = "ag-ui")]
mod ag_ui;
#[cfg(feature = "console")]
mod console;
#[cfg(any(feature = "langgraph", feature = "ag-ui"))]
mod effect_wording;
#[cfg(feature = "grpc")]
pub mod grpc;
pub mod http;
#[cfg(feature = "langgraph")]
mod langgraph;
#[cfg(feature = "rest")]
mod rest;
#[cfg(any(feature = "rest", feature = "langgraph", feature = "ag-ui"))]
mod router;
#[cfg(any(feature = "rest", feature = "grpc"))]
mod wait;

#[cfg(feature = "cli")]
pub use router::sign_in_router;
#[cfg(any(feature = "rest", feature = "langgraph", feature = "ag-ui"))]
pub use router::{router, unguarded_router};
