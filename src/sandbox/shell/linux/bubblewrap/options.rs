//! Collects and validates the options that are passed to bubblewrap.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use crate::sandbox::shell::error::CommandFailure;

/// Bubblewrap accepts no more words than this, counting both its command line and `--args`.
const MAX_WORDS: usize = 9000;

/// Bubblewrap's options. They are passed on a descriptor, where they have no length limit and appear in no process
/// list.
#[derive(Default)]
pub(super) struct BubblewrapOptions {
    /// The words, each followed by a NUL.
    pub text: Vec<u8>,
    words: usize,
}

impl BubblewrapOptions {
    pub fn add(&mut self, words: &[&dyn AsRef<OsStr>]) {
        for word in words {
            self.text.extend(word.as_ref().as_bytes());
            self.text.push(0);
        }
        self.words += words.len();
    }

    /// Refuses options that bubblewrap would misread, or that are too many together with `more` words on its command
    /// line.
    pub fn check(&self, more: usize) -> Result<(), CommandFailure> {
        if self.text.iter().filter(|&&byte| byte == 0).count() != self.words {
            return Err(io::Error::other("a variable or a path holds a NUL character").into());
        }
        if self.words + more > MAX_WORDS {
            return Err(CommandFailure::Refused(format!(
                "the command did not run, because its arguments and mounts come to more than the {MAX_WORDS} words \
                 that bubblewrap takes. Each hidden file counts, as does each entry of a read-only folder that lacks \
                 the mount point of a mount inside it"
            )));
        }
        Ok(())
    }
}
