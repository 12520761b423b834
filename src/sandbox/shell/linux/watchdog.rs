//! Holds a command to its limits on memory and processes, by looking at its whole tree from outside.
//!
//! Resource limits cannot: `RLIMIT_AS` counts address space, which the JVM, Node and Go reserve by the gigabyte, and
//! `RLIMIT_NPROC` counts all of a user's threads and does not bind root. Cgroups need rights that few servers have.

use std::collections::HashSet;
use std::fs;

use rustix::process::Pid;

use super::entries;
use super::procfs::{self, Process};
use crate::agent::{Isolation, SandboxConfig};

/// How many threads a command may have, beyond one for each process that it is allowed.
const SPARE_THREADS: u64 = 4096;

/// A value for `RLIMIT_NPROC` that stops a runaway between two looks, and that no command within its limits meets.
pub fn task_ceiling(config: &SandboxConfig) -> Option<u64> {
    // The fourth field is "running/all". The machine's count is no less than this user's.
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    let tasks: u64 = load.split([' ', '/']).nth(4)?.parse().ok()?;
    Some(config.processes.saturating_add(tasks + 2 * SPARE_THREADS))
}

pub struct Watchdog {
    supervisor: Pid,
    memory_mb: u64,
    processes: u64,
    bubblewrap: bool,
    /// The processes known not to be the command's, which need not be read again.
    strangers: HashSet<(i32, u64)>,
}

impl Watchdog {
    pub fn new(supervisor: Pid, config: &SandboxConfig, isolation: Isolation) -> Self {
        let bubblewrap = isolation == Isolation::Bubblewrap;
        Self { supervisor, memory_mb: config.memory_mb, processes: config.processes, bubblewrap, strangers: [].into() }
    }

    /// The limit that the command is over, if any.
    pub fn broken_limit(&mut self) -> Option<String> {
        let tree = self.tree();
        let tree = if self.bubblewrap { without_bubblewrap(tree, self.supervisor) } else { tree };
        if tree.len() as u64 > self.processes {
            return Some(format!("the limit of {} processes", self.processes));
        }
        let threads = self.processes.saturating_add(SPARE_THREADS);
        if tree.iter().map(|process| process.threads).sum::<u64>() > threads {
            return Some(format!("the limit of {threads} threads"));
        }

        let files = if self.bubblewrap { tree.iter().find_map(bytes_in_memory_folders).unwrap_or(0) } else { 0 };
        let room = self.memory_mb.saturating_mul(1 << 20).checked_sub(files);
        let holders: Vec<_> = tree.into_iter().map(holder_of_memory).collect();
        let over =
            |measure: fn(&Process) -> u64| room.is_none_or(|room| holders.iter().map(measure).sum::<u64>() > room);
        // The first measure is cheap but too high: it counts mapped files, and shared pages once for each sharer.
        (over(resident_bytes) && over(own_bytes)).then(|| format!("the limit of {} MB of memory", self.memory_mb))
    }

    fn tree(&mut self) -> Vec<Process> {
        let Some(supervisor) = Process::read(self.supervisor.as_raw_pid()) else { return Vec::new() };
        let known = std::mem::take(&mut self.strangers);
        let mut tree = Vec::new();
        let mut members = HashSet::new();
        procfs::for_each(|pid, instance| {
            if known.contains(&(pid, instance)) {
                self.strangers.insert((pid, instance));
            } else if let Some(found) = Process::read(pid) {
                match if members.contains(&found.parent) { Some(true) } else { found.descends_from(&supervisor) } {
                    Some(true) => {
                        members.insert(pid);
                        tree.push(found);
                    }
                    Some(false) => drop(self.strangers.insert((pid, instance))),
                    None => {}
                }
            }
        });
        tree
    }
}

/// The first two generations are bubblewrap itself and the init process of its namespace.
fn without_bubblewrap(mut tree: Vec<Process>, supervisor: Pid) -> Vec<Process> {
    let outer = tree.iter().find(|process| process.parent == supervisor.as_raw_pid()).map(|process| process.pid);
    tree.retain(|process| Some(process.pid) != outer && Some(process.parent) != outer);
    tree
}

/// Under bubblewrap `/dev`, with `/dev/shm`, is the command's own, and what is written there takes memory. So does the
/// scratch folder around a linked repository, where there is one.
fn bytes_in_memory_folders(process: &Process) -> Option<u64> {
    let bytes_in = |folder| {
        let usage = rustix::fs::statvfs(format!("/proc/{}/root{folder}", process.pid)).ok()?;
        Some(usage.f_blocks.saturating_sub(usage.f_bfree).saturating_mul(usage.f_frsize))
    };
    Some(bytes_in("/dev")? + bytes_in(crate::sandbox::git::MIRROR).unwrap_or(0))
}

/// Once a process's first thread has ended, its memory shows only under another.
fn holder_of_memory(process: Process) -> Process {
    if process.resident_pages > 0 || process.threads < 2 {
        return process;
    }
    entries(format!("/proc/{}/task", process.pid).as_ref())
        .filter_map(|task| Process::read(task.file_name().to_str()?.parse().ok()?))
        .find(|thread| thread.resident_pages > 0)
        .unwrap_or(process)
}

fn resident_bytes(process: &Process) -> u64 {
    // SAFETY: takes and returns a number.
    process.resident_pages.saturating_mul(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64)
}

/// The process's share of the memory that no file on disk stands behind.
fn own_bytes(process: &Process) -> u64 {
    let text = match fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid)) {
        Ok(text) if text.contains("Pss_Anon:") => text,
        _ => return Process::read(process.pid).as_ref().map_or(0, resident_bytes),
    };
    let sizes = text.lines().filter_map(|line| line.split_once(':'));
    let own = sizes.filter(|(name, _)| matches!(*name, "Pss_Anon" | "Pss_Shmem" | "SwapPss"));
    own.filter_map(|(_, size)| size.trim_end_matches("kB").trim().parse::<u64>().ok()).sum::<u64>() << 10
}
