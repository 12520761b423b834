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
pub struct Exit {
    /// `None` after a fatal signal.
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

    /// The word that follows `marker` in the log. `None` if the process ends without writing it.
    pub fn word_after(&self, marker: &str) -> Option<String> {
        let mut lines = self.log.clone();
        let log = wait_for(marker, lines.wait_for(|log| log.contains(marker))).ok()?;
        Some(log.split_once(marker)?.1.split_whitespace().next()?.to_owned())
    }

    pub fn signal(&self, signal: Signal) {
        let pid = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        kill_process(pid.unwrap(), signal).unwrap();
    }

    pub fn exit(mut self) -> Exit {
        let mut stdout = String::new();
        let status = wait_for("the process to exit", async {
            self.child.stdout.take().unwrap().read_to_string(&mut stdout).await.unwrap();
            while self.log.changed().await.is_ok() {}
            self.child.wait().await.unwrap()
        });
        Exit { code: status.code(), stdout, stderr: self.log.borrow().clone() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = RUNTIME.block_on(self.child.kill());
        let log = self.log.borrow();
        // The test runner shows it only where the test fails.
        eprint!("{}", *log);
        assert!(std::thread::panicking() || !log.contains("panicked at"), "holdfast panicked");
    }
}
