//! The checks that replace authentication on a server without keys.
//!
//! Such a server listens on loopback only, which leaves three dangers:
//!
//! - A web page in the user's own browser. It is recognized by its `Origin`, or by the `Host` if it has pointed its own
//!   domain name at loopback.
//! - A proxy. It is recognized by the headers that it adds.
//! - Another account on the machine. It is recognized by the owner of its socket.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, header};

use crate::auth::TcpPeer;

/// Refuses a request from a foreign web page. `allowed_origins` are accepted besides the server's own origin.
pub fn check_host_and_origin(headers: &HeaderMap, allowed_origins: &[HeaderValue]) -> Result<(), &'static str> {
    let Some(host) = only_host(headers).filter(|host| is_loopback(host)) else {
        return Err("a server without keys answers only where Host is localhost or a loopback address");
    };
    let own_origin = format!("http://{host}");
    let is_allowed = |origin: &HeaderValue| {
        origin.as_bytes().eq_ignore_ascii_case(own_origin.as_bytes()) || allowed_origins.contains(origin)
    };
    if !headers.get_all(header::ORIGIN).iter().all(is_allowed) {
        return Err(
            "a server without keys answers only its own pages and cors_origins, and this request has another Origin",
        );
    }
    Ok(())
}

/// Returns the `Host` header, if the request has exactly one.
fn only_host(headers: &HeaderMap) -> Option<&str> {
    let mut hosts = headers.get_all(header::HOST).iter();
    let host = hosts.next()?;
    if hosts.next().is_some() {
        return None;
    }
    host.to_str().ok()
}

/// Refuses a request that a proxy has forwarded, or that another account has sent or may have sent.
pub async fn check_sender(headers: &HeaderMap, peer: Option<&TcpPeer>) -> Result<(), String> {
    if let Some(name) = headers.keys().find(|name| is_added_by_proxies(name.as_str())) {
        return Err(format!(
            "a server without keys serves nothing that a proxy forwards, and this request has the header {name}; set \
             HOLDFAST_API_KEYS"
        ));
    }
    match peer {
        Some(peer) if !peer.is_own_account_or_root().await => Err(
            "a server without keys serves only the account that runs it, and root; for others, set HOLDFAST_API_KEYS"
                .into(),
        ),
        Some(_) => Ok(()),
        None => Err("the router cannot tell which account sent this; serve your app with \
                     `into_make_service_with_connect_info::<SocketAddr>()`, or put `unguarded_router` behind your own \
                     authentication"
            .into()),
    }
}

/// Whether proxies add a header of this name, which must be in lower case.
fn is_added_by_proxies(name: &str) -> bool {
    let name = name.replace('_', "-");
    name.contains("forwarded")
        || ["via", "cdn-loop", "cf-ray"].contains(&name.as_str())
        || ["-ip", "-ipv6", "clientip", "remote-addr"].iter().any(|end| name.ends_with(end))
        || ["x-original-", "x-envoy-", "x-proxy", "tailscale-"].iter().any(|start| name.starts_with(start))
}

fn is_loopback(host: &str) -> bool {
    if host.contains('@') {
        return false;
    }
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host();
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(host: Option<&str>, origin: Option<&str>) -> bool {
        let given = [(header::HOST, host), (header::ORIGIN, origin)];
        let headers = given.into_iter().filter_map(|(name, value)| Some((name, value?.parse().unwrap()))).collect();
        check_host_and_origin(&headers, &[]).is_ok()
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
