//! Reads the staged folders, and merges what a person has changed in them into the thread's files.
//!
//! A rewind takes the base back together with the files, but the folders stay as they are. The journal still has each base
//! that was recorded since. So the edits between those bases are merged once more, and the thread's own writes are not.

use std::io;
use std::path::PathBuf;

use super::inputs::{StagedThread, StagingInputs, about_folder};
use super::notes;
use crate::config::Quota;
use crate::core::journal::{ChunkId, JournalFact, JournalFactKind, JournalRange, StagingFact};
use crate::core::machine::ExecutionState;
use crate::core::protocol::{ChangeConflict, ExecutionError, ExecutionErrorCode, FrameId};
use crate::engine::driver::effect_output::EffectOutput;
use crate::engine::driver::effects::runner::EffectRunner;
use crate::engine::driver::effects::seed::{SeedCommands, SetupView};
use crate::engine::owner_files::staging::IncomingEdits;
use crate::files::seed::{SourceListing, TreeUpdate};
use crate::files::stored_tree::StoredTree;
use crate::files::{ChunkWriter, PreparedRoot, stored_mount_name};
use crate::sandbox::{AgentPath, Sandbox};
use crate::tools::TouchedFiles;

const FACTS_PER_QUERY: i64 = 256;

/// The outcome of taking in, which has yet to be committed.
pub(super) struct TakenEdits {
    pub base: ChunkId,
    /// The thread's files, if they have changed.
    pub root: Option<PreparedRoot>,
    /// What the main agent is told.
    pub note: Option<String>,
    pub warnings: Vec<String>,
    /// The secret files that a first copy of the workspace lacks, if that has a repository.
    secret_files: Vec<PathBuf>,
}

impl EffectRunner {
    pub(in crate::engine::driver::effects) fn must_take_in(&self, execution: &ExecutionState) -> bool {
        !execution.review.has_taken_in && self.topology.staged_mounts().next().is_some()
    }

    pub(in crate::engine::driver::effects) async fn take_in_before_start(
        &self,
        inputs: StagingInputs,
    ) -> Result<EffectOutput, ExecutionError> {
        let is_new_thread = inputs.is_new_thread;
        let TakenEdits { base, root, note, warnings, secret_files } = self.take_in(inputs).await?;
        // Git obeys its settings, so it may run unasked only before an agent can have written those.
        if is_new_thread && self.main_agent.shell().is_some() {
            *self.unmarked_secret_files.lock() = secret_files;
        }
        let warnings = warnings.into_iter().map(|message| JournalFact::Warned { message });
        let facts = [JournalFact::Staging(StagingFact::TakenIn { base, note })].into_iter().chain(warnings);
        Ok(EffectOutput { seed_root: root, ..self.output_of(FrameId::MAIN, facts) })
    }

    /// Keeps git from seeing the secret files that the workspace lacks as deleted.
    pub(in crate::engine::driver::effects) async fn mark_secret_files(&self) -> Result<EffectOutput, ExecutionError> {
        let paths = std::mem::take(&mut *self.unmarked_secret_files.lock());
        let view = SetupView::new(&self.environment(&[], None).await?.sandbox, &self.topology, "");
        let timeout = self.main_agent.definition.sandbox.max_timeout;
        SeedCommands { sandbox: &view.sandbox, timeout, cancel: &self.cancel }.mark_left_out(&paths).await?;
        Ok(EffectOutput { touched: vec![TouchedFiles::Anything], ..EffectOutput::default() })
    }

    pub(super) async fn take_in(&self, inputs: StagingInputs) -> Result<TakenEdits, ExecutionError> {
        let sandbox = self.environment(&[], None).await?.sandbox.approved();
        let thread_folder = self.driver_context.layout.thread_folder(&self.claim.folder);
        let head = inputs.head;
        let stat_cache_file = move |at: &AgentPath| thread_folder.staged_stat_cache_file(at);
        let take_in = move |thread: &StagedThread| thread.take_in(&inputs, &sandbox, &stat_cache_file);
        self.with_staged_folders(head, &self.cancel, take_in).await.map_err(|error| ExecutionError {
            code: ExecutionErrorCode::WorkspaceError,
            message: format!("cannot stage {error}. The thread's own changes are kept"),
            retryable: true,
        })
    }
}

impl StagedThread {
    fn take_in(
        &self,
        inputs: &StagingInputs,
        sandbox: &Sandbox,
        stat_cache_file: &dyn Fn(&AgentPath) -> PathBuf,
    ) -> io::Result<TakenEdits> {
        let trees = &self.trees;
        let in_store = |error: io::Error| io::Error::other(format!("the user's files: {error}"));
        let own = trees.store.tree(inputs.files_at).map_err(in_store)?;
        let may_read = |path: &str| is_readable(path, sandbox);
        let mut incoming = IncomingEdits::new(trees, own.clone(), &may_read);
        let mut known = inputs.staging.base.map_or_else(|| trees.empty(), |root| trees.open(root));
        let has_skipped_write = self.merge_abandoned_edits(inputs, &mut known, &mut incoming).map_err(in_store)?;

        let mut found = known.clone();
        let mut warnings = Vec::new();
        let mut secret_files = Vec::new();
        for folder in self.folders() {
            let at = &folder.mount.at;
            let stored_name = &stored_mount_name(at);
            let shell_path = &sandbox.to_shell_path(at);
            let update = TreeUpdate { trees, stored_name, shell_path, stat_cache_file: stat_cache_file(at) };
            let _lock = self.host_folder(folder).lock_for_reading().map_err(|error| about_folder(folder, error))?;
            let listing = folder.source.update_tree(&mut found, update).map_err(|error| about_folder(folder, error))?;
            if known.get(stored_name).map_err(in_store)?.is_none() {
                warnings.extend(describe_left_out(at, &listing));
                if *at == AgentPath::workspace() && listing.has_repository() {
                    secret_files = listing.secret_files;
                }
            }
        }
        let base = trees.save(found).map_err(in_store)?;
        self.merge_edits(&known, &trees.open(base), &mut incoming).map_err(in_store)?;

        let conflicts = describe_conflicts(&incoming, sandbox);
        let edited = Vec::from_iter(incoming.edited_paths.iter().filter(|path| is_readable(path, sandbox)).cloned());
        let note = notes::joined([
            has_skipped_write.then(|| notes::AFTER_REWIND.into()),
            notes::about_paths("The user has changed these files, and your copy now has their edits:", &edited),
            conflicts.clone(),
        ]);
        let folder = incoming.conflicts_folder();
        warnings.extend(conflicts.map(|_| {
            format!(
                "Edits in the folder conflict with the agent's, and replace them. Its versions are kept in {folder}."
            )
        }));
        let root = self.prepare_root(&own, incoming.tree, inputs).map_err(in_store)?;
        Ok(TakenEdits { base, root, note, warnings, secret_files })
    }

    /// Brings `known` up to the last base in the journal. Returns whether a write of the thread's lay on the way.
    fn merge_abandoned_edits(
        &self,
        inputs: &StagingInputs,
        known: &mut StoredTree,
        incoming: &mut IncomingEdits<'_>,
    ) -> io::Result<bool> {
        let mut has_skipped_write = false;
        let mut range = JournalRange { after: inputs.staging.recorded_at, until: inputs.head };
        while !range.is_empty() {
            let page = self.trees.store.query(|db| async move {
                db.read()
                    .await?
                    .conn()
                    .entries_of_kinds(self.key, &[JournalFactKind::Staging], range, FACTS_PER_QUERY)
                    .await
            })?;
            range.after = page.get(FACTS_PER_QUERY as usize - 1).map_or(range.until, |last| last.position);
            for recorded in page {
                if let JournalFact::Staging(StagingFact::TakenIn { base, .. }) = recorded.entry.fact {
                    let before = std::mem::replace(known, self.trees.open(base));
                    self.merge_edits(&before, known, incoming)?;
                } else if let JournalFact::Staging(StagingFact::Written { base, .. }) = recorded.entry.fact {
                    *known = self.trees.open(base);
                    has_skipped_write = true;
                }
            }
        }
        Ok(has_skipped_write)
    }

    fn merge_edits(&self, before: &StoredTree, after: &StoredTree, incoming: &mut IncomingEdits<'_>) -> io::Result<()> {
        self.mounts().iter().try_for_each(|mount| incoming.merge(mount, before, after))
    }

    fn prepare_root(
        &self,
        before: &StoredTree,
        after: StoredTree,
        inputs: &StagingInputs,
    ) -> io::Result<Option<PreparedRoot>> {
        if before.top() == after.top() {
            return Ok(None);
        }
        let store = &self.trees.store;
        let quota = store.quota();
        let exempt = Quota::exempt();
        let growth = after.size_without(&exempt)? - before.size_without(&exempt)?;
        let free = quota.free_in_stored(before)?;
        if !growth.fits(free) {
            return Err(io::Error::other(format!("they {}", quota.explain(growth, free))));
        }
        PreparedRoot::of(after, inputs.files_at, ChunkWriter::new(store)).map(Some)
    }
}

/// A rule that keeps the agent from a file also keeps it from that file's name.
fn is_readable(path: &str, sandbox: &Sandbox) -> bool {
    AgentPath::parse(path).is_ok_and(|path| sandbox.check_read(&path).is_ok())
}

fn describe_conflicts(incoming: &IncomingEdits<'_>, sandbox: &Sandbox) -> Option<String> {
    let conflicts = incoming.conflicts.iter().filter(|(path, _)| is_readable(path, sandbox));
    let conflicts = conflicts.map(|(path, cause)| ChangeConflict { path: path.clone(), cause: cause.to_string() });
    let opening = format!(
        "The user's edits conflict with your changes to these files. Each now has the user's version. Your version, \
         unless you had deleted the file, is at the same path below {}. Redo what is still wanted, and keep the user's \
         edits:",
        incoming.conflicts_folder()
    );
    notes::about_conflicts(&opening, &Vec::from_iter(conflicts))
}

/// Says what the first copy of a folder lacks.
fn describe_left_out(at: &AgentPath, listing: &SourceListing) -> impl Iterator<Item = String> + use<> {
    let shown = |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|path| format!("{at}/{}", path.display())));
    let secret = "These secret files were not copied. To copy one, name it in an `allow` rule of `permissions`:";
    let warnings = [
        notes::about_paths(secret, &shown(&listing.secret_files)),
        notes::about_paths("These were not copied, because the server may not read them:", &shown(&listing.unreadable)),
        listing.git_note.as_ref().map(|reason| {
            tracing::warn!(reason, "the .git file of a staged folder is not followed");
            format!("{at} has no git repository; the server's log has the cause.")
        }),
    ];
    warnings.into_iter().flatten()
}
