//! The type of router that each group of REST routes returns.

use std::sync::Arc;

use utoipa_axum::router::OpenApiRouter;

use crate::api::http::ApiState;

/// A router in which each entry both serves a route and describes it in the OpenAPI document.
pub type DocumentedRouter = OpenApiRouter<Arc<ApiState>>;
