//! Checks an `edit` decision on a `changes` interrupt, which chooses some of the offered files.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::CommandContext;
use crate::core::protocol::{Decision, DecisionKind, Owner, RequestError};
use crate::db::ExecutionRow;
use crate::engine::owner_files::staging::{SelectedChanges, staged_mounts};
use crate::engine::owner_files::unavailable;
use crate::files::{FileStore, StagedTrees};
use crate::task::run_blocking;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ChosenPaths {
    paths: Vec<String>,
}

/// An offer never changes, so this needs no lock. It passes over a decision that the decider may not make, whose refusal
/// must say nothing about the files.
pub(super) async fn check_chosen_changes(
    context: &CommandContext,
    row: &ExecutionRow,
    decider: &Owner,
    decisions: &BTreeMap<String, Decision>,
) -> Result<(), RequestError> {
    for interrupt in &row.pending {
        let Some((offer, Decision::Edit { args })) = interrupt.offer.clone().zip(decisions.get(&interrupt.id)) else {
            continue;
        };
        if !interrupt.is_for(decider, &row.owner) || !interrupt.allowed.contains(&DecisionKind::Edit) {
            continue;
        }
        let invalid = |why: String| RequestError::invalid_decisions(format!("interrupt {}: {why}", interrupt.id));
        let ChosenPaths { paths } = serde_json::from_value(serde_json::json!(args))
            .map_err(|error| invalid(format!("`args` must be {{\"paths\": [...]}}: {:.200}", error.to_string())))?;
        if paths.is_empty() || paths.iter().any(String::is_empty) {
            return Err(invalid("`paths` must name a file or a folder in each item; to take no file, reject".into()));
        }
        let mounts = staged_mounts(&row.paused_in.clone().unwrap_or_default());
        let trees = StagedTrees::new(FileStore::new(&context.contents, row.thread, None), row.head);
        let select = move || SelectedChanges::of(&trees.open(offer.base), &trees.open(offer.offered), &mounts, &paths);
        run_blocking(select).await.map_err(unavailable)?.map_err(invalid)?;
    }
    Ok(())
}
