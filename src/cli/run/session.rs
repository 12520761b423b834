//! A thread, its agent, and the way to both. Only this module knows whether they are here or on a server.
//!
//! A switch builds a whole new session, so one that fails leaves the old one as it was.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::Flags;
use super::choices::{Choices, Source, anchored_model};
use crate::agent::{Backing, Overrides, UnusedFlag};
use crate::cli::client::{Api, escaped, list, text};
use crate::cli::place::Place;
use crate::cli::screen::{Screen, Tone};
use crate::cli::{Outcome, agents, threads};
use crate::core::protocol::ThreadId;
use crate::export;
use crate::runtime::{Kept, Runtime};

const POLL: Duration = Duration::from_millis(200);

pub struct Session {
    pub api: Api,
    pub thread: ThreadId,
    pub agent: String,
    pub auto_approve: bool,
    pub place: Place,
    pub local: Option<Local>,
}

pub struct Local {
    runtime: Runtime,
    choices: Choices,
    lease: Duration,
    /// For a person.
    pub workspace: String,
    /// Flags that were given for another agent. They stay with the thread, for an agent that can follow them.
    pub unused_flags: Vec<UnusedFlag>,
}

impl Session {
    /// A flag beats what the thread has kept, which beats the settings.
    pub async fn open(flags: &Flags) -> Outcome<Self> {
        let place = &flags.place;
        let named = flags.agent.as_deref();
        let given = flags.overrides();
        let thread = flags.thread.clone().unwrap_or_else(ThreadId::random);
        if let Some(url) = &place.server {
            let agent = named.map(|name| name.to_string_lossy().into_owned());
            return Self::remote(place, Api::remote(url)?, thread, agent, given.auto_approve == Some(true)).await;
        }
        let settings = place.settings(named)?;
        let (last_agent, kept) = if flags.thread.is_some() { kept(place, &thread).await? } else { (None, None) };
        if let Some(kept) = kept.as_ref().filter(|_| given.auto_approve == Some(false)) {
            withdraw_auto_approve(place, &thread, kept.clone()).await?;
        }
        let kept_agent = kept.as_ref().filter(|_| named.is_none());
        let agent = match kept_agent {
            Some(kept) => kept.agent.clone(),
            None => Source::configured(&settings, last_agent.as_deref().filter(|_| named.is_none()))?,
        };
        let agent_was_named = kept_agent.map_or(!agents::need_trust(&settings), |kept| kept.agent_was_named);
        let model = match (&flags.model, &kept) {
            (Some(text), _) => Some(anchored_model(text, Path::new(""))?),
            (None, Some(kept)) => kept.model.clone(),
            (None, None) => settings.model.map(|(text, base)| anchored_model(&text, &base)).transpose()?,
        };
        let overrides = given.clone().over(kept.map(|kept| kept.overrides).unwrap_or_default());
        Self::local(place, thread, Choices { agent, agent_was_named, model, overrides }, &given).await
    }

    /// `required` are the flags that were given for this very agent. One that it cannot follow is an error.
    async fn local(place: &Place, thread: ThreadId, mut choices: Choices, required: &Overrides) -> Outcome<Self> {
        let settings = place.settings(None)?;
        let (definition, unused_flags) = choices.define()?;
        if let Some(unused) = unused_flags.iter().find(|unused| required.sets(unused)) {
            return Err(unused.to_string());
        }
        let definitions = vec![definition];
        let agent = definitions[0].name.clone();
        let lease = settings.runtime.lease;
        let workspace = match definitions[0].mounts.get("/workspace").map(|mount| &mount.backing) {
            Some(Backing::Host(folder)) => folder.display().to_string(),
            Some(Backing::Store(_)) => "in the store".into(),
            _ => "private to the thread".into(),
        };
        let stored = choices.stored()?;
        let runtime = Runtime::prepare(settings.runtime, definitions).await?.start_for_terminal(&stored).await?;
        let api = Api::in_process(runtime.clone());
        let auto_approve = choices.overrides.auto_approve == Some(true);
        let local = Some(Local { runtime, choices, lease, workspace, unused_flags });
        Ok(Self { api, thread, agent, auto_approve, place: place.clone(), local })
    }

    async fn remote(place: &Place, api: Api, thread: ThreadId, agent: Option<String>, auto: bool) -> Outcome<Self> {
        let served: Vec<_> = api.all("/agents").await?.iter().map(|it| text(&it["name"]).to_owned()).collect();
        let own = match api.get(&format!("/threads/{thread}")).await {
            Err(refusal) if refusal.code == "not_found" => None,
            found => found?["agent"].as_str().map(str::to_owned),
        };
        let agent = match (agent.or(own), &served[..]) {
            (Some(name), _) if served.contains(&name) => name,
            (Some(name), _) => return Err(format!("the server has no agent `{name}`; it has {}", served.join(", "))),
            (None, [only]) => only.clone(),
            (None, _) => return Err(format!("the server has the agents {}; choose with --agent", served.join(", "))),
        };
        Ok(Self { api, thread, agent, auto_approve: auto, place: place.clone(), local: None })
    }

    pub async fn switch_model(&mut self, model: &str) -> Outcome {
        let local = self.local.as_ref().ok_or("a server chooses its own models; /agent picks among its agents")?;
        let choices = Choices { model: Some(anchored_model(model, Path::new(""))?), ..local.choices.clone() };
        self.switch(choices).await
    }

    pub async fn switch_agent(&mut self, name: &str) -> Outcome {
        let Some(local) = &self.local else {
            self.agent = text(&self.api.get(&format!("/agents/{}", escaped(name))).await?["name"]).into();
            return Ok(());
        };
        let settings = self.place.settings(Some(name.as_ref()))?;
        let agent = Source::configured(&settings, None)?;
        self.switch(Choices { agent, agent_was_named: !agents::need_trust(&settings), ..local.choices.clone() }).await
    }

    async fn switch(&mut self, choices: Choices) -> Outcome {
        let mut other = Self::local(&self.place, self.thread.clone(), choices, &Overrides::default()).await?;
        let taken = other.take().await.and_then(|taken| taken.then_some(()).ok_or_else(|| self.runs_elsewhere()));
        if taken.is_ok() {
            std::mem::swap(self, &mut other);
        }
        other.close().await;
        taken
    }

    /// The thread brings its own choices. Only what `flags` say of tools and approvals outlasts the move.
    pub async fn switch_thread(&mut self, thread: ThreadId, flags: &Flags) -> Outcome {
        self.api.get(&format!("/threads/{thread}")).await?;
        let other = match &self.local {
            None => Self::remote(&self.place, self.api.clone(), thread, None, self.auto_approve).await?,
            Some(local) => {
                let choices = match kept(&self.place, &thread).await? {
                    (_, Some(kept)) => {
                        let Overrides { tools, auto_approve, .. } = flags.overrides();
                        let lasting = Overrides { tools, auto_approve, ..Overrides::default() };
                        Choices { overrides: lasting.over(kept.overrides), ..kept }
                    }
                    (Some(name), None) if name != self.agent => {
                        return Err(format!(
                            "that thread's agent is `{name}`; change to it first, with /new and /agent"
                        ));
                    }
                    _ => {
                        let mut choices = local.choices.clone();
                        choices.overrides.auto_approve = flags.overrides().auto_approve;
                        choices
                    }
                };
                Self::local(&self.place, thread, choices, &Overrides::default()).await?
            }
        };
        std::mem::replace(self, other).close().await;
        Ok(())
    }

    /// The execution that the thread is at.
    pub async fn unfinished(&self) -> Outcome<Option<Value>> {
        for status in ["interrupted", "running", "queued"] {
            let page = self.api.get(&format!("/executions?thread_id={}&status={status}", self.thread)).await?;
            if let Some(oldest) = list(&page["items"]).last() {
                return Ok(Some(oldest.clone()));
            }
        }
        Ok(None)
    }

    /// The id of the thread's last execution, if that failed.
    pub async fn failed(&self) -> Outcome<String> {
        let page = self.api.get(&format!("/executions?thread_id={}&limit=1", self.thread)).await?;
        let failed = list(&page["items"]).first().filter(|last| last["status"] == "failed");
        let failed = failed.ok_or("there is nothing to retry, since the thread's last turn did not fail")?;
        Ok(text(&failed["id"]).into())
    }

    /// Goes on with work that was cut off. A process that was killed keeps the thread until its lease runs out.
    pub async fn take_over(&self, screen: &mut Screen) -> Outcome {
        let deadline = Instant::now() + self.local.as_ref().map(|local| local.lease).unwrap_or_default() + POLL;
        while !self.take().await? {
            if Instant::now() > deadline {
                return Err(self.runs_elsewhere());
            }
            screen.status("Another process has this thread. Waiting for it…");
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    async fn take(&self) -> Outcome<bool> {
        let Some(local) = &self.local else { return Ok(true) };
        local.runtime.take_thread(&self.thread, &self.agent).await.map_err(|error| error.detail)
    }

    fn runs_elsewhere(&self) -> String {
        format!("another terminal or a server is running thread {}; wait for it, or use --server", self.thread)
    }

    /// The command that goes on with this thread, from any folder.
    pub fn resume_command(&self) -> String {
        let program = std::env::args_os().next().filter(|name| Path::new(name).components().count() > 1);
        let program = program.and_then(|path| std::path::absolute(path).ok()).unwrap_or("holdfast".into());
        let flags = [("--thread", self.thread.to_string())].into_iter().chain(self.place.flags());
        let flag = |(flag, value): (_, String)| {
            format!(" {flag}{}{}", if value.starts_with('-') { '=' } else { ' ' }, quoted(&value))
        };
        format!("{} run{}", quoted(&program.to_string_lossy()), flags.map(flag).collect::<String>())
    }

    /// Where `HOLDFAST_LOG_DIR` is set. A turn does not fail for its log.
    pub async fn leave_export(&self, screen: &mut Screen) {
        let Some(log_dir) = export::log_dir() else { return };
        if let Err(why) = threads::export(&self.api, &self.thread, export::Target::Log(log_dir)).await {
            screen.line(Tone::Warn, &format!("HOLDFAST_LOG_DIR: {why}"));
        }
    }

    pub async fn close(self) {
        if let Some(local) = self.local {
            local.runtime.drain(Duration::ZERO).await;
        }
    }
}

/// The name of the thread's agent, and what a terminal chose for it.
async fn kept(place: &Place, thread: &ThreadId) -> Outcome<(Option<String>, Option<Choices>)> {
    let prepared = Runtime::prepare(place.settings(None)?.runtime, Vec::new()).await?;
    let Kept { agent, choices } = prepared.kept(thread).await.map_err(|error| error.detail)?;
    let choices = choices.map(|json| serde_json::from_str(&json)).transpose();
    Ok((agent, choices.map_err(|error| format!("cannot read the flags that thread {thread} has kept: {error}"))?))
}

/// At once, since this run may send nothing. Other flags wait for that, so a wrong one cannot strand a pause.
async fn withdraw_auto_approve(place: &Place, thread: &ThreadId, mut choices: Choices) -> Outcome {
    choices.overrides.auto_approve = Some(false);
    let prepared = Runtime::prepare(place.settings(None)?.runtime, Vec::new()).await?;
    prepared.keep(thread, &choices.stored()?).await.map_err(|error| error.detail)
}

/// As one word of a POSIX shell.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-:=@,+".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
