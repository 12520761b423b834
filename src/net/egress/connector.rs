//! Connects to a host that an agent asks for. A name is looked up only if it is listed, and only once, so the
//! connection goes to an address that was checked.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use hyper::StatusCode;
use reqwest::Url;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{address, own_ports};
use crate::agent::{NetworkAllowList, NetworkHost};

/// The time limit for the look-up and for trying all addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(10);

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
    /// The request goes to the proxy that the server's environment names.
    ThroughProxy(Url),
}

impl EgressConnector {
    /// Checks a host, and returns the way to it. `is_tls` says whether the connection will carry TLS.
    pub async fn route(&self, host: &NetworkHost, port: u16, _is_tls: bool) -> Result<EgressRoute, EgressRefusal> {
        if !self.network.includes_public() && !self.network.allows(host, port) {
            let Self { network, setting } = self;
            return Err(forbidden(format!("{host}:{port} is not in {setting}, which allows {network}")));
        }
        let looking_up = async {
            let connector = self.clone();
            let owned = host.clone();
            let permit = LOOKUPS.acquire().await;
            let checking = tokio::task::spawn_blocking(move || {
                let _turn = permit;
                connector.addresses(&owned, port)
            });
            checking.await.map_err(|error| unreachable_host(host, port, error.into()))?.map(EgressRoute::Direct)
        };
        timeout(CONNECT_TIMEOUT, looking_up)
            .await
            .unwrap_or_else(|elapsed| Err(unreachable_host(host, port, elapsed.into())))
    }

    pub async fn connect(&self, host: &NetworkHost, port: u16) -> Result<TcpStream, EgressRefusal> {
        let connecting = async {
            let EgressRoute::Direct(addresses) = self.route(host, port, true).await? else {
                return Err(unreachable_host(host, port, io::ErrorKind::Unsupported.into()));
            };
            let mut failure = io::Error::other("it has no address");
            for address in addresses {
                match timeout(ADDRESS_TIMEOUT, TcpStream::connect(address)).await {
                    Ok(Ok(stream)) => return Ok(stream),
                    Ok(Err(error)) => failure = error,
                    Err(elapsed) => failure = elapsed.into(),
                }
            }
            Err(unreachable_host(host, port, failure))
        };
        timeout(CONNECT_TIMEOUT, connecting)
            .await
            .unwrap_or_else(|elapsed| Err(unreachable_host(host, port, elapsed.into())))
    }

    /// Looks up `host`, and returns the addresses that may be connected to. This blocks.
    fn addresses(&self, host: &NetworkHost, port: u16) -> Result<Vec<SocketAddr>, EgressRefusal> {
        let failed = |error| unreachable_host(host, port, error);
        let mut open = Vec::new();
        let mut refusal = None;
        for mut target in resolve(host, port).map_err(failed)? {
            target.set_ip(target.ip().to_canonical());
            if !address::is_allowed(&self.network, target) {
                let setting = self.setting;
                refusal = Some(format!(
                    "{host} resolves to {target}, which is not a public address and is not itself in {setting}"
                ));
            } else if own_ports::is_own(target).map_err(failed)? {
                refusal = Some(format!("{host}:{port} is this server itself, which {} cannot open", self.setting));
            } else {
                open.push(target);
            }
        }
        match refusal {
            Some(why) if open.is_empty() => Err(forbidden(why)),
            _ => Ok(open),
        }
    }
}

fn resolve(host: &NetworkHost, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok(match host {
        NetworkHost::Address(address) => vec![(*address, port).into()],
        _ if *host == NetworkHost::localhost() => {
            vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
        }
        NetworkHost::Name(name) => (name.as_str(), port).to_socket_addrs()?.collect(),
    })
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
