//! Holds a command half-way, on a FIFO in the site's host workspace.

use std::fs::File;
use std::io::Write;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use serde_json::Value;

use super::{Events, Site, TEST_TIMEOUT, execute};

/// A command that is blocked on the FIFO.
pub struct CommandGate(File);

impl CommandGate {
    /// Returns a scripted reply whose command adds a line to `runs`, prints `waiting`, waits, and prints `passed`.
    pub fn command() -> Value {
        execute("echo ran >> runs; mkfifo gate; exec 3<> gate; echo waiting; read -r _ <&3; echo passed")
    }

    /// Reads events until the command waits.
    pub fn reached(site: &Site, events: &mut Events) -> Self {
        assert_eq!(events.until("tool_output_delta").data["text"], "waiting\n");
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Self(rustix::fs::open(site.path("workspace/gate"), flags, Mode::empty()).unwrap().into())
    }

    pub fn open(mut self) {
        self.0.write_all(b"\n").unwrap();
    }

    /// Returns once the command is dead, which leaves the FIFO with no reader.
    pub fn assert_abandoned(self) {
        let timeout = TEST_TIMEOUT.try_into().unwrap();
        let hang_ups = retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::empty())], Some(&timeout)));
        assert_eq!(hang_ups, Ok(1), "the command is still alive");
    }
}

/// Returns a scripted reply whose command runs `before`, prints `waiting`, and runs `after` once the file `go` exists.
/// Use this where the workspace is the thread's own, and not a host folder.
pub fn held_command(before: &str, after: &str) -> Value {
    execute(&format!("{before}; echo waiting; until [ -e go ]; do sleep 0.02; done; {after}"))
}
