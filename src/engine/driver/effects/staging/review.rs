//! Takes the step that the machine asks for in the review of a turn's changes, and turns its outcome into entries.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use super::inputs::{StagedThread, StagingInputs};
use super::notes;
use super::offer::FoundOffer;
use super::take_in::TakenEdits;
use super::write::ids_of;
use crate::agent::AgentDefinition;
use crate::core::journal::{ChangeOffer, JournalFact, PendingInterrupt, StagingFact};
use crate::core::machine::ReviewStep;
use crate::core::protocol::{
    ChangeConflict, DecisionKind, ExecutionError, ExecutionErrorCode, FrameId, JournalPosition, Tenant, Timestamp,
    ToolArgs, WRITE_CHANGES, new_id,
};
use crate::engine::driver::effect_output::EffectOutput;
use crate::engine::driver::effects::runner::EffectRunner;
use crate::engine::driver::workspace::workspace_error;
use crate::files::HostFolder;

const DECISIONS: [DecisionKind; 3] = [DecisionKind::Approve, DecisionKind::Edit, DecisionKind::Reject];
const CONFLICTED: &str = "None of your changes were written to the user's folder, because of conflicts at these paths:";
const AFTER_CONFLICT: &str = "Your other changes are still in your copy, and are offered when you answer.";

impl EffectRunner {
    pub(in crate::engine::driver::effects) async fn review_changes(
        &self,
        inputs: StagingInputs,
    ) -> Result<EffectOutput, ExecutionError> {
        let head = inputs.head;
        match inputs.execution.review.step.clone() {
            ReviewStep::Offering => self.offer_changes(inputs).await,
            ReviewStep::Approved { offer, paths } => {
                let digest = offer.digest.clone();
                Ok(self
                    .step_towards_write(head, digest, move |thread| thread.plan_write(&offer, paths.as_deref()))
                    .await)
            }
            ReviewStep::Writing(write) => {
                let folders = &self.main_agent.file_view.staged_folders;
                let ids = folders.iter().map(|folder| ids_of(&write, folder));
                let ids = Vec::from_iter(ids.flat_map(|ids| [ids.forward, ids.back]));
                let output = self.step_towards_write(head, write.digest.clone(), move |it| it.write(&write)).await;
                self.ended_writes.lock().extend(ids);
                Ok(output)
            }
            ReviewStep::Conflicted(conflicts) => self.return_conflicts(inputs, &conflicts).await,
            ReviewStep::Rejected { .. } | ReviewStep::Settled => {
                Err(ExecutionError::permanent(ExecutionErrorCode::InternalError, "no changes are left to review"))
            }
        }
    }

    /// Drops this node's records of the writes that have ended. Their outcomes must have been committed.
    pub(in crate::engine::driver) fn forget_ended_writes(&self) {
        for id in std::mem::take(&mut *self.ended_writes.lock()) {
            for folder in &self.main_agent.file_view.staged_folders {
                HostFolder::new(self.driver_context.layout.clone(), folder.mount.host.clone()).forget(&id);
            }
        }
    }

    async fn offer_changes(&self, inputs: StagingInputs) -> Result<EffectOutput, ExecutionError> {
        let head = inputs.head;
        let tenant = inputs.execution.request.tenant.clone();
        let allowed = allowed_decisions(&self.main_agent.definition);
        let asks = !allowed.is_empty();
        let found = self.with_staged_folders(head, &self.cancel, move |thread| thread.find_offer(&inputs, asks)).await;
        match found.map_err(|error| workspace_error("compare", &error))? {
            FoundOffer::Nothing { warning } => {
                let warning = warning.map(|message| JournalFact::Warned { message });
                let facts = warning.into_iter().chain([JournalFact::Staging(StagingFact::NothingOffered {})]);
                Ok(self.output_of(FrameId::MAIN, facts))
            }
            FoundOffer::Changes { offer, preview } if asks => {
                let interrupt = self.describe_offer(*offer, head, tenant);
                let pending = vec![PendingInterrupt { preview: Some(preview), allowed, ..interrupt }];
                Ok(self.output_of(FrameId::MAIN, [JournalFact::Paused { pending, topology: self.topology.clone() }]))
            }
            FoundOffer::Changes { offer, .. } => {
                let warning = notes::about_paths(notes::PROTECTED, &offer.summary.protected_paths);
                let mut output = self.output_of(FrameId::MAIN, warning.map(|message| JournalFact::Warned { message }));
                let digest = offer.digest.clone();
                output.merge(self.step_towards_write(head, digest, move |it| it.plan_write(&offer, None)).await);
                Ok(output)
            }
        }
    }

    fn describe_offer(&self, offer: ChangeOffer, head: JournalPosition, tenant: Tenant) -> PendingInterrupt {
        let definition = &self.main_agent.definition;
        let reviewers = definition.reviewers.get(WRITE_CHANGES).map(|rule| rule.groups.clone()).unwrap_or_default();
        let timeout = definition.approval_timeouts.for_tool(WRITE_CHANGES);
        PendingInterrupt {
            id: uuid::Uuid::new_v4().simple().to_string(),
            call_id: format!("holdfast_{WRITE_CHANGES}_{}", head.0),
            name: WRITE_CHANGES.into(),
            args: ToolArgs::from_iter([("paths".into(), offer.paths.clone().into())]),
            expires_at: timeout.map(|timeout| Timestamp::from(SystemTime::now() + timeout).0),
            tenant: if reviewers.is_empty() { Tenant::new() } else { tenant },
            reviewers,
            offer: Some(Arc::new(offer)),
            ..PendingInterrupt::default()
        }
    }

    /// Plans or makes a write, which a cancel does not stop. The agent can do nothing about an error, such as a folder
    /// that has gone, so the execution then fails.
    async fn step_towards_write(
        &self,
        head: JournalPosition,
        digest: String,
        step: impl FnOnce(&StagedThread) -> io::Result<StagingFact> + Send + 'static,
    ) -> EffectOutput {
        let facts = match self.with_staged_folders(head, &self.stop, step).await {
            Ok(fact) => vec![JournalFact::Staging(fact)],
            Err(error) => {
                let message = format!(
                    "cannot write the changes: {error}. They are kept in the thread, and are offered with its next turn"
                );
                let fact = StagingFact::NotWritten { digest, message: message.clone(), conflicts: Vec::new() };
                let error = ExecutionError { code: ExecutionErrorCode::WorkspaceError, message, retryable: true };
                vec![JournalFact::Staging(fact), JournalFact::Aborted { error }]
            }
        };
        self.output_of(FrameId::MAIN, facts)
    }

    /// Takes in the person's edits, and sends the agent back to work.
    async fn return_conflicts(
        &self,
        inputs: StagingInputs,
        conflicts: &[ChangeConflict],
    ) -> Result<EffectOutput, ExecutionError> {
        let TakenEdits { base, root, note, warnings, .. } = self.take_in(inputs).await?;
        let text = notes::joined([notes::about_conflicts(CONFLICTED, conflicts), note, Some(AFTER_CONFLICT.into())]);
        let mut facts = vec![JournalFact::Staging(StagingFact::TakenIn { base, note: None })];
        facts.extend(warnings.into_iter().map(|message| JournalFact::Warned { message }));
        facts.push(JournalFact::ChangesReturned { message_id: new_id(), text: text.unwrap_or_default() });
        Ok(EffectOutput { seed_root: root, ..self.output_of(FrameId::MAIN, facts) })
    }
}

/// Returns what a person may decide about the changes, or nothing if they are written unasked.
fn allowed_decisions(definition: &AgentDefinition) -> Vec<DecisionKind> {
    let rule = definition.approvals.get(WRITE_CHANGES).map(Vec::as_slice);
    let listed = match definition.reviewers.get(WRITE_CHANGES) {
        Some(reviewers) => reviewers.allowed_among(rule),
        None if definition.auto_approve || rule.is_some_and(<[_]>::is_empty) => return Vec::new(),
        None => rule.unwrap_or(&DECISIONS).to_vec(),
    };
    let allowed = Vec::from_iter(DECISIONS.into_iter().filter(|kind| listed.contains(kind)));
    if allowed.is_empty() { vec![DecisionKind::Reject] } else { allowed }
}
