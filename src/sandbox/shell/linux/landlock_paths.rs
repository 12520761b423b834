//! The host paths that every command may use under Landlock, in addition to the host view.

pub(super) const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Harmless files that programs can do without, but fail on if the files exist and cannot be read. The process folders
/// of `/proc` are left out, because they hold the command lines of the server and of other threads' commands.
pub(super) const ALSO_READABLE: &[&str] = &[
    "/etc/apache2/mime.types",
    "/etc/debian_version",
    "/etc/lsb-release",
    "/etc/mime.types",
    "/etc/nsswitch.conf",
    "/etc/perl",
    "/etc/pki/tls/openssl.cnf",
    "/etc/python3",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/timezone",
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/uptime",
    "/sys/devices/system/cpu",
];
