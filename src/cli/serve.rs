//! `holdfast serve`, which runs a node and serves its APIs until a signal arrives, and then drains the node.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tracing::{info, warn};

use super::reload::AgentReloader;
use super::settings::CliSettings;
use super::signals::SignalListener;
use super::{CliResult, access, agents, logging};
use crate::api::{self, http};
use crate::engine::Engine;
use crate::node::PreparedNode;
use crate::task::run_blocking;
use crate::telemetry::TraceExporter;

pub async fn run(settings: CliSettings) -> CliResult {
    logging::start(settings.log_format, settings.log.clone());
    raise_file_limit();
    let mut signals = SignalListener::listen()?;
    let reloader = AgentReloader::listen(&settings)?;
    let definitions = agents::load_configured(&settings)?.unwrap_or_else(|| {
        warn!("no model is set, so the only agent is the scripted `demo`; {}", agents::HOW_TO_SET_A_MODEL);
        vec![agents::scripted_demo_agent()]
    });
    access::check_secrets_not_passed_on(&settings.access, &definitions)?;
    access::check_no_unshared_host_folder(&settings.access, &definitions)?;
    access::check_reviewers_can_exist(&settings.access, &definitions)?;
    let database = settings.node.database.to_string();
    let traces = run_blocking(TraceExporter::from_env).await?.map(Arc::new);
    let prepared = tokio::select! {
        prepared = PreparedNode::open(settings.node, definitions) => prepared?,
        () = signals.next() => return Ok(()),
    };
    let prepared = prepared.with_traces(traces.clone());

    // The ports are bound first, because a server that cannot listen must not have begun to run threads.
    let (listener, address) = listen(settings.listen, "--listen").await?;
    // Without the feature, loading the settings has already refused `grpc_listen`.
    #[cfg(feature = "grpc")]
    let grpc_listener = match settings.grpc_listen {
        Some(address) => Some(listen(address, "--grpc-listen").await?),
        None => None,
    };
    if let Some(owner) = &settings.access.adopter {
        access::adopt_keyless_threads(&prepared, owner).await?;
    }
    let node = prepared.listening_on(address).start().await?;
    reloader.start(node.engine().clone());
    #[cfg(feature = "grpc")]
    if let Some((_, address)) = &grpc_listener {
        info!("gRPC is at {address}");
    }
    info!(database, "listening on http://{address}");
    if cfg!(feature = "console") {
        info!("the console is at http://{address}/");
    }

    let drained = drain_on_signal(node.engine(), &mut signals, settings.drain);
    let access = Arc::new(settings.access.http);
    let router = api::router(node.clone(), settings.heartbeat, access.clone());
    let serve_grpc = async {
        #[cfg(feature = "grpc")]
        if let Some((listener, _)) = grpc_listener {
            api::grpc::serve(listener, node.engine().clone(), settings.heartbeat, access).await;
        }
    };
    tokio::join!(http::serve(listener, router, drained), serve_grpc);
    if let Some(traces) = traces {
        run_blocking(move || traces.close()).await;
    }
    info!("stopped");
    Ok(())
}

/// Waits for a signal, and then drains the engine. A second signal cuts the drain short.
pub async fn drain_on_signal(engine: &Engine, signals: &mut SignalListener, grace: Duration) {
    signals.next().await;
    info!("draining for up to {grace:?}; signal again to stop at once");
    tokio::select! {
        () = engine.drain(grace) => {}
        () = signals.next() => engine.drain(Duration::ZERO).await,
    }
}

/// Returns the listener and the address that it was bound to, which differs from `address` if the port was 0.
pub async fn listen(address: SocketAddr, flag: &str) -> CliResult<(TcpListener, SocketAddr)> {
    let listen_error = |error| format!("cannot listen on {address}: {error}; choose another address with {flag}");
    let listener = TcpListener::bind(address).await.map_err(listen_error)?;
    let bound = listener.local_addr().map_err(listen_error)?;
    Ok((listener, bound))
}

/// Raises the limit on open files. Each subscriber and each running thread holds a descriptor, and the usual soft limit
/// is only 1,024.
pub fn raise_file_limit() {
    const WANTED: u64 = 65_536;
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < WANTED) {
        let current = Some(limit.maximum.map_or(WANTED, |maximum| maximum.min(WANTED)));
        // If the system refuses, the limit stays as it was.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}
