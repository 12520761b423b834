//! The socket at which a command reaches its proxy, and which nobody outside its sandbox can use.

use std::io;

use tokio::net::{TcpListener, TcpStream};

/// A non-blocking listener for one command's proxy.
pub(super) struct ProxyListener(std::net::TcpListener);

/// A [`ProxyListener`] that belongs to the current runtime.
pub(super) struct ProxyAcceptor(TcpListener);

impl ProxyListener {
    /// Takes a listener in the sandbox's own network namespace, where only its commands can reach it.
    pub fn in_namespace(listener: std::net::TcpListener) -> Self {
        Self(listener)
    }

    pub fn into_acceptor(self) -> io::Result<ProxyAcceptor> {
        TcpListener::from_std(self.0).map(ProxyAcceptor)
    }
}

impl ProxyAcceptor {
    /// Returns the next connection that the sandbox has made.
    pub async fn accept(&self) -> io::Result<TcpStream> {
        self.0.accept().await.map(|(stream, _)| stream)
    }
}
