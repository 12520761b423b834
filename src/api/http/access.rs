//! The one layer that every request passes: who it is from, and whether they may ask now.
//!
//! It denies by default. A route needs a user unless it is in [`OPEN`], whether or not its handler asks who that is.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::{ConnectInfo, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{Extensions, HeaderMap, HeaderName, HeaderValue, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tower_http::cors::{AllowHeaders, AllowMethods, CorsLayer};

use super::{guard, sse};
use crate::api::console;
use crate::auth::{Peer, Proven, RateLimit, Users, unauthorized};
use crate::core::protocol::{Error, ErrorCode, Owner};

/// The paths that need no key, besides the console's files.
pub const OPEN: [&str; 4] = ["/", "/healthz", "/readyz", "/openapi.json"];
/// Any account or proxy may ask these, even on a server without keys.
const HEALTH_CHECKS: [&str; 2] = ["/healthz", "/readyz"];
pub const KEY_HEADER: &str = "X-Api-Key";
/// Where LangGraph's clients look for the offset of a list's next page.
pub const NEXT_PAGE: HeaderName = HeaderName::from_static("x-pagination-next");
const EXPOSED: [HeaderName; 7] = [
    header::LOCATION,
    header::CONTENT_LOCATION,
    header::RETRY_AFTER,
    header::ETAG,
    header::CONTENT_DISPOSITION,
    header::WWW_AUTHENTICATE,
    NEXT_PAGE,
];
const PREFLIGHT_KEPT: Duration = Duration::from_secs(600);

/// The default is a server without keys.
#[derive(Default)]
pub struct Access {
    pub users: Users,
    pub rate_limit: Option<RateLimit>,
    /// Each as a browser sends it in `Origin`.
    pub cors_origins: Vec<HeaderValue>,
}

impl Access {
    /// On a server without keys, refuses what a foreign web page sends.
    pub fn guard(&self, headers: &HeaderMap) -> Result<(), Error> {
        match self.users.exist() {
            true => Ok(()),
            false => guard::check(headers, &self.cors_origins).map_err(|why| Error::new(ErrorCode::Forbidden, why)),
        }
    }

    /// On a server without keys, refuses what a proxy forwards and what another account sends.
    pub async fn guard_sender(&self, headers: &HeaderMap, extensions: &Extensions) -> Result<(), Error> {
        if self.users.exist() {
            return Ok(());
        }
        // An app that nests the router can give only the client's address.
        let from_app = || extensions.get().map(|&ConnectInfo::<SocketAddr>(client)| Peer::new(client, None));
        let peer = extensions.get::<Peer>().cloned().or_else(from_app);
        guard::check_sender(headers, peer.as_ref()).await.map_err(|why| Error::new(ErrorCode::Forbidden, why))
    }

    pub async fn identify(&self, headers: &HeaderMap) -> Result<Proven, Error> {
        match self.users.exist() {
            true => self.users.identify(credential(headers)?).await,
            false => Ok(Proven { owner: Owner::keyless(), remaining: None }),
        }
    }

    /// Counts a request against the user's rate. A refusal comes with the seconds to wait.
    pub fn take_turn(&self, owner: &Owner, now: Instant) -> Result<(), (Error, u64)> {
        let Some(limit) = &self.rate_limit else { return Ok(()) };
        limit.take(owner.as_str(), now).map_err(|wait| {
            let seconds = wait.as_secs_f64().ceil() as u64;
            let detail = format!("a user may make {} requests a minute; try again in {seconds} s", limit.per_minute);
            (Error::new(ErrorCode::RateLimited, detail), seconds)
        })
    }

    pub fn around(self: Arc<Self>, router: Router) -> Router {
        let origins = self.cors_origins.clone();
        let router = router.layer(from_fn_with_state(self, admit));
        if origins.is_empty() {
            return router;
        }
        // Outermost, since a preflight has no key, and a page must be able to read a refusal.
        let cors = CorsLayer::new().allow_origin(origins).expose_headers(EXPOSED).max_age(PREFLIGHT_KEPT);
        router.layer(cors.allow_methods(AllowMethods::mirror_request()).allow_headers(AllowHeaders::mirror_request()))
    }
}

async fn admit(State(access): State<Arc<Access>>, mut request: Request, next: Next) -> Result<Response, Error> {
    access.guard(request.headers())?;
    if !HEALTH_CHECKS.contains(&request.uri().path()) {
        access.guard_sender(request.headers(), request.extensions()).await?;
    }
    if OPEN.contains(&request.uri().path()) || console::find(request.uri().path()).is_some() {
        return Ok(next.run(request).await);
    }
    let Proven { owner, remaining } = access.identify(request.headers()).await?;
    let now = Instant::now();
    if let Err((refusal, seconds)) = access.take_turn(&owner, now) {
        return Ok(([(header::RETRY_AFTER, seconds.to_string())], refusal).into_response());
    }
    request.extensions_mut().insert(owner);
    let response = next.run(request).await;
    let is_stream = response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == sse::MEDIA_TYPE);
    Ok(match remaining.filter(|_| is_stream) {
        Some(remaining) => response.map(|body| cut_at(now + remaining, body)),
        None => response,
    })
}

/// An `Authorization` of another scheme is a proxy's, and is passed over.
fn credential(headers: &HeaderMap) -> Result<&[u8], Error> {
    let bearers = headers.get_all(header::AUTHORIZATION).iter().filter_map(|value| {
        let (scheme, rest) = value.as_bytes().split_at_checked("Bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then_some(rest)
    });
    let keys = headers.get_all(KEY_HEADER).iter().map(HeaderValue::as_bytes);
    let mut given = bearers.chain(keys).map(<[u8]>::trim_ascii).filter(|it| !it.is_empty());
    match given.next() {
        Some(first) if given.all(|other| other == first) => Ok(first),
        Some(_) => Err(unauthorized("the request has two different keys or tokens; send one")),
        None => Err(unauthorized(format!("send a key or a token, as `Authorization: Bearer ...` or in {KEY_HEADER}"))),
    }
}

/// Breaks the connection, so that no client takes it for the end.
fn cut_at(deadline: Instant, body: Body) -> Body {
    let in_time = body.into_data_stream().take_until(tokio::time::sleep_until(deadline.into()));
    let expiry =
        stream::once(async move { (Instant::now() >= deadline).then(|| axum::Error::new("the token expired")) });
    Body::from_stream(in_time.chain(expiry.filter_map(async |error| error.map(Err))))
}

impl<S: Sync> FromRequestParts<S> for Owner {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        parts.extensions.get().cloned().ok_or_else(|| Error::internal("a route that needs a user was given none"))
    }
}
