//! Builds the seccomp filters, which refuse the system calls that reach past a command's namespaces or Landlock rules.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};
use std::io;

use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

use super::metadata;

/// Calls into parts of the kernel that no namespace isolates, or that a command has no use for.
const ALWAYS_REFUSED: &[c_long] = &[
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_keyctl,
    libc::SYS_perf_event_open,
    libc::SYS_request_key,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

/// A filter cannot inspect the arguments of these calls. They fail as unknown, so that programs use the older calls.
const UNINSPECTABLE: &[c_long] =
    &[libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

/// Without namespaces, these calls reach the message queues, shared memory and file events of the whole machine.
const SHARED_WITH_HOST: &[c_long] = &[
    libc::SYS_fanotify_init,
    libc::SYS_inotify_add_watch,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_msgctl,
    libc::SYS_msgget,
    libc::SYS_msgrcv,
    libc::SYS_msgsnd,
    libc::SYS_semctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_shmget,
];

/// These calls could starve or kill the server, unless their first argument is 0, which means the caller.
const TUNE_A_PROCESS: &[c_long] = &[
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];

/// The first argument of these calls is the process to be signalled.
const SIGNAL_A_PROCESS: &[c_long] = &[
    libc::SYS_kill,
    libc::SYS_pidfd_open,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
    libc::SYS_tgkill,
    libc::SYS_tkill,
];

/// `setxattrat`, `removexattrat` and `file_setattr`. They fail as unknown, so that programs use the older calls, which
/// the supervisor can make for them.
const NEWER_METADATA_CALLS: &[c_long] = &[463, 466, 469];

/// These ioctls change the flags of a file even if it is open only for reading: `FS_IOC_SETFLAGS`, `FS_IOC_SETVERSION`,
/// ext4's own form of `FS_IOC_SETVERSION`, `FS_IOC_FSSETXATTR` and `FS_IOC_ENABLE_VERITY`.
const FLAG_REQUESTS: [c_int; 5] = [0x4008_6602, 0x4008_7602, 0x4008_6604, 0x401c_5820, 0x4080_6685];

// `libc` lacks these constants.
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const IOPRIO_WHO_PROCESS: c_int = 1;
const X32_SYSCALL_BIT: u32 = 0x4000_0000;

/// What the rest of the tier already confines. The seccomp filter blocks everything else.
#[derive(Clone, Copy)]
pub(super) struct IsolationCoverage {
    /// Whether the network, process ids and System V objects are in namespaces of their own.
    pub namespaces: bool,
    pub unix_sockets: bool,
    pub truncation: bool,
    pub signals: bool,
    pub metadata: MetadataEnforcement,
}

/// What keeps a command from changing the modes, owners, times and attributes of files that it cannot write to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MetadataEnforcement {
    ReadOnlyMounts,
    Supervisor,
    /// Nothing can check such changes, so all of them are refused.
    Nothing,
}

/// Builds the filter that every confined command runs under.
pub(super) fn filter(coverage: IsolationCoverage) -> io::Result<BpfProgram> {
    let mut unknown = UNINSPECTABLE.to_vec();
    if !coverage.truncation {
        unknown.push(libc::SYS_openat2);
    }
    if coverage.metadata != MetadataEnforcement::ReadOnlyMounts {
        unknown.extend(NEWER_METADATA_CALLS);
    }
    // A filter from seccompiler has only one verdict, and lets through the x32 numbers of the same calls. So these
    // instructions go before it.
    let mut program = verdict_on(&unknown, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    program.push(instruction(libc::BPF_JMP | libc::BPF_JGE, X32_SYSCALL_BIT, 1));
    program.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0));
    program.extend(refusals(coverage).map_err(io::Error::other)?);
    Ok(program)
}

/// Builds a second filter, which passes the calls that change metadata to the supervisor. With `with_signals`, it also
/// passes the calls that send signals.
pub(super) fn request_filter(with_signals: bool) -> BpfProgram {
    let mut calls: Vec<c_long> = metadata::calls().collect();
    if with_signals {
        calls.extend(SIGNAL_A_PROCESS);
    }
    let mut program = verdict_on(&calls, libc::SECCOMP_RET_USER_NOTIF);
    program.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    program
}

/// Serialises a filter in the format that bubblewrap reads.
pub(super) fn to_bytes(program: &[sock_filter]) -> Vec<u8> {
    let bytes =
        |step: &sock_filter| [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat();
    program.iter().flat_map(bytes).collect()
}

fn refusals(coverage: IsolationCoverage) -> Result<BpfProgram, BackendError> {
    let mut refused = SeccompDenyList::default();
    refused.always(ALWAYS_REFUSED);
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        refused.when(call, &[argument(0, MaskedEq(libc::CLONE_NEWUSER as u64), libc::CLONE_NEWUSER)])?;
    }

    // In a network namespace, these families reach only the namespace's own loopback. Other families, such as vsock,
    // reach the host.
    let mut families = if coverage.namespaces { vec![libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK] } else { vec![] };
    if coverage.unix_sockets {
        families.push(libc::AF_UNIX);
    }
    if families.is_empty() {
        refused.always(&[libc::SYS_socket]);
    } else {
        refused
            .when(libc::SYS_socket, &families.into_iter().map(|family| argument(0, Ne, family)).collect::<Vec<_>>())?;
    }
    refused.when(libc::SYS_socketpair, &[argument(0, Ne, libc::AF_UNIX)])?;
    if !coverage.unix_sockets {
        // A socket from a datagram pair can still send to any address.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            refused.when(libc::SYS_socketpair, &[argument(1, MaskedEq(0xF), kind)])?;
        }
    }

    if !coverage.namespaces {
        refused.always(SHARED_WITH_HOST);
        for &call in TUNE_A_PROCESS {
            refused.when(call, &[argument(0, Ne, 0)])?;
        }
        for (call, one_process) in [(libc::SYS_setpriority, 0), (libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS)] {
            refused.when(call, &[argument(0, Ne, one_process)])?;
            refused.when(call, &[argument(1, Ne, 0)])?;
        }
    }
    if !coverage.truncation {
        refused.always(&[libc::SYS_truncate]);
        // O_TRUNC empties a file even if the file is not opened for writing.
        let mask = MaskedEq((libc::O_WRONLY | libc::O_RDWR | libc::O_TRUNC) as u64);
        for flags in [libc::O_TRUNC, libc::O_TRUNC | libc::O_WRONLY | libc::O_RDWR] {
            refused.when(libc::SYS_openat, &[argument(2, mask.clone(), flags)])?;
            #[cfg(target_arch = "x86_64")]
            refused.when(libc::SYS_open, &[argument(1, mask.clone(), flags)])?;
        }
    }
    if !coverage.signals {
        // The owner of a descriptor is sent a signal when the descriptor is ready.
        for (call, requests) in
            [(libc::SYS_fcntl, [libc::F_SETOWN, F_SETOWN_EX]), (libc::SYS_ioctl, [FIOSETOWN, SIOCSPGRP])]
        {
            for request in requests {
                refused.when(call, &[argument(1, Eq, request)])?;
            }
        }
    }
    if coverage.metadata != MetadataEnforcement::ReadOnlyMounts {
        for request in FLAG_REQUESTS {
            refused.when(libc::SYS_ioctl, &[argument(1, Eq, request)])?;
        }
    }
    if coverage.metadata == MetadataEnforcement::Nothing {
        refused.always(&metadata::calls().collect::<Vec<_>>());
    }
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    SeccompFilter::new(refused.0, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()
}

/// A comparison of one argument of a system call with a value.
struct SyscallArgumentTest {
    index: u8,
    operator: SeccompCmpOp,
    value: c_int,
}

fn argument(index: u8, operator: SeccompCmpOp, value: c_int) -> SyscallArgumentTest {
    SyscallArgumentTest { index, operator, value }
}

/// The system calls to refuse, each with the conditions under which it is refused.
#[derive(Default)]
struct SeccompDenyList(BTreeMap<i64, Vec<SeccompRule>>);

impl SeccompDenyList {
    fn always(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|&call| (call as _, Vec::new())));
    }

    /// Refuses `call` if all of `tests` are true.
    fn when(&mut self, call: c_long, tests: &[SyscallArgumentTest]) -> Result<(), BackendError> {
        let conditions = tests.iter().map(|test| {
            SeccompCondition::new(test.index, SeccompCmpArgLen::Dword, test.operator.clone(), test.value as u64)
        });
        self.0.entry(call as _).or_default().push(SeccompRule::new(conditions.collect::<Result<_, _>>()?)?);
        Ok(())
    }
}

/// Builds instructions that return `verdict` for `calls`. For any other call, execution continues with the call's
/// number loaded.
fn verdict_on(calls: &[c_long], verdict: u32) -> BpfProgram {
    let checks = calls.iter().flat_map(|&call| {
        [instruction(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 1), instruction(libc::BPF_RET, verdict, 0)]
    });
    [instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)].into_iter().chain(checks).collect()
}

fn instruction(code: u32, k: u32, skip_if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: skip_if_false, k }
}
