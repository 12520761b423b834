//! Connects to a host that an agent asks for. A name is looked up only if it is listed, and only once, so a
//! direct connection goes to an address that was checked.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use hyper::StatusCode;
use reqwest::Url;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{address, own_ports, server_proxy};
use crate::agent::{NetworkAllowList, NetworkHost};

/// The time limit for the look-up and for trying all addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit for looking up a name that the server's own proxy can look up instead.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// Limits concurrent look-ups. A look-up cannot be cancelled, and occupies one of the threads that the whole server
/// shares.
static LOOKUPS: Semaphore = Semaphore::const_new(64);

/// Opens the connections that an allow list permits.
#[derive(Clone)]
pub struct EgressConnector {
    pub network: NetworkAllowList,
    /// The name of the setting that `network` came from, for error messages.
    pub setting: &'static str,
}

/// How a host that has passed the checks is reached.
pub enum EgressRoute {
    /// Only these addresses may be connected to, so the name must not be looked up again.
    Direct(Vec<SocketAddr>),
    /// The request goes to the proxy that the server's environment names. The URL may hold a password.
    ThroughProxy(Url),
}

/// An open connection that leads to a host.
pub struct EgressConnection {
    pub stream: TcpStream,
    /// The server's own proxy, if the stream goes there.
    pub proxy: Option<Url>,
}

/// What a host resolves to.
#[derive(Default)]
struct CheckedAddresses {
    allowed: Vec<SocketAddr>,
    /// Why another of its addresses may not be connected to.
    refusal: Option<String>,
}

impl EgressConnector {
    /// Refuses a host that the list rules out, whatever it resolves to. Nothing is looked up.
    pub fn check_listed(&self, host: &NetworkHost, port: u16) -> Result<(), EgressRefusal> {
        let Self { network, setting } = self;
        if network.allows(host, port) || network.includes_public() && host.may_be_public() {
            Ok(())
        } else if network.includes_public() {
            Err(forbidden(format!("{host}:{port} is not a public address, and is not itself in {setting}")))
        } else {
            Err(forbidden(format!("{host}:{port} is not in {setting}, which allows {network}")))
        }
    }

    /// Checks a host, and returns the way to it. `is_tls` says whether the connection will carry TLS.
    pub async fn route(&self, host: &NetworkHost, port: u16, is_tls: bool) -> Result<EgressRoute, EgressRefusal> {
        self.check_listed(host, port)?;
        let proxy = server_proxy::proxy_for(host, port, is_tls);
        let limit = if proxy.is_some() { PROXIED_LOOKUP_TIMEOUT } else { CONNECT_TIMEOUT };
        let addresses = match timeout(limit, look_up(host, port)).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(addresses) => addresses,
            // In many companies only the proxy can resolve outside names.
            Err(error) => {
                return proxy.map(EgressRoute::ThroughProxy).ok_or_else(|| unreachable_host(host, port, error));
            }
        };
        let connector = self.clone();
        let owned = host.clone();
        let checking = tokio::task::spawn_blocking(move || connector.check_addresses(&owned, addresses));
        let checked = checking.await.unwrap_or_else(|error| Err(error.into()));
        choose_route(checked.map_err(|error| unreachable_host(host, port, error))?, proxy)
    }

    /// Returns a stream whose other end is the host. It may carry any protocol.
    pub async fn connect(&self, host: &NetworkHost, port: u16) -> Result<TcpStream, EgressRefusal> {
        Ok(self.open(host, port, true).await?.stream)
    }

    /// Opens a connection for a host. Unless it `is_tunnel`, it is for plain HTTP, and one that goes to the server's own
    /// proxy ends there.
    pub async fn open(
        &self,
        host: &NetworkHost,
        port: u16,
        is_tunnel: bool,
    ) -> Result<EgressConnection, EgressRefusal> {
        let failed = |error| unreachable_host(host, port, error);
        let connecting = async {
            let connection = match self.route(host, port, is_tunnel).await? {
                EgressRoute::Direct(addresses) => {
                    EgressConnection { stream: connect_to_any(addresses).await.map_err(failed)?, proxy: None }
                }
                EgressRoute::ThroughProxy(proxy) => {
                    let mut stream = server_proxy::connect(&proxy).await.map_err(failed)?;
                    if is_tunnel {
                        server_proxy::open_tunnel(&mut stream, &proxy, host, port).await.map_err(failed)?;
                    }
                    EgressConnection { stream, proxy: Some(proxy) }
                }
            };
            let _ = connection.stream.set_nodelay(true);
            Ok(connection)
        };
        timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|elapsed| Err(failed(elapsed.into())))
    }

    /// This blocks.
    fn check_addresses(&self, host: &NetworkHost, addresses: Vec<SocketAddr>) -> io::Result<CheckedAddresses> {
        let setting = self.setting;
        let mut checked = CheckedAddresses::default();
        for mut target in addresses {
            target.set_ip(target.ip().to_canonical());
            if !address::is_allowed(&self.network, target) {
                checked.refusal = Some(format!(
                    "{host} resolves to {target}, which is not a public address and is not itself in {setting}"
                ));
            } else if own_ports::is_own(target)? {
                let port = target.port();
                checked.refusal = Some(format!("{host}:{port} is this server itself, which {setting} cannot open"));
            } else {
                checked.allowed.push(target);
            }
        }
        Ok(checked)
    }
}

fn choose_route(addresses: CheckedAddresses, proxy: Option<Url>) -> Result<EgressRoute, EgressRefusal> {
    let CheckedAddresses { allowed, refusal } = addresses;
    let proxy = proxy.filter(|_| !allowed.iter().any(|address| address.ip().is_loopback()));
    match refusal {
        // A proxy looks the name up again, and may pick any of its addresses.
        Some(why) if allowed.is_empty() || proxy.is_some() => Err(forbidden(why)),
        _ => Ok(proxy.map_or(EgressRoute::Direct(allowed), EgressRoute::ThroughProxy)),
    }
}

async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("it has no address");
    for address in addresses {
        match timeout(ADDRESS_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => failure = error,
            Err(elapsed) => failure = elapsed.into(),
        }
    }
    Err(failure)
}

async fn look_up(host: &NetworkHost, port: u16) -> io::Result<Vec<SocketAddr>> {
    let name = match host {
        NetworkHost::Address(address) => return Ok(vec![(*address, port).into()]),
        _ if *host == NetworkHost::localhost() => {
            return Ok(vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]);
        }
        NetworkHost::Name(name) => name.clone(),
    };
    let permit = LOOKUPS.acquire().await;
    let resolve = move || {
        let _turn = permit;
        (name.as_str(), port).to_socket_addrs().map(Iterator::collect)
    };
    tokio::task::spawn_blocking(resolve).await?
}

fn forbidden(why: String) -> EgressRefusal {
    EgressRefusal { status: StatusCode::FORBIDDEN, why }
}

pub fn unreachable_host(host: &NetworkHost, port: u16, error: io::Error) -> EgressRefusal {
    let timed_out = error.kind() == io::ErrorKind::TimedOut;
    let status = if timed_out { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
    EgressRefusal { status, why: format!("{host}:{port} cannot be reached: {error}") }
}

/// Why a host was not connected to, and the status with which a proxy says so.
pub struct EgressRefusal {
    pub status: StatusCode,
    pub why: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Describes the route to a host with these addresses. Nothing is looked up or connected to.
    fn route(allowed: &str, refusal: Option<&str>, proxy: Option<&str>) -> String {
        let addresses =
            CheckedAddresses { allowed: vec![allowed.parse().unwrap()], refusal: refusal.map(String::from) };
        match choose_route(addresses, proxy.map(|url| url.parse().unwrap())) {
            Ok(EgressRoute::Direct(addresses)) => format!("{addresses:?}"),
            Ok(EgressRoute::ThroughProxy(url)) => url.into(),
            Err(refusal) => refusal.why,
        }
    }

    #[test]
    fn a_proxy_is_given_no_name_that_has_a_closed_address_or_stands_for_this_machine() {
        let proxy = Some("http://proxy.example/");
        assert_eq!(route("11.0.0.1:80", None, proxy), "http://proxy.example/");
        assert_eq!(route("11.0.0.1:80", Some("private"), proxy), "private");
        assert_eq!(route("11.0.0.1:80", Some("private"), None), "[11.0.0.1:80]");
        assert_eq!(route("127.0.0.1:80", None, proxy), "[127.0.0.1:80]");
    }
}
