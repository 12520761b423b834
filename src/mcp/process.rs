//! An MCP server that is a program on the host. The server's process group ends when its [`McpServerProcess`] is
//! dropped, or when Holdfast ends for any reason.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::RoleClient;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::error::MAX_MESSAGE_BYTES;
use super::redact::SecretRedactor;
use super::variables::{self, expand_variables};
use crate::agent::BadSetting;
use crate::net::{EnvLookup, is_secret_name};

/// A script that leads the server's process group, and kills the group when the pipe from Holdfast closes. A
/// parent-death signal would reach only the first process, and would fire when the spawning thread ends.
const WATCHER_SCRIPT: &str = "trap '' TERM INT HUP; read -r _; kill -s TERM 0; sleep 2; kill -s KILL 0";
/// The variables that a server inherits from Holdfast's environment.
const INHERITED_VARIABLES: &[&str] =
    &["HOME", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
const MAX_LINE_BYTES: u64 = 4096;
/// How many of the last lines of stderr are kept, to explain a failed start.
const KEPT_STDERR_LINES: usize = 3;
/// How long to wait for the exit status and the rest of stderr after a failed start.
const EXIT_REPORT_TIMEOUT: Duration = Duration::from_millis(500);

type McpStdioTransport = AsyncRwTransport<RoleClient, ChildStdout, ChildStdin>;

/// The command that starts an MCP server, with its variables filled in.
pub struct McpServerCommand {
    path: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    folder: PathBuf,
}

/// A running MCP server.
pub struct McpServerProcess {
    /// The task that waits for the server to exit. It holds the watcher's pipe open until then.
    exit: AbortOnDropHandle<Option<ExitStatus>>,
    logger: JoinHandle<()>,
    last_lines: Arc<Mutex<VecDeque<String>>>,
}

impl McpServerCommand {
    /// Fills in the variables of the settings, and adds the values that must be hidden to `secrets`.
    pub fn new(
        command: &[String],
        templates: &BTreeMap<String, String>,
        folder: &Path,
        env: EnvLookup<'_>,
        secrets: &mut Vec<String>,
    ) -> Result<Self, BadSetting> {
        let mut variables: BTreeMap<_, _> =
            INHERITED_VARIABLES.iter().filter_map(|name| Some(((*name).to_owned(), env(name)?))).collect();
        for (name, template) in templates {
            let value = expand_variables(template, env, secrets)
                .map_err(|reason| BadSetting::new(format!("env.{name}"), reason))?;
            if is_secret_name(name) {
                secrets.push(value.clone());
            }
            variables.insert(name.clone(), value);
        }
        let mut words = Vec::new();
        for (position, word) in command.iter().enumerate() {
            if is_shell_script(command, position) {
                // The shell expands the variables itself, because a value that was pasted into the script would run as
                // code.
                for name in variables::names(word) {
                    if !variables.contains_key(name)
                        && let Some(value) = env(name)
                    {
                        secrets.push(value.clone());
                        variables.insert(name.to_owned(), value);
                    }
                }
                words.push(word.clone());
            } else {
                let own_or_inherited = |name: &str| variables.get(name).cloned().or_else(|| env(name));
                words.push(
                    expand_variables(word, &own_or_inherited, secrets)
                        .map_err(|reason| BadSetting::new("command", reason))?,
                );
            }
        }
        let (program, args) = words.split_first().ok_or_else(|| BadSetting::new("command", "name a program"))?;
        let path = if program.contains('/') { folder.join(program) } else { program.into() };
        Ok(Self { path, args: args.to_vec(), env: variables, folder: folder.to_owned() })
    }

    pub fn start(
        &self,
        server: &str,
        redactor: Arc<SecretRedactor>,
    ) -> Result<(McpServerProcess, McpStdioTransport), String> {
        // The watcher starts first, so that the server never runs unwatched.
        let mut watcher = Command::new("/bin/sh");
        watcher.args(["-c", WATCHER_SCRIPT]).env_clear().envs(self.env.get_key_value("PATH")).current_dir("/");
        watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let watcher = watcher.spawn().map_err(|error| format!("sh could not be run: {error}"))?;
        let group = watcher.id().and_then(|id| i32::try_from(id).ok()).ok_or("sh ended at once")?;

        let mut command = Command::new(&self.path);
        command.args(&self.args).env_clear().envs(&self.env).current_dir(&self.folder).process_group(group);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| {
            let program = self.path.file_name().unwrap_or_default().display();
            format!("{program} could not be run: {error}; install it, or correct the command")
        })?;
        let pipe_error = "its pipes could not be opened";
        let stdin = child.stdin.take().ok_or(pipe_error)?;
        let stdout = child.stdout.take().ok_or(pipe_error)?;
        let stderr = child.stderr.take().ok_or(pipe_error)?;

        let exit = AbortOnDropHandle::new(tokio::spawn(async move {
            let status = child.wait().await;
            // This kills any process that the server left behind. Such a process may hold stdout open, and a call would
            // keep waiting.
            drop(watcher);
            status.ok()
        }));
        let last_lines = Arc::default();
        let logger = tokio::spawn(log_stderr(stderr, server.to_owned(), redactor, Arc::clone(&last_lines)));
        let transport = AsyncRwTransport::new(stdout, stdin).with_max_line_length(MAX_MESSAGE_BYTES);
        Ok((McpServerProcess { exit, logger, last_lines }, transport))
    }
}

/// Returns whether the word at `position` is the script of a command such as `sh -c SCRIPT`.
fn is_shell_script(command: &[String], position: usize) -> bool {
    let [before @ .., flag] = &command[..position] else { return false };
    let is_shell = |word: &String| SHELLS.contains(&word.rsplit('/').next().unwrap_or(word));
    let follows_shell = before.iter().any(is_shell);
    follows_shell && flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c')
}

impl McpServerProcess {
    /// Ends the process, and returns why its start failed, with its exit status and its last output if they are known.
    pub async fn explain_failed_start(self, cause: String) -> String {
        let (status, _) =
            tokio::join!(timeout(EXIT_REPORT_TIMEOUT, self.exit), timeout(EXIT_REPORT_TIMEOUT, self.logger));
        let cause = match status {
            Ok(Ok(Some(status))) if !status.success() => format!("it ended at its start ({status})"),
            _ => cause,
        };
        let output = self.last_lines.lock().make_contiguous().join(" | ");
        if output.is_empty() { cause } else { format!("{cause}; it last wrote: {output}") }
    }
}

/// Logs each line of the server's stderr, and keeps the last lines. Only the start of an overlong line is kept.
async fn log_stderr(
    stderr: ChildStderr,
    server: String,
    redactor: Arc<SecretRedactor>,
    last_lines: Arc<Mutex<VecDeque<String>>>,
) {
    let mut stderr = BufReader::new(stderr);
    let mut chunk = Vec::new();
    let mut starts_line = true;
    while matches!((&mut stderr).take(MAX_LINE_BYTES).read_until(b'\n', &mut chunk).await, Ok(1..)) {
        if starts_line && !chunk.trim_ascii().is_empty() {
            let line = redactor.for_log(&String::from_utf8_lossy(chunk.trim_ascii()));
            tracing::debug!(server, line, "an MCP server wrote to stderr");
            let mut last_lines = last_lines.lock();
            if last_lines.len() == KEPT_STDERR_LINES {
                last_lines.pop_front();
            }
            last_lines.push_back(line);
        }
        starts_line = chunk.ends_with(b"\n");
        chunk.clear();
    }
}
