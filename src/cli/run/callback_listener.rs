//! Lets a browser come back to a terminal's own node after a sign-in. The listener serves nothing but that route.

use std::net::SocketAddr;

use reqwest::Url;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{self, http};
use crate::cli::{CliResult, serve};
use crate::net::is_local_url;
use crate::node::{Node, PreparedNode};

pub struct SignInCallbackListener {
    /// The address that browsers are sent back to.
    pub public_url: String,
    _task: AbortOnDropHandle<()>,
}

impl SignInCallbackListener {
    /// Starts the node together with its listener. The port is that of `public_url` if that is on this machine, since a
    /// client that the operator has registered needs a fixed address. Otherwise the system chooses the port.
    pub async fn start_with_node(
        prepared: PreparedNode,
        choices: &str,
        public_url: Option<String>,
    ) -> CliResult<(Node, Self)> {
        let local_url = public_url.filter(|url| local_port(url).is_some());
        let port = local_url.as_deref().and_then(local_port).unwrap_or(0);
        let (listener, address) =
            serve::listen(SocketAddr::from(([127, 0, 0, 1], port)), "HOLDFAST_PUBLIC_URL").await?;
        let public_url = local_url.unwrap_or_else(|| format!("http://{address}"));
        let node = prepared.with_public_url(public_url.clone()).start_for_terminal(choices).await?;
        let task = tokio::spawn(http::serve(listener, api::sign_in_router(node.clone()), std::future::pending()));
        Ok((node, Self { public_url, _task: AbortOnDropHandle::new(task) }))
    }
}

fn local_port(url: &str) -> Option<u16> {
    Url::parse(url).ok().filter(|url| is_local_url(url) && url.scheme() == "http" && url.path() == "/")?.port()
}
