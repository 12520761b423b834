//! The sessions of a server whose headers depend on the context, or that each user signs in to.
//!
//! Each set of header values, and each user who signs in, has a session, a list of tools and instructions of its own, so nothing that the server
//! tells one user reaches another. A session that no execution holds is closed once it is idle, or to make room.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::client::McpServerClient;
use super::credentials::McpUser;
use super::listing::McpToolCache;
use crate::agent::ExecutionContext;
use crate::net::FilledHeaders;
use crate::secret_values::UserSecrets;

/// The most sessions that are kept for one server. Only the sessions of running executions can exceed it.
const MAX_SESSIONS: usize = 128;
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// One server's sessions, by the values of their headers.
pub struct McpSessionTable {
    /// The client that each session's client is made from. It never connects.
    template: McpServerClient,
    server_names: Arc<[String]>,
    state: Arc<Mutex<McpSessionTableState>>,
}

#[derive(Default)]
struct McpSessionTableState {
    sessions: HashMap<McpSessionKey, KeptMcpSession>,
    sweeper: Option<AbortOnDropHandle<()>>,
}

#[derive(PartialEq, Eq, Hash)]
struct McpSessionKey {
    headers: FilledHeaders,
    /// The user whose tokens the session carries.
    user: Option<String>,
}

struct KeptMcpSession {
    tool_cache: Arc<McpToolCache>,
    last_used: Instant,
}

impl KeptMcpSession {
    fn is_held(&self) -> bool {
        Arc::strong_count(&self.tool_cache) > 1
    }
}

impl McpSessionTable {
    pub fn new(template: McpServerClient, server_names: Arc<[String]>) -> Self {
        Self { template, server_names, state: Arc::default() }
    }

    pub fn server_name(&self) -> &str {
        &self.template.name
    }

    pub fn needs_user(&self) -> bool {
        self.template.needs_user()
    }

    /// Returns the session for this context. It connects when its tools are first asked for.
    pub fn session(
        &self,
        context: &ExecutionContext,
        secrets: &UserSecrets,
        user: Option<&Arc<dyn McpUser>>,
    ) -> Result<Arc<McpToolCache>, String> {
        let filled = self.template.context_headers.fill(context, secrets)?;
        let user = user.filter(|_| self.needs_user());
        let key = McpSessionKey { headers: filled, user: user.map(|user| user.name().into()) };
        let mut state = self.state.lock();
        if let Some(session) = state.sessions.get_mut(&key) {
            session.last_used = Instant::now();
            return Ok(session.tool_cache.clone());
        }
        state.make_room();
        let server_client = self.template.with_headers(&key.headers).for_user(user);
        let tool_cache = Arc::new(McpToolCache::new(server_client, self.server_names.clone()));
        state.sessions.insert(key, KeptMcpSession { tool_cache: tool_cache.clone(), last_used: Instant::now() });
        state.sweeper.get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(sweep(Arc::downgrade(&self.state)))));
        Ok(tool_cache)
    }
}

impl McpSessionTableState {
    /// Closes the sessions that have gone unused for longest, until one more fits.
    fn make_room(&mut self) {
        let Some(last_to_close) = self.sessions.len().checked_sub(MAX_SESSIONS) else { return };
        let unheld = self.sessions.values().filter(|session| !session.is_held());
        let mut times: Vec<_> = unheld.map(|session| session.last_used).collect();
        times.sort_unstable();
        if let Some(cutoff) = times.get(last_to_close).or(times.last()) {
            self.sessions.retain(|_, session| session.is_held() || session.last_used > *cutoff);
        }
    }

    fn close_idle(&mut self, now: Instant) {
        self.sessions.retain(|_, session| {
            if session.is_held() {
                session.last_used = now;
            }
            now.duration_since(session.last_used) < IDLE_TIMEOUT
        });
    }
}

async fn sweep(state: Weak<Mutex<McpSessionTableState>>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        let Some(state) = state.upgrade() else { return };
        state.lock().close_idle(Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::{McpServerConfig, McpTransport};

    #[tokio::test]
    async fn only_a_session_that_an_execution_holds_outlasts_the_limits() {
        let headers = [("X-Tenant".into(), "{context.tenant}".into())].into();
        let config = McpServerConfig {
            name: "crm".into(),
            transport: McpTransport::Http { url: "http://crm.test".into(), headers },
            oauth: None,
            tools: None,
            idempotent: Vec::new(),
            on_demand: false,
            timeout: IDLE_TIMEOUT,
            max_timeout: IDLE_TIMEOUT,
        };
        let table = McpSessionTable::new(McpServerClient::new(&config, &|_| None).unwrap(), Arc::from([]));
        let session = |tenant: usize| {
            table
                .session(&[("tenant".into(), tenant.into())].into_iter().collect(), &UserSecrets::default(), None)
                .unwrap()
        };
        let held = session(0);
        (1..2 * MAX_SESSIONS).for_each(|tenant| drop(session(tenant)));
        assert!(table.state.lock().sessions.len() <= MAX_SESSIONS);
        table.state.lock().close_idle(Instant::now() + IDLE_TIMEOUT);
        assert_eq!(table.state.lock().sessions.len(), 1);
        assert!(Arc::ptr_eq(&held, &session(0)));
    }
}
