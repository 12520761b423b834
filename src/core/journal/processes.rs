//! What the journal records about the end of a background process.

use serde::{Deserialize, Serialize};

/// The exit code that a shell reports for a program that was killed with `SIGKILL`.
const KILLED_EXIT_CODE: i32 = 137;

/// How a background process ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessEnd {
    /// Its shell ended. After a signal, the code is 128 plus the signal's number.
    Exited { code: i32 },
    /// The agent stopped it.
    Stopped {},
    /// It was killed for passing the limit that the text names.
    OverLimit { limit: String },
    /// It ended for a reason that has nothing to do with its work.
    Lost { cause: ProcessLoss },
}

/// Why a background process was lost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessLoss {
    /// The node that took the thread does not have the process.
    Gone,
    Cancelled,
    Rewound,
    Reverted,
    FilesUndone,
    /// The thread went on with another agent, other mounts, or other secrets of its user's.
    SetupChanged,
    /// The permissions deny a path that the process's sandbox does not cover.
    PathDenied,
    /// The server could not freeze it, watch it or protect the host folders from it.
    Uncontrolled,
}

impl ProcessEnd {
    /// Returns `None` for a process that was lost.
    pub fn exit_code(&self) -> Option<i32> {
        match self {
            Self::Exited { code } => Some(*code),
            Self::Stopped {} | Self::OverLimit { .. } => Some(KILLED_EXIT_CODE),
            Self::Lost { .. } => None,
        }
    }
}

impl ProcessLoss {
    /// Returns the words that follow "because" in a sentence for the model.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Gone => "the server stopped, the thread moved to another server, or the thread was idle for too long",
            Self::Cancelled => "the turn was cancelled",
            Self::Rewound => "the thread was rewound or forked",
            Self::Reverted => "the user took back a step's changes to the files",
            Self::FilesUndone => {
                "the thread's files were put back: a command was undone, or they passed their quota or could not be saved"
            }
            Self::SetupChanged => "the thread went on with another agent, other mounts or other secrets",
            Self::PathDenied => "the permissions now deny a file that it could have reached",
            Self::Uncontrolled => "the server could not pause it or keep it confined",
        }
    }
}
