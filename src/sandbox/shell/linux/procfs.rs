//! Reads the process table. Nothing here allocates, so the supervisor can use it.

use std::ffi::CStr;
use std::fmt;
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, RawDir};
use rustix::process::{self, Pid, Signal};

/// Ends a walk up the process tree if reused ids have turned the walk into a cycle.
const MAX_DEPTH: usize = 4096;
/// How many generations one walk down the process tree visits, which bounds its use of the supervisor's stack.
const MAX_WALKED_GENERATIONS: usize = 16;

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
        let mut stat = [0; 1024];
        let file = open(format_args!("/proc/{pid}/stat"))?;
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

fn open(path: fmt::Arguments<'_>) -> Option<OwnedFd> {
    let mut bytes = [0; 64];
    (&mut bytes[..]).write_fmt(path).ok()?;
    rustix::fs::open(CStr::from_bytes_until_nul(&bytes).ok()?, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()
}

/// Calls `visit` with each name in a folder that is a number.
fn for_each_number_in(folder: fmt::Arguments<'_>, visit: &mut dyn FnMut(i32)) {
    let Some(folder) = open(folder) else { return };
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        if let Some(number) = entry.file_name().to_str().ok().and_then(|name| name.parse().ok()) {
            visit(number);
        }
    }
}

/// Calls `visit` with the id of each process on the machine.
pub(super) fn for_each(mut visit: impl FnMut(i32)) {
    for_each_number_in(format_args!("/proc"), &mut visit);
}

/// Calls `visit` with the id of each child of `parent`. A child may be missed while its siblings are ending.
pub(super) fn for_each_child(parent: &ProcessStat, visit: &mut dyn FnMut(i32)) {
    let pid = parent.pid;
    let children_of = |thread: i32| open(format_args!("/proc/{pid}/task/{thread}/children"));
    match children_of(pid) {
        Some(list) if parent.threads == 1 => for_each_listed(&list, visit),
        Some(_) => for_each_number_in(format_args!("/proc/{pid}/task"), &mut |thread| {
            if let Some(list) = children_of(thread) {
                for_each_listed(&list, visit);
            }
        }),
        // The process has ended.
        None if open(format_args!("/proc/thread-self/children")).is_some() => {}
        // The kernel was built without these lists.
        None => for_each(|other| {
            if ProcessStat::read(other).is_some_and(|found| found.parent == pid) {
                visit(other);
            }
        }),
    }
}

/// Calls `visit` with each number in a file in which a space follows each.
fn for_each_listed(list: &OwnedFd, visit: &mut dyn FnMut(i32)) {
    let mut buffer = [0; 1024];
    let mut number = 0i32;
    while let Ok(length @ 1..) = rustix::io::read(list, &mut buffer) {
        for byte in buffer.iter().take(length) {
            if byte.is_ascii_digit() {
                number = number.saturating_mul(10).saturating_add(i32::from(byte - b'0'));
            } else if number > 0 {
                visit(std::mem::take(&mut number));
            }
        }
    }
}

/// Calls `visit` with the id of each process below this one, and with each descriptor that the process has open.
pub(super) fn for_each_descriptor_below(visit: &mut dyn FnMut(i32, i32)) {
    fn walk(parent: &ProcessStat, generations: usize, visit: &mut dyn FnMut(i32, i32)) {
        for_each_child(parent, &mut |pid| {
            for_each_number_in(format_args!("/proc/{pid}/fd"), &mut |descriptor| visit(pid, descriptor));
            if let Some(child) = ProcessStat::read(pid).filter(|_| generations > 1) {
                walk(&child, generations - 1, visit);
            }
        });
    }

    if let Some(this) = this_process() {
        walk(&this, MAX_WALKED_GENERATIONS, visit);
    }
}

/// Returns the id of the process that a thread belongs to.
pub(super) fn process_of_thread(thread: u32) -> Option<i32> {
    let mut status = [0; 256];
    let length = rustix::io::read(open(format_args!("/proc/{thread}/status"))?, &mut status).ok()?;
    let id = status[..length].split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"Tgid:\t"))?;
    str::from_utf8(id).ok()?.parse().ok()
}

pub(super) fn this_process() -> Option<ProcessStat> {
    ProcessStat::read(process::getpid().as_raw_pid())
}

/// Kills the descendants that one walk down the process tree finds.
pub(super) fn kill_descendants() {
    if let Some(this) = this_process() {
        kill_below(&this, &this, MAX_WALKED_GENERATIONS);
    }
}

fn kill_below(parent: &ProcessStat, supervisor: &ProcessStat, generations: usize) {
    for_each_child(parent, &mut |pid| {
        let is_descendant = |found: &ProcessStat| found.parent == parent.pid || found.parent == supervisor.pid;
        let Some(child) = ProcessStat::read(pid).filter(is_descendant) else { return };
        let Some(pid) = Pid::from_raw(pid) else { return };
        if generations > 1 {
            // A stopped process starts no more children, and unlike a dead one it still lists those that it has.
            let _ = process::kill_process(pid, Signal::STOP);
            kill_below(&child, supervisor, generations - 1);
        }
        // A command has its own session, so its groups contain no other process. Signalling a whole group also catches
        // the processes that are being forked.
        if child.group > 1
            && child.group != supervisor.group
            && let Some(group) = Pid::from_raw(child.group)
        {
            let _ = process::kill_process_group(group, Signal::KILL);
        }
        let _ = process::kill_process(pid, Signal::KILL);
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
