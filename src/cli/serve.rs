//! `holdfast serve`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tracing::{info, warn};

use super::settings::Settings;
use super::signals::{self, Signals};
use super::{Outcome, access, agents, logging};
use crate::api::{self, grpc, http};
use crate::runtime::{Runtime, Traces, blocking};

pub async fn run(settings: Settings) -> Outcome {
    logging::start(settings.log_format, settings.log.clone());
    raise_file_limit();
    let mut signals = Signals::listen()?;
    signals::outlive_hangups()?;
    let definitions = agents::configured(&settings)?.unwrap_or_else(|| {
        warn!("no model is set, so the only agent is the scripted `demo`; {}", agents::HOW_TO_SET_A_MODEL);
        vec![agents::scripted_demo()]
    });
    access::keep_secrets(&settings.access, &definitions)?;
    access::keep_users_apart(&settings.access, &definitions)?;
    let database = settings.runtime.database.to_string();
    let traces = blocking(Traces::from_env).await?.map(Arc::new);
    let mut opening = tokio::select! {
        opening = Runtime::prepare(settings.runtime, definitions) => opening?,
        () = signals.next() => return Ok(()),
    };
    opening.traces.clone_from(&traces);

    // A server that cannot listen must not have begun to run threads.
    let (listener, address) = listen(settings.listen, "--listen").await?;
    let grpc = match settings.grpc_listen {
        Some(address) => Some(listen(address, "--grpc-listen").await?),
        None => None,
    };
    if let Some(owner) = &settings.access.adopter {
        access::adopt(&opening, owner).await?;
    }
    let runtime = opening.start().await?;
    if let Some((_, address)) = &grpc {
        info!("gRPC is at {address}");
    }
    info!(database, "listening on http://{address}");
    info!("the console is at http://{address}/");

    let drained = async {
        signals.next().await;
        info!("draining for up to {:?}; signal again to stop at once", settings.drain);
        tokio::select! {
            () = runtime.drain(settings.drain) => {}
            () = signals.next() => runtime.drain(Duration::ZERO).await,
        }
    };
    let access = Arc::new(settings.access.http);
    let router = api::router(runtime.clone(), settings.heartbeat, access.clone());
    let grpc = async {
        if let Some((listener, _)) = grpc {
            grpc::serve(listener, runtime.clone(), settings.heartbeat, access).await;
        }
    };
    tokio::join!(http::serve(listener, router, drained), grpc);
    if let Some(traces) = traces {
        blocking(move || traces.close()).await;
    }
    info!("stopped");
    Ok(())
}

async fn listen(address: SocketAddr, flag: &str) -> Outcome<(TcpListener, SocketAddr)> {
    let cannot = |error| format!("cannot listen on {address}: {error}; choose another address with {flag}");
    let listener = TcpListener::bind(address).await.map_err(cannot)?;
    let bound = listener.local_addr().map_err(cannot)?;
    Ok((listener, bound))
}

/// Each subscriber and each running thread holds a descriptor, and the usual soft limit is 1,024.
fn raise_file_limit() {
    const WANTED: u64 = 65_536;
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < WANTED) {
        let current = Some(limit.maximum.map_or(WANTED, |maximum| maximum.min(WANTED)));
        // Where the system refuses, the limit stays as it was.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}
