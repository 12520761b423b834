//! The seccomp rules that leave a command no way to name an address, except through its supervisor.

use std::ffi::c_int;

use crate::sandbox::shell::linux::bpf::{ArgumentTest, REFUSED, SeccompRules};

const UNSUPPORTED: u32 = libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32;

/// These options send packets along a route of the command's choice, or announce a group to the machine's network.
const IPV4_OPTIONS: &[c_int] = &[libc::IP_OPTIONS, libc::IP_ADD_MEMBERSHIP, libc::IP_ADD_SOURCE_MEMBERSHIP];
const IPV6_OPTIONS: &[c_int] = &[libc::IPV6_ADD_MEMBERSHIP, libc::IPV6_JOIN_ANYCAST];
/// The same, in the form that both versions of IP share.
const GROUP_OPTIONS: &[c_int] = &[libc::MCAST_JOIN_GROUP, libc::MCAST_JOIN_SOURCE_GROUP];

pub(in crate::sandbox::shell::linux) fn add_rules(rules: &mut SeccompRules) {
    // With TCP Fast Open, sending data also connects. Programs fall back on `connect`.
    let fast_open = |position| [ArgumentTest::masked(position, libc::MSG_FASTOPEN, libc::MSG_FASTOPEN)];
    rules.add(UNSUPPORTED, &[libc::SYS_sendto, libc::SYS_sendmmsg], &fast_open(3));
    rules.add(UNSUPPORTED, &[libc::SYS_sendmsg], &fast_open(2));
    let option = |level, name| [ArgumentTest::equals(2, name), ArgumentTest::equals(1, level)];
    rules.add(UNSUPPORTED, &[libc::SYS_setsockopt], &option(libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT));
    for (level, names) in [(libc::IPPROTO_IP, IPV4_OPTIONS), (libc::IPPROTO_IPV6, IPV6_OPTIONS)] {
        for &name in names.iter().chain(GROUP_OPTIONS) {
            rules.add(REFUSED, &[libc::SYS_setsockopt], &option(level, name));
        }
    }

    let calls = [libc::SYS_socket, libc::SYS_bind, libc::SYS_listen, libc::SYS_connect, libc::SYS_getsockname];
    rules.add(libc::SECCOMP_RET_USER_NOTIF, &calls, &[]);
    // The last argument is the length of the address, which is zero for a plain `send`.
    rules.add(libc::SECCOMP_RET_USER_NOTIF, &[libc::SYS_sendto], &[ArgumentTest::differs(5, 0)]);
}
