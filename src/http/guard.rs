//! What stands in for authentication on a server without keys.
//!
//! It listens on loopback only, so the danger is a web page in the user's own browser. Such a page shows itself by
//! its `Origin`, or, where it has pointed its own domain name at loopback, by the `Host`.

use std::net::IpAddr;

use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;

use crate::protocol::{Error, ErrorCode, Owner};

pub async fn keyless(request: Request, next: Next) -> Result<Response, Error> {
    check(request.headers()).map_err(|why| Error::new(ErrorCode::Forbidden, why))?;
    Ok(next.run(request).await)
}

fn check(headers: &HeaderMap) -> Result<(), &'static str> {
    let mut hosts = headers.get_all(header::HOST).iter();
    let host = hosts.next().filter(|_| hosts.next().is_none()).and_then(|host| host.to_str().ok());
    let host = host.filter(|host| is_loopback(host));
    let host = host.ok_or("a server without keys answers only where Host is localhost or a loopback address")?;
    let own = format!("http://{host}");
    match headers.get_all(header::ORIGIN).iter().all(|origin| origin.as_bytes().eq_ignore_ascii_case(own.as_bytes())) {
        true => Ok(()),
        false => Err("a server without keys answers only its own pages, and this request has another Origin"),
    }
}

fn is_loopback(host: &str) -> bool {
    let Some(authority) = host.parse::<Authority>().ok().filter(|_| !host.contains('@')) else { return false };
    let name = authority.host();
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

impl<S: Sync> FromRequestParts<S> for Owner {
    type Rejection = Error;

    async fn from_request_parts(_: &mut Parts, _: &S) -> Result<Self, Error> {
        Ok(Self::keyless())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(host: Option<&str>, origin: Option<&str>) -> bool {
        let given = [(header::HOST, host), (header::ORIGIN, origin)];
        check(&given.into_iter().filter_map(|(name, value)| Some((name, value?.parse().unwrap()))).collect()).is_ok()
    }

    #[test]
    fn only_loopback_hosts_pass() {
        for host in ["localhost", "LocalHost:8080", "127.0.0.1:1", "127.9.9.9", "[::1]:8080"] {
            assert!(passes(Some(host), None), "{host}");
        }
        for host in ["a.example", "localhost.a.example", "127.0.0.1.a.example", "a.example@localhost", "0.0.0.0", ""] {
            assert!(!passes(Some(host), None), "{host}");
        }
        assert!(!passes(None, None));
    }

    #[test]
    fn only_the_servers_own_origin_passes() {
        assert!(passes(Some("localhost:8080"), Some("http://localhost:8080")));
        for origin in ["http://localhost:3000", "http://localhost", "null", "https://a.example"] {
            assert!(!passes(Some("localhost:8080"), Some(origin)), "{origin}");
        }
    }
}
