//! Tells the schedules what each request's token or service states about its user, so that a schedule stops once its user
//! is seen without the groups or the trusted context that it needs.

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;

use crate::core::protocol::Owner;
use crate::node::Node;

/// The router must then be put behind the access checks, which find the user.
pub fn noting_stated_attributes(router: Router, node: Node) -> Router {
    router.layer(from_fn_with_state(node, note_user))
}

async fn note_user(State(node): State<Node>, request: Request, next: Next) -> Response {
    let owner = request.extensions().get::<Owner>().cloned();
    if let Some(owner) = owner {
        node.schedules().note_user(&owner).await;
    }
    next.run(request).await
}
