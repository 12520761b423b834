//! A node is one process among those that share a database. It is an engine together with the jobs around it.
//!
//! This module opens what a node needs, starts it, and checks an installation without starting it. The command line and the
//! library each make a node, and hand it to the APIs.

mod diagnosis;
mod folders;
mod prepared;
mod rekey;
mod replay;
mod running;
mod single_call;

pub use diagnosis::{DiagnosisFinding, FindingSeverity, diagnose};
pub use folders::{remove_data_dir, skill_catalogs};
pub use prepared::PreparedNode;
pub use rekey::rekey_secrets;
pub use replay::{ReplayMode, TestFailure, TestOutcome, TestRun};
pub use running::Node;
pub use single_call::{SingleCall, SingleCallResult};
