//! Detects the isolation features of the running kernel.

/// The isolation features that the running kernel offers.
pub(in crate::sandbox::shell) struct KernelFeatures {
    /// The version of Landlock, which is zero if the kernel lacks it.
    pub landlock_abi: i32,
    /// Whether a seccomp listener is worth a trial. Only the trial shows whether a listener is available.
    pub may_have_listener: bool,
}

impl KernelFeatures {
    pub fn current() -> Self {
        const VERSION: u32 = 1;
        // SAFETY: with this flag the call reads nothing, and returns a number.
        let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) };
        Self { landlock_abi: abi.max(0) as i32, may_have_listener: true }
    }
}
