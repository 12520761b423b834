//! Enforces a command's limits on memory and processes, by inspecting its whole process tree from outside.
//!
//! Resource limits cannot do this. `RLIMIT_AS` counts address space, which the JVM, Node and Go reserve by the
//! gigabyte. `RLIMIT_NPROC` counts all of a user's threads, and does not apply to root. Cgroups need rights that few
//! servers have.
//!
//! A command cannot grow without running. So while none of its processes uses the CPU, a check costs one system call
//! for each of them.

use std::collections::HashSet;
use std::fs;
use std::time::Duration;

use rustix::process::Pid;

use super::confinement::Confinement;
use super::procfs::{self, ProcessStat};
use crate::agent::SandboxConfig;
use crate::sandbox::git::GIT_MIRROR;
use crate::sandbox::shell::host_view::readable_entries;

/// How many threads a command may have, in addition to one for each process that it is allowed.
const SPARE_THREADS: u64 = 4096;
/// After this many checks at most, even a command that has not run is measured again. Its share of the memory that it
/// holds with others may have grown.
const MAX_SKIPPED_CHECKS: u32 = 200;

/// Returns a value for `RLIMIT_NPROC` that stops a runaway command between two checks, and that no command within its
/// limits reaches.
pub fn task_limit(config: &SandboxConfig) -> Option<u64> {
    // The fourth field is "running/all". The machine's count is at least this user's count.
    let load = fs::read_to_string("/proc/loadavg").ok()?;
    let tasks: u64 = load.split([' ', '/']).nth(4)?.parse().ok()?;
    Some(config.processes.saturating_add(tasks + 2 * SPARE_THREADS))
}

/// What a quick check of a command has found.
pub(super) enum ResourceFinding {
    WithinLimits,
    /// Describes the limit.
    Exceeded(String),
    /// Only the slow measure can tell whether the command has too much memory.
    Undecided(MemoryMeasurement),
}

/// The exact measure of a command's memory. It walks the page tables of each process, which can take seconds.
pub(super) struct MemoryMeasurement {
    processes: Vec<ProcessStat>,
    /// How many bytes the processes may hold.
    room: u64,
    limit: String,
}

impl MemoryMeasurement {
    /// Describes the limit on memory, if the command has exceeded it.
    pub fn exceeded_limit(self) -> Option<String> {
        (self.processes.iter().map(own_bytes).sum::<u64>() > self.room).then_some(self.limit)
    }
}

/// Checks one command against its limits on memory, processes and threads.
pub(super) struct ResourceMonitor {
    supervisor: Pid,
    memory_mb: u64,
    processes: u64,
    /// How many generations at the top of the process tree are not the command's: the supervisor, and perhaps
    /// bubblewrap and the init process of its namespace.
    tier_generations: usize,
    /// The command's own folders whose files take memory.
    memory_folders: &'static [&'static str],
    /// Each process at the last measurement, with the CPU time that it had used before it was measured.
    cpu_times: Vec<(i32, Option<Duration>)>,
    /// How many more checks may be skipped if no process has run.
    skippable_checks: u32,
}

impl ResourceMonitor {
    pub fn new(supervisor: Pid, confinement: &Confinement, config: &SandboxConfig) -> Self {
        Self {
            supervisor,
            memory_mb: config.memory_mb,
            processes: config.processes,
            tier_generations: if matches!(confinement, Confinement::NewSandbox(_)) { 3 } else { 1 },
            memory_folders: match confinement {
                Confinement::None | Confinement::Landlock(_) => &[],
                Confinement::NewSandbox(_) => &["/dev", GIT_MIRROR],
                Confinement::WarmSandbox(_) => &["/dev/shm"],
            },
            cpu_times: Vec::new(),
            skippable_checks: 0,
        }
    }

    pub fn check(&mut self) -> ResourceFinding {
        if self.is_idle() {
            self.skippable_checks -= 1;
            return ResourceFinding::WithinLimits;
        }
        let before = std::mem::take(&mut self.cpu_times);
        let tree = self.walk_tree();
        // A walk can miss a process whose parent ends meanwhile. Two walks that agree have missed none. The number is
        // random so that commands which began together are not measured together.
        self.skippable_checks =
            if before == self.cpu_times { fastrand::u32(MAX_SKIPPED_CHECKS / 2..=MAX_SKIPPED_CHECKS) } else { 0 };

        if tree.len() as u64 > self.processes {
            return ResourceFinding::Exceeded(format!("the limit of {} processes", self.processes));
        }
        let threads = self.processes.saturating_add(SPARE_THREADS);
        if tree.iter().map(|process| process.threads).sum::<u64>() > threads {
            return ResourceFinding::Exceeded(format!("the limit of {threads} threads"));
        }

        let files = tree.iter().find_map(|process| bytes_in(self.memory_folders, process)).unwrap_or(0);
        let limit = format!("the limit of {} MB of memory", self.memory_mb);
        let Some(room) = self.memory_mb.saturating_mul(1 << 20).checked_sub(files) else {
            return ResourceFinding::Exceeded(limit);
        };
        let processes: Vec<_> = tree.into_iter().map(memory_reporter).collect();
        // This measure is cheap but too high: it counts mapped files, and counts a shared page once for each process
        // that shares it.
        if processes.iter().map(resident_bytes).sum::<u64>() <= room {
            return ResourceFinding::WithinLimits;
        }
        ResourceFinding::Undecided(MemoryMeasurement { processes, room, limit })
    }

    /// Whether no process has run since the last measurement.
    fn is_idle(&self) -> bool {
        self.skippable_checks > 0 && self.cpu_times.iter().all(|&(pid, used)| used.is_some() && cpu_time(pid) == used)
    }

    /// Returns the command's processes, or more than it may have, and records the CPU times.
    fn walk_tree(&mut self) -> Vec<ProcessStat> {
        let mut tree = Vec::new();
        let mut seen = HashSet::new();
        // The supervisor is visited again at the end, because it has adopted those whose parents ended during the walk.
        let mut pending = vec![(self.supervisor.as_raw_pid(), 0); 2];
        while tree.len() as u64 <= self.processes
            && let Some((pid, generation)) = pending.pop()
        {
            self.cpu_times.push((pid, cpu_time(pid)));
            let Some(process) = ProcessStat::read(pid) else { continue };
            procfs::for_each_child(&process, &mut |child| {
                if seen.insert(child) {
                    pending.push((child, generation + 1));
                }
            });
            if generation >= self.tier_generations {
                tree.push(process);
            }
        }
        tree
    }
}

/// Returns the CPU time that all threads of a process have used.
pub(super) fn cpu_time(pid: i32) -> Option<Duration> {
    // This is the clock that `clock_getcpuclockid` returns, after a system call that only checks the process's existence.
    let clock = (!pid << 3) | 2;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call fills `time`.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Returns the size of the file systems at `folders`, as a process sees them. Only the first folder always exists, and
/// there is no answer if the process has ended.
fn bytes_in(folders: &[&str], process: &ProcessStat) -> Option<u64> {
    let mut sizes = folders.iter().map(|folder| {
        let usage = rustix::fs::statvfs(format!("/proc/{}/root{folder}", process.pid)).ok()?;
        Some(usage.f_blocks.saturating_sub(usage.f_bfree).saturating_mul(usage.f_frsize))
    });
    Some(sizes.next()?? + sizes.flatten().sum::<u64>())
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

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_command_that_waits_is_not_measured_until_it_runs_again() {
        let script = "exec 3<&0; read line; cat <&3 & cat <&3 & wait";
        let mut parent = Command::new("sh").args(["-c", script]).stdin(Stdio::piped()).spawn().unwrap();
        let config = SandboxConfig { processes: 1, ..SandboxConfig::default() };
        let mut monitor = ResourceMonitor::new(Pid::from_child(&parent), &Confinement::None, &config);
        let pause = || std::thread::sleep(Duration::from_millis(1));
        while !monitor.is_idle() {
            assert!(matches!(monitor.check(), ResourceFinding::WithinLimits));
            pause();
        }

        // Only the use of the CPU can end the skipping now.
        monitor.skippable_checks = u32::MAX;
        parent.stdin.as_ref().unwrap().write_all(b"go\n").unwrap();
        let limit = (0..60_000).inspect(|_| pause()).find_map(|_| match monitor.check() {
            ResourceFinding::Exceeded(limit) => Some(limit),
            _ => None,
        });
        assert_eq!(limit.as_deref(), Some("the limit of 1 processes"));
        parent.wait().unwrap();
    }
}
