//! Reads the host and port that a command asks its proxy for.

use std::fmt;
use std::io;

use hyper::body::Incoming;
use hyper::{Method, Request};

use crate::agent::NetworkHost;
use crate::net::egress::{EgressRefusal, unreachable_host};

#[derive(Clone)]
pub struct ProxyTarget {
    pub host: NetworkHost,
    pub port: u16,
}

impl ProxyTarget {
    pub fn of(request: &Request<Incoming>) -> Result<Self, &'static str> {
        let uri = request.uri();
        let is_tunnel = request.method() == Method::CONNECT;
        let authority = if is_tunnel || uri.scheme_str() == Some("http") { uri.authority() } else { None };
        let (host, port) =
            NetworkHost::parse_with_port(authority.ok_or("expected CONNECT, or a whole http:// URL")?.as_str())?;
        match port {
            Some(port) => Ok(Self { host, port }),
            None if is_tunnel => Err("CONNECT needs a port"),
            None => Ok(Self { host, port: 80 }),
        }
    }

    /// Returns the value of the `Host` header, which leaves out the scheme's usual port.
    pub fn authority(&self, is_tls: bool) -> String {
        let usual_port = if is_tls { 443 } else { 80 };
        if self.port == usual_port { self.host.to_string() } else { self.to_string() }
    }

    pub fn unreachable(&self, error: io::Error) -> EgressRefusal {
        unreachable_host(&self.host, self.port, error)
    }
}

impl fmt::Display for ProxyTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}
