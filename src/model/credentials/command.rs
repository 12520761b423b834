//! Runs a command on the host that prints a credential.

use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use encoding_rs::UTF_8;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::credential::{CredentialError, IssuedCredential, ProviderCredential, is_single_word, time_until};
use crate::agent::KeyCommand;

const MAX_OUTPUT_BYTES: usize = 64 << 10;
/// The most characters of a failed command's stderr that are shown.
const MAX_REASON_CHARS: usize = 400;
/// The lifetime of a key that does not state its expiry. With the margin for renewal, the command runs every five
/// minutes.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(600);
/// A word in a command's stderr may be a key if it has at least this many letters and digits in a row.
const MIN_KEY_LIKE_CHARS: usize = 20;

/// Runs `api_key_command`.
pub(super) async fn fetch_key(command: &KeyCommand) -> Result<IssuedCredential, CredentialError> {
    let output = run(command).await?;
    let key = output.trim();
    if key.is_empty() {
        return Err(CredentialError::permanent("the command printed nothing; it must print the key"));
    }
    if !is_single_word(key) {
        return Err(CredentialError::permanent("the command printed more than one word; it must print only the key"));
    }
    let lifetime = jwt_expiry(key).map_or(ASSUMED_LIFETIME, time_until);
    Ok(IssuedCredential { credential: ProviderCredential::Key(key.into()), lifetime })
}

/// Returns the `exp` claim, if the key is a JSON Web Token.
fn jwt_expiry(key: &str) -> Option<jiff::Timestamp> {
    let payload = URL_SAFE_NO_PAD.decode(key.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&payload).ok()?;
    jiff::Timestamp::from_second(claims["exp"].as_i64()?).ok()
}

/// Runs the command and returns its stdout. If the future is dropped, the command and all processes that it started are
/// killed.
pub(super) async fn run(KeyCommand { words, folder }: &KeyCommand) -> Result<String, CredentialError> {
    let (program, arguments) = words.split_first().ok_or_else(|| CredentialError::permanent("the command is empty"))?;
    // Clients see these errors, so the errors contain neither a host path nor the command's arguments.
    let name = program.rsplit('/').next().unwrap_or(program);
    let failed = |problem: String| CredentialError::permanent(format!("`{name}` {problem}"));

    let mut command = Command::new(program);
    command.args(arguments).process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if !folder.as_os_str().is_empty() {
        command.current_dir(folder);
    }
    // The command needs the user's environment to find their login, but must not see the secrets that give access to
    // this server.
    for (variable, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"HOLDFAST_")) {
        command.env_remove(variable);
    }
    let mut child = command
        .spawn()
        .map_err(|error| failed(format!("could not be run: {error}; install it, or correct the command")))?;
    let mut group = KillGroupOnDrop(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));

    let too_long = || failed(format!("printed more than {} KiB", MAX_OUTPUT_BYTES >> 10));
    let mut stdout = PipeCapture::new(child.stdout.take());
    let mut stderr = PipeCapture::new(child.stderr.take());
    // Wait for the command to exit, and not for its output to end, because the command may leave a background process
    // that holds its pipes open.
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

    let (printed, _) = UTF_8.decode_with_bom_removal(&stdout.bytes);
    if status.success() {
        return Ok(printed.into_owned());
    }
    let (error_output, _) = UTF_8.decode_with_bom_removal(&stderr.bytes);
    let reason = redact_stderr(&error_output, &printed);
    Err(failed(if reason.is_empty() { format!("failed ({status})") } else { format!("failed ({status}): {reason}") }))
}

/// Kills a process group when it is dropped.
struct KillGroupOnDrop(Option<Pid>);

impl Drop for KillGroupOnDrop {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// One of a command's output pipes, and the bytes that have been read from it.
struct PipeCapture<Pipe> {
    pipe: Option<Pipe>,
    bytes: Vec<u8>,
}

impl<Pipe: AsyncRead + Unpin> PipeCapture<Pipe> {
    /// How long a pipe may stay open after the command has ended.
    const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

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
        let _ = tokio::time::timeout(Self::DRAIN_TIMEOUT, rest).await;
    }
}

/// Returns the end of a command's stderr as one line. Any word that also appears on stdout, or that looks like a key,
/// is redacted.
fn redact_stderr(stderr: &str, stdout: &str) -> String {
    let printed: Vec<&str> = stdout.split_whitespace().filter(|word| word.len() >= 8).collect();
    let is_secret = |word: &str| printed.iter().any(|printed| word.contains(printed)) || looks_like_key(word);
    let words: Vec<&str> =
        stderr.split_whitespace().map(|word| if is_secret(word) { "[redacted]" } else { word }).collect();
    let line = words.join(" ");
    let excess = line.chars().count().saturating_sub(MAX_REASON_CHARS);
    line.chars().skip(excess).collect()
}

/// Returns whether the word contains a long run of the characters that keys use, or a shorter run that mixes letters
/// and digits.
fn looks_like_key(word: &str) -> bool {
    word.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_' | '+')).any(|run| {
        let is_mixed = run.contains(|c: char| c.is_ascii_digit()) && run.contains(|c: char| c.is_ascii_alphabetic());
        run.len() >= if is_mixed { MIN_KEY_LIKE_CHARS / 2 } else { MIN_KEY_LIKE_CHARS }
    })
}
