//! A child process whose standard error can be waited on. It does not outlive its test.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::{RUNTIME, wait_for};

pub struct Process {
    child: Child,
    log: watch::Receiver<String>,
}

#[derive(Debug)]
pub struct ProcessExit {
    /// The exit code, or `None` if a signal killed the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub(super) fn spawn(mut command: Command) -> Self {
        let _runtime = RUNTIME.enter();
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (writer, log) = watch::channel(String::new());
        RUNTIME.spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                writer.send_modify(|log| log.extend([&line, "\n"]));
            }
        });
        Self { child, log }
    }

    /// Waits for `marker` in the log, and returns the word that follows it. Returns `None` if the process ends first.
    pub fn word_after(&self, marker: &str) -> Option<String> {
        let mut lines = self.log.clone();
        let log = wait_for(marker, lines.wait_for(|log| log.contains(marker))).ok()?;
        Some(log.split_once(marker)?.1.split_whitespace().next()?.to_owned())
    }

    pub fn signal(&self, signal: Signal) {
        let pid = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        kill_process(pid.unwrap(), signal).unwrap();
    }

    pub fn exit(mut self) -> ProcessExit {
        let mut stdout = String::new();
        let status = wait_for("the process to exit", async {
            self.child.stdout.take().unwrap().read_to_string(&mut stdout).await.unwrap();
            while self.log.changed().await.is_ok() {}
            self.child.wait().await.unwrap()
        });
        ProcessExit { code: status.code(), stdout, stderr: self.log.borrow().clone() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = RUNTIME.block_on(self.child.kill());
        let log = self.log.borrow();
        // The test runner shows this output only if the test fails.
        eprint!("{}", *log);
        assert!(std::thread::panicking() || !log.contains("panicked at"), "holdfast panicked");
    }
}
