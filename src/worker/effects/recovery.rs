//! What follows a failed request to the model: a summary, a repair of the history, another try, or the end.

use std::time::Duration;

use super::compaction::Gauge;
use crate::core::journal::{Fact, Repair, Retry};
use crate::core::machine::{Frame, History};
use crate::core::protocol::{ModelCall, Timestamp, Try, Turn};
use crate::model::{Blame, Cause, Failure, Model};

/// No model has a window so small that a shorter request could be refused for its size.
const MIN_OVERFLOW_TOKENS: u64 = 2000;

/// The repairs that lose least come first.
const ATTACHMENTS: [Repair; 4] = [Repair::NewPdfs, Repair::NewImages, Repair::AllPdfs, Repair::AllImages];
const DRASTIC: [Repair; 6] = [
    Repair::StrictShape,
    Repair::PlainRecord,
    Repair::UnansweredInput,
    Repair::NewResults,
    Repair::LastStep,
    Repair::AllButTask,
];

/// A request that has failed.
pub(super) struct Recovery<'a> {
    pub model: &'a Model,
    pub frame: &'a Frame,
    pub gauge: &'a Gauge<'a>,
    pub retry: &'a Retry,
    /// Whether it asked for a summary, rather than for the agent's next step.
    pub is_summary: bool,
}

impl Recovery<'_> {
    pub fn after(&self, failure: Failure, call: ModelCall) -> Fact {
        let at_once = Retry { delay_ms: 0, ..self.retry.clone() };
        let duration = Duration::from_millis(call.duration_ms);
        let failed = |message, retry: Option<Retry>, window| Fact::ModelFailed {
            refused: retry.is_none() && matches!(failure.cause, Cause::Refused(_)),
            call: Some(call),
            message,
            retryable: failure.retryable,
            retry,
            window,
        };
        let blamed = self.first_untried(self.blamed_repairs(failure.cause));
        if blamed.is_none()
            && let Some(window) = self.window_after(failure.cause)
        {
            let assumed_overflow = at_once.assumed_overflow || failure.cause != Cause::Overflow;
            return failed(
                failure.message,
                Some(Retry { assumed_overflow, repairs: Vec::new(), ..at_once }),
                Some(window),
            );
        }
        if let Some(repair) = blamed.or_else(|| self.first_untried(self.other_repairs(failure.cause))) {
            let repairs = [&at_once.repairs[..], &[repair]].concat();
            return failed(failure.message, Some(Retry { repairs, ..at_once }), None);
        }

        // A connection that times out has already been waited for.
        let waited = if failure.cause == Cause::Unreachable { duration } else { Duration::ZERO };
        let elapsed = self.frame.failing_for(Timestamp::now()).max(waited);
        match self.model.next_try(&failure, self.retry.at, elapsed, self.frame.steps > 0) {
            Ok((at, delay)) => {
                // Another model may take what this one refused.
                let repairs = if at.model == self.retry.at.model { at_once.repairs.clone() } else { Vec::new() };
                let delay_ms = u64::try_from(delay.as_millis()).unwrap_or(u64::MAX);
                failed(failure.message, Some(Retry { at, delay_ms, repairs, ..at_once }), None)
            }
            Err(message) if self.can_do_without_summary(failure.cause) => {
                failed(message, Some(Retry { at: Try::default(), summary_failed: true, ..at_once }), None)
            }
            Err(message) => failed(message, None, None),
        }
    }

    fn can_do_without_summary(&self, cause: Cause) -> bool {
        let is_about_summary = matches!(cause, Cause::Unusable | Cause::Refused(_));
        self.is_summary && is_about_summary && self.gauge.still_fits()
    }

    /// The window to summarise for, where the request was too long or may have been.
    fn window_after(&self, cause: Cause) -> Option<u64> {
        let may_be_overflow = match cause {
            Cause::Overflow => true,
            Cause::Refused(Blame::Content) => false,
            // Each server has its own words for an overflow, so the size counts too. A step gets one such guess.
            Cause::Refused(blame) if self.is_summary => self.retry.assumed_overflow || blame == Blame::Size,
            Cause::Refused(blame) => !self.retry.assumed_overflow && self.size_is_suspect(blame),
            _ => false,
        };
        may_be_overflow.then(|| self.gauge.after_overflow(self.is_summary)).flatten()
    }

    fn size_is_suspect(&self, blame: Blame) -> bool {
        // A request that has only grown since one was accepted is suspect, unless it is known to fit. A server may give
        // the model a smaller window than its own, so that stops counting once an execution has failed.
        let has_grown = self.frame.history.turns.iter().any(|turn| matches!(**turn, Turn::Assistant(_)));
        let is_plausible = self.frame.was_refused || (has_grown && !self.gauge.is_well_within_window());
        self.gauge.shrinkable_tokens() >= MIN_OVERFLOW_TOKENS && (blame == Blame::Size || is_plausible)
    }

    /// The repairs that the provider's words point at.
    fn blamed_repairs(&self, cause: Cause) -> &'static [Repair] {
        match cause {
            Cause::Refused(Blame::Reasoning | Blame::Unknown) => &[Repair::Reasoning],
            Cause::Refused(Blame::Pdf) => &[Repair::NewPdfs, Repair::AllPdfs],
            Cause::Refused(Blame::Image) => &[Repair::NewImages, Repair::AllImages],
            Cause::Refused(Blame::Shape) => &[Repair::StrictShape, Repair::PlainRecord],
            Cause::Refused(Blame::Content) => &[Repair::UnansweredInput, Repair::NewResults],
            _ => &[],
        }
    }

    /// The repairs that may help whatever the provider's words are. The drastic ones wait until an execution has failed.
    fn other_repairs(&self, cause: Cause) -> Vec<Repair> {
        match cause {
            Cause::Overflow => ATTACHMENTS.into(),
            Cause::Refused(_) if self.frame.was_refused => [&[Repair::Reasoning], &ATTACHMENTS[..], &DRASTIC].concat(),
            Cause::Refused(_) => [&[Repair::Reasoning], &ATTACHMENTS[..]].concat(),
            _ => Vec::new(),
        }
    }

    /// The first of the `candidates` that would change the request. That for a summary is plain text, and has none.
    fn first_untried(&self, candidates: impl AsRef<[Repair]>) -> Option<Repair> {
        let candidates = candidates.as_ref();
        if self.is_summary || candidates.is_empty() {
            return None;
        }
        let kept: Vec<_> = self.retry.repairs.iter().copied().filter(|it| *it != Repair::PlainRecord).collect();
        let mut history = repaired(&self.frame.history, &kept);
        let mut untried = candidates.iter().copied().filter(|repair| !self.retry.repairs.contains(repair));
        untried.find(|repair| history.repair(*repair))
    }
}

pub(super) fn repaired(history: &History, repairs: &[Repair]) -> History {
    let mut history = history.clone();
    for repair in repairs {
        history.repair(*repair);
    }
    history
}

/// Tells the user what the model no longer sees, once it has replied to a repaired history.
pub(super) fn warning(repairs: &[Repair]) -> Option<String> {
    let describe = |repair: &Repair| match repair {
        Repair::Reasoning => "its earlier reasoning was left out",
        Repair::StrictShape => "the messages were rearranged for a strict chat template",
        Repair::NewPdfs => "a note took the place of each new PDF",
        Repair::NewImages => "a note took the place of each new image",
        Repair::AllPdfs => "a note took the place of each earlier PDF",
        Repair::AllImages => "a note took the place of each earlier image",
        Repair::NewResults => "a note took the place of the latest tool results",
        Repair::UnansweredInput => "a note took the place of the earlier messages that got no reply",
        Repair::PlainRecord => "the earlier messages were sent as one plain record",
        Repair::LastStep => "a note took the place of the model's last reply and its results",
        Repair::AllButTask => "a note took the place of all earlier messages",
    };
    let changes: Vec<_> = repairs.iter().map(describe).collect();
    (!changes.is_empty()).then(|| {
        format!(
            "The provider refused the conversation until {}. The thread's messages are unchanged.",
            changes.join(", and ")
        )
    })
}
