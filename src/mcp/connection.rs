//! One MCP session. A failed request is classified by whether the server may have acted on it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use rmcp::model::{
    CancelledNotificationParam, ClientCapabilities, ClientConfig, ClientRequest, ElicitRequestParams, ElicitResult,
    ElicitationCapability, ErrorData, FormElicitationCapability, Implementation, ProgressNotificationParam,
    ProtocolVersion, RequestId, UrlElicitationCapability,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, InboundStreamOrigin, NotificationContext,
    PeerRequestOptions, RequestContext, RunningService,
};
use rmcp::transport::{DynamicTransportError, Transport};
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use tokio::sync::{broadcast, mpsc};

use super::elicitation_router::{ElicitationRouter, LiveElicitation};
use super::error::{McpConnectError, McpRequestError};
use super::http;
use super::process::McpServerProcess;

const NOTIFY_TIMEOUT: Duration = Duration::from_secs(5);
/// The most progress notifications that wait to be read. In a larger burst, the oldest notifications are dropped.
pub const PROGRESS_BACKLOG: usize = 256;

/// Where to send what a server says about a call before it responds.
pub struct McpRequestListener {
    pub progress: mpsc::Sender<ProgressNotificationParam>,
    pub questions: mpsc::Sender<LiveElicitation>,
    /// The name of the user who would get the questions.
    pub user: String,
}

/// An open session with an MCP server.
pub struct McpConnection {
    service: RunningService<RoleClient, McpSessionHandler>,
    retired: AtomicBool,
    /// The server's process, if Holdfast started it. The process ends when the connection is dropped.
    _process: Option<McpServerProcess>,
}

/// How a session begins. Revision 2026-07-28 dropped `initialize`, and a server may know only one of the two
/// handshakes.
#[derive(Clone, Copy)]
pub enum McpHandshake {
    Initialize,
    Discover,
}

/// Receives the notifications and the requests that the server sends.
struct McpSessionHandler {
    tools_changed: AtomicBool,
    /// Each request in flight subscribes, and picks out the notifications that carry its token.
    progress: broadcast::Sender<ProgressNotificationParam>,
    elicitations: ElicitationRouter,
}

impl ClientHandler for McpSessionHandler {
    fn get_info(&self) -> ClientConfig {
        let modes = ElicitationCapability::new()
            .with_form(FormElicitationCapability::default())
            .with_url(UrlElicitationCapability::default());
        let mut capabilities = ClientCapabilities::default();
        capabilities.elicitation = Some(modes);
        ClientConfig::new(capabilities, Implementation::new("holdfast", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let origin = match context.extensions.get::<InboundStreamOrigin>() {
            Some(InboundStreamOrigin::OutboundRequest(id)) => Some(id),
            Some(InboundStreamOrigin::Unassociated) | None => None,
        };
        let answer = context.ct.run_until_cancelled(self.elicitations.ask(json!(request), origin)).await;
        let answer = answer.unwrap_or_else(|| Err("the request was cancelled".into()));
        let result = answer.and_then(|answer| serde_json::from_value(answer).map_err(|error| error.to_string()));
        result.map_err(|why| ErrorData::invalid_params(why, None))
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.store(true, SeqCst);
    }

    async fn on_progress(&self, notification: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        // This fails only when no request is in flight.
        let _ = self.progress.send(notification);
    }
}

impl McpConnection {
    pub async fn open(
        transport: impl Transport<RoleClient> + 'static,
        handshake: McpHandshake,
    ) -> Result<Self, McpConnectError> {
        let mode = match handshake {
            McpHandshake::Initialize => ClientLifecycleMode::Initialize,
            McpHandshake::Discover => {
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] }
            }
        };
        let handler = McpSessionHandler {
            tools_changed: AtomicBool::new(false),
            progress: broadcast::Sender::new(PROGRESS_BACKLOG),
            elicitations: ElicitationRouter::default(),
        };
        match handler.serve_with_lifecycle(transport, mode).await {
            Ok(service) => Ok(Self { service, retired: AtomicBool::new(false), _process: None }),
            Err(ClientInitializeError::TransportError { error, .. }) => {
                let error = classify_transport_error(&error);
                let cause = error.to_string();
                let challenge =
                    if let McpRequestError::NeedsSignIn(challenge) = error { Some(challenge) } else { None };
                Err(McpConnectError { refused: cause.starts_with("HTTP 400"), cause, challenge })
            }
            Err(ClientInitializeError::ConnectionClosed(_)) => Err("it ended without an answer".to_owned().into()),
            Err(ClientInitializeError::JsonRpcError(error)) => {
                Err(McpConnectError { refused: true, ..format!("it refused to start: {}", error.message).into() })
            }
            Err(other) => Err(format!("it does not speak MCP: {other}").into()),
        }
    }

    /// Ties the server's process to this connection.
    pub fn with_process(self, process: McpServerProcess) -> Self {
        Self { _process: Some(process), ..self }
    }

    pub fn is_open(&self) -> bool {
        !self.retired.load(SeqCst)
            && !self.service.is_transport_closed()
            && !self.service.service().elicitations.needs_new_session()
    }

    /// Returns whether the server speaks a revision without `initialize`. Such a server sends only the notifications
    /// that a client has subscribed to.
    pub fn is_stateless(&self) -> bool {
        self.service.peer_info().is_some_and(|server| !server.protocol_version.has_initialize())
    }

    /// Returns the instructions that the server gave when the session began.
    pub fn instructions(&self) -> Option<String> {
        self.service.peer_info()?.instructions.clone()
    }

    /// Makes the next request open a new connection. Requests in flight are not affected.
    pub fn retire(&self) {
        self.retired.store(true, SeqCst);
    }

    /// Returns the flag that the server's notification sets. Whoever lists the tools clears the flag.
    pub fn tools_changed(&self) -> &AtomicBool {
        &self.service.service().tools_changed
    }

    /// Sends a request. The result is plain JSON, so that one malformed item in it need not spoil the other items.
    pub async fn request(&self, request: ClientRequest) -> Result<Value, McpRequestError> {
        self.request_with_listener(request, None).await
    }

    pub async fn request_with_listener(
        &self,
        request: ClientRequest,
        listener: Option<&McpRequestListener>,
    ) -> Result<Value, McpRequestError> {
        let outcome = self.exchange(request, listener).await;
        if outcome
            .as_ref()
            .is_err_and(|error| error.is_refusal() || matches!(error, McpRequestError::OutcomeUnknown(_)))
        {
            self.retire();
        }
        outcome
    }

    async fn exchange(
        &self,
        request: ClientRequest,
        listener: Option<&McpRequestListener>,
    ) -> Result<Value, McpRequestError> {
        let mut notifications = self.service.service().progress.subscribe();
        let router = &self.service.service().elicitations;
        let registration = listener.map(|listener| router.register(&listener.user, listener.questions.clone()));
        let queued = self.service.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let handle = queued.map_err(|_| McpRequestError::NotAccepted("its connection had closed".into()))?;
        let mut cancel_guard = CancelRequestOnDrop { peer: handle.peer.clone(), pending_id: Some(handle.id.clone()) };
        if let Some(registration) = &registration {
            registration.note_sent(&handle.id);
        }
        let token = handle.progress_token.clone();
        let mut pending_response = std::pin::pin!(handle.await_response());
        let response = loop {
            tokio::select! {
                response = &mut pending_response => break response,
                notification = notifications.recv() => match (notification, listener) {
                    (Ok(notification), Some(listener)) if notification.progress_token == token => {
                        // In a burst that fills the queue, the rest is dropped.
                        let _ = listener.progress.try_send(notification);
                    }
                    // The notification belongs to another request, or some were dropped. The channel cannot close,
                    // because the sender lives as long as the connection.
                    _ => {}
                },
            }
        };
        cancel_guard.pending_id = None;
        if let Some(registration) = registration {
            registration.note_response();
        }
        match response {
            Ok(result) => {
                serde_json::to_value(result).map_err(|error| McpRequestError::OutcomeUnknown(error.to_string()))
            }
            Err(ServiceError::McpError(error)) => Err(McpRequestError::ErrorResponse(error)),
            Err(ServiceError::ResponseTooLarge { .. }) => Err(McpRequestError::TooLarge),
            Err(ServiceError::TransportSend(error)) => Err(classify_transport_error(&error)),
            Err(ServiceError::TransportClosed) => {
                Err(McpRequestError::OutcomeUnknown("it ended without an answer".into()))
            }
            Err(other) => Err(McpRequestError::OutcomeUnknown(other.to_string())),
        }
    }
}

fn classify_transport_error(error: &DynamicTransportError) -> McpRequestError {
    if let Some(error) = error.error.downcast_ref() {
        http::classify_error(error)
    } else if error.error.is::<std::io::Error>() {
        // A message takes effect only with its closing newline, which a failed write did not deliver.
        McpRequestError::NotAccepted("it has stopped reading its input".into())
    } else {
        McpRequestError::OutcomeUnknown("its connection failed".into())
    }
}

/// Sends the server a cancellation if it is dropped while its request is still pending.
struct CancelRequestOnDrop {
    peer: Peer<RoleClient>,
    pending_id: Option<RequestId>,
}

impl Drop for CancelRequestOnDrop {
    fn drop(&mut self) {
        if let Some(id) = self.pending_id.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let peer = self.peer.clone();
            let notification = CancelledNotificationParam::new(Some(id), None);
            runtime
                .spawn(async move { tokio::time::timeout(NOTIFY_TIMEOUT, peer.notify_cancelled(notification)).await });
        }
    }
}
