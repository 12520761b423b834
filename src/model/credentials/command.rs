//! Commands on the host that print a credential.

use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::{Credential, FetchError, Issued, is_token, time_until};
use crate::agent::KeyCommand;

const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// How much of what a failed command wrote to stderr is shown.
const MAX_REASON_CHARS: usize = 400;
/// For a key that does not say when it expires. The command is then run again every five minutes.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(600);
/// A word of a command's error that has at least this many letters and digits in a row may be a key.
const MIN_KEY_LIKE_CHARS: usize = 20;

/// Runs `api_key_command`.
pub(super) async fn fetch_key(command: &KeyCommand) -> Result<Issued, FetchError> {
    let output = run(command).await?;
    let key = output.trim_start_matches('\u{feff}').trim();
    if key.is_empty() {
        return Err(FetchError::permanent("the command printed nothing; it must print the key"));
    }
    if !is_token(key) {
        return Err(FetchError::permanent("the command printed more than one word; it must print only the key"));
    }
    let lifetime = jwt_expiry(key).map_or(ASSUMED_LIFETIME, time_until);
    Ok(Issued { credential: Credential::Key(key.into()), lifetime })
}

/// The `exp` claim, if the key is a JSON Web Token.
fn jwt_expiry(key: &str) -> Option<jiff::Timestamp> {
    let payload = URL_SAFE_NO_PAD.decode(key.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&payload).ok()?;
    jiff::Timestamp::from_second(claims["exp"].as_i64()?).ok()
}

/// Gives what the command printed. If the future is dropped, the command is killed with all that it started.
pub(super) async fn run(KeyCommand { words, folder }: &KeyCommand) -> Result<String, FetchError> {
    let (program, arguments) = words.split_first().ok_or_else(|| FetchError::permanent("the command is empty"))?;
    // Clients see these errors, so they show neither a folder of the host nor the arguments.
    let name = program.rsplit('/').next().unwrap_or(program);
    let failed = |problem: String| FetchError::permanent(format!("`{name}` {problem}"));

    let mut command = Command::new(program);
    command.args(arguments).process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if !folder.as_os_str().is_empty() {
        command.current_dir(folder);
    }
    // It needs the user's environment to find their login, but not the secrets that open this server.
    for (variable, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"HOLDFAST_")) {
        command.env_remove(variable);
    }
    let mut child = command
        .spawn()
        .map_err(|error| failed(format!("could not be run: {error}; install it, or correct the command")))?;
    let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));

    let too_long = || failed(format!("printed more than {} KiB", MAX_OUTPUT_BYTES >> 10));
    let mut stdout = Output::new(child.stdout.take());
    let mut stderr = Output::new(child.stderr.take());
    // The command's exit ends the wait, and not the end of its output: it may leave an agent that holds its pipes.
    let status = loop {
        tokio::select! {
            biased;
            () = stdout.read_some(), if stdout.is_open() => {}
            () = stderr.read_some(), if stderr.is_open() => {}
            status = child.wait() => break status.map_err(|error| failed(format!("could not be awaited: {error}")))?,
        }
        if stdout.is_too_long() || stderr.is_too_long() {
            return Err(too_long());
        }
    };
    group.0 = None;
    tokio::join!(stdout.read_rest(), stderr.read_rest());
    if stdout.is_too_long() {
        return Err(too_long());
    }

    let printed = String::from_utf8_lossy(&stdout.bytes).into_owned();
    if status.success() {
        return Ok(printed);
    }
    let reason = without_keys(&String::from_utf8_lossy(&stderr.bytes), &printed);
    Err(failed(if reason.is_empty() { format!("failed ({status})") } else { format!("failed ({status}): {reason}") }))
}

/// Kills a process group when it is dropped.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// One of a command's pipes, and what has come out of it.
struct Output<Pipe> {
    pipe: Option<Pipe>,
    bytes: Vec<u8>,
}

impl<Pipe: AsyncRead + Unpin> Output<Pipe> {
    /// How long a pipe may stay open after the command has ended.
    const GRACE: Duration = Duration::from_millis(500);

    fn new(pipe: Option<Pipe>) -> Self {
        Self { pipe, bytes: Vec::new() }
    }

    fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    fn is_too_long(&self) -> bool {
        self.bytes.len() > MAX_OUTPUT_BYTES
    }

    async fn read_some(&mut self) {
        if let Some(pipe) = &mut self.pipe
            && !matches!(pipe.read_buf(&mut self.bytes).await, Ok(1..))
        {
            self.pipe = None;
        }
    }

    async fn read_rest(&mut self) {
        let rest = async {
            while self.is_open() && !self.is_too_long() {
                self.read_some().await;
            }
        };
        let _ = tokio::time::timeout(Self::GRACE, rest).await;
    }
}

/// The end of a command's error output on one line, without any word that it also printed or that looks like a key.
fn without_keys(stderr: &str, stdout: &str) -> String {
    let printed: Vec<&str> = stdout.split_whitespace().filter(|word| word.len() >= 8).collect();
    let is_secret = |word: &str| printed.iter().any(|printed| word.contains(printed)) || looks_like_key(word);
    let words: Vec<&str> =
        stderr.split_whitespace().map(|word| if is_secret(word) { "[redacted]" } else { word }).collect();
    let line = words.join(" ");
    let excess = line.chars().count().saturating_sub(MAX_REASON_CHARS);
    line.chars().skip(excess).collect()
}

/// Whether the word has a long run of a key's characters, or a shorter one that mixes letters and digits.
fn looks_like_key(word: &str) -> bool {
    word.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_' | '+')).any(|run| {
        let is_mixed = run.contains(|c: char| c.is_ascii_digit()) && run.contains(|c: char| c.is_ascii_alphabetic());
        run.len() >= if is_mixed { MIN_KEY_LIKE_CHARS / 2 } else { MIN_KEY_LIKE_CHARS }
    })
}
