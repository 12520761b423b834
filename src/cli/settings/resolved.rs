//! Combines the flags, the environment and the settings file into the settings that a command uses.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;

use super::access::{self, AccessSettings};
use super::agent_files::loaded_env_files;
use super::file::{DEFAULT_SETTINGS_FILE, SettingsFile, read_settings_file};
use super::flags::SettingsFlags;
use super::sources::SettingSources;
use super::{fair_shares, schedules, webhooks};
use crate::agent::python;
use crate::cli::CliResult;
use crate::cli::logging::LogFormat;
use crate::config::{
    DEFAULT_DRAIN_GRACE, DEFAULT_HEARTBEAT, DEFAULT_LEASE, DEFAULT_MAX_RUNNING, DatabaseLocation, FairShares,
    HostPaths, NodeOptions, ScheduleOptions, SecretKeys, default_database, parse_public_url,
};
use crate::core::protocol::Usd;

/// What a command loads the settings for.
#[derive(Clone, Copy, PartialEq)]
pub enum SettingsPurpose {
    Serve,
    Diagnose,
    /// The private server of one program.
    Program,
    Other,
}

/// The settings that a command runs with, after flags, variables and the file have been combined.
pub struct CliSettings {
    pub purpose: SettingsPurpose,
    pub agents: Vec<PathBuf>,
    /// Whether the user chose the agents with a flag, a variable or a named settings file.
    pub agents_were_named: bool,
    /// The folders that a bare name among `agents` may have been joined to.
    pub agent_bases: Vec<PathBuf>,
    pub model: Option<ModelSetting>,
    pub listen: SocketAddr,
    #[cfg_attr(not(feature = "grpc"), allow(dead_code))]
    pub grpc_listen: Option<SocketAddr>,
    pub access: AccessSettings,
    pub node: NodeOptions,
    /// The longest time that an event stream stays silent.
    pub heartbeat: Duration,
    /// How long a shutdown waits for work that is under way.
    pub drain: Duration,
    pub log: Targets,
    pub log_format: LogFormat,
}

/// A model as the user named it, in the form `provider:name`.
pub struct ModelSetting {
    pub text: String,
    /// The folder that the path of a script starts from.
    pub base: PathBuf,
}

impl CliSettings {
    /// Loads the settings of a server. Serving a folder is the operator's own act, so the files that are discovered
    /// there need no trust.
    pub fn load_to_serve(flags: SettingsFlags) -> CliResult<Self> {
        Self::load(flags, SettingsPurpose::Serve)
    }

    /// Loads everything that a server would use, for a command that only checks it.
    pub fn load_to_diagnose(flags: SettingsFlags) -> CliResult<Self> {
        Self::load(flags, SettingsPurpose::Diagnose)
    }

    /// Loads the settings of a command that serves nobody, and so is run without the users' keys. `access` and `listen`
    /// have their defaults, and there are no webhooks.
    pub fn load_without_access(flags: SettingsFlags) -> CliResult<Self> {
        Self::load(flags, SettingsPurpose::Other)
    }

    fn load(flags: SettingsFlags, purpose: SettingsPurpose) -> CliResult<Self> {
        let settings = Self::resolve(flags, &environment_variable, purpose)?;
        python::set_data_dir(&settings.node.paths.data_dir);
        Ok(settings)
    }

    pub(super) fn resolve(
        flags: SettingsFlags,
        variables: &dyn Fn(&str) -> Option<String>,
        purpose: SettingsPurpose,
    ) -> CliResult<Self> {
        let serves = matches!(purpose, SettingsPurpose::Serve | SettingsPurpose::Diagnose);
        let mut sources = SettingSources { variables, file: DEFAULT_SETTINGS_FILE.into() };
        let named_file = sources.path(flags.config, "HOLDFAST_CONFIG", None);
        let looks_for_file = named_file.is_none() && purpose != SettingsPurpose::Program;
        let was_discovered = flags.config_was_found || (looks_for_file && sources.file.exists());
        let has_file = named_file.is_some() || was_discovered;
        sources.file = named_file.unwrap_or(sources.file);
        let needs_trust = was_discovered && purpose != SettingsPurpose::Serve;
        let file = if has_file { read_settings_file(&sources.file, needs_trust)? } else { SettingsFile::default() };

        let file_names_agents = file.agents.as_ref().is_some_and(|agents| !agents.is_empty());
        let agents_were_named = !sources.paths(flags.agent.clone(), "HOLDFAST_AGENT", None).is_empty()
            || (!was_discovered && (file_names_agents || file.agent_workdir.is_some()))
            || (!file_names_agents && sources.variable("AGENTIC_AGENT_WORKDIR").is_some());

        let data_dir =
            sources.path(flags.data_dir, "HOLDFAST_DATA_DIR", file.data_dir).map_or_else(|| sources.data_home(), Ok)?;
        let database = match sources.raw_setting("database", flags.database, file.database) {
            Some(raw) => raw.parse(|url| DatabaseLocation::parse(url, &raw.base))?,
            None => default_database(&data_dir),
        };
        let mut settings_files = sources.paths(Vec::new(), "HOLDFAST_AGENT", file.agents.clone());
        settings_files.push(sources.file.clone());
        let paths = HostPaths {
            data_dir,
            workspace_dir: sources.path(None, "WORKSPACE_DIR", file.workspace_dir),
            resource_roots: sources.paths(Vec::new(), "READONLY_RESOURCE_ROOTS", file.readonly_resource_roots),
            agent_workdir: sources.path(None, "AGENTIC_AGENT_WORKDIR", file.agent_workdir),
            settings_files,
            env_files: loaded_env_files().iter().filter_map(|file| file.used_path.clone()).collect(),
        };
        let mut agents = sources.paths(flags.agent, "HOLDFAST_AGENT", None);
        if agents.is_empty() {
            agents = sources.paths(Vec::new(), "HOLDFAST_AGENT", file.agents);
        } else if let Some(workdir) = &paths.agent_workdir {
            agents = agents.iter().map(|path| workdir.join(path)).collect();
        }
        let mut agent_bases = vec![PathBuf::new(), sources.folder().into()];
        agent_bases.extend(paths.agent_workdir.clone());

        let mut access = AccessSettings::default();
        let mut webhooks = Vec::new();
        let mut schedules = ScheduleOptions::default();
        let mut listen = SocketAddr::from(([127, 0, 0, 1], 8080));
        let mut grpc_listen = None;
        if serves {
            access = access::resolve(&sources, file.other_keys.clone())?;
            webhooks = webhooks::resolve(&sources, file.other_keys.clone(), &mut access.secret_variables)?;
            schedules = schedules::resolve(&sources, file.other_keys.clone(), &access.http)?;
            let has_users = access.http.users.is_enabled();
            if let Some(raw) = sources.raw_setting("grpc_listen", flags.grpc_listen, file.grpc_listen) {
                grpc_listen = Some(raw.parse(|text| parse_grpc_address(text, has_users))?);
            }
            if let Some(raw) = sources.raw_setting("listen", flags.listen, file.listen) {
                listen = raw.parse(|text| parse_address(text, has_users))?;
            }
        }

        let max_running =
            sources.raw_setting("max_running", None, file.max_running).map(|raw| raw.parse(parse_thread_count));
        let max_running = max_running.transpose()?.unwrap_or(DEFAULT_MAX_RUNNING);
        let default_shares = if access.http.users.is_enabled() {
            FairShares::for_many_users(max_running)
        } else {
            FairShares::default()
        };
        let monthly_cost = sources.raw_setting("user_monthly_cost", None, file.user_monthly_cost).filter(|_| serves);
        let public_url =
            sources.raw_setting("public_url", None, file.public_url).map(|raw| raw.parse(parse_public_url));
        let log = sources.raw_setting("log", None, file.log).map(|raw| raw.parse(FromStr::from_str));
        let log_format = match (flags.log_format, sources.raw_setting("log_format", None, file.log_format)) {
            (Some(format), _) => Ok(format),
            (None, Some(raw)) => raw.parse(|text| LogFormat::from_str(text, true).or(Err("expected text or json"))),
            (None, None) => Ok(LogFormat::default()),
        };
        let secret_keys =
            sources.raw_setting("secret_key", None, None::<String>).map(|raw| raw.parse(SecretKeys::parse));
        let model = sources.raw_setting("model", flags.model, file.model);
        Ok(Self {
            purpose,
            agents,
            agents_were_named,
            agent_bases,
            model: model.map(|raw| ModelSetting { text: raw.text, base: raw.base }),
            listen,
            grpc_listen,
            node: NodeOptions {
                paths,
                database,
                lease: sources.seconds("lease_seconds", file.lease_seconds, 0.5, DEFAULT_LEASE)?,
                max_running,
                shares: fair_shares::resolve(&sources, &file.other_keys, default_shares)?,
                user_monthly_cost: monthly_cost.map(|raw| raw.parse(parse_budget)).transpose()?,
                public_url: public_url.transpose()?,
                storage: file.storage.resolve(&sources)?,
                webhooks,
                schedules,
                secret_keys: secret_keys.transpose()?.unwrap_or_default(),
            },
            access,
            heartbeat: sources.seconds("heartbeat_seconds", file.heartbeat_seconds, 0.05, DEFAULT_HEARTBEAT)?,
            drain: sources.seconds("drain_seconds", file.drain_seconds, 0.0, DEFAULT_DRAIN_GRACE)?,
            log: log.transpose()?.unwrap_or_else(|| Targets::new().with_default(LevelFilter::INFO)),
            log_format: log_format?,
        })
    }
}

pub(super) fn environment_variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

fn parse_thread_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=100_000).contains(count));
    count.ok_or_else(|| format!("expected 1 to 100000 threads, not `{text}`"))
}

fn parse_budget(text: &str) -> Result<Usd, String> {
    Usd::budget(text.parse().unwrap_or(f64::NAN)).map_err(|expected| format!("{expected}, not `{text}`"))
}

fn parse_grpc_address(text: &str, has_users: bool) -> Result<SocketAddr, String> {
    if !cfg!(feature = "grpc") {
        return Err(
            "this build has no gRPC server; build it with the Cargo feature `grpc`, or remove this setting".into()
        );
    }
    parse_address(text, has_users)
}

/// Resolves an address to listen on, preferring IPv4. A server without users may listen only on a loopback address.
fn parse_address(text: &str, has_users: bool) -> Result<SocketAddr, String> {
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

    fn resolve(
        toml: &[u8],
        variables: &[(&str, &str)],
        flags: SettingsFlags,
    ) -> (tempfile::TempDir, CliResult<CliSettings>) {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("holdfast.toml");
        std::fs::write(&config, toml).unwrap();
        let all = [variables, &[("HOME", "/home/ann")]].concat();
        let lookup = |name: &str| all.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        let settings =
            CliSettings::resolve(SettingsFlags { config: Some(config), ..flags }, &lookup, SettingsPurpose::Serve);
        (folder, settings)
    }

    #[test]
    fn a_flag_beats_its_variable_which_beats_the_file() {
        let port = |variables: &[(&str, &str)], flag: Option<&str>| {
            let flags = SettingsFlags { listen: flag.map(Into::into), ..SettingsFlags::default() };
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
        let rate = |settings: CliSettings| settings.access.http.rate_limit.map(|limit| limit.per_minute.get());
        for users in [("HOLDFAST_API_KEYS", "ann:0123456789abcdef"), ("HOLDFAST_JWT_SECRET", &"s".repeat(32))] {
            let settings = resolve(b"listen = '0.0.0.0:80'", &[users], SettingsFlags::default()).1.unwrap();
            assert_eq!((settings.listen.to_string(), rate(settings)), ("0.0.0.0:80".into(), Some(6000)));
        }
        assert_eq!(rate(resolve(b"", &[], SettingsFlags::default()).1.unwrap()), None);
    }

    #[test]
    fn grpc_listen_is_refused_by_a_build_without_grpc() {
        let (_folder, settings) = resolve(b"grpc_listen = '127.0.0.1:1'", &[], SettingsFlags::default());
        if cfg!(feature = "grpc") {
            assert_eq!(settings.unwrap().grpc_listen, Some(SocketAddr::from(([127, 0, 0, 1], 1))));
        } else {
            assert!(settings.err().unwrap().contains("the Cargo feature `grpc`"));
        }
    }

    #[test]
    fn the_files_paths_start_at_its_folder_however_it_was_saved() {
        let toml = "\u{feff}data_dir = '~/d'\r\nagents = ['a']\r\ndatabase = 'sqlite://h.db'\r\nlease_seconds = 3\r\n";
        let (folder, settings) = resolve(toml.as_bytes(), &[], SettingsFlags::default());
        let CliSettings { agents, node, .. } = settings.unwrap();
        assert_eq!((agents, node.paths.data_dir), (vec![folder.path().join("a")], "/home/ann/d".into()));
        assert_eq!(node.database.to_string(), format!("sqlite://{}/h.db", folder.path().display()));
        assert_eq!(node.lease, Duration::from_secs(3));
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
            let error = resolve(toml.as_bytes(), variables, SettingsFlags::default()).1.err().unwrap();
            assert!(error.contains(wanted) && !error.contains("SECRET"), "{error}");
        }
    }
}
