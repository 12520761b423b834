//! One MCP session, and what a failed request means for its outcome.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rmcp::model::{
    CancelledNotificationParam, ClientCapabilities, ClientConfig, ClientRequest, ErrorData, Implementation,
    ProgressNotificationParam, ProtocolVersion, RequestId,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext, PeerRequestOptions,
    RunningService,
};
use rmcp::transport::{DynamicTransportError, Transport};
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError};
use serde_json::Value;
use tokio::sync::broadcast;

use super::process::Process;
use super::{MAX_MESSAGE_BYTES, http};

const NOTIFY_TIMEOUT: Duration = Duration::from_secs(5);
/// Progress notifications that wait to be read. Of a larger burst, the oldest are dropped.
const PROGRESS_BACKLOG: usize = 256;

pub type OnProgress<'a> = &'a mut (dyn FnMut(&ProgressNotificationParam) + Send);

pub struct Connection {
    service: RunningService<RoleClient, Handler>,
    retired: AtomicBool,
    _process: Option<Process>,
}

/// How a session begins. Revision 2026-07-28 dropped `initialize`, and a server may know only one of the two.
#[derive(Clone, Copy)]
pub enum Greeting {
    Initialize,
    Discover,
}

/// Why a session did not begin.
pub struct Unopened {
    pub cause: String,
    /// The server is there and turned the greeting down, so it may take the other.
    pub refused: bool,
}

impl From<String> for Unopened {
    fn from(cause: String) -> Self {
        Self { cause, refused: false }
    }
}

/// Why a request has no result.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The server has forgotten the session, so it did not take the request.
    #[error("it does not know its own session (HTTP 404)")]
    Expired,
    #[error("{0}")]
    NotTaken(String),
    /// The server may have acted.
    #[error("{0}")]
    Lost(String),
    #[error("its answer is over {} MiB", MAX_MESSAGE_BYTES >> 20)]
    TooLarge,
    #[error("{}", .0.message)]
    Answered(ErrorData),
}

struct Handler {
    tools_changed: AtomicBool,
    /// Each request in flight listens, and picks out the notifications that have its token.
    progress: broadcast::Sender<ProgressNotificationParam>,
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(ClientCapabilities::default(), Implementation::new("holdfast", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.store(true, SeqCst);
    }

    async fn on_progress(&self, notification: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        // This fails only when no request is in flight.
        let _ = self.progress.send(notification);
    }
}

impl Connection {
    pub async fn open(transport: impl Transport<RoleClient> + 'static, greeting: Greeting) -> Result<Self, Unopened> {
        let mode = match greeting {
            Greeting::Initialize => ClientLifecycleMode::Initialize,
            Greeting::Discover => {
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] }
            }
        };
        let handler =
            Handler { tools_changed: AtomicBool::new(false), progress: broadcast::Sender::new(PROGRESS_BACKLOG) };
        match handler.serve_with_lifecycle(transport, mode).await {
            Ok(service) => Ok(Self { service, retired: AtomicBool::new(false), _process: None }),
            Err(ClientInitializeError::TransportError { error, .. }) => {
                let cause = transport_fault(&error).to_string();
                Err(Unopened { refused: cause.starts_with("HTTP 400"), cause })
            }
            Err(ClientInitializeError::ConnectionClosed(_)) => Err("it ended without an answer".to_owned().into()),
            Err(ClientInitializeError::JsonRpcError(error)) => {
                Err(Unopened { cause: format!("it refused to start: {}", error.message), refused: true })
            }
            Err(other) => Err(format!("it does not speak MCP: {other}").into()),
        }
    }

    pub fn owning(self, process: Process) -> Self {
        Self { _process: Some(process), ..self }
    }

    pub fn is_open(&self) -> bool {
        !self.retired.load(SeqCst) && !self.service.is_transport_closed()
    }

    /// Such a server sends no notice that was not subscribed to.
    pub fn is_stateless(&self) -> bool {
        self.service.peer_info().is_some_and(|server| !server.protocol_version.has_initialize())
    }

    /// What the server said of its own use when the session began.
    pub fn instructions(&self) -> Option<String> {
        self.service.peer_info()?.instructions.clone()
    }

    /// Leaves requests in flight alone. The next one gets a new connection.
    pub fn retire(&self) {
        self.retired.store(true, SeqCst);
    }

    /// Set by the server's notice, and cleared by whoever reads the list.
    pub fn tools_changed(&self) -> &AtomicBool {
        &self.service.service().tools_changed
    }

    /// The result is plain JSON, so that one odd item in it need not spoil the others.
    pub async fn request(&self, request: ClientRequest) -> Result<Value, Fault> {
        self.request_with_progress(request, &mut |_| {}).await
    }

    pub async fn request_with_progress(
        &self,
        request: ClientRequest,
        on_progress: OnProgress<'_>,
    ) -> Result<Value, Fault> {
        let outcome = self.exchange(request, on_progress).await;
        if matches!(outcome, Err(Fault::Expired | Fault::NotTaken(_) | Fault::Lost(_))) {
            self.retire();
        }
        outcome
    }

    async fn exchange(&self, request: ClientRequest, on_progress: OnProgress<'_>) -> Result<Value, Fault> {
        let mut notifications = self.service.service().progress.subscribe();
        let queued = self.service.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let handle = queued.map_err(|_| Fault::NotTaken("its connection had closed".into()))?;
        let mut awaited = Awaited(Some((handle.peer.clone(), handle.id.clone())));
        let token = handle.progress_token.clone();
        let mut answer = std::pin::pin!(handle.await_response());
        let response = loop {
            tokio::select! {
                response = &mut answer => break response,
                notification = notifications.recv() => match notification {
                    Ok(notification) if notification.progress_token == token => on_progress(&notification),
                    // It is another request's, or some were dropped. The sender lasts as long as the connection.
                    _ => {}
                },
            }
        };
        awaited.0 = None;
        match response {
            Ok(result) => serde_json::to_value(result).map_err(|error| Fault::Lost(error.to_string())),
            Err(ServiceError::McpError(error)) => Err(Fault::Answered(error)),
            Err(ServiceError::ResponseTooLarge { .. }) => Err(Fault::TooLarge),
            Err(ServiceError::TransportSend(error)) => Err(transport_fault(&error)),
            Err(ServiceError::TransportClosed) => Err(Fault::Lost("it ended without an answer".into())),
            Err(other) => Err(Fault::Lost(other.to_string())),
        }
    }
}

fn transport_fault(error: &DynamicTransportError) -> Fault {
    if let Some(error) = error.error.downcast_ref() {
        http::fault(error)
    } else if error.error.is::<std::io::Error>() {
        // A message counts from its closing newline, which a failed write did not deliver.
        Fault::NotTaken("it has stopped reading its input".into())
    } else {
        Fault::Lost("its connection failed".into())
    }
}

/// Tells the server when nobody waits for a request any more.
struct Awaited(Option<(Peer<RoleClient>, RequestId)>);

impl Drop for Awaited {
    fn drop(&mut self) {
        if let (Some((peer, id)), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            let notice = CancelledNotificationParam::new(Some(id), None);
            runtime.spawn(async move { tokio::time::timeout(NOTIFY_TIMEOUT, peer.notify_cancelled(notice)).await });
        }
    }
}
