//! From a host that a command asks for to a connection. A name is looked up only if it is listed, and only once: the
//! connection goes to an address that was checked.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use hyper::StatusCode;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{Refusal, address, own_ports};
use crate::agent::{Host, Network};

/// For the look-up and all addresses together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const ADDRESS_TIMEOUT: Duration = Duration::from_secs(10);

/// A look-up cannot be cancelled, and holds one of the threads that the whole server shares.
static LOOKUPS: Semaphore = Semaphore::const_new(64);

#[derive(Clone)]
pub(super) struct Dialler {
    pub network: Network,
    /// Where the operator wrote it.
    pub setting: &'static str,
}

impl Dialler {
    pub async fn connect(&self, host: &Host, port: u16) -> Result<TcpStream, Refusal> {
        if !self.network.allows(host, port) {
            let Self { network, setting } = self;
            return Err(forbidden(format!("{host}:{port} is not in {setting}, which allows {network}")));
        }
        let connecting = async {
            let dialler = self.clone();
            let owned = host.clone();
            let turn = LOOKUPS.acquire().await;
            let checking = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                dialler.addresses(&owned, port)
            });
            let mut failure = io::Error::other("it has no address");
            for address in checking.await.map_err(|error| unreachable(host, port, error.into()))?? {
                match timeout(ADDRESS_TIMEOUT, TcpStream::connect(address)).await {
                    Ok(Ok(stream)) => return Ok(stream),
                    Ok(Err(error)) => failure = error,
                    Err(late) => failure = late.into(),
                }
            }
            Err(unreachable(host, port, failure))
        };
        timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or_else(|late| Err(unreachable(host, port, late.into())))
    }

    /// Blocking. Those that may be connected to.
    fn addresses(&self, host: &Host, port: u16) -> Result<Vec<SocketAddr>, Refusal> {
        let failed = |error| unreachable(host, port, error);
        let mut open = Vec::new();
        let mut refusal = None;
        for mut target in resolve(host, port).map_err(failed)? {
            target.set_ip(target.ip().to_canonical());
            if !address::is_open(&self.network, target) {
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
        refusal.filter(|_| open.is_empty()).map(forbidden).map_or(Ok(open), Err)
    }
}

fn resolve(host: &Host, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok(match host {
        Host::Address(address) => vec![(*address, port).into()],
        _ if *host == Host::localhost() => vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()],
        Host::Name(name) => (name.as_str(), port).to_socket_addrs()?.collect(),
    })
}

fn forbidden(why: String) -> Refusal {
    Refusal { status: StatusCode::FORBIDDEN, why }
}

pub(super) fn unreachable(host: &Host, port: u16, error: io::Error) -> Refusal {
    let late = error.kind() == io::ErrorKind::TimedOut;
    let status = if late { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
    Refusal { status, why: format!("{host}:{port} cannot be reached: {error}") }
}
