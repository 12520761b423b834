//! Stops and continues a command's whole process tree with signals, since few servers may use the freezer of cgroups.
//!
//! A parent is stopped before its children and continued after them, so it never sees a child stopped. The supervisor
//! keeps running, and so still kills the command if the server dies.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::procfs::{self, ProcessStat};
use super::resource_monitor::cpu_time;
use crate::sandbox::shell::host_view::readable_entries;

/// A command that still runs after this long cannot be frozen.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(10);
/// A thread that waits in the kernel without taking signals is given this long. It stops before it leaves the kernel.
const KERNEL_WAIT: Duration = Duration::from_millis(500);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// The descendants of one supervisor. Dropping this value continues those that it has stopped.
#[derive(Default)]
pub struct FrozenTree {
    processes: Vec<ProcessStat>,
    /// Parents come before their children. A process that the command itself had stopped is not among them.
    signalled: Vec<ProcessStat>,
}

/// How far the threads of a process are from being stopped. The variants are ordered from nearest to furthest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ProcessActivity {
    Ended,
    Stopped,
    InKernel,
    Running,
}

impl FrozenTree {
    /// Blocks until no descendant of the supervisor can run. The error says why that cannot be achieved.
    pub fn freeze(&mut self, supervisor: Pid) -> Result<(), &'static str> {
        let began = Instant::now();
        let mut earlier_times = None;
        loop {
            self.stop_generations(supervisor, began)?;
            // One process may have continued another. Two walks between which none has used the CPU rule that out.
            let times = self.processes.iter().map(|process| (process.pid, cpu_time(process.pid))).collect::<Vec<_>>();
            if earlier_times.as_ref() == Some(&times) {
                break;
            }
            earlier_times = Some(times);
        }
        if self.processes.iter().any(has_waking_timer) { Err("it has set a timer that would wake it") } else { Ok(()) }
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    /// Returns the files that a process has mapped as shared and writable, by the paths that it knows.
    pub fn mapped_files(&self) -> Vec<PathBuf> {
        let mut files = BTreeSet::new();
        for process in &self.processes {
            // Once the first thread has ended, the memory is shown only under another thread.
            let mut all_maps = threads_of(process).filter_map(|thread| fs::read(thread.join("maps")).ok());
            let maps = all_maps.find(|maps| !maps.is_empty()).unwrap_or_default();
            files.extend(maps.split(|byte| *byte == b'\n').filter_map(writable_shared_file));
        }
        files.into_iter().collect()
    }

    fn stop_generations(&mut self, supervisor: Pid, began: Instant) -> Result<(), &'static str> {
        self.processes.clear();
        let mut parents = Vec::from_iter(ProcessStat::read(supervisor.as_raw_pid()));
        while !parents.is_empty() {
            let generation = children_of(&parents);
            loop {
                let activity = generation.iter().map(|process| self.stop(process)).max();
                if began.elapsed() > FREEZE_TIMEOUT {
                    return Err("its processes kept running");
                }
                match activity {
                    Some(ProcessActivity::Running) => {}
                    Some(ProcessActivity::InKernel) if began.elapsed() < KERNEL_WAIT => {}
                    _ => break,
                }
                std::thread::sleep(POLL_INTERVAL);
            }
            self.processes.extend(generation.iter().filter(|process| activity_of(process) != ProcessActivity::Ended));
            parents = generation.iter().filter_map(|process| ProcessStat::read(process.pid)).collect();
        }
        Ok(())
    }

    /// Signals a process unless it has stopped, and returns what it was doing.
    fn stop(&mut self, process: &ProcessStat) -> ProcessActivity {
        let activity = activity_of(process);
        if activity > ProcessActivity::Stopped {
            send(process, Signal::STOP);
            if !self.signalled.iter().any(|earlier| earlier.pid == process.pid && earlier.started == process.started) {
                self.signalled.push(*process);
            }
        }
        activity
    }
}

impl Drop for FrozenTree {
    fn drop(&mut self) {
        self.signalled.iter().rev().for_each(|process| send(process, Signal::CONT));
    }
}

fn children_of(parents: &[ProcessStat]) -> Vec<ProcessStat> {
    let mut children = Vec::new();
    for parent in parents {
        procfs::for_each_child(parent, &mut |pid| {
            children.extend(ProcessStat::read(pid).filter(|child| child.parent == parent.pid));
        });
    }
    children
}

/// Returns false if the process has ended, even if another has its id by now.
fn still_exists(process: &ProcessStat) -> bool {
    ProcessStat::read(process.pid).is_some_and(|found| found.started == process.started)
}

fn send(process: &ProcessStat, signal: Signal) {
    if let Some(pid) = Pid::from_raw(process.pid).filter(|_| still_exists(process)) {
        let _ = kill_process(pid, signal);
    }
}

/// Returns the folder in `/proc` of each thread.
fn threads_of(process: &ProcessStat) -> impl Iterator<Item = PathBuf> {
    let threads: Vec<_> =
        readable_entries(format!("/proc/{}/task", process.pid).as_ref()).map(|thread| thread.path()).collect();
    threads.into_iter()
}

fn activity_of(process: &ProcessStat) -> ProcessActivity {
    let of_thread = |thread: PathBuf| {
        let stat = fs::read(thread.join("stat")).unwrap_or_default();
        // The state follows the process's name, which is in brackets and may contain any character.
        match stat.rsplit(|byte| *byte == b')').next().and_then(|fields| fields.get(1)) {
            None | Some(b'Z' | b'X') => ProcessActivity::Ended,
            Some(b'T' | b't') => ProcessActivity::Stopped,
            Some(b'D') => ProcessActivity::InKernel,
            Some(_) => ProcessActivity::Running,
        }
    };
    threads_of(process).map(of_thread).max().filter(|_| still_exists(process)).unwrap_or(ProcessActivity::Ended)
}

/// Only `SIGCONT` and `SIGKILL` act on a stopped process, and the death of one process can continue another. Seccomp
/// keeps a descriptor from sending either, but it cannot see which signal a timer is given.
fn has_waking_timer(process: &ProcessStat) -> bool {
    let timers = fs::read_to_string(format!("/proc/{}/timers", process.pid)).unwrap_or_default();
    let mut signals = timers.lines().filter_map(|line| line.strip_prefix("signal: ")?.split('/').next()?.parse().ok());
    signals.any(|signal: i32| signal == libc::SIGCONT || signal == libc::SIGKILL)
}

/// Parses a line of `/proc/PID/maps`, which is `address permissions offset device inode path`.
fn writable_shared_file(line: &[u8]) -> Option<PathBuf> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let [_, b'w', _, b's'] = fields.nth(1)? else { return None };
    let mut rest = fields.nth(3)?.trim_ascii_start();
    let mut path = Vec::new();
    // The kernel escapes only line feeds.
    while let Some((&byte, tail)) = rest.split_first() {
        let after_line_feed = rest.strip_prefix(br"\012");
        path.push(if after_line_feed.is_some() { b'\n' } else { byte });
        rest = after_line_feed.unwrap_or(tail);
    }
    path.starts_with(b"/").then(|| OsString::from_vec(path).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_shared_and_writable_map_names_its_file() {
        let file_of = |access: &str| {
            writable_shared_file(format!(r"7f00-7f10 {access} 00000000 08:01 12       /workspace/a b\012c").as_bytes())
        };
        assert_eq!(["rw-s", "rw-p", "r--s"].map(file_of), [Some("/workspace/a b\nc".into()), None, None]);
    }
}
