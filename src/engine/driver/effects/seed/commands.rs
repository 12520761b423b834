//! Runs git and `setup` in the sandbox. Nobody is asked, because the operator has written these commands.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::agent::GitSource;
use crate::core::protocol::ExecutionError;
use crate::engine::driver::effects::environment::configuration_error;
use crate::sandbox::Sandbox;
use crate::sandbox::shell::{CommandEnd, CommandOutcome, ScriptOrProgram, ShellCommand};

/// How much of the end of a failed command's output the error has.
const MAX_SHOWN_BYTES: usize = 8000;

/// Runs the commands that seed one thread.
pub struct SeedCommands<'a> {
    pub sandbox: &'a Arc<Sandbox>,
    pub timeout: Duration,
    pub cancel: &'a CancellationToken,
}

/// Quotes a word for the shell. No setting and no file name has a NUL.
fn quoted(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or_default()
}

fn is_listed_or_commit(reference: &str, listed: &str) -> bool {
    let is_named = |name: &str| {
        ["", "refs/", "refs/heads/", "refs/tags/"].iter().any(|kind| name.strip_prefix(kind) == Some(reference))
    };
    listed.split_whitespace().any(is_named) || reference.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl SeedCommands<'_> {
    /// Returns what the repository has under the source's `ref`, as lines of a commit and a name.
    pub async fn list_remote(&self, source: &GitSource) -> Result<String, ExecutionError> {
        let reference = quoted(source.reference.as_deref().unwrap_or("HEAD"));
        let script = format!("git ls-remote -- {} {reference}", quoted(&source.url));
        let listed = self.run("workspace.git", &script).await?;
        // A clone also knows names such as `origin/main`, but nothing here would tell when their commit changes.
        if let Some(name) = source.reference.as_deref().filter(|name| !is_listed_or_commit(name, &listed)) {
            return Err(configuration_error(format!(
                "the repository has no ref {name}; `workspace.ref` takes a branch, such as main, a tag or a commit"
            )));
        }
        Ok(listed)
    }

    /// Clones into the workspace, and keeps the files that are there already. `listed` is from [`Self::list_remote`].
    pub async fn clone_repository(&self, source: &GitSource, listed: &str) -> Result<(), ExecutionError> {
        let mut branch = String::new();
        let mut detach = String::new();
        if let Some(reference) = &source.reference {
            let is_branch_or_tag = |name: &str| {
                ["refs/heads/", "refs/tags/"].iter().any(|kind| name.strip_prefix(kind) == Some(reference))
            };
            let word = quoted(reference);
            if listed.split_whitespace().any(is_branch_or_tag) {
                branch = format!("--branch {word}");
            } else {
                // A clone lacks other refs, such as those of pull requests, and the commits that only they lead to.
                detach = format!(
                    "commit=$(git rev-parse --quiet --verify {word}'^{{commit}}' ||
                         {{ git fetch --quiet origin {word} && git rev-parse 'FETCH_HEAD^{{commit}}'; }})
                     git update-ref --no-deref HEAD \"$commit\""
                );
            }
        }
        let script = format!(
            "if [ -e .git ]; then echo 'the thread has a repository already, from an upload'; exit 1; fi
             clone=$(mktemp -d .clone.XXXXXX)
             git clone --quiet --no-checkout {branch} -- {url} \"$clone\"
             mv \"$clone/.git\" .git
             rmdir \"$clone\"
             {detach}
             git rev-parse --quiet --verify HEAD >/dev/null || exit 0
             git read-tree HEAD
             git ls-files -z --deleted | git checkout-index -z --index --stdin",
            url = quoted(&source.url),
        );
        self.run("workspace.git", &script).await.map(drop)
    }

    /// Tells git that the tracked ones among these files are missing on purpose, so that no commit deletes them.
    pub async fn mark_left_out(&self, paths: &[PathBuf]) -> Result<(), ExecutionError> {
        let words: Vec<_> = paths.iter().map(|path| quoted(&path.to_string_lossy()).into_owned()).collect();
        let script = format!(
            "git --literal-pathspecs ls-files -z -- {} | git update-index -z --skip-worktree --stdin || true",
            words.join(" ")
        );
        self.run("workspace.from", &script).await.map(drop)
    }

    /// Runs a script, which ends at its first command that fails, and returns its output. `key` names the setting.
    pub async fn run(&self, key: &str, script: &str) -> Result<String, ExecutionError> {
        let Self { sandbox, timeout, cancel } = *self;
        let script = format!("set -e; {script}");
        let outcome = match (sandbox.remote_shell(), sandbox.shell()) {
            (Some(remote), _) => remote.run(&script, timeout, sandbox, cancel, &mut |_| {}).await,
            (None, Some(shell)) => {
                let command = ShellCommand {
                    work: ScriptOrProgram::Script(&script),
                    mounts: sandbox.mounts(),
                    permissions: sandbox.permissions(),
                    network: &shell.config().network,
                    timeout,
                };
                shell.run(command, cancel, &mut |_| {}).await
            }
            (None, None) => return Err(configuration_error(format!("`{key}` needs a shell, and there is none"))),
        };
        let CommandOutcome { end, output, errors, .. } =
            outcome.map_err(|error| configuration_error(format!("`{key}` could not run: {}", error.message)))?;
        let failure = match end {
            CommandEnd::Exited(0) => return Ok(output),
            CommandEnd::Exited(code) => format!("failed with exit code {code}"),
            CommandEnd::Signalled(signal) => format!("was killed by signal {signal}"),
            CommandEnd::TimedOut => format!("took longer than `sandbox.max_timeout`, {} s", timeout.as_secs_f64()),
            CommandEnd::Cancelled => "was stopped".into(),
            CommandEnd::OverLimit(limit) => format!("was stopped at {limit}"),
        };
        let printed = sandbox.hide_host_paths(&[output, errors].concat());
        let shown = printed[printed.ceil_char_boundary(printed.len().saturating_sub(MAX_SHOWN_BYTES))..].trim_end();
        let separator = if shown.is_empty() { "" } else { ":\n" };
        Err(configuration_error(format!("`{key}` {failure}{separator}{shown}")))
    }
}
