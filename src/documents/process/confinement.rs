//! Takes from a parser process everything but computing, reading its input and writing its output.

use std::collections::BTreeMap;
use std::error::Error;
use std::ffi::c_long;

use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::limits::{MAX_MEMORY_BYTES, PARSE_TIMEOUT};

/// The parsers recurse, and old web pages nest thousands of unclosed tags.
const STACK_BYTES: u64 = 64 << 20;

/// The calls that are allowed with any arguments. None reaches beyond the process.
const HARMLESS_CALLS: &[c_long] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_madvise,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_yield,
];

pub(super) fn confine() -> Result<(), Box<dyn Error>> {
    let _ = rustix::thread::set_name(c"document parser");
    // When the machine runs out of memory, the kernel should kill the parser before the server.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    limit(Resource::As, mapped_bytes()? + MAX_MEMORY_BYTES)?;
    limit(Resource::Stack, STACK_BYTES)?;
    // This ends a loop even if the server is no longer there to do it.
    limit(Resource::Cpu, PARSE_TIMEOUT.as_secs() + 5)?;
    // A crash must leave no copy of the document in a core file.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(seccompiler::apply_filter_all_threads(&filter()?)?)
}

/// Returns the address space that the program and its libraries already take.
fn mapped_bytes() -> Result<u64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).ok_or("the process has no VmSize")?;
    Ok(size.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}

fn limit(resource: Resource, wanted: u64) -> rustix::io::Result<()> {
    let value = Some(process::getrlimit(resource).maximum.map_or(wanted, |maximum| maximum.min(wanted)));
    process::setrlimit(resource, Rlimit { current: value, maximum: value })
}

/// The filter names descriptors, since an embedding program may have left others open.
fn filter() -> Result<BpfProgram, Box<dyn Error>> {
    let rule = |argument, comparison, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, comparison, value as u64)?])
    };
    let on_descriptor = |descriptor| rule(0, SeccompCmpOp::Eq, descriptor);
    let is_anonymous = rule(3, SeccompCmpOp::MaskedEq(libc::MAP_ANONYMOUS as u64), libc::MAP_ANONYMOUS)?;
    let mut allowed: BTreeMap<_, _> = HARMLESS_CALLS.iter().map(|call| (*call, Vec::new())).collect();
    allowed.insert(libc::SYS_read, vec![on_descriptor(libc::STDIN_FILENO)?]);
    allowed.insert(libc::SYS_write, vec![on_descriptor(libc::STDOUT_FILENO)?, on_descriptor(libc::STDERR_FILENO)?]);
    allowed.insert(libc::SYS_mmap, vec![is_anonymous]);
    let refused = SeccompAction::Errno(libc::EPERM as u32);
    Ok(SeccompFilter::new(allowed, refused, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?.try_into()?)
}
