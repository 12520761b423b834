//! Reads the process table. Nothing here allocates, so the supervisor can use it.

use std::ffi::CStr;
use std::io::Write;
use std::mem::MaybeUninit;

use rustix::fs::{Mode, OFlags, RawDir};
use rustix::process::{self, Pid, Signal};

/// Ends a walk up the process tree if reused ids have turned the walk into a cycle.
const MAX_DEPTH: usize = 4096;

/// The fields of `/proc/PID/stat` that the sandbox needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ProcessStat {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub threads: u64,
    /// The start time, in clock ticks since boot.
    pub started: u64,
    pub resident_pages: u64,
}

impl ProcessStat {
    pub fn read(pid: i32) -> Option<Self> {
        let mut path = [0; 32];
        let mut stat = [0; 1024];
        write!(&mut path[..], "/proc/{pid}/stat").ok()?;
        let path = CStr::from_bytes_until_nul(&path).ok()?;
        let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
        let length = rustix::io::read(file, &mut stat).ok()?;
        Self::parse(pid, stat.get(..length)?)
    }

    fn parse(pid: i32, stat: &[u8]) -> Option<Self> {
        // The second field is the process name in brackets, and may contain any character.
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let field = |number: usize| fields.split_ascii_whitespace().nth(number - 3);
        Some(Self {
            pid,
            parent: field(4)?.parse().ok()?,
            group: field(5)?.parse().ok()?,
            threads: field(20)?.parse().ok()?,
            started: field(22)?.parse().ok()?,
            resident_pages: field(24)?.parse().ok()?,
        })
    }

    /// Whether this process descends from `ancestor`. Returns `None` if a process between the two ended during the
    /// check.
    pub fn descends_from(mut self, ancestor: &Self) -> Option<bool> {
        for _ in 0..MAX_DEPTH {
            if self.parent == ancestor.pid {
                return Some(true);
            }
            if self.parent == 0 || self.started < ancestor.started {
                return Some(false);
            }
            self = Self::read(self.parent)?;
        }
        None
    }
}

/// Calls `visit` with each process's id, and with a number that differs when the id has been reused.
pub(super) fn for_each(mut visit: impl FnMut(i32, u64)) {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let Ok(folder) = rustix::fs::open(c"/proc", flags, Mode::empty()) else { return };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        if let Some(pid) = entry.file_name().to_str().ok().and_then(|name| name.parse().ok()) {
            visit(pid, entry.ino());
        }
    }
}

pub(super) fn this_process() -> Option<ProcessStat> {
    ProcessStat::read(process::getpid().as_raw_pid())
}

/// Kills the descendants that one pass over the process table finds. The supervisor repeats this until it has no child.
pub fn kill_descendants() {
    let Some(this) = this_process() else { return };
    for_each(|pid, _| {
        let Some(found) = ProcessStat::read(pid).filter(|found| found.descends_from(&this) == Some(true)) else {
            return;
        };
        // A command has its own session, so its groups contain no other process. Signalling a whole group also catches
        // the processes that are being forked.
        if found.group > 1
            && found.group != this.group
            && let Some(group) = Pid::from_raw(found.group)
        {
            let _ = process::kill_process_group(group, Signal::KILL);
        }
        if let Some(pid) = Pid::from_raw(pid) {
            let _ = process::kill_process(pid, Signal::KILL);
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_other_fields() {
        let stat = b"7 (a) S 1 1 \xFF) S 5 6 6 0 -1 4194304 80 0 0 0 0 0 0 0 20 0 3 0 900 2560000 220 1844 0\n";
        let expected = ProcessStat { pid: 7, parent: 5, group: 6, threads: 3, started: 900, resident_pages: 220 };
        assert_eq!(ProcessStat::parse(7, stat), Some(expected));
    }
}
