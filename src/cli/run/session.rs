//! A session is a thread, its agent, and the API client that reaches both. The node is either in this process or on a
//! server, and this module hides the difference.
//!
//! Switching the model, the agent or the thread builds a whole new session, so a switch that fails changes nothing.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::RunFlags;
use super::callback_listener::SignInCallbackListener;
use super::saved_flags::{AgentSelection, SavedThreadFlags, with_absolute_script_path};
use crate::agent::{AgentOverrides, MountBacking, ReviewMode, UnusedFlag};
use crate::cli::client::{ApiClient, json_items, json_str, url_encode};
use crate::cli::screen::{TerminalWriter, TextStyle};
use crate::cli::settings::AgentLocation;
use crate::cli::thread_location::ThreadLocationFlags;
use crate::cli::{CliResult, agents, env_file, threads};
use crate::core::protocol::{Owner, ThreadId};
use crate::engine::commands::TakeOverThread;
use crate::export;
use crate::node::{Node, PreparedNode};

const TAKE_OVER_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The thread that `holdfast run` works on, and the means to reach it.
pub struct ThreadSession {
    pub api: ApiClient,
    pub thread: ThreadId,
    pub agent: String,
    pub auto_approve: bool,
    pub location: ThreadLocationFlags,
    /// This is `None` if the thread is on a server.
    pub local: Option<LocalNode>,
}

/// A node that runs in this process for one session.
pub struct LocalNode {
    node: Node,
    saved_flags: SavedThreadFlags,
    lease: Duration,
    /// This is there if the agent has a server that users sign in to.
    pub callback_listener: Option<SignInCallbackListener>,
    /// A description of the workspace, for the banner.
    pub workspace: String,
    /// Whether the agent works on a copy of a host folder, to which only approved changes are written.
    pub is_staged: bool,
    /// Flags that were given for another agent. They stay with the thread, for a later agent that they apply to.
    pub unused_flags: Vec<UnusedFlag>,
}

impl ThreadSession {
    /// Opens the session. A flag overrides what is saved with the thread, which overrides the settings.
    pub async fn open(flags: &RunFlags) -> CliResult<Self> {
        let location = &flags.location;
        let named_agent = flags.agent.as_deref();
        let flag_overrides = flags.overrides();
        let thread = flags.thread.clone().unwrap_or_else(ThreadId::random);
        if let Some(url) = &location.server {
            let agent = named_agent.map(|name| name.to_string_lossy().into_owned());
            let auto_approve = flag_overrides.auto_approve == Some(true);
            return Self::remote(location, ApiClient::remote(url)?, thread, agent, auto_approve).await;
        }
        let settings = location.settings(named_agent)?;
        let stored = if flags.thread.is_some() {
            StoredThreadSetup::load(location, &thread).await?
        } else {
            StoredThreadSetup::default()
        };
        let saved = stored.saved_flags;
        if let Some(saved) = &saved
            && flag_overrides.auto_approve == Some(false)
        {
            withdraw_auto_approve(location, &thread, saved.clone()).await?;
        }
        let agent;
        let agent_was_named;
        if let Some(saved) = &saved
            && named_agent.is_none()
        {
            agent = saved.agent.clone();
            agent_was_named = saved.agent_was_named;
        } else {
            let last_agent = if named_agent.is_none() { stored.agent.as_deref() } else { None };
            agent = AgentSelection::from_settings(&settings, last_agent)?;
            agent_was_named = !agents::files_need_trust(&settings);
        }
        if let AgentSelection::File(path) = &agent
            && !location.names_env_of(path)
            && env_file::is_unread(path)
        {
            return Err(env_file::restart_with(&AgentLocation { path: path.clone(), was_named: agent_was_named }));
        }
        let model = match (&flags.model, &saved) {
            (Some(text), _) => Some(with_absolute_script_path(text, Path::new(""))?),
            (None, Some(saved)) => saved.model.clone(),
            (None, None) => {
                settings.model.map(|model| with_absolute_script_path(&model.text, &model.base)).transpose()?
            }
        };
        let overrides = flag_overrides.clone().with_defaults(saved.map(|saved| saved.overrides).unwrap_or_default());
        Self::local(location, thread, SavedThreadFlags { agent, agent_was_named, model, overrides }, &flag_overrides)
            .await
    }

    /// Starts a node in this process. `required` holds the flags that were given for this very agent, and it is an
    /// error if one of them does not apply to the agent.
    async fn local(
        location: &ThreadLocationFlags,
        thread: ThreadId,
        mut saved_flags: SavedThreadFlags,
        required: &AgentOverrides,
    ) -> CliResult<Self> {
        let settings = location.settings(None)?;
        if let AgentSelection::File(path) = &saved_flags.agent
            && env_file::is_unread(path)
        {
            let path = path.display();
            return Err(format!("the .env beside {path} is read only at the start; run `holdfast run --agent {path}`"));
        }
        let (definition, unused_flags) = saved_flags.load_agent()?;
        if let Some(unused) = unused_flags.iter().find(|unused| required.sets_flag(unused)) {
            return Err(unused.to_string());
        }
        definition.check_runs_without_users()?;
        let agent = definition.name.clone();
        let lease = settings.node.lease;
        let workspace = match definition.mounts.get("/workspace").map(|mount| &mount.backing) {
            Some(MountBacking::Host(folder)) => folder.display().to_string(),
            Some(MountBacking::Store(_)) => "in the store".into(),
            _ => "private to the thread".into(),
        };
        let is_staged = definition.review == ReviewMode::Effects
            && definition.mounts.values().any(|mount| mount.writable && matches!(mount.backing, MountBacking::Host(_)));
        let stored = saved_flags.to_json()?;
        let has_sign_in = definition.needs_sign_in();
        let public_url = settings.node.public_url.clone();
        let prepared = PreparedNode::open(settings.node, vec![definition]).await?;
        let (node, callback_listener) = if has_sign_in {
            let (node, listener) = SignInCallbackListener::start_with_node(prepared, &stored, public_url).await?;
            (node, Some(listener))
        } else {
            (prepared.start_for_terminal(&stored).await?, None)
        };
        let api = ApiClient::in_process(node.clone());
        let auto_approve = saved_flags.overrides.auto_approve == Some(true);
        let local = Some(LocalNode { node, saved_flags, lease, callback_listener, workspace, is_staged, unused_flags });
        Ok(Self { api, thread, agent, auto_approve, location: location.clone(), local })
    }

    async fn remote(
        location: &ThreadLocationFlags,
        api: ApiClient,
        thread: ThreadId,
        agent: Option<String>,
        auto_approve: bool,
    ) -> CliResult<Self> {
        let agents = api.get_all_pages("/agents").await?;
        let name_of = |agent: &Value| json_str(&agent["name"]).to_owned();
        // As on the server, the agents that were made over the API play no part in choosing a default.
        let served: Vec<_> = agents.iter().filter(|agent| agent["version"].is_null()).map(name_of).collect();
        let thread_agent = match api.get(&format!("/threads/{thread}")).await {
            Err(problem) if problem.code == "not_found" => None,
            found => found?["agent"].as_str().map(str::to_owned),
        };
        let agent = match (agent.or(thread_agent), &served[..]) {
            (Some(name), _) if agents.iter().any(|agent| agent["name"] == *name) => name,
            (Some(name), _) => return Err(format!("the server has no agent `{name}`; it has {}", served.join(", "))),
            (None, [only]) => only.clone(),
            (None, _) => return Err(format!("the server has the agents {}; choose with --agent", served.join(", "))),
        };
        Ok(Self { api, thread, agent, auto_approve, location: location.clone(), local: None })
    }

    pub async fn switch_model(&mut self, model: &str) -> CliResult {
        let local = self.local.as_ref().ok_or("a server chooses its own models; /agent picks among its agents")?;
        let saved_flags = SavedThreadFlags {
            model: Some(with_absolute_script_path(model, Path::new(""))?),
            ..local.saved_flags.clone()
        };
        self.switch(saved_flags).await
    }

    pub async fn switch_agent(&mut self, name: &str) -> CliResult {
        let Some(local) = &self.local else {
            self.agent = json_str(&self.api.get(&format!("/agents/{}", url_encode(name))).await?["name"]).into();
            return Ok(());
        };
        let settings = self.location.settings(Some(name.as_ref()))?;
        let agent = AgentSelection::from_settings(&settings, None)?;
        let agent_was_named = !agents::files_need_trust(&settings);
        self.switch(SavedThreadFlags { agent, agent_was_named, ..local.saved_flags.clone() }).await
    }

    async fn switch(&mut self, saved_flags: SavedThreadFlags) -> CliResult {
        let mut other =
            Self::local(&self.location, self.thread.clone(), saved_flags, &AgentOverrides::default()).await?;
        let taken = match other.try_take_thread().await {
            Ok(true) => Ok(()),
            Ok(false) => Err(self.runs_elsewhere_error()),
            Err(error) => Err(error),
        };
        if taken.is_ok() {
            std::mem::swap(self, &mut other);
        }
        other.close().await;
        taken
    }

    /// Moves to another thread, which brings its own saved flags. Of `flags`, only those for tools and approvals carry
    /// over.
    pub async fn switch_thread(&mut self, thread: ThreadId, flags: &RunFlags) -> CliResult {
        self.api.get(&format!("/threads/{thread}")).await?;
        let other = match &self.local {
            None => Self::remote(&self.location, self.api.clone(), thread, None, self.auto_approve).await?,
            Some(local) => {
                let saved_flags = match StoredThreadSetup::load(&self.location, &thread).await? {
                    StoredThreadSetup { saved_flags: Some(saved), .. } => {
                        let AgentOverrides { tools, auto_approve, .. } = flags.overrides();
                        let carried_over = AgentOverrides { tools, auto_approve, ..AgentOverrides::default() };
                        SavedThreadFlags { overrides: carried_over.with_defaults(saved.overrides), ..saved }
                    }
                    StoredThreadSetup { agent: Some(name), .. } if name != self.agent => {
                        return Err(format!(
                            "that thread's agent is `{name}`; change to it first, with /new and /agent"
                        ));
                    }
                    _ => {
                        let mut saved_flags = local.saved_flags.clone();
                        saved_flags.overrides.auto_approve = flags.overrides().auto_approve;
                        saved_flags
                    }
                };
                Self::local(&self.location, thread, saved_flags, &AgentOverrides::default()).await?
            }
        };
        std::mem::replace(self, other).close().await;
        Ok(())
    }

    /// Returns the unfinished execution that the thread is working on or paused in.
    pub async fn unfinished_execution(&self) -> CliResult<Option<Value>> {
        for status in ["interrupted", "running", "queued"] {
            let page = self.api.get(&format!("/executions?thread_id={}&status={status}", self.thread)).await?;
            if let Some(oldest) = json_items(&page["items"]).last() {
                return Ok(Some(oldest.clone()));
            }
        }
        Ok(None)
    }

    /// Lists a collection of the thread, such as its messages. The list is empty before the first message creates the
    /// thread.
    pub async fn list_thread_items(&self, route: &str) -> CliResult<Vec<Value>> {
        match self.api.get_all_pages(&format!("/threads/{}/{route}", self.thread)).await {
            Err(problem) if problem.code == "not_found" => Ok(Vec::new()),
            items => Ok(items?),
        }
    }

    /// Returns the id of the thread's last execution, or an error if that execution did not fail.
    pub async fn failed_execution_id(&self) -> CliResult<String> {
        let page = self.api.get(&format!("/executions?thread_id={}&limit=1", self.thread)).await?;
        let failed = json_items(&page["items"]).first().filter(|last| last["status"] == "failed");
        let failed = failed.ok_or("there is nothing to retry, since the thread's last turn did not fail")?;
        Ok(json_str(&failed["id"]).into())
    }

    /// Takes the thread, so that this process continues its interrupted work. This may have to wait, because a process
    /// that was killed keeps the thread until its lease expires.
    pub async fn take_over(&self, screen: &mut TerminalWriter) -> CliResult {
        let deadline =
            Instant::now() + self.local.as_ref().map(|local| local.lease).unwrap_or_default() + TAKE_OVER_POLL_INTERVAL;
        while !self.try_take_thread().await? {
            if Instant::now() > deadline {
                return Err(self.runs_elsewhere_error());
            }
            screen.status("Another process has this thread. Waiting for it…");
            tokio::time::sleep(TAKE_OVER_POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Returns false while another process runs the thread.
    async fn try_take_thread(&self) -> CliResult<bool> {
        let Some(local) = &self.local else { return Ok(true) };
        let command =
            TakeOverThread { owner: Owner::keyless(), thread_id: self.thread.clone(), agent: self.agent.clone() };
        local.node.engine().execute(command).await.map_err(|error| error.detail)
    }

    fn runs_elsewhere_error(&self) -> String {
        format!("another terminal or a server is running thread {}; wait for it, or use --server", self.thread)
    }

    /// Returns the shell command that continues this thread from any folder.
    pub fn resume_command(&self) -> String {
        let program = std::env::args_os().next().filter(|name| Path::new(name).components().count() > 1);
        let program = program.and_then(|path| std::path::absolute(path).ok()).unwrap_or("holdfast".into());
        let mut command = format!("{} run", shell_quote(&program.to_string_lossy()));
        for (flag, value) in [("--thread", self.thread.to_string())].into_iter().chain(self.location.portable_flags()) {
            let separator = if value.starts_with('-') { '=' } else { ' ' };
            command.push_str(&format!(" {flag}{separator}{}", shell_quote(&value)));
        }
        command
    }

    /// Exports the thread if `HOLDFAST_LOG_DIR` is set. A failure is only a warning, so that it does not fail the turn.
    pub async fn export_to_log_dir(&self, screen: &mut TerminalWriter) {
        let Some(log_dir) = export::log_dir() else { return };
        if let Err(reason) =
            threads::export_over_api(&self.api, &self.thread, export::ExportTarget::LogDir(log_dir)).await
        {
            screen.line(TextStyle::Warn, &format!("HOLDFAST_LOG_DIR: {reason}"));
        }
    }

    pub async fn close(self) {
        if let Some(local) = self.local {
            local.node.engine().drain(Duration::ZERO).await;
        }
    }
}

/// What the database holds about how a thread was last run.
#[derive(Default)]
struct StoredThreadSetup {
    /// The name of the thread's agent.
    agent: Option<String>,
    /// This is `None` if no terminal has run the thread.
    saved_flags: Option<SavedThreadFlags>,
}

impl StoredThreadSetup {
    async fn load(location: &ThreadLocationFlags, thread: &ThreadId) -> CliResult<Self> {
        let prepared = PreparedNode::open(location.settings(None)?.node, Vec::new()).await?;
        let stored = prepared.terminal_thread(thread).await.map_err(|error| error.detail)?;
        let saved_flags = stored.choices.map(|json| serde_json::from_str(&json)).transpose();
        let saved_flags =
            saved_flags.map_err(|error| format!("cannot read the flags that thread {thread} has kept: {error}"))?;
        Ok(Self { agent: stored.agent, saved_flags })
    }
}

/// Saves `--no-auto-approve` at once, since this run may send nothing. Other flags are saved only when something is
/// sent, so that a wrong flag cannot make a paused thread impossible to resume.
async fn withdraw_auto_approve(
    location: &ThreadLocationFlags,
    thread: &ThreadId,
    mut saved_flags: SavedThreadFlags,
) -> CliResult {
    saved_flags.overrides.auto_approve = Some(false);
    let prepared = PreparedNode::open(location.settings(None)?.node, Vec::new()).await?;
    prepared.replace_terminal_choices(thread, &saved_flags.to_json()?).await.map_err(|error| error.detail)
}

/// Quotes the text as one word of a POSIX shell.
pub fn shell_quote(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:=@,+".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
