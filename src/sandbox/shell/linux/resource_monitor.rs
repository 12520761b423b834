//! Enforces a command's limits on memory and processes, by inspecting its whole process tree from outside.
//!
//! Resource limits cannot do this. `RLIMIT_AS` counts address space, which the JVM, Node and Go reserve by the
//! gigabyte. `RLIMIT_NPROC` counts all of a user's threads, and does not apply to root. Cgroups need rights that few
//! servers have.

use std::collections::HashSet;
use std::fs;

use rustix::process::Pid;

use super::procfs::{self, ProcessStat};
use crate::agent::{Isolation, SandboxConfig};
use crate::sandbox::git::GIT_MIRROR;
use crate::sandbox::shell::host_view::readable_entries;

/// How many threads a command may have, in addition to one for each process that it is allowed.
const SPARE_THREADS: u64 = 4096;

/// Returns a value for `RLIMIT_NPROC` that stops a runaway command between two checks, and that no command within its
/// limits reaches.
pub fn task_limit(config: &SandboxConfig) -> Option<u64> {
    // The fourth field is "running/all". The machine's count is at least this user's count.
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    let tasks: u64 = load.split([' ', '/']).nth(4)?.parse().ok()?;
    Some(config.processes.saturating_add(tasks + 2 * SPARE_THREADS))
}

/// Checks one command against its limits on memory, processes and threads.
pub struct ResourceMonitor {
    supervisor: Pid,
    memory_mb: u64,
    processes: u64,
    bubblewrap: bool,
    /// The processes that are known not to belong to the command, and need not be read again. Each is a process id and
    /// the number that tells a reused id apart.
    unrelated: HashSet<(i32, u64)>,
}

impl ResourceMonitor {
    pub fn new(supervisor: Pid, config: &SandboxConfig, isolation: Isolation) -> Self {
        let bubblewrap = isolation == Isolation::Bubblewrap;
        Self { supervisor, memory_mb: config.memory_mb, processes: config.processes, bubblewrap, unrelated: [].into() }
    }

    /// Describes the limit that the command has exceeded, if there is one.
    pub fn exceeded_limit(&mut self) -> Option<String> {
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
        let reporters: Vec<_> = tree.into_iter().map(memory_reporter).collect();
        let over = |measure: fn(&ProcessStat) -> u64| {
            room.is_none_or(|room| reporters.iter().map(measure).sum::<u64>() > room)
        };
        // The first measure is cheap but too high: it counts mapped files, and counts a shared page once for each
        // process that shares it.
        (over(resident_bytes) && over(own_bytes)).then(|| format!("the limit of {} MB of memory", self.memory_mb))
    }

    fn tree(&mut self) -> Vec<ProcessStat> {
        let Some(supervisor) = ProcessStat::read(self.supervisor.as_raw_pid()) else { return Vec::new() };
        let known = std::mem::take(&mut self.unrelated);
        let mut tree = Vec::new();
        let mut members = HashSet::new();
        procfs::for_each(|pid, instance| {
            if known.contains(&(pid, instance)) {
                self.unrelated.insert((pid, instance));
            } else if let Some(found) = ProcessStat::read(pid) {
                let belongs =
                    if members.contains(&found.parent) { Some(true) } else { found.descends_from(&supervisor) };
                match belongs {
                    Some(true) => {
                        members.insert(pid);
                        tree.push(found);
                    }
                    Some(false) => drop(self.unrelated.insert((pid, instance))),
                    None => {}
                }
            }
        });
        tree
    }
}

/// Removes the first two generations, which are bubblewrap itself and the init process of its namespace.
fn without_bubblewrap(mut tree: Vec<ProcessStat>, supervisor: Pid) -> Vec<ProcessStat> {
    let outer = tree.iter().find(|process| process.parent == supervisor.as_raw_pid()).map(|process| process.pid);
    tree.retain(|process| Some(process.pid) != outer && Some(process.parent) != outer);
    tree
}

/// Returns the size of the command's in-memory folders. Under bubblewrap, the command has its own `/dev`, including
/// `/dev/shm`, and files written there take memory. So does the scratch folder around a linked repository, if there is
/// one.
fn bytes_in_memory_folders(process: &ProcessStat) -> Option<u64> {
    let bytes_in = |folder| {
        let usage = rustix::fs::statvfs(format!("/proc/{}/root{folder}", process.pid)).ok()?;
        Some(usage.f_blocks.saturating_sub(usage.f_bfree).saturating_mul(usage.f_frsize))
    };
    Some(bytes_in("/dev")? + bytes_in(GIT_MIRROR).unwrap_or(0))
}

/// Returns the thread that reports a process's memory. Once the first thread has ended, the memory is shown only under
/// another thread.
fn memory_reporter(process: ProcessStat) -> ProcessStat {
    if process.resident_pages > 0 || process.threads < 2 {
        return process;
    }
    readable_entries(format!("/proc/{}/task", process.pid).as_ref())
        .filter_map(|task| ProcessStat::read(task.file_name().to_str()?.parse().ok()?))
        .find(|thread| thread.resident_pages > 0)
        .unwrap_or(process)
}

fn resident_bytes(process: &ProcessStat) -> u64 {
    // SAFETY: `sysconf` takes and returns a number.
    process.resident_pages.saturating_mul(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64)
}

/// Returns the process's share of the memory that is not backed by a file on disk.
fn own_bytes(process: &ProcessStat) -> u64 {
    let text = match fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid)) {
        Ok(text) if text.contains("Pss_Anon:") => text,
        _ => return ProcessStat::read(process.pid).as_ref().map_or(0, resident_bytes),
    };
    let sizes = text.lines().filter_map(|line| line.split_once(':'));
    let own = sizes.filter(|(name, _)| matches!(*name, "Pss_Anon" | "Pss_Shmem" | "SwapPss"));
    own.filter_map(|(_, size)| size.trim_end_matches("kB").trim().parse::<u64>().ok()).sum::<u64>() << 10
}
