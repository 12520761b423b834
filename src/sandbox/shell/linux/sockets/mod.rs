//! Gives each sandbox a loopback of its own under Landlock, where there is no network namespace.
//!
//! The supervisor makes every `bind`, `listen` and `connect` for the command, on a copy of the address, and the command's
//! own call never continues. `internet` maps all loopback addresses to those that `loopback` has reserved for the
//! sandbox, and `unix` maps Unix sockets to names that only this sandbox uses. No other address can be reached.
//!
//! To make those calls, the supervisor needs the socket. Docker's default seccomp profile refuses `pidfd_getfd`, so the
//! supervisor creates each socket itself, and keeps a descriptor in its `table` until the socket listens or is
//! connected. From then on, the command uses the socket at full speed.

mod address;
mod calls;
mod internet;
mod loopback;
mod rules;
mod table;
mod timed_connect;
mod unix;

pub(super) use self::calls::CommandSockets;
pub(super) use self::loopback::SandboxLoopback;
pub(super) use self::rules::add_rules;
