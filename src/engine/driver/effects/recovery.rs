//! Decides what follows a failed request to the model: a summary, a repair of the history, a retry, or failure.

use std::time::Duration;

use super::compaction::ContextWindowGauge;
use crate::core::journal::{HistoryRepair, JournalFact, ModelRetry};
use crate::core::machine::{AgentFrame, ModelHistory};
use crate::core::protocol::{ConversationTurn, ModelCall, RetryProgress, Timestamp};
use crate::model::{ModelChain, ModelFailure, ModelFailureCause, RefusedRequestPart};

/// No model has a window so small that a shorter request could be refused for its size.
const MIN_OVERFLOW_TOKENS: u64 = 2000;

/// The repairs that lose least come first.
const ATTACHMENT_REPAIRS: [HistoryRepair; 4] =
    [HistoryRepair::NewPdfs, HistoryRepair::NewImages, HistoryRepair::AllPdfs, HistoryRepair::AllImages];
const DRASTIC_REPAIRS: [HistoryRepair; 6] = [
    HistoryRepair::StrictShape,
    HistoryRepair::PlainRecord,
    HistoryRepair::UnansweredInput,
    HistoryRepair::NewResults,
    HistoryRepair::LastStep,
    HistoryRepair::AllButTask,
];

/// A request to the model that has failed, with all that is needed to choose the next attempt.
pub(super) struct FailedModelRequest<'a> {
    pub model: &'a ModelChain,
    pub frame: &'a AgentFrame,
    pub gauge: &'a ContextWindowGauge<'a>,
    pub retry: &'a ModelRetry,
    /// Whether the request asked for a summary, rather than for the agent's next step.
    pub is_summary: bool,
}

impl FailedModelRequest<'_> {
    /// Returns the fact that records the failure, and that says how to retry if a retry may help.
    pub fn failure_fact(&self, failure: ModelFailure, call: ModelCall) -> JournalFact {
        let immediate_retry = ModelRetry { delay_ms: 0, ..self.retry.clone() };
        let duration = Duration::from_millis(call.duration_ms);
        let failed = |message, retry: Option<ModelRetry>, window| JournalFact::ModelFailed {
            refused: retry.is_none() && matches!(failure.cause, ModelFailureCause::Refused(_)),
            call: Some(call),
            message,
            retryable: failure.retryable,
            retry,
            window,
        };
        let blamed = self.first_untried(self.blamed_repairs(failure.cause));
        if blamed.is_none()
            && let Some(window) = self.window_after_overflow(failure.cause)
        {
            let assumed_overflow = immediate_retry.assumed_overflow || failure.cause != ModelFailureCause::Overflow;
            return failed(
                failure.message,
                Some(ModelRetry { assumed_overflow, repairs: Vec::new(), ..immediate_retry }),
                Some(window),
            );
        }
        if let Some(repair) = blamed.or_else(|| self.first_untried(self.other_repairs(failure.cause))) {
            let repairs = [&immediate_retry.repairs[..], &[repair]].concat();
            return failed(failure.message, Some(ModelRetry { repairs, ..immediate_retry }), None);
        }

        // The time spent on a connection that timed out counts as time already waited.
        let waited = if failure.cause == ModelFailureCause::Unreachable { duration } else { Duration::ZERO };
        let elapsed = self.frame.failing_for(Timestamp::now()).max(waited);
        match self.model.next_try(&failure, self.retry.at, elapsed, self.frame.steps > 0) {
            Ok((at, delay)) => {
                // A fallback model may accept what this model refused, so it starts without repairs.
                let repairs =
                    if at.model == self.retry.at.model { immediate_retry.repairs.clone() } else { Vec::new() };
                let delay_ms = u64::try_from(delay.as_millis()).unwrap_or(u64::MAX);
                failed(failure.message, Some(ModelRetry { at, delay_ms, repairs, ..immediate_retry }), None)
            }
            Err(message) if self.can_do_without_summary(failure.cause) => failed(
                message,
                Some(ModelRetry { at: RetryProgress::default(), summary_failed: true, ..immediate_retry }),
                None,
            ),
            Err(message) => failed(message, None, None),
        }
    }

    fn can_do_without_summary(&self, cause: ModelFailureCause) -> bool {
        let is_about_summary = matches!(cause, ModelFailureCause::Unusable | ModelFailureCause::Refused(_));
        self.is_summary && is_about_summary && self.gauge.still_fits()
    }

    /// Returns the context window that a summary must fit, if the request was too long or may have been.
    fn window_after_overflow(&self, cause: ModelFailureCause) -> Option<u64> {
        let may_be_overflow = match cause {
            ModelFailureCause::Overflow => true,
            ModelFailureCause::Refused(RefusedRequestPart::Content) => false,
            // Each server words an overflow differently, so the request's size counts as evidence too. Each step may
            // assume an overflow only once.
            ModelFailureCause::Refused(blame) if self.is_summary => {
                self.retry.assumed_overflow || blame == RefusedRequestPart::Size
            }
            ModelFailureCause::Refused(blame) => !self.retry.assumed_overflow && self.size_is_suspect(blame),
            _ => false,
        };
        may_be_overflow.then(|| self.gauge.reduced_window(self.is_summary)).flatten()
    }

    fn size_is_suspect(&self, blame: RefusedRequestPart) -> bool {
        // A request that has only grown since an earlier request was accepted is suspect, unless it is known to fit. A
        // server may give the model a smaller window than the declared window, so the known fit stops counting once an
        // execution has failed.
        let has_grown = self.frame.history.turns.iter().any(|turn| matches!(**turn, ConversationTurn::Assistant(_)));
        let is_plausible = self.frame.was_refused || (has_grown && !self.gauge.is_well_within_window());
        self.gauge.shrinkable_tokens() >= MIN_OVERFLOW_TOKENS && (blame == RefusedRequestPart::Size || is_plausible)
    }

    /// Returns the repairs that the provider's error message points to.
    fn blamed_repairs(&self, cause: ModelFailureCause) -> &'static [HistoryRepair] {
        match cause {
            ModelFailureCause::Refused(RefusedRequestPart::Reasoning | RefusedRequestPart::Unknown) => {
                &[HistoryRepair::Reasoning]
            }
            ModelFailureCause::Refused(RefusedRequestPart::Pdf) => &[HistoryRepair::NewPdfs, HistoryRepair::AllPdfs],
            ModelFailureCause::Refused(RefusedRequestPart::Image) => {
                &[HistoryRepair::NewImages, HistoryRepair::AllImages]
            }
            ModelFailureCause::Refused(RefusedRequestPart::Shape) => {
                &[HistoryRepair::StrictShape, HistoryRepair::PlainRecord]
            }
            ModelFailureCause::Refused(RefusedRequestPart::Content) => {
                &[HistoryRepair::UnansweredInput, HistoryRepair::NewResults]
            }
            _ => &[],
        }
    }

    /// Returns the repairs that may help whatever the provider's message says. The drastic repairs are tried only after
    /// an execution has failed.
    fn other_repairs(&self, cause: ModelFailureCause) -> Vec<HistoryRepair> {
        match cause {
            ModelFailureCause::Overflow => ATTACHMENT_REPAIRS.into(),
            ModelFailureCause::Refused(_) if self.frame.was_refused => {
                [&[HistoryRepair::Reasoning], &ATTACHMENT_REPAIRS[..], &DRASTIC_REPAIRS].concat()
            }
            ModelFailureCause::Refused(_) => [&[HistoryRepair::Reasoning], &ATTACHMENT_REPAIRS[..]].concat(),
            _ => Vec::new(),
        }
    }

    /// Returns the first untried candidate that would change the request. A request for a summary is plain text, so no
    /// repair applies to it.
    fn first_untried(&self, candidates: impl AsRef<[HistoryRepair]>) -> Option<HistoryRepair> {
        let candidates = candidates.as_ref();
        if self.is_summary || candidates.is_empty() {
            return None;
        }
        let applied: Vec<_> =
            self.retry.repairs.iter().copied().filter(|repair| *repair != HistoryRepair::PlainRecord).collect();
        let mut history = repaired_history(&self.frame.history, &applied);
        let mut untried = candidates.iter().copied().filter(|repair| !self.retry.repairs.contains(repair));
        untried.find(|repair| history.repair(*repair))
    }
}

pub(super) fn repaired_history(history: &ModelHistory, repairs: &[HistoryRepair]) -> ModelHistory {
    let mut history = history.clone();
    for repair in repairs {
        history.repair(*repair);
    }
    history
}

/// Returns a warning that tells the user what the model no longer sees, after the model replied to a repaired history.
pub(super) fn repair_warning(repairs: &[HistoryRepair]) -> Option<String> {
    let describe = |repair: &HistoryRepair| match repair {
        HistoryRepair::Reasoning => "its earlier reasoning was left out",
        HistoryRepair::StrictShape => "the messages were rearranged for a strict chat template",
        HistoryRepair::NewPdfs => "a note took the place of each new PDF",
        HistoryRepair::NewImages => "a note took the place of each new image",
        HistoryRepair::AllPdfs => "a note took the place of each earlier PDF",
        HistoryRepair::AllImages => "a note took the place of each earlier image",
        HistoryRepair::NewResults => "a note took the place of the latest tool results",
        HistoryRepair::UnansweredInput => "a note took the place of the earlier messages that got no reply",
        HistoryRepair::PlainRecord => "the earlier messages were sent as one plain record",
        HistoryRepair::LastStep => "a note took the place of the model's last reply and its results",
        HistoryRepair::AllButTask => "a note took the place of all earlier messages",
    };
    let changes: Vec<_> = repairs.iter().map(describe).collect();
    (!changes.is_empty()).then(|| {
        format!(
            "The provider refused the conversation until {}. The thread's messages are unchanged.",
            changes.join(", and ")
        )
    })
}
