//! Builds the seccomp filters, which refuse the system calls that reach past a command's namespaces or Landlock rules.

use std::ffi::{c_int, c_long};
use std::io;

use super::bpf::{ArgumentTest, REFUSED, SeccompProgram, SeccompRules, UNKNOWN};
use super::{file_watches, metadata, shared_memory, sockets};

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

/// The first argument of these calls is a process whose memory, descriptors or limits they reach.
const REACH_INTO_A_PROCESS: &[c_long] =
    &[libc::SYS_pidfd_open, libc::SYS_prlimit64, libc::SYS_process_vm_readv, libc::SYS_process_vm_writev];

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
const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const FIOSETOWN: c_int = 0x8901;
const SIOCSPGRP: c_int = 0x8902;
const IOPRIO_WHO_PROCESS: c_int = 1;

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
pub(super) fn filter(coverage: IsolationCoverage) -> io::Result<SeccompProgram> {
    let mut rules = SeccompRules::default();
    rules.add(UNKNOWN, UNINSPECTABLE, &[]);
    rules.add(REFUSED, ALWAYS_REFUSED, &[]);
    let new_user_namespace = ArgumentTest::masked(0, libc::CLONE_NEWUSER, libc::CLONE_NEWUSER);
    rules.add(REFUSED, &[libc::SYS_clone, libc::SYS_unshare], &[new_user_namespace]);
    add_socket_rules(&mut rules, coverage);
    add_process_rules(&mut rules, coverage);
    add_file_rules(&mut rules, coverage);
    rules.compile()
}

/// Builds a second filter, which passes the calls on metadata, sockets, shared memory and file watches to the
/// supervisor. With `with_signals`, it also passes the calls that send signals.
pub(super) fn request_filter(with_signals: bool) -> io::Result<SeccompProgram> {
    let mut rules = SeccompRules::default();
    rules.add(libc::SECCOMP_RET_USER_NOTIF, &metadata::calls(), &[]);
    sockets::add_rules(&mut rules);
    shared_memory::add_rules(&mut rules);
    file_watches::add_rules(&mut rules);
    // Should the supervisor be killed, a listener of the command's own could let these calls through.
    let new_listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int;
    rules.add(REFUSED, &[libc::SYS_seccomp], &[ArgumentTest::masked(1, new_listener, new_listener)]);
    if with_signals {
        rules.add(libc::SECCOMP_RET_USER_NOTIF, SIGNAL_A_PROCESS, &[]);
    }
    rules.compile()
}

fn add_socket_rules(rules: &mut SeccompRules, coverage: IsolationCoverage) {
    // In a network namespace, these families reach only the namespace's own loopback. Other families, such as vsock,
    // reach the host.
    let mut families = if coverage.namespaces { vec![libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK] } else { vec![] };
    if coverage.unix_sockets {
        families.push(libc::AF_UNIX);
    }
    let is_another_family: Vec<_> = families.into_iter().map(|family| ArgumentTest::differs(0, family)).collect();
    // A supervisor that makes a command's calls also creates its sockets.
    if coverage.metadata != MetadataEnforcement::Supervisor {
        rules.add(REFUSED, &[libc::SYS_socket], &is_another_family);
    }
    rules.add(REFUSED, &[libc::SYS_socketpair], &[ArgumentTest::differs(0, libc::AF_UNIX)]);
    if !coverage.unix_sockets {
        // A socket from a datagram pair can still send to any address.
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            rules.add(REFUSED, &[libc::SYS_socketpair], &[ArgumentTest::masked(1, 0xF, kind)]);
        }
    }
}

fn add_process_rules(rules: &mut SeccompRules, coverage: IsolationCoverage) {
    // With either signal, a descriptor that becomes ready could wake a frozen background process.
    for signal in [libc::SIGCONT, libc::SIGKILL] {
        rules.add(REFUSED, &[libc::SYS_fcntl], &[ArgumentTest::equals(1, F_SETSIG), ArgumentTest::equals(2, signal)]);
    }
    if coverage.namespaces {
        // Process 1 is the supervisor, or bubblewrap's init process.
        rules.add(REFUSED, REACH_INTO_A_PROCESS, &[ArgumentTest::equals(0, 1)]);
        rules.add(REFUSED, &[libc::SYS_ptrace], &[ArgumentTest::equals(1, 1)]);
    } else {
        rules.add(REFUSED, SHARED_WITH_HOST, &[]);
        rules.add(REFUSED, TUNE_A_PROCESS, &[ArgumentTest::differs(0, 0)]);
        for (call, one_process) in [(libc::SYS_setpriority, 0), (libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS)] {
            rules.add(REFUSED, &[call], &[ArgumentTest::differs(0, one_process)]);
            rules.add(REFUSED, &[call], &[ArgumentTest::differs(1, 0)]);
        }
    }
    if !coverage.signals {
        // The owner of a descriptor is sent a signal when the descriptor is ready.
        for (call, requests) in
            [(libc::SYS_fcntl, [libc::F_SETOWN, F_SETOWN_EX]), (libc::SYS_ioctl, [FIOSETOWN, SIOCSPGRP])]
        {
            for request in requests {
                rules.add(REFUSED, &[call], &[ArgumentTest::equals(1, request)]);
            }
        }
    }
}

fn add_file_rules(rules: &mut SeccompRules, coverage: IsolationCoverage) {
    if !coverage.truncation {
        rules.add(UNKNOWN, &[libc::SYS_openat2], &[]);
        rules.add(REFUSED, &[libc::SYS_truncate], &[]);
        // O_TRUNC empties a file even if the file is not opened for writing.
        let mask = libc::O_WRONLY | libc::O_RDWR | libc::O_TRUNC;
        for flags in [libc::O_TRUNC, mask] {
            rules.add(REFUSED, &[libc::SYS_openat], &[ArgumentTest::masked(2, mask, flags)]);
            #[cfg(target_arch = "x86_64")]
            rules.add(REFUSED, &[libc::SYS_open], &[ArgumentTest::masked(1, mask, flags)]);
        }
    }
    if coverage.metadata != MetadataEnforcement::ReadOnlyMounts {
        rules.add(UNKNOWN, NEWER_METADATA_CALLS, &[]);
        for request in FLAG_REQUESTS {
            rules.add(REFUSED, &[libc::SYS_ioctl], &[ArgumentTest::equals(1, request)]);
        }
    }
    if coverage.metadata == MetadataEnforcement::Nothing {
        rules.add(REFUSED, &metadata::calls(), &[]);
        rules.add(REFUSED, &[libc::SYS_inotify_add_watch], &[]);
    }
}
