//! Applies the same access policy as over HTTP to every call, before the call's message is read. It denies by default.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::{Next, from_fn_with_state};
use tonic::Status;

use super::message_count::{PREFIX_BYTES, check_message_count};
use crate::api::http::access::AccessRefusal;
use crate::api::http::{ApiAccessPolicy, read_and_parse_body};
use crate::auth::AuthenticatedUser;
use crate::core::protocol::{Owner, RequestError};

/// The largest request that an authenticated caller may send.
pub const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// The services that need no key, just as `/readyz` and `/openapi.json` need none over HTTP.
const PUBLIC_SERVICES: [&str; 3] =
    [HEALTH_SERVICE, "/grpc.reflection.v1.ServerReflection/", "/grpc.reflection.v1alpha.ServerReflection/"];
/// Any account or proxy may call this service, even on a server without keys.
const HEALTH_SERVICE: &str = "/grpc.health.v1.Health/";

/// The authenticated user of a call.
#[derive(Clone)]
pub struct GrpcCaller {
    pub owner: Owner,
    /// When the caller's token expires. A key never does.
    pub token_expiry: Option<Instant>,
}

impl GrpcCaller {
    /// Returns the caller that the access checks attached to a request, and the request's message.
    pub fn split_from<T>(request: tonic::Request<T>) -> Result<(Self, T), RequestError> {
        let (_, mut extensions, message) = request.into_parts();
        let caller =
            extensions.remove().ok_or_else(|| RequestError::internal("a call that needs a user was given none"))?;
        Ok((caller, message))
    }
}

pub fn with_access_checks(router: Router, access: Arc<ApiAccessPolicy>) -> Router {
    router.layer(from_fn_with_state(
        access,
        async |State(access): State<Arc<ApiAccessPolicy>>, request: Request, next: Next| match authorize_call(
            &access, request,
        )
        .await
        {
            Ok(request) => next.run(request).await,
            Err(refusal) => refusal.into_http::<Body>(),
        },
    ))
}

async fn authorize_call(access: &ApiAccessPolicy, mut request: Request) -> Result<Request, Status> {
    // The checks read the `Host` header, but HTTP/2 sends the host as `:authority`.
    if let Some(host) = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        request.headers_mut().insert(header::HOST, host);
    }
    access.check_origin(request.headers())?;
    if !request.uri().path().starts_with(HEALTH_SERVICE) {
        access.check_sender(request.headers(), request.extensions()).await?;
    }
    if PUBLIC_SERVICES.iter().any(|service| request.uri().path().starts_with(service)) {
        return Ok(request);
    }
    let AuthenticatedUser { owner, valid_for: remaining } =
        access.authenticate(request.headers(), request.extensions()).await?;
    let now = Instant::now();
    access.check_rate(&owner, now)?;
    let token_expiry = remaining.map(|valid_for| now + valid_for);
    request.extensions_mut().insert(GrpcCaller { owner, token_expiry });
    Ok(buffer_message(request).await?)
}

impl From<AccessRefusal> for Status {
    fn from(refusal: AccessRefusal) -> Self {
        let mut status = Self::from(refusal.error);
        if let Some(seconds) = refusal.retry_after_seconds {
            status.metadata_mut().insert("retry-after", seconds.into());
        }
        status
    }
}

/// Reads a call's one message into memory, so that a message that stalls or is too large is refused as it is over HTTP.
async fn buffer_message(request: Request) -> Result<Request, RequestError> {
    let (head, body) = request.into_parts();
    let path = head.uri.path().to_owned();
    let check = move |bytes: Vec<u8>| check_message_count(&path, &bytes).map(|()| bytes);
    let bytes = read_and_parse_body(Request::new(body), (MAX_MESSAGE_BYTES + PREFIX_BYTES) as u64, check).await?;
    Ok(Request::from_parts(head, Body::from(bytes)))
}
