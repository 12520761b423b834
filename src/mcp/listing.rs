//! What is known of one server's tools. The list is read in the background, so no caller can interrupt the reading,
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

use super::connection::{Connection, Fault};
use super::instructions::{self, Instructions};
use super::link::{Link, RETRY_PAUSE};
use super::{MAX_MESSAGE_BYTES, Tool, name, schema};
use crate::core::protocol::ToolSpec;

/// How long callers wait for a reading before they go on without it.
const PATIENCE: Duration = Duration::from_secs(15);
/// The same, for a server that failed the last time.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(250);
const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// A list that comes with a lifetime is kept at least this long, so that a step seldom waits for it.
const SHORTEST_LIFE: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 1000;
const MAX_DESCRIPTION_CHARS: usize = 8000;
const SUGGESTED_NAMES: usize = 3;

pub struct Listing {
    link: Arc<Link>,
    /// The names of all the agent's servers.
    servers: Arc<[String]>,
    known: Arc<Mutex<Known>>,
}

#[derive(Default)]
struct Known {
    list: List,
    /// When the last reading ended, and why it failed if it did.
    read: Option<(Instant, Option<String>)>,
    reading: Option<Reading>,
}

#[derive(Default)]
struct List {
    tools: Vec<Arc<Tool>>,
    warnings: Vec<String>,
    instructions: Option<String>,
    source: Weak<Connection>,
    life: Option<Duration>,
}

#[derive(Default)]
struct Pages {
    entries: Vec<Value>,
    /// Whether a limit ended the walk.
    cut: bool,
    /// How long the entries stay fresh, where the server would not tell of a change.
    life: Option<Duration>,
}

struct Reading {
    done: CancellationToken,
    patience: Instant,
    _task: AbortOnDropHandle<()>,
}

impl Known {
    fn is_due(&self) -> bool {
        let Some((at, failure)) = &self.read else { return true };
        let rested = at.elapsed() >= RETRY_PAUSE;
        match (failure, self.list.source.upgrade()) {
            (Some(_), _) => rested,
            (None, None) => true,
            // A server that keeps dying is not started again for each step.
            (None, Some(source)) if !source.is_open() => rested,
            (None, Some(source)) => {
                source.tools_changed().load(SeqCst) || self.list.life.is_some_and(|life| at.elapsed() >= life)
            }
        }
    }

    fn failure(&self) -> Option<&str> {
        self.read.as_ref()?.1.as_deref()
    }
}

impl Listing {
    pub fn new(link: Link, servers: Arc<[String]>) -> Self {
        Self { link: Arc::new(link), servers, known: Arc::default() }
    }

    pub async fn get(&self) -> (Vec<Arc<Tool>>, Vec<String>) {
        if let Some((done, patience)) = self.read_if_due() {
            let _ = timeout_at(patience, done.cancelled()).await;
        }
        let known = self.known.lock();
        let trouble = known.failure().or(known.reading.as_ref().map(|_| "it has not listed its tools yet"));
        let trouble = trouble.map(|cause| self.link.say(&format!("is unavailable: {cause}")));
        (known.list.tools.clone(), trouble.into_iter().chain(known.list.warnings.clone()).collect())
    }

    /// As of the last reading. A server none of whose tools is kept has none.
    pub fn instructions(&self) -> Option<Instructions> {
        let known = self.known.lock();
        let text = known.list.instructions.clone().filter(|_| !known.list.tools.is_empty())?;
        Some(Instructions { server: self.link.name.clone(), text })
    }

    /// Makes the last reading older.
    #[cfg(test)]
    pub fn age(&self, by: Duration) {
        self.known.lock().read.iter_mut().for_each(|(at, _)| *at -= by);
    }

    fn read_if_due(&self) -> Option<(CancellationToken, Instant)> {
        let mut known = self.known.lock();
        if known.reading.is_none() && known.is_due() {
            let link = self.link.clone();
            let servers = self.servers.clone();
            let shared = Arc::downgrade(&self.known);
            let done = CancellationToken::new();
            let finished = done.clone().drop_guard();
            let task = tokio::spawn(async move {
                let _finished = finished;
                let outcome = read(link, servers).await;
                let Some(shared) = shared.upgrade() else { return };
                let mut known = shared.lock();
                let failure = outcome.map(|list| known.list = list).err();
                known.read = Some((Instant::now(), failure));
                known.reading = None;
            });
            let patience = Instant::now() + if known.failure().is_some() { PATIENCE_AFTER_FAILURE } else { PATIENCE };
            known.reading = Some(Reading { done, patience, _task: AbortOnDropHandle::new(task) });
        }
        known.reading.as_ref().map(|reading| (reading.done.clone(), reading.patience))
    }
}

async fn read(link: Arc<Link>, servers: Arc<[String]>) -> Result<List, String> {
    let mut renewed = false;
    let (connection, Pages { entries, cut, life }) = loop {
        let connection = link.connection().await?;
        connection.tools_changed().store(false, SeqCst);
        match timeout(LIST_TIMEOUT, walk(&connection)).await {
            Ok(Ok(pages)) => break (connection, pages),
            Ok(Err(Fault::Expired)) if !renewed => renewed = true,
            Ok(Err(fault)) => return Err(format!("its tools could not be listed: {fault}")),
            Err(_) => return Err(format!("it did not list its tools within {} s", LIST_TIMEOUT.as_secs())),
        }
    };
    let source = Arc::downgrade(&connection);
    let instructions = connection.instructions().and_then(|text| storable_instructions(&link, &text));
    // Checking a thousand schemas takes a while.
    let checked = tokio::task::spawn_blocking(move || {
        let mut list = List { source, life, instructions, ..List::default() };
        list.warnings = missing_tools(&link, &entries);
        for entry in entries.iter().filter(|entry| is_kept(&link, entry)) {
            match tool(&link, &servers, entry) {
                Ok(tool) => list.tools.push(Arc::new(tool)),
                Err(why) => list.warnings.push(link.say(&format!("has a tool that is left out: {why}."))),
            }
        }
        if cut {
            list.warnings.push(link.say(&format!("has too long a list; only {} tools were read.", entries.len())));
        }
        list
    });
    checked.await.map_err(|_| "its tools could not be checked".into())
}

/// The text without secrets, and cut just past the most that a prompt shows. `None` if it is blank.
fn storable_instructions(link: &Link, text: &str) -> Option<String> {
    let mut text = link.redactor.for_log(text.trim());
    text.truncate(text.ceil_char_boundary(instructions::MAX_BYTES + 1));
    (!text.is_empty()).then_some(text)
}

/// Whether a name in the server's `tools` setting means this entry. It may have the prefix that the model sees.
fn is_named(link: &Link, entry: &Value, name: &str) -> bool {
    let without_prefix = name.strip_prefix(link.name.as_str()).and_then(|rest| rest.strip_prefix('_'));
    entry["name"].as_str().is_some_and(|own| own == name || Some(own) == without_prefix)
}

fn is_kept(link: &Link, entry: &Value) -> bool {
    link.kept_tools.as_ref().is_none_or(|names| names.iter().any(|name| is_named(link, entry, name)))
}

/// A warning for each name in the server's `tools` setting that the server does not list.
fn missing_tools(link: &Link, entries: &[Value]) -> Vec<String> {
    let listed: Vec<&str> = entries.iter().filter_map(|entry| entry["name"].as_str()).collect();
    let is_missing = |name: &&String| !entries.iter().any(|entry| is_named(link, entry, name));
    let warning = |name: &String| {
        let advice = match nearest_names(name, &listed).as_slice() {
            [] => "It lists no tools.".to_owned(),
            nearest => format!("The nearest names are: {}.", nearest.join(", ")),
        };
        link.say(&format!("has no tool {name}, which its `tools` setting names. {advice}"))
    };
    link.kept_tools.iter().flatten().filter(is_missing).map(warning).collect()
}

/// The few of the `known` names that are most like `name`, the nearest first.
fn nearest_names<'a>(name: &str, known: &[&'a str]) -> Vec<&'a str> {
    let similarity = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    let mut scored: Vec<_> = known.iter().map(|other| (similarity(other), *other)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(SUGGESTED_NAMES).map(|(_, other)| other).collect()
}

async fn walk(connection: &Connection) -> Result<Pages, Fault> {
    let mut pages = Pages::default();
    let mut cursor = None::<String>;
    let mut bytes = 0;
    let mut cursors = HashSet::new();
    let mut seen = HashSet::new();
    for _ in 0..MAX_PAGES {
        let request = ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor.clone()));
        let page = match connection.request(request.into()).await {
            // It offers only prompts or resources.
            Err(Fault::Answered(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => return Ok(pages),
            // An empty cursor is a valid one, but some servers mean the end by it.
            Err(Fault::Answered(_)) if cursor.as_deref() == Some("") => return Ok(pages),
            Ok(page) if cursor.as_deref() == Some("") && !page["tools"].is_array() => return Ok(pages),
            page => page?,
        };
        if connection.is_stateless() {
            let life = Duration::from_millis(page["ttlMs"].as_u64().unwrap_or(0)).max(SHORTEST_LIFE);
            pages.life = Some(pages.life.map_or(life, |earlier| earlier.min(life)));
        }
        for entry in page["tools"].as_array().ok_or_else(|| Fault::Lost("its answer holds no list".into()))? {
            let text = entry.to_string();
            // A server that ignores the cursor sends the same page again.
            if seen.insert(blake3::hash(text.as_bytes())) {
                bytes += text.len();
                if pages.entries.len() == MAX_TOOLS || bytes > MAX_MESSAGE_BYTES {
                    return Ok(Pages { cut: true, ..pages });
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
    Ok(Pages { cut: true, ..pages })
}

fn tool(link: &Arc<Link>, servers: &[String], entry: &Value) -> Result<Tool, String> {
    let remote_name = entry["name"].as_str().filter(|name| !name.is_empty()).ok_or("it has no name")?;
    let name = name::public(&link.name, remote_name, servers);
    let schema::Adapted { schema: parameters, renamed } =
        schema::adapt(&entry["inputSchema"]).map_err(|why| format!("the schema of {name} {why}"))?;
    let description = entry["description"].as_str().or(entry["title"].as_str()).unwrap_or(remote_name);
    Ok(Tool {
        spec: ToolSpec { name, description: description.chars().take(MAX_DESCRIPTION_CHARS).collect(), parameters },
        read_only: entry["annotations"]["readOnlyHint"] == true,
        on_demand: link.on_demand,
        remote_name: remote_name.to_owned(),
        renamed,
        link: link.clone(),
    })
}
