//! Puts the HTTP face's [`Access`] before every call, and before its message is read. It denies by default.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::{Next, from_fn_with_state};
use tonic::Status;

use super::{MAX_MESSAGE_BYTES, census};
use crate::api::http::{Access, parsed_body};
use crate::auth::Proven;
use crate::core::protocol::{Error, Owner};

/// The services that need no key, as `/readyz` and `/openapi.json` need none.
const OPEN: [&str; 3] = [HEALTH, "/grpc.reflection.v1.ServerReflection/", "/grpc.reflection.v1alpha.ServerReflection/"];
/// Any account or proxy may call this service, even on a server without keys.
const HEALTH: &str = "/grpc.health.v1.Health/";

#[derive(Clone)]
pub struct Caller {
    pub owner: Owner,
    /// When their token runs out.
    pub until: Option<Instant>,
}

impl Caller {
    pub fn of<T>(request: tonic::Request<T>) -> Result<(Self, T), Error> {
        let (_, mut extensions, message) = request.into_parts();
        let caller = extensions.remove().ok_or_else(|| Error::internal("a call that needs a user was given none"))?;
        Ok((caller, message))
    }
}

pub fn around(router: Router, access: Arc<Access>) -> Router {
    router.layer(from_fn_with_state(access, async |State(access): State<Arc<Access>>, request: Request, next: Next| {
        match admit(&access, request).await {
            Ok(request) => next.run(request).await,
            Err(refusal) => refusal.into_http::<Body>(),
        }
    }))
}

async fn admit(access: &Access, mut request: Request) -> Result<Request, Status> {
    // HTTP/2 has the host in its `:authority`.
    if let Some(host) = request.uri().authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        request.headers_mut().insert(header::HOST, host);
    }
    access.guard(request.headers())?;
    if !request.uri().path().starts_with(HEALTH) {
        access.guard_sender(request.headers(), request.extensions()).await?;
    }
    if OPEN.iter().any(|service| request.uri().path().starts_with(service)) {
        return Ok(request);
    }
    let Proven { owner, remaining } = access.identify(request.headers()).await?;
    let now = Instant::now();
    if let Err((refusal, seconds)) = access.take_turn(&owner, now) {
        let mut status = Status::from(refusal);
        status.metadata_mut().insert("retry-after", seconds.into());
        return Err(status);
    }
    request.extensions_mut().insert(Caller { owner, until: remaining.map(|remaining| now + remaining) });

    // Each call has one message. Read here, one that stalls or is too large is refused as it is over HTTP.
    let (head, body) = request.into_parts();
    let path = head.uri.path().to_owned();
    let check = move |bytes: Vec<u8>| census::check(&path, &bytes).map(|()| bytes);
    let bytes = parsed_body(Request::new(body), (MAX_MESSAGE_BYTES + census::PREFIX_BYTES) as u64, check).await?;
    Ok(Request::from_parts(head, Body::from(bytes)))
}
