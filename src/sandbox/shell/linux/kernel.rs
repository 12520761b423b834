//! Detects the isolation features of the running kernel.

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
        let kills_commands_first =
            is_at_most_zero("/proc/self/oom_score_adj") && is_at_most_zero("/proc/sys/vm/oom_kill_allocating_task");
        Self {
            landlock_abi: abi.max(0) as i32,
            may_have_listener: true,
            may_enter_sandboxes: true,
            kills_commands_first,
        }
    }
}
