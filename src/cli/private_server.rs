//! `holdfast serve --private`, the server that an SDK starts for one program.
//!
//! The program sends a key and its agent on standard input, so that neither is in a file, a variable or the list of
//! processes. Only that key is accepted, and the server ends when the program does.

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::getppid;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::settings::{CliSettings, SettingsFlags};
use super::signals::SignalListener;
use super::{CliResult, agents, logging, serve};
use crate::agent::{self, AgentDefinition, AgentDraft, AgentDraftSource, AgentRegistries};
use crate::api::http::ApiAccessPolicy;
use crate::api::{self, http};
use crate::auth::{ApiKeyDigest, ApiKeys, Authenticator};
use crate::core::protocol::Owner;
use crate::node::PreparedNode;
use crate::task::run_blocking;
use crate::telemetry::TraceExporter;

const MAX_STARTUP_LINE_BYTES: u64 = 32 << 20;
/// How often the server checks that its parent is alive.
const PARENT_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long the server may take to give up its leases once the program has gone.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// How long a server waits for the agent's lock while the server of a program that has just ended still holds it.
const PREDECESSOR_WAIT: Duration = Duration::from_secs(3);
const LOCK_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// The first line of standard input.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StartupLine {
    key: String,
    /// The keys of an `agent.yaml`.
    agent: Map<String, Value>,
    /// Takes the place of `--database`, whose password every account could read.
    database: Option<String>,
}

pub struct PrivateServer {
    pub settings: CliSettings,
    access: ApiAccessPolicy,
    definition: AgentDefinition,
    program_gone: CancellationToken,
}

impl PrivateServer {
    /// Reads what the program sends, and checks it. This function blocks.
    pub fn configure(mut flags: SettingsFlags) -> CliResult<Self> {
        let StartupLine { key, agent, database } = read_startup_line()?;
        flags.database = database.or(flags.database);
        let program_gone = watch_program();
        let mut keys = ApiKeys::default();
        keys.add(ApiKeyDigest::of_key(&key).map_err(|reason| format!("key: {reason}"))?, Owner::keyless())?;
        let name = agent.get("name").and_then(Value::as_str).ok_or("the agent needs a `name`")?.to_owned();
        let settings = CliSettings::load_for_program(flags, &name)?;
        Ok(Self {
            definition: build_agent(name, agent, &settings)?,
            settings,
            access: ApiAccessPolicy { users: Authenticator { keys, jwt: None }, ..ApiAccessPolicy::default() },
            program_gone,
        })
    }

    pub async fn run(self) -> CliResult {
        let Self { settings, access, definition, program_gone } = self;
        definition.check_runs_without_users()?;
        logging::start(settings.log_format, settings.log);
        serve::raise_file_limit();
        let mut signals = SignalListener::listen()?;
        let data_dir = settings.node.paths.data_dir.clone();
        let traces = run_blocking(TraceExporter::from_env).await?.map(Arc::new);
        let agent_name = definition.name.clone();
        let prepared = PreparedNode::open(settings.node, vec![definition]).await?.with_traces(traces.clone());
        let _lock = lock_agent(&data_dir, &agent_name).await?;
        let (listener, address) = serve::listen(SocketAddr::from(([127, 0, 0, 1], 0)), "--listen").await?;
        let node = prepared.listening_on(address).start_private().await?;
        announce(address, &data_dir)?;

        let drained = async {
            tokio::select! {
                () = serve::drain_on_signal(node.engine(), &mut signals, settings.drain) => {}
                () = program_gone.cancelled() => node.engine().drain(Duration::ZERO).await,
            }
        };
        http::serve(listener, api::router(node.clone(), settings.heartbeat, Arc::new(access)), drained).await;
        if let Some(traces) = traces {
            run_blocking(move || traces.close()).await;
        }
        Ok(())
    }
}

fn read_startup_line() -> CliResult<StartupLine> {
    let mut line = Vec::new();
    let read = io::stdin().lock().take(MAX_STARTUP_LINE_BYTES).read_until(b'\n', &mut line);
    if read.map_err(|error| format!("cannot read standard input: {error}"))? as u64 == MAX_STARTUP_LINE_BYTES {
        return Err(format!("the agent is larger than {MAX_STARTUP_LINE_BYTES} bytes as JSON"));
    }
    serde_json::from_slice(&line)
        .map_err(|error| format!(r#"--private expects one line of {{"key", "agent"}} on standard input: {error}"#))
}

/// An agent that names no model gets the model of the provider whose key is set.
fn build_agent(name: String, keys: Map<String, Value>, settings: &CliSettings) -> CliResult<AgentDefinition> {
    let chosen = settings.model.as_ref().map(|model| agents::parse_model_flag(&model.text, &model.base)).transpose()?;
    let draft = AgentDraft {
        source: AgentDraftSource::Name(name),
        settings: keys.into_iter().collect(),
        code: Default::default(),
        subagents: Vec::new(),
    };
    let default_model = chosen.clone().or_else(agent::model_from_env);
    let mut definition = draft
        .build_with_default_model(default_model.as_ref(), AgentRegistries::bundled())
        .map_err(|error| error.to_string())?;
    if let Some(model) = &chosen {
        definition.set_model(model);
    }
    Ok(definition)
}

/// Returns a token that is cancelled when the program has gone. Soon afterwards the process exits, whatever it is doing.
///
/// The end of standard input is the quickest sign. It does not come while a fork of the program holds the pipe open, so
/// the parent process is watched as well.
fn watch_program() -> CancellationToken {
    let gone = CancellationToken::new();
    let exit_after = |wait: Box<dyn FnOnce() + Send>| {
        let gone = gone.clone();
        std::thread::spawn(move || {
            wait();
            gone.cancel();
            std::thread::sleep(EXIT_GRACE);
            std::process::exit(0);
        });
    };
    exit_after(Box::new(|| drop(io::copy(&mut io::stdin(), &mut io::sink()))));
    let parent = getppid();
    exit_after(Box::new(move || {
        while getppid() == parent {
            std::thread::sleep(PARENT_CHECK_INTERVAL);
        }
    }));
    gone
}

/// Makes this the agent's only private server in the data directory. Two would take each other's threads and calls, and so
/// one program's function could be run with the other's arguments.
async fn lock_agent(data_dir: &Path, agent: &str) -> CliResult<File> {
    let path = data_dir.join(format!("private-{agent}.lock"));
    let failure = |error: io::Error| format!("cannot lock {}: {error}", path.display());
    let file = File::create(&path).map_err(failure)?;
    let deadline = Instant::now() + PREDECESSOR_WAIT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(failure(error)),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => tokio::time::sleep(LOCK_CHECK_INTERVAL).await,
            Err(TryLockError::WouldBlock) => {
                return Err(format!(
                    "another program is running the agent `{agent}` with its data in {}; give this one another name or \
                     data directory, or start `holdfast serve` and give both its URL",
                    data_dir.display()
                ));
            }
        }
    }
}

/// Tells the program that the server is ready, and where.
fn announce(address: SocketAddr, data_dir: &Path) -> CliResult {
    let line = json!({"url": format!("http://{address}"), "data_dir": data_dir.to_string_lossy()});
    writeln!(io::stdout(), "{line}").map_err(|error| format!("cannot write to standard output: {error}"))
}
