//! Runs programs with no server, no sandbox and no checkpoints, as the yardstick for the relative targets.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::site::PATH;
use crate::{BenchResult, check, milliseconds};

pub struct BareRun {
    pub output: String,
    pub milliseconds: f64,
}

/// Runs a command line in `bash`.
pub async fn shell(folder: &Path, line: &str) -> BenchResult<BareRun> {
    program(folder, &["bash", "-c", line]).await
}

/// Runs a program, which must succeed. The first word is the program's name.
pub async fn program(folder: &Path, words: &[&str]) -> BenchResult<BareRun> {
    let line = words.join(" ");
    // With a full path, the standard library starts the program by `posix_spawn`, which is quicker than `fork`.
    let found = std::env::split_paths(PATH).map(|folder| folder.join(words[0])).find(|path| path.exists());
    let mut command = Command::new(found.ok_or_else(|| format!("{} is not installed in {PATH}", words[0]))?);
    command.args(&words[1..]).current_dir(folder).env_clear().env("PATH", PATH).stdin(Stdio::null());
    let run = move || {
        let began = Instant::now();
        let ended = command.output()?;
        let milliseconds = milliseconds(began.elapsed());
        check(ended.status.success(), format!("`{line}` failed: {}", String::from_utf8_lossy(&ended.stderr)))?;
        Ok(BareRun { output: String::from_utf8_lossy(&ended.stdout).into_owned(), milliseconds })
    };
    tokio::task::spawn_blocking(run).await?
}

/// Writes out all dirty pages, so that earlier work does not slow the commits that are timed next.
pub async fn settle_disk() -> BenchResult {
    Ok(tokio::task::spawn_blocking(rustix::fs::sync).await?)
}
