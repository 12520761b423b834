//! The socket at which a command reaches its proxy, and which nobody outside its sandbox can use.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;

/// The supervisor sends the password as soon as it has connected, so only a stranger takes this long.
const PASSWORD_TIMEOUT: Duration = Duration::from_secs(10);
/// How many connections may be waiting to send their password. Further connections wait in the listener's backlog.
const MAX_UNCHECKED_CONNECTIONS: usize = 64;

#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) const OWN_SERVER_TIMEOUT: Duration = Duration::from_secs(2);

type ProxyPassword = [u8; 32];

/// A way from the server into a sandbox's own loopback.
pub(super) trait OwnServers: Send + Sync {
    /// Connects to what listens at this port in the sandbox, with either version of IP. This blocks for at most
    /// [`OWN_SERVER_TIMEOUT`] for each version.
    fn connect(&self, port: u16) -> io::Result<std::net::TcpStream>;
}

/// A non-blocking listener for one command's proxy.
pub(super) struct ProxyListener {
    pub own_servers: Arc<dyn OwnServers>,
    listener: std::net::TcpListener,
    /// Present if anybody on the machine can connect. Each connection must then begin with these bytes.
    password: Option<ProxyPassword>,
}

/// What a supervisor needs in order to connect its command to a proxy on the host's loopback. The command never learns
/// the password.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) struct ProxyEntrance {
    pub address: SocketAddrV4,
    pub password: ProxyPassword,
}

/// A [`ProxyListener`] that belongs to the current runtime.
pub(super) struct ProxyAcceptor {
    listener: TcpListener,
    password: Option<ProxyPassword>,
    unchecked: Mutex<JoinSet<Option<TcpStream>>>,
}

impl ProxyListener {
    /// Takes a listener in the sandbox's own network namespace, where only its commands can reach it.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn in_namespace(listener: std::net::TcpListener, own_servers: Arc<dyn OwnServers>) -> Self {
        Self { own_servers, listener, password: None }
    }

    /// Listens on the host's loopback, for a sandbox that has no network namespace.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn on_host(own_servers: Arc<dyn OwnServers>) -> io::Result<(Self, ProxyEntrance)> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, listener.local_addr()?.port());
        let mut password = ProxyPassword::default();
        aws_lc_rs::rand::fill(&mut password).map_err(|_| io::Error::other("there is no source of random numbers"))?;
        Ok((Self { own_servers, listener, password: Some(password) }, ProxyEntrance { address, password }))
    }

    /// Whether the other commands of the sandbox can connect too.
    pub fn is_shared(&self) -> bool {
        self.password.is_none()
    }

    pub fn into_acceptor(self) -> io::Result<ProxyAcceptor> {
        let listener = TcpListener::from_std(self.listener)?;
        Ok(ProxyAcceptor { listener, password: self.password, unchecked: Mutex::default() })
    }
}

impl ProxyAcceptor {
    /// Returns the next connection that the sandbox has made. Dropping the future loses no connection.
    pub async fn accept(&self) -> io::Result<TcpStream> {
        let Some(password) = self.password else { return Ok(self.listener.accept().await?.0) };
        let mut unchecked = self.unchecked.lock().await;
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if unchecked.len() < MAX_UNCHECKED_CONNECTIONS => {
                    unchecked.spawn(check_password(accepted?.0, password));
                }
                Some(checked) = unchecked.join_next() => {
                    if let Ok(Some(stream)) = checked {
                        return Ok(stream);
                    }
                }
            }
        }
    }
}

/// Returns the connection if it begins with `password`, and otherwise closes it.
async fn check_password(mut stream: TcpStream, password: ProxyPassword) -> Option<TcpStream> {
    let mut given = ProxyPassword::default();
    timeout(PASSWORD_TIMEOUT, stream.read_exact(&mut given)).await.ok()?.ok()?;
    verify_slices_are_equal(&given, &password).is_ok().then_some(stream)
}
