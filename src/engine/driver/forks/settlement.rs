//! Decides what becomes of an isolated subagent's changes: all of them are merged, or all of them are set aside.
//!
//! This works on stored trees alone, so any node can do it, whether or not it has the agent or the thread's folder.

use std::io;

use super::caller_files::CallerFiles;
use super::merge::MergedFork;
use super::report;
use super::set_aside::set_aside;
use super::trees::ForkTrees;
use crate::config::Quota;
use crate::core::machine::{FileFork, MachineState};
use crate::core::protocol::{FrameId, ToolErrorCode};
use crate::files::stored_tree::StoredTree;
use crate::files::{ContentPacker, FileStore, NewContents, PieceIndex, PreparedRoot, stored_mount_name};
use crate::sandbox::AgentPath;

/// A fork whose subagent will change nothing more, and the files that take its changes.
pub struct ForkSettlement {
    fork: FileFork,
    subagent: String,
    caller: CallerFiles,
    mounts: Vec<AgentPath>,
    /// Only the changes of a subagent that gave its answer are merged.
    is_completed: bool,
}

/// What became of a fork's changes.
#[derive(Default)]
pub struct SettledFork {
    /// The caller's new files, if they have changed.
    pub root: Option<PreparedRoot>,
    /// What to tell the caller.
    pub note: Option<String>,
    /// Present if a merge was tried and refused.
    pub error: Option<ToolErrorCode>,
}

impl ForkSettlement {
    /// `owner` is the frame of the isolated subagent. Returns `None` if that frame has no fork.
    pub fn new(state: &MachineState, owner: FrameId, caller: FrameId, is_completed: bool) -> Option<Self> {
        let subagent = state.frame(owner)?;
        let listed = state.setup(&[])?.topology.0.keys().filter_map(|at| AgentPath::parse(at).ok());
        Some(Self {
            fork: subagent.own_fork.clone()?,
            subagent: subagent.agent.last()?.clone(),
            caller: CallerFiles::of(state, caller),
            mounts: listed.chain([AgentPath::tmp()]).collect(),
            is_completed,
        })
    }

    /// This function blocks.
    pub fn run(&self, store: &FileStore) -> io::Result<SettledFork> {
        if self.fork.root == self.fork.base {
            return Ok(SettledFork::default());
        }
        let new_contents = NewContents::new(store);
        let trees = ForkTrees {
            base: store.fork_tree(self.fork.base),
            fork: store.fork_tree(self.fork.root),
            mounts: self.mounts.clone(),
            store,
            sink: &ContentPacker { stored: &PieceIndex::default(), new: &new_contents },
        };
        let before = self.caller.tree(store)?;
        // The subagent's answer may refer to its oversized results. Each is named after its call, so none can conflict.
        let mut tree = trees.merge_into(&before, &AgentPath::results(), &mut |_| Ok(true))?.tree;
        let mut settled = self.settle(&trees, &mut tree)?;
        if tree.top() != before.top() {
            settled.root = Some(PreparedRoot::of(tree, self.caller.position, new_contents.writer)?);
        }
        Ok(settled)
    }

    /// Puts the changes in `tree`, in one way or the other.
    fn settle(&self, trees: &ForkTrees<'_>, tree: &mut StoredTree) -> io::Result<SettledFork> {
        if !self.is_completed {
            return self.refuse(trees, tree, "it did not finish.", None);
        }
        let mut merged = MergedFork::of(trees, tree)?;
        if !merged.conflicts.is_empty() {
            let cause = report::conflicts_as_cause(trees, &merged.conflicts);
            return self.refuse(trees, tree, &cause, Some(ToolErrorCode::Conflict));
        }
        let quota = trees.store.quota();
        let growth = merged.tree.size_without(&Quota::exempt())? - tree.size_without(&Quota::exempt())?;
        let free = quota.free_in_stored(tree)?;
        if !growth.fits(free) {
            let cause = format!("they {}.", quota.explain(growth, free));
            return self.refuse(trees, tree, &cause, Some(ToolErrorCode::LimitExceeded));
        }
        let saved = set_aside(trees, &merged.left_out, &self.fork.call_id, &mut merged.tree)?;
        let note = report::of_merge(trees, &merged, saved.as_ref());
        *tree = merged.tree;
        Ok(SettledFork { note, ..SettledFork::default() })
    }

    fn refuse(
        &self,
        trees: &ForkTrees<'_>,
        tree: &mut StoredTree,
        cause: &str,
        error: Option<ToolErrorCode>,
    ) -> io::Result<SettledFork> {
        let everything = Vec::from_iter(self.mounts.iter().map(stored_mount_name));
        let saved = set_aside(trees, &everything, &self.fork.call_id, tree)?;
        let is_worth_telling = saved.is_some() || error.is_some();
        let note = is_worth_telling.then(|| report::of_refusal(&self.subagent, cause, saved.as_ref()));
        Ok(SettledFork { root: None, note, error })
    }
}
