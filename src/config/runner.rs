//! Whether a node is a server or a terminal, which decides whose threads it runs.
//!
//! A terminal builds its agent from flags, so a server's agent of the same name may be quite another. Whoever starts or
//! resumes an execution therefore becomes the thread's runner, and no other runner goes on with that execution.

use crate::core::protocol::new_id;

/// Who may run a thread.
#[derive(Clone, Debug)]
pub enum ThreadRunner {
    /// All servers count as one runner, so any of them can go on with another's threads.
    Server,
    /// A terminal runs only the threads that bear its id.
    Terminal {
        id: String,
        /// The terminal's flags, which are stored with each thread that it runs.
        choices: String,
    },
}

impl ThreadRunner {
    pub fn new_terminal(choices: &str) -> Self {
        Self::Terminal { id: new_id(), choices: choices.to_owned() }
    }

    pub fn is_server(&self) -> bool {
        matches!(self, Self::Server)
    }
}
