//! Marks the moments at which a test may stop a write, fail it, or edit the folder.

use std::io;

#[cfg(test)]
pub(super) type FaultHook = Box<dyn FnMut() -> io::Result<()>>;

#[cfg(test)]
thread_local! {
    pub(super) static HOOK: std::cell::RefCell<Option<FaultHook>> = const { std::cell::RefCell::new(None) };
}

#[cfg(test)]
pub(super) fn fault_point() -> io::Result<()> {
    HOOK.with_borrow_mut(|hook| hook.as_mut().map_or(Ok(()), |hook| hook()))
}

/// This comes before each change to the disk. It does nothing outside tests.
#[cfg(not(test))]
pub(super) fn fault_point() -> io::Result<()> {
    Ok(())
}
