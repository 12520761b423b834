//! Detects the isolation features of the running kernel.

const OOM_SCORE_FILE: &str = "/proc/self/oom_score_adj";

/// The isolation features that the running kernel offers.
pub(in crate::sandbox::shell) struct KernelFeatures {
    /// The version of Landlock, which is zero if the kernel lacks it.
    pub landlock_abi: i32,
    /// Whether a seccomp listener is worth a trial. Only the trial shows whether a listener is available.
    pub may_have_listener: bool,
    /// Whether warm sandboxes are worth a trial. Only the trial shows whether commands can enter one.
    pub may_enter_sandboxes: bool,
    /// Whether the kernel kills every command before the server, when memory runs out. Commands have the highest
    /// `oom_score_adj`, which outweighs any amount of memory as long as the server's own is not raised.
    pub kills_commands_first: bool,
}

impl KernelFeatures {
    pub fn current() -> Self {
        const VERSION: u32 = 1;
        // SAFETY: with this flag the call reads nothing, and returns a number.
        let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) };
        let is_at_most_zero = |file| {
            std::fs::read_to_string(file).is_ok_and(|text| text.trim().parse().is_ok_and(|number: i32| number <= 0))
        };
        // A process cannot set its score if it is not dumpable, as after `setcap`, and its children inherit that.
        let can_set_score = std::fs::File::options().write(true).open(OOM_SCORE_FILE).is_ok();
        let kills_commands_first = can_set_score
            && is_at_most_zero(OOM_SCORE_FILE)
            && is_at_most_zero("/proc/sys/vm/oom_kill_allocating_task");
        Self {
            landlock_abi: abi.max(0) as i32,
            may_have_listener: true,
            may_enter_sandboxes: true,
            kills_commands_first,
        }
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{DumpableBehavior, Uid, geteuid, set_dumpable_behavior};

    use super::*;

    /// The server is a second run of this test, in a child process.
    #[test]
    fn commands_do_not_go_first_if_their_score_cannot_be_set() {
        const ROLE: &str = "HOLDFAST_TEST_NOT_DUMPABLE";
        if std::env::var_os(ROLE).is_none() {
            let mut server = std::process::Command::new(std::env::current_exe().unwrap());
            let output = server.arg("kernel::tests::commands_do_not_go_first").env(ROLE, "1").output().unwrap();
            let report = String::from_utf8(output.stdout).unwrap();
            return assert!(report.contains("1 passed"), "{report}");
        }
        if geteuid().is_root() {
            rustix::thread::set_thread_uid(Uid::from_raw(1000)).unwrap();
        }
        set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
        assert!(!KernelFeatures::current().kills_commands_first);
    }
}
