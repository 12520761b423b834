//! The server's settings. A flag beats its variable, which beats `holdfast.toml`.

mod access;
mod file;
mod sources;
mod storage;
mod unattended;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

pub use access::AccessSettings;
use clap::{Args, ValueEnum};
use serde::Deserialize;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;

use self::sources::Sources;
use super::Outcome;
use super::logging::LogFormat;
use crate::agent::{nearest, python};
use crate::runtime::{
    DEFAULT_GRACE, DEFAULT_HEARTBEAT, DEFAULT_LEASE, DEFAULT_MAX_RUNNING, HostPaths, Location, Options, Unattended,
    default_database,
};
use crate::text::read_text;

pub const DEFAULT_FILE: &str = "holdfast.toml";
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Args, Default)]
pub struct Flags {
    /// An agent.yaml, its folder, or a name from `agents list`; repeat it to serve several [default: ./agent.yaml, else a built-in agent]
    #[arg(long, value_name = "PATH")]
    pub agent: Vec<PathBuf>,
    /// The model of every agent, such as anthropic:claude-sonnet-5-6
    #[arg(long, value_name = "PROVIDER:NAME")]
    pub model: Option<String>,
    /// Without keys or JWT, a loopback address [default: 127.0.0.1:8080]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Also serve gRPC, at this address; without keys or JWT, a loopback one
    #[arg(long, value_name = "HOST:PORT")]
    grpc_listen: Option<String>,
    /// A sqlite:// or postgres:// URL [default: a SQLite file in the data directory]
    #[arg(long, value_name = "URL")]
    pub database: Option<String>,
    /// Where the database and the threads' files are kept [default: holdfast in your data home]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// A file of settings [default: ./holdfast.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Whether `config` is a file that an earlier command found, and so still needs trust.
    #[arg(skip)]
    pub config_was_found: bool,
    /// [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
}

#[derive(Default, Deserialize)]
struct File {
    #[serde(flatten)]
    access: toml::Table,
    agents: Option<Vec<PathBuf>>,
    model: Option<String>,
    listen: Option<String>,
    grpc_listen: Option<String>,
    database: Option<String>,
    data_dir: Option<PathBuf>,
    workspace_dir: Option<PathBuf>,
    readonly_resource_roots: Option<Vec<PathBuf>>,
    agent_workdir: Option<PathBuf>,
    lease_seconds: Option<f64>,
    max_running: Option<i64>,
    heartbeat_seconds: Option<f64>,
    drain_seconds: Option<f64>,
    log: Option<String>,
    log_format: Option<String>,
    #[serde(flatten)]
    storage: storage::Keys,
}

const KEYS: [&str; 15] = [
    "agents",
    "model",
    "listen",
    "grpc_listen",
    "database",
    "data_dir",
    "workspace_dir",
    "readonly_resource_roots",
    "agent_workdir",
    "lease_seconds",
    "max_running",
    "heartbeat_seconds",
    "drain_seconds",
    "log",
    "log_format",
];

/// What a command loads the settings for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Serve,
    Diagnose,
    Other,
}

pub struct Settings {
    pub purpose: Purpose,
    pub agents: Vec<PathBuf>,
    /// Whether the person chose the agents: by a flag, a variable, or a settings file that they named.
    pub names_agents: bool,
    /// The folders that a bare name among `agents` may have been joined to.
    pub agent_bases: Vec<PathBuf>,
    /// With the folder that a script's path starts from.
    pub model: Option<(String, PathBuf)>,
    pub listen: SocketAddr,
    pub grpc_listen: Option<SocketAddr>,
    pub access: AccessSettings,
    pub runtime: Options,
    pub heartbeat: Duration,
    pub drain: Duration,
    pub log: Targets,
    pub log_format: LogFormat,
}

impl Settings {
    /// Serving a folder is the operator's own act, so the files that are found there need no trust.
    pub fn load_to_serve(flags: Flags) -> Outcome<Self> {
        Self::resolve(flags, &variable, Purpose::Serve).inspect(Self::adopt_python)
    }

    /// All that a server would use, for a command that only tries it out.
    pub fn load_to_diagnose(flags: Flags) -> Outcome<Self> {
        Self::resolve(flags, &variable, Purpose::Diagnose).inspect(Self::adopt_python)
    }

    /// For a command that serves nobody, and so is run without the users' keys. `access` and `listen` are the defaults,
    /// and there are no webhooks.
    pub fn load_without_access(flags: Flags) -> Outcome<Self> {
        Self::resolve(flags, &variable, Purpose::Other).inspect(Self::adopt_python)
    }

    fn adopt_python(&self) {
        python::look_in(&self.runtime.paths.data_dir);
    }

    fn resolve(flags: Flags, variables: &dyn Fn(&str) -> Option<String>, purpose: Purpose) -> Outcome<Self> {
        let serves = purpose != Purpose::Other;
        let mut from = Sources { variables, file: DEFAULT_FILE.into() };
        let named = from.path(flags.config, "HOLDFAST_CONFIG", None);
        let is_found = flags.config_was_found || (named.is_none() && from.file.exists());
        let wanted = named.is_some() || is_found;
        from.file = named.unwrap_or(from.file);
        let file = if wanted { read(&from.file, is_found && purpose != Purpose::Serve)? } else { File::default() };
        let file_names_agents = file.agents.as_ref().is_some_and(|agents| !agents.is_empty());
        let names_agents = !from.paths(flags.agent.clone(), "HOLDFAST_AGENT", None).is_empty()
            || (!is_found && (file_names_agents || file.agent_workdir.is_some()))
            || (!file_names_agents && from.variable("AGENTIC_AGENT_WORKDIR").is_some());

        let data_dir =
            from.path(flags.data_dir, "HOLDFAST_DATA_DIR", file.data_dir).map_or_else(|| from.data_home(), Ok)?;
        let database = match from.text("database", flags.database, file.database) {
            Some(given) => given.parse(|url| Location::parse(url, &given.base))?,
            None => default_database(&data_dir),
        };
        let paths = HostPaths {
            data_dir,
            workspace_dir: from.path(None, "WORKSPACE_DIR", file.workspace_dir),
            resource_roots: from.paths(Vec::new(), "READONLY_RESOURCE_ROOTS", file.readonly_resource_roots),
            agent_workdir: from.path(None, "AGENTIC_AGENT_WORKDIR", file.agent_workdir),
            settings_files: [from.paths(Vec::new(), "HOLDFAST_AGENT", file.agents.clone()), vec![from.file.clone()]]
                .concat(),
        };
        let mut agents = from.paths(flags.agent, "HOLDFAST_AGENT", None);
        match &paths.agent_workdir {
            _ if agents.is_empty() => agents = from.paths(Vec::new(), "HOLDFAST_AGENT", file.agents),
            Some(base) => agents.iter_mut().for_each(|path| *path = base.join(&*path)),
            None => {}
        }
        let bases = [Some(PathBuf::new()), Some(from.folder().into()), paths.agent_workdir.clone()];
        let agent_bases = bases.into_iter().flatten().collect();
        let max_running = from.text("max_running", None, file.max_running).map(|given| given.parse(thread_count));
        let (mut access, mut unattended) = <(AccessSettings, Unattended)>::default();
        if serves {
            access = access::resolve(&from, file.access.clone())?;
            unattended = unattended::resolve(&from, file.access, &mut access.secret_variables)?;
            unattended.schedules.users_with_keys = access.http.users.keys.users().map(String::from).collect();
            unattended.schedules.accepts_tokens = access.http.users.jwt.is_some();
        }
        let address = |text: &str| address(text, access.http.users.exist());
        let listen =
            from.text("listen", flags.listen, file.listen).filter(|_| serves).map(|given| given.parse(address));
        let grpc_listen = from.text("grpc_listen", flags.grpc_listen, file.grpc_listen).filter(|_| serves);
        let grpc_listen = grpc_listen.map(|given| given.parse(address)).transpose()?;
        let log = from.text("log", None, file.log).map(|given| given.parse(FromStr::from_str));
        let log_format = from.text("log_format", None, file.log_format).filter(|_| flags.log_format.is_none());
        let log_format = log_format
            .map(|given| given.parse(|text| LogFormat::from_str(text, true).or(Err("expected text or json"))));
        Ok(Self {
            purpose,
            agents,
            names_agents,
            agent_bases,
            model: from.text("model", flags.model, file.model).map(|given| (given.text, given.base)),
            listen: listen.transpose()?.unwrap_or(SocketAddr::from(([127, 0, 0, 1], 8080))),
            grpc_listen,
            runtime: Options {
                paths,
                database,
                lease: from.seconds("lease_seconds", file.lease_seconds, 0.5, DEFAULT_LEASE)?,
                max_running: max_running.transpose()?.unwrap_or(DEFAULT_MAX_RUNNING),
                storage: file.storage.resolve(&from)?,
                unattended,
            },
            access,
            heartbeat: from.seconds("heartbeat_seconds", file.heartbeat_seconds, 0.05, DEFAULT_HEARTBEAT)?,
            drain: from.seconds("drain_seconds", file.drain_seconds, 0.0, DEFAULT_GRACE)?,
            log: log.transpose()?.unwrap_or_else(|| Targets::new().with_default(LevelFilter::INFO)),
            log_format: log_format.transpose()?.or(flags.log_format).unwrap_or_default(),
        })
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// An error never quotes a line, which may hold the database's password.
fn read(path: &Path, needs_trust: bool) -> Outcome<File> {
    let name = path.display();
    let text = read_text(path, MAX_FILE_BYTES).map_err(|error| format!("cannot read {name}: {error}"))?;
    let table = file::parse(&text).map_err(|error| format!("{name}, {error}"))?;
    let known = [&KEYS[..], &access::KEYS, &storage::KEYS, &unattended::KEYS].concat();
    if let Some(key) = table.keys().find(|key| !known.contains(&key.as_str())) {
        let hint = nearest(key, known.iter().copied())
            .map_or_else(|| format!("the keys are {}", known.join(", ")), |it| format!("did you mean `{it}`?"));
        return Err(format!("{name}: {key}: unknown key; {hint}"));
    }
    if let Some((key, _)) = table.iter().find(|(_, value)| value.as_str().is_some_and(|text| text.trim().is_empty())) {
        return Err(format!("{name}: {key}: it is empty; give it a value, or remove it for its default"));
    }
    if needs_trust {
        file::require_trust(path, &text, &table)?;
    }
    serde_path_to_error::deserialize(table)
        .map_err(|error| format!("{name}: {}: {}", error.path(), error.inner().message()))
}

fn thread_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=100_000).contains(count));
    count.ok_or_else(|| format!("expected 1 to 100000 threads, not `{text}`"))
}

fn address(text: &str, has_users: bool) -> Result<SocketAddr, String> {
    let addresses =
        text.to_socket_addrs().map_err(|error| format!("`{text}` is not an address like 127.0.0.1:8080: {error}"))?;
    match addresses.min_by_key(SocketAddr::is_ipv6) {
        Some(address) if has_users || address.ip().is_loopback() => Ok(address),
        _ => Err(format!(
            "{text} is not a loopback address, and a server without keys listens on no other; set HOLDFAST_API_KEYS"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(toml: &[u8], variables: &[(&str, &str)], flags: Flags) -> (tempfile::TempDir, Outcome<Settings>) {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("holdfast.toml");
        std::fs::write(&config, toml).unwrap();
        let all = [variables, &[("HOME", "/home/ann")]].concat();
        let lookup = |name: &str| all.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        let settings = Settings::resolve(Flags { config: Some(config), ..flags }, &lookup, Purpose::Serve);
        (folder, settings)
    }

    #[test]
    fn a_flag_beats_its_variable_which_beats_the_file() {
        let port = |variables: &[(&str, &str)], flag: Option<&str>| {
            let flags = Flags { listen: flag.map(Into::into), ..Flags::default() };
            resolve(b"listen = '127.0.0.1:1'", variables, flags).1.unwrap().listen.port()
        };
        let variable = [("HOLDFAST_LISTEN", "127.0.0.1:2")];
        let ports = [
            port(&[], None),
            port(&[("HOLDFAST_LISTEN", "")], None),
            port(&variable, None),
            port(&variable, Some("127.0.0.1:3")),
        ];
        assert_eq!(ports, [1, 1, 2, 3]);
    }

    #[test]
    fn with_users_any_address_is_taken_and_the_rate_is_limited() {
        let rate = |settings: Settings| settings.access.http.rate_limit.map(|limit| limit.per_minute.get());
        for users in [("HOLDFAST_API_KEYS", "ann:0123456789abcdef"), ("HOLDFAST_JWT_SECRET", &"s".repeat(32))] {
            let settings = resolve(b"listen = '0.0.0.0:80'", &[users], Flags::default()).1.unwrap();
            assert_eq!((settings.listen.to_string(), rate(settings)), ("0.0.0.0:80".into(), Some(6000)));
        }
        assert_eq!(rate(resolve(b"", &[], Flags::default()).1.unwrap()), None);
    }

    #[test]
    fn the_files_paths_start_at_its_folder_however_it_was_saved() {
        let toml = "\u{feff}data_dir = '~/d'\r\nagents = ['a']\r\ndatabase = 'sqlite://h.db'\r\nlease_seconds = 3\r\n";
        let (folder, settings) = resolve(toml.as_bytes(), &[], Flags::default());
        let Settings { agents, runtime, .. } = settings.unwrap();
        assert_eq!((agents, runtime.paths.data_dir), (vec![folder.path().join("a")], "/home/ann/d".into()));
        assert_eq!(runtime.database.to_string(), format!("sqlite://{}/h.db", folder.path().display()));
        assert_eq!(runtime.lease, Duration::from_secs(3));
    }

    #[test]
    fn a_bad_setting_is_named_and_no_password_shown() {
        let cases: [(_, &[_], _); 14] = [
            ("\nlog\u{a0}= 'info'", &[], "line 2: this line holds a no-break space"),
            ("database = \u{201c}postgres://u:SECRET@h/d\u{201d}", &[], "line 1: this line holds a curly"),
            ("Try this:\n```toml\nlog = 'info'\n```", &[], "line 2: this line is a Markdown fence"),
            ("```toml\nlease_seconds = 0,5\n```", &[], "line 2: a number holds a comma"),
            ("data_dir =", &[], "line 1: the key has no value"),
            ("data_dir = ''", &[], "data_dir: it is empty"),
            ("lsten = 1", &[], "lsten: unknown key; did you mean `listen`?"),
            ("lease_seconds = 'soon'", &[], "holdfast.toml: lease_seconds: invalid type"),
            ("\ndatabase = postgres://u:SECRET@h/d", &[], "holdfast.toml, line 2"),
            ("database = 'mysql://u:SECRET@h/d'", &[], "database: expected a URL"),
            ("", &[("HOLDFAST_LEASE_SECONDS", "0")], "HOLDFAST_LEASE_SECONDS: expected 0.5 to"),
            ("contents = 's3://key:SECRET@bucket'", &[], "contents: expected s3://BUCKET"),
            ("listen = '0.0.0.0:80'", &[], "not a loopback address"),
            ("", &[("HOLDFAST_API_KEYS", "ann:SECRET")], "HOLDFAST_API_KEYS, entry 1: a key is 16 to"),
        ];
        for (toml, variables, wanted) in cases {
            let error = resolve(toml.as_bytes(), variables, Flags::default()).1.err().unwrap();
            assert!(error.contains(wanted) && !error.contains("SECRET"), "{error}");
        }
    }
}
