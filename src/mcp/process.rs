//! A server that is a program on the host. Its process group ends with its [`Process`], or with Holdfast, however
//! that ends.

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

use super::MAX_MESSAGE_BYTES;
use super::redact::Redactor;
use super::variables::{self, expand};
use crate::agent::BadSetting;
use crate::model::endpoint::{Env, is_secret};

/// Leads the server's process group, and ends it when the pipe from Holdfast closes. A parent-death signal would
/// reach only the first process, and would fire when the spawning thread ends.
const WATCHER: &str = "trap '' TERM INT HUP; read -r _; kill -s TERM 0; sleep 2; kill -s KILL 0";
const INHERITED: &[&str] =
    &["HOME", "LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
const MAX_LINE_BYTES: u64 = 4096;
const LAST_LINES: usize = 3;
/// For the exit status and the last of stderr, after a failed start.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_millis(500);

type Pipes = AsyncRwTransport<RoleClient, ChildStdout, ChildStdin>;

pub struct Program {
    path: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    folder: PathBuf,
}

pub struct Process {
    /// Holds the watcher's pipe until the server exits.
    exit: AbortOnDropHandle<Option<ExitStatus>>,
    logger: JoinHandle<()>,
    last_lines: Arc<Mutex<VecDeque<String>>>,
}

impl Program {
    pub fn new(
        command: &[String],
        templates: &BTreeMap<String, String>,
        folder: &Path,
        env: Env<'_>,
        secrets: &mut Vec<String>,
    ) -> Result<Self, BadSetting> {
        let mut variables: BTreeMap<_, _> =
            INHERITED.iter().filter_map(|name| Some(((*name).to_owned(), env(name)?))).collect();
        for (name, template) in templates {
            let value = expand(template, env, secrets).map_err(|why| BadSetting::new(format!("env.{name}"), why))?;
            if is_secret(name) {
                secrets.push(value.clone());
            }
            variables.insert(name.clone(), value);
        }
        let mut words = Vec::new();
        for (position, word) in command.iter().enumerate() {
            if is_shell_script(command, position) {
                // The shell fills in its own variables. A value that was pasted into the script would run as code.
                for name in variables::names(word) {
                    if let (false, Some(value)) = (variables.contains_key(name), env(name)) {
                        secrets.push(value.clone());
                        variables.insert(name.to_owned(), value);
                    }
                }
                words.push(word.clone());
            } else {
                let own_or_inherited = |name: &str| variables.get(name).cloned().or_else(|| env(name));
                words.push(expand(word, &own_or_inherited, secrets).map_err(|why| BadSetting::new("command", why))?);
            }
        }
        let (program, args) = words.split_first().ok_or_else(|| BadSetting::new("command", "name a program"))?;
        let path = if program.contains('/') { folder.join(program) } else { program.into() };
        Ok(Self { path, args: args.to_vec(), env: variables, folder: folder.to_owned() })
    }

    pub fn start(&self, server: &str, redactor: Arc<Redactor>) -> Result<(Process, Pipes), String> {
        // The watcher comes first, so that the server never runs unwatched.
        let mut watcher = Command::new("/bin/sh");
        watcher.args(["-c", WATCHER]).env_clear().envs(self.env.get_key_value("PATH")).current_dir("/");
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
        let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("its pipes could not be opened".into());
        };

        let exit = AbortOnDropHandle::new(tokio::spawn(async move {
            let status = child.wait().await;
            // What the server left behind may hold its stdout open, and a call would wait on that.
            drop(watcher);
            status.ok()
        }));
        let last_lines = Arc::default();
        let logger = tokio::spawn(log(stderr, server.to_owned(), redactor, Arc::clone(&last_lines)));
        let pipes = AsyncRwTransport::new(stdout, stdin).with_max_line_length(MAX_MESSAGE_BYTES);
        Ok((Process { exit, logger, last_lines }, pipes))
    }
}

/// Whether the word at `position` is the script of a command such as `sh -c SCRIPT`.
fn is_shell_script(command: &[String], position: usize) -> bool {
    let [before @ .., flag] = &command[..position] else { return false };
    let is_shell = |word: &String| SHELLS.contains(&word.rsplit('/').next().unwrap_or(word));
    let follows_shell = before.iter().any(is_shell);
    follows_shell && flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c')
}

impl Process {
    /// Says why a start failed, as far as the process tells, and ends it.
    pub async fn explain(self, cause: String) -> String {
        let (status, _) =
            tokio::join!(timeout(LAST_WORDS_TIMEOUT, self.exit), timeout(LAST_WORDS_TIMEOUT, self.logger));
        let cause = match status {
            Ok(Ok(Some(status))) if !status.success() => format!("it ended at its start ({status})"),
            _ => cause,
        };
        let words = self.last_lines.lock().make_contiguous().join(" | ");
        if words.is_empty() { cause } else { format!("{cause}; it last wrote: {words}") }
    }
}

async fn log(stderr: ChildStderr, server: String, redactor: Arc<Redactor>, last: Arc<Mutex<VecDeque<String>>>) {
    let mut stderr = BufReader::new(stderr);
    let mut piece = Vec::new();
    let mut starts_line = true;
    while matches!((&mut stderr).take(MAX_LINE_BYTES).read_until(b'\n', &mut piece).await, Ok(1..)) {
        if starts_line && !piece.trim_ascii().is_empty() {
            let line = redactor.for_log(&String::from_utf8_lossy(piece.trim_ascii()));
            tracing::debug!(server, line, "an MCP server wrote to stderr");
            let mut last = last.lock();
            if last.len() == LAST_LINES {
                last.pop_front();
            }
            last.push_back(line);
        }
        starts_line = piece.ends_with(b"\n");
        piece.clear();
    }
}
