//! The layer that every request passes through. It finds out who sent the request, and whether that user may send it
//! now.
//!
//! It denies by default. A route needs a user unless it is in [`PUBLIC_PATHS`], whether or not its handler asks for the
//! user.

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

use super::acting_user::acting_user;
use super::{keyless, sse};
use crate::auth::{
    AuthenticatedUser, Authenticator, CredentialError, MAX_WRONG_KEYS_PER_MINUTE, THROTTLED_ANSWER_DELAY, TcpPeer,
    UserRateLimiter, WrongKeyThrottle, unauthorized,
};
use crate::core::protocol::{ErrorCode, Owner, RequestError, SIGN_IN_CALLBACK_PATH, TrustedNames};

/// The paths that need no key, besides the console's files.
pub const PUBLIC_PATHS: [&str; 5] = ["/", "/healthz", "/readyz", "/openapi.json", SIGN_IN_CALLBACK_PATH];
/// Any account or proxy may request these paths, even on a server without keys.
const HEALTH_CHECK_PATHS: [&str; 2] = ["/healthz", "/readyz"];
pub const API_KEY_HEADER: &str = "X-Api-Key";
/// The header in which LangGraph's clients look for the offset of a list's next page.
pub const NEXT_PAGE_HEADER: HeaderName = HeaderName::from_static("x-pagination-next");
/// The response headers that a page from another origin may read.
const CORS_EXPOSED_HEADERS: [HeaderName; 7] = [
    header::LOCATION,
    header::CONTENT_LOCATION,
    header::RETRY_AFTER,
    header::ETAG,
    header::CONTENT_DISPOSITION,
    header::WWW_AUTHENTICATE,
    NEXT_PAGE_HEADER,
];
const PREFLIGHT_MAX_AGE: Duration = Duration::from_secs(600);

/// Who may use the APIs, how often, and from which web pages. The default is a server without keys.
#[derive(Default)]
pub struct ApiAccessPolicy {
    pub users: Authenticator,
    pub trusted_names: TrustedNames,
    pub rate_limit: Option<UserRateLimiter>,
    pub wrong_keys: WrongKeyThrottle,
    /// The other origins whose pages may call the APIs, each spelled as a browser sends it in `Origin`.
    pub cors_origins: Vec<HeaderValue>,
}

/// Why a request may not go on to its route.
pub struct AccessRefusal {
    pub error: RequestError,
    /// Only a request that is over a rate limit has this.
    pub retry_after_seconds: Option<u64>,
}

impl AccessRefusal {
    fn rate_limited(cause: &str, wait: Duration) -> Self {
        let seconds = wait.as_secs_f64().ceil() as u64;
        let error = RequestError::new(ErrorCode::RateLimited, format!("{cause}; try again in {seconds} s"));
        Self { error, retry_after_seconds: Some(seconds) }
    }
}

impl From<RequestError> for AccessRefusal {
    fn from(error: RequestError) -> Self {
        Self { error, retry_after_seconds: None }
    }
}

impl IntoResponse for AccessRefusal {
    fn into_response(self) -> Response {
        let retry_after = self.retry_after_seconds.map(|seconds| [(header::RETRY_AFTER, seconds.to_string())]);
        (retry_after, self.error).into_response()
    }
}

impl ApiAccessPolicy {
    /// On a server without keys, refuses a request from a foreign web page.
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), RequestError> {
        if self.users.is_enabled() {
            return Ok(());
        }
        keyless::check_host_and_origin(headers, &self.cors_origins)
            .map_err(|why| RequestError::new(ErrorCode::Forbidden, why))
    }

    /// On a server without keys, refuses a request that a proxy forwards or that another account sends.
    pub async fn check_sender(&self, headers: &HeaderMap, extensions: &Extensions) -> Result<(), RequestError> {
        if self.users.is_enabled() {
            return Ok(());
        }
        let peer = peer_of(extensions);
        keyless::check_sender(headers, peer.as_ref()).await.map_err(|why| RequestError::new(ErrorCode::Forbidden, why))
    }

    /// Returns the user that the request's key or token stands for, or the user whom that key acts for.
    pub async fn authenticate(
        &self,
        headers: &HeaderMap,
        extensions: &Extensions,
    ) -> Result<AuthenticatedUser, AccessRefusal> {
        let caller = if self.users.is_enabled() {
            match self.users.identify(credential(headers)?).await {
                Ok(caller) => caller,
                Err(CredentialError::Wrong(error)) => return Err(self.refuse_wrong_key(error, extensions).await),
                Err(CredentialError::Unusable(error)) => return Err(error.into()),
            }
        } else {
            AuthenticatedUser { owner: Owner::keyless(), valid_for: None }
        };
        let user = acting_user(caller.owner, headers, &self.users.keys, &self.trusted_names)?;
        Ok(AuthenticatedUser {
            owner: user.with_trusted_names(self.trusted_names.clone()),
            valid_for: caller.valid_for,
        })
    }

    async fn refuse_wrong_key(&self, error: RequestError, extensions: &Extensions) -> AccessRefusal {
        let client = peer_of(extensions).map(|peer| peer.client_address());
        let Err(wait) = self.wrong_keys.count(client, Instant::now()) else { return error.into() };
        tokio::time::sleep(THROTTLED_ANSWER_DELAY).await;
        let cause =
            format!("{}, and an address may send {MAX_WRONG_KEYS_PER_MINUTE} wrong ones a minute", error.detail);
        AccessRefusal::rate_limited(&cause, wait)
    }

    /// Counts a request against the user's rate limit.
    pub fn check_rate(&self, owner: &Owner, now: Instant) -> Result<(), AccessRefusal> {
        let Some(limit) = &self.rate_limit else { return Ok(()) };
        limit.take(owner.as_str(), now).map_err(|wait| {
            AccessRefusal::rate_limited(&format!("a user may make {} requests a minute", limit.per_minute), wait)
        })
    }

    /// Puts the access checks, and CORS if any origin is configured, in front of every route.
    pub fn protect(self: Arc<Self>, router: Router) -> Router {
        let origins = self.cors_origins.clone();
        let router = router.layer(from_fn_with_state(self, authorize_request));
        if origins.is_empty() {
            return router;
        }
        let cors = CorsLayer::new()
            .allow_origin(origins)
            .allow_methods(AllowMethods::mirror_request())
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers(CORS_EXPOSED_HEADERS)
            .max_age(PREFLIGHT_MAX_AGE);
        // CORS is the outer layer, since a preflight request has no key, and a page must be able to read a refusal.
        router.layer(cors)
    }
}

async fn authorize_request(
    State(access): State<Arc<ApiAccessPolicy>>,
    mut request: Request,
    next: Next,
) -> Result<Response, AccessRefusal> {
    access.check_origin(request.headers())?;
    if !HEALTH_CHECK_PATHS.contains(&request.uri().path()) {
        access.check_sender(request.headers(), request.extensions()).await?;
    }
    if is_public(request.uri().path()) {
        return Ok(next.run(request).await);
    }
    let AuthenticatedUser { owner, valid_for: remaining } =
        access.authenticate(request.headers(), request.extensions()).await?;
    let now = Instant::now();
    if !is_workers_request(&owner, request.uri().path()) {
        access.check_rate(&owner, now)?;
    }
    request.extensions_mut().insert(owner);
    let response = next.run(request).await;
    let is_stream = response.headers().get(header::CONTENT_TYPE).is_some_and(|value| value == sse::MEDIA_TYPE);
    match remaining {
        Some(valid_for) if is_stream => Ok(response.map(|body| abort_at(now + valid_for, body))),
        _ => Ok(response),
    }
}

fn peer_of(extensions: &Extensions) -> Option<TcpPeer> {
    // An app that nests the router can supply only the client's address.
    let peer_from_app = || extensions.get().map(|&ConnectInfo::<SocketAddr>(client)| TcpPeer::new(client, None));
    extensions.get::<TcpPeer>().cloned().or_else(peer_from_app)
}

/// A worker's requests follow the work of all users, and a heartbeat that is refused costs a call. So they have no rate
/// limit.
fn is_workers_request(owner: &Owner, path: &str) -> bool {
    path.starts_with("/api/v1/tool-calls/") && owner.require_service_or_admin("run worker tools").is_ok()
}

fn is_public(path: &str) -> bool {
    #[cfg(feature = "console")]
    if crate::api::console::has_file(path) {
        return true;
    }
    PUBLIC_PATHS.contains(&path)
}

/// Returns the request's key or token. An `Authorization` header of another scheme is meant for a proxy, and is
/// ignored.
fn credential(headers: &HeaderMap) -> Result<&[u8], RequestError> {
    let bearers = headers.get_all(header::AUTHORIZATION).iter().filter_map(|value| {
        let (scheme, rest) = value.as_bytes().split_at_checked("Bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"Bearer ").then_some(rest)
    });
    let keys = headers.get_all(API_KEY_HEADER).iter().map(HeaderValue::as_bytes);
    let mut credentials = bearers.chain(keys).map(<[u8]>::trim_ascii).filter(|value| !value.is_empty());
    match credentials.next() {
        Some(first) if credentials.all(|other| other == first) => Ok(first),
        Some(_) => Err(unauthorized("the request has two different keys or tokens; send one")),
        None => {
            Err(unauthorized(format!("send a key or a token, as `Authorization: Bearer ...` or in {API_KEY_HEADER}")))
        }
    }
}

/// Ends a stream when its token expires. It breaks the connection, so that no client mistakes that for the stream's
/// end.
fn abort_at(deadline: Instant, body: Body) -> Body {
    let before_deadline = body.into_data_stream().take_until(tokio::time::sleep_until(deadline.into()));
    let expiry =
        stream::once(async move { (Instant::now() >= deadline).then(|| axum::Error::new("the token expired")) });
    Body::from_stream(before_deadline.chain(expiry.filter_map(async |error| error.map(Err))))
}

impl<S: Sync> FromRequestParts<S> for Owner {
    type Rejection = RequestError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, RequestError> {
        parts
            .extensions
            .get()
            .cloned()
            .ok_or_else(|| RequestError::internal("a route that needs a user was given none"))
    }
}
