//! Caches one server's list of tools. The list is refreshed in the background, so no caller can interrupt a refresh,
//! and a slow server is waited for only once.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{ErrorCode, ListToolsRequest, PaginatedRequestParams};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::client::{McpServerClient, RETRY_DELAY};
use super::connection::McpConnection;
use super::error::{MAX_MESSAGE_BYTES, McpRequestError};
use super::host::McpSignInNeed;
use super::instructions::{self, McpServerInstructions};
use super::tool::McpTool;
use super::{name, schema};
use crate::core::protocol::ToolSpec;

/// How long callers wait for a refresh before they continue without it.
const REFRESH_WAIT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long callers wait for a refresh if the previous refresh failed.
const REFRESH_WAIT_TIMEOUT_AFTER_FAILURE: Duration = Duration::from_millis(250);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// A list that comes with a time to live is kept at least this long, so that a step seldom waits for a refresh.
const MIN_TIME_TO_LIVE: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 1000;
const MAX_DESCRIPTION_CHARS: usize = 8000;
const SUGGESTED_NAMES: usize = 3;

/// The tools of one or more MCP servers, with warnings about the servers and the tools that are unavailable.
pub struct McpToolsAndWarnings {
    pub tools: Vec<Arc<McpTool>>,
    pub warnings: Vec<String>,
}

/// The cached list of one server's tools.
pub struct McpToolCache {
    server_client: Arc<McpServerClient>,
    /// The names of all of the agent's servers.
    server_names: Arc<[String]>,
    state: Arc<Mutex<McpToolCacheState>>,
}

#[derive(Default)]
struct McpToolCacheState {
    /// The result of the last refresh that succeeded.
    list: McpToolList,
    last_refresh: Option<FinishedListRefresh>,
    running_refresh: Option<RunningListRefresh>,
}

struct FinishedListRefresh {
    ended_at: Instant,
    /// Set if the refresh failed, and says why.
    failure: Option<McpRequestError>,
}

/// One server's tools and instructions, as of one refresh.
#[derive(Default)]
struct McpToolList {
    tools: Vec<Arc<McpTool>>,
    warnings: Vec<String>,
    instructions: Option<String>,
    /// The connection over which the list was fetched.
    source: Weak<McpConnection>,
    time_to_live: Option<Duration>,
}

/// The entries of all pages of a `tools/list` request.
#[derive(Default)]
struct McpToolPages {
    entries: Vec<Value>,
    /// Whether a limit was reached before the last page.
    truncated: bool,
    /// How long the entries stay fresh. This is set for a server that does not announce changes.
    time_to_live: Option<Duration>,
}

struct RunningListRefresh {
    done: CancellationToken,
    /// The time after which callers stop waiting for this refresh.
    wait_until: Instant,
    _task: AbortOnDropHandle<()>,
}

impl McpToolCacheState {
    fn needs_refresh(&self) -> bool {
        let Some(FinishedListRefresh { ended_at, failure }) = &self.last_refresh else { return true };
        let may_retry = ended_at.elapsed() >= RETRY_DELAY;
        match (failure, self.list.source.upgrade()) {
            // The user may have signed in since, through any node.
            (Some(McpRequestError::NeedsSignIn(_)), _) => true,
            (Some(_), _) => may_retry,
            (None, None) => true,
            // A server that keeps exiting is not restarted for every step.
            (None, Some(source)) if !source.is_open() => may_retry,
            (None, Some(source)) => {
                source.tools_changed().load(SeqCst)
                    || self.list.time_to_live.is_some_and(|time_to_live| ended_at.elapsed() >= time_to_live)
            }
        }
    }

    fn failure(&self) -> Option<&McpRequestError> {
        self.last_refresh.as_ref()?.failure.as_ref()
    }

    /// Returns why the server is unavailable. A server that only needs a sign-in is not.
    fn outage(&self) -> Option<&McpRequestError> {
        self.failure().filter(|failure| !matches!(failure, McpRequestError::NeedsSignIn(_)))
    }
}

impl McpToolCache {
    pub fn new(server_client: McpServerClient, server_names: Arc<[String]>) -> Self {
        Self { server_client: Arc::new(server_client), server_names, state: Arc::default() }
    }

    /// Returns the tools. If the list is stale, this first waits a limited time for a refresh.
    pub async fn get(&self) -> McpToolsAndWarnings {
        if let Some((done, wait_until)) = self.refresh_if_stale() {
            let _ = timeout_at(wait_until, done.cancelled()).await;
        }
        let state = self.state.lock();
        let mut warnings = Vec::new();
        if let Some(cause) = state.outage() {
            warnings.push(self.server_client.sentence(&format!("is unavailable: {cause}")));
        } else if state.running_refresh.is_some() && state.failure().is_none() {
            warnings.push(self.server_client.sentence("is unavailable: it has not listed its tools yet"));
        }
        warnings.extend_from_slice(&state.list.warnings);
        McpToolsAndWarnings { tools: state.list.tools.clone(), warnings }
    }

    /// Returns the server's demand, if the last refresh was refused because the user has to sign in.
    pub fn sign_in_need(&self) -> Option<McpSignInNeed> {
        let state = self.state.lock();
        let McpRequestError::NeedsSignIn(challenge) = state.failure()? else { return None };
        McpSignInNeed::new(&self.server_client, challenge)
    }

    pub fn needs_user(&self) -> bool {
        self.server_client.needs_user()
    }

    /// Returns the server's instructions as of the last refresh. They are left out if none of the server's tools is
    /// kept.
    pub fn instructions(&self) -> Option<McpServerInstructions> {
        let state = self.state.lock();
        if state.list.tools.is_empty() {
            return None;
        }
        let text = state.list.instructions.clone()?;
        Some(McpServerInstructions { server: self.server_client.name.clone(), text })
    }

    /// Moves the last refresh into the past.
    #[cfg(test)]
    pub fn backdate(&self, by: Duration) {
        if let Some(refresh) = &mut self.state.lock().last_refresh {
            refresh.ended_at -= by;
        }
    }

    /// Starts a refresh if the list is stale. If a refresh is running, returns the token that signals its end, and the
    /// time until which to wait for it.
    fn refresh_if_stale(&self) -> Option<(CancellationToken, Instant)> {
        let mut state = self.state.lock();
        if state.running_refresh.is_none() && state.needs_refresh() {
            let server_client = self.server_client.clone();
            let server_names = self.server_names.clone();
            let shared_state = Arc::downgrade(&self.state);
            let done = CancellationToken::new();
            let finished = done.clone().drop_guard();
            let task = tokio::spawn(async move {
                let _finished = finished;
                let outcome = fetch_list(server_client, server_names).await;
                let Some(shared_state) = shared_state.upgrade() else { return };
                let mut state = shared_state.lock();
                let failure = match outcome {
                    Ok(list) => {
                        state.list = list;
                        None
                    }
                    Err(cause) => Some(cause),
                };
                state.last_refresh = Some(FinishedListRefresh { ended_at: Instant::now(), failure });
                state.running_refresh = None;
            });
            let wait_until = Instant::now()
                + if state.outage().is_some() { REFRESH_WAIT_TIMEOUT_AFTER_FAILURE } else { REFRESH_WAIT_TIMEOUT };
            state.running_refresh = Some(RunningListRefresh { done, wait_until, _task: AbortOnDropHandle::new(task) });
        }
        state.running_refresh.as_ref().map(|running_refresh| (running_refresh.done.clone(), running_refresh.wait_until))
    }
}

async fn fetch_list(
    server_client: Arc<McpServerClient>,
    server_names: Arc<[String]>,
) -> Result<McpToolList, McpRequestError> {
    let unavailable = McpRequestError::NotAccepted;
    let mut has_renewed_session = false;
    let (connection, McpToolPages { entries, truncated, time_to_live }) = loop {
        let connection = server_client.connection().await?;
        connection.tools_changed().store(false, SeqCst);
        match timeout(LIST_TIMEOUT, fetch_pages(&connection)).await {
            Ok(Ok(pages)) => break (connection, pages),
            Ok(Err(McpRequestError::SessionExpired)) if !has_renewed_session => has_renewed_session = true,
            Ok(Err(error @ McpRequestError::NeedsSignIn(_))) => return Err(error),
            Ok(Err(error)) => return Err(unavailable(format!("its tools could not be listed: {error}"))),
            Err(_) => {
                return Err(unavailable(format!("it did not list its tools within {} s", LIST_TIMEOUT.as_secs())));
            }
        }
    };
    let source = Arc::downgrade(&connection);
    let instructions = connection.instructions().and_then(|text| storable_instructions(&server_client, &text));
    // Checking a thousand schemas takes a while.
    let checked = tokio::task::spawn_blocking(move || {
        let redactor = &server_client.redactor;
        let entries: Vec<_> = entries.into_iter().map(|entry| redactor.without_credentials(entry)).collect();
        let mut list = McpToolList { source, time_to_live, instructions, ..McpToolList::default() };
        list.warnings = missing_tool_warnings(&server_client, &entries);
        for entry in entries.iter().filter(|entry| is_kept(&server_client, entry)) {
            match parse_tool(&server_client, &server_names, entry) {
                Ok(tool) => list.tools.push(Arc::new(tool)),
                Err(reason) => {
                    list.warnings.push(server_client.sentence(&format!("has a tool that is left out: {reason}.")))
                }
            }
        }
        if truncated {
            list.warnings
                .push(server_client.sentence(&format!("has too long a list; only {} tools were read.", entries.len())));
        }
        list
    });
    checked.await.map_err(|_| unavailable("its tools could not be checked".into()))
}

/// Returns the text without secrets, cut just past the most that a prompt shows. Returns `None` if the text is blank.
fn storable_instructions(server_client: &McpServerClient, text: &str) -> Option<String> {
    let mut text = server_client.redactor.for_log(text.trim());
    text.truncate(text.ceil_char_boundary(instructions::MAX_BYTES + 1));
    (!text.is_empty()).then_some(text)
}

/// Returns whether a name in the server's `tools` setting refers to this entry. The name may have the server prefix
/// that the model sees.
fn is_named(server_client: &McpServerClient, entry: &Value, name: &str) -> bool {
    let without_prefix = name.strip_prefix(server_client.name.as_str()).and_then(|rest| rest.strip_prefix('_'));
    entry["name"].as_str().is_some_and(|remote_name| remote_name == name || Some(remote_name) == without_prefix)
}

fn is_kept(server_client: &McpServerClient, entry: &Value) -> bool {
    server_client.kept_tools.as_ref().is_none_or(|names| names.iter().any(|name| is_named(server_client, entry, name)))
}

/// Returns a warning for each name in the server's `tools` setting that the server does not list.
fn missing_tool_warnings(server_client: &McpServerClient, entries: &[Value]) -> Vec<String> {
    let listed: Vec<&str> = entries.iter().filter_map(|entry| entry["name"].as_str()).collect();
    let is_missing = |name: &&String| !entries.iter().any(|entry| is_named(server_client, entry, name));
    let warning = |name: &String| {
        let advice = match nearest_names(name, &listed).as_slice() {
            [] => "It lists no tools.".to_owned(),
            nearest => format!("The nearest names are: {}.", nearest.join(", ")),
        };
        server_client.sentence(&format!("has no tool {name}, which its `tools` setting names. {advice}"))
    };
    server_client.kept_tools.iter().flatten().filter(is_missing).map(warning).collect()
}

/// Returns the few `listed` names that are most similar to `name`, with the most similar first.
fn nearest_names<'a>(name: &str, listed: &[&'a str]) -> Vec<&'a str> {
    let similarity = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    let mut scored: Vec<_> = listed.iter().map(|other| (similarity(other), *other)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(SUGGESTED_NAMES).map(|(_, other)| other).collect()
}

async fn fetch_pages(connection: &McpConnection) -> Result<McpToolPages, McpRequestError> {
    let mut pages = McpToolPages::default();
    let mut cursor = None::<String>;
    let mut bytes = 0;
    let mut cursors = HashSet::new();
    let mut seen = HashSet::new();
    for _ in 0..MAX_PAGES {
        let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor.clone()));
        let page = match connection.request(request.into()).await {
            // The server offers only prompts or resources.
            Err(McpRequestError::ErrorResponse(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {
                return Ok(pages);
            }
            // An empty cursor is valid, but some servers use it to mean the end of the list.
            Err(McpRequestError::ErrorResponse(_)) if cursor.as_deref() == Some("") => return Ok(pages),
            Ok(page) if cursor.as_deref() == Some("") && !page["tools"].is_array() => return Ok(pages),
            page => page?,
        };
        if connection.is_stateless() {
            let time_to_live = Duration::from_millis(page["ttlMs"].as_u64().unwrap_or(0)).max(MIN_TIME_TO_LIVE);
            pages.time_to_live = Some(pages.time_to_live.map_or(time_to_live, |earlier| earlier.min(time_to_live)));
        }
        for entry in page["tools"]
            .as_array()
            .ok_or_else(|| McpRequestError::OutcomeUnknown("its answer holds no list".into()))?
        {
            let text = entry.to_string();
            // A server that ignores the cursor sends the same page again.
            if seen.insert(blake3::hash(text.as_bytes())) {
                bytes += text.len();
                if pages.entries.len() == MAX_TOOLS || bytes > MAX_MESSAGE_BYTES {
                    return Ok(McpToolPages { truncated: true, ..pages });
                }
                pages.entries.push(entry.clone());
            }
        }
        match page["nextCursor"].as_str() {
            Some(next) if cursors.insert(blake3::hash(next.as_bytes())) => {
                cursor = Some(next.to_owned());
            }
            _ => return Ok(pages),
        }
    }
    Ok(McpToolPages { truncated: true, ..pages })
}

fn parse_tool(server_client: &Arc<McpServerClient>, server_names: &[String], entry: &Value) -> Result<McpTool, String> {
    let remote_name = entry["name"].as_str().filter(|name| !name.is_empty()).ok_or("it has no name")?;
    let name = name::of_tool(&server_client.name, remote_name, server_names);
    let schema::AdaptedSchema { schema: parameters, renamed_arguments } =
        schema::adapt(&entry["inputSchema"]).map_err(|reason| format!("the schema of {name} {reason}"))?;
    let description = entry["description"].as_str().or(entry["title"].as_str()).unwrap_or(remote_name);
    Ok(McpTool {
        spec: ToolSpec { name, description: description.chars().take(MAX_DESCRIPTION_CHARS).collect(), parameters },
        read_only: entry["annotations"]["readOnlyHint"] == true,
        on_demand: server_client.on_demand,
        remote_name: remote_name.to_owned(),
        renamed_arguments,
        server_client: server_client.clone(),
    })
}
