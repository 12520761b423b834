//! Decides which model to try after a failure, and how long to wait first.
//!
//! The tries of one step are grouped into rounds. In round 0, each model gets a few quick retries before its fallback
//! takes over. If every model fails and at least one has an outage, further rounds follow until `retry_for` has passed.
//! Each further round begins after a longer delay, and tries each model that has an outage once.

use std::time::Duration;

use super::chain::ModelChain;
use super::outcome::{ModelFailure, ModelFailureCause};
use super::retry::RetryPolicy;
use crate::core::protocol::RetryProgress;
use crate::net::{MAX_RETRY_AFTER, backoff};

/// The number of retries in round 0, if the agent does not set `max_retries`.
const QUICK_RETRIES: u32 = 5;
const MAX_UNUSABLE_RETRIES: u32 = 3;
/// A URL that has never responded is probably wrong, so it is not retried after this long.
const NEVER_RESPONDED_TIMEOUT: Duration = Duration::from_secs(3);
const MIN_ROUND_DELAY: Duration = Duration::from_secs(10);
const MAX_ROUND_DELAY: Duration = Duration::from_secs(60);

impl ModelChain {
    /// Returns the try to make after `failure`, and how long to wait before making it. The error is the message to give
    /// up with.
    ///
    /// `elapsed` is the time since the step's first failure. `has_replied` says whether this execution has had a reply.
    pub fn next_try(
        &self,
        failure: &ModelFailure,
        current_try: RetryProgress,
        elapsed: Duration,
        has_replied: bool,
    ) -> Result<(RetryProgress, Duration), String> {
        let failed = FailedModelTry {
            chain: self,
            failure,
            current_try,
            index: self.model_index(current_try),
            elapsed,
            has_replied,
        };
        failed.retry_same_model().or_else(|| failed.move_to_next_model()).ok_or_else(|| failed.final_message())
    }
}

/// A try that has just failed, with all that decides what follows it.
struct FailedModelTry<'a> {
    chain: &'a ModelChain,
    failure: &'a ModelFailure,
    current_try: RetryProgress,
    /// The index in the chain of the model that failed.
    index: usize,
    elapsed: Duration,
    has_replied: bool,
}

impl FailedModelTry<'_> {
    /// Returns another try of the model that failed, if that model has retries and time left.
    fn retry_same_model(&self) -> Option<(RetryProgress, Duration)> {
        let current_try = self.current_try;
        let cause = self.failure.cause;
        let max_retries = self.policy().max_retries;
        let has_retries = current_try.failures < max_retries.unwrap_or(QUICK_RETRIES)
            && (current_try.round == 0 || cause == ModelFailureCause::Interrupted);
        let retry = RetryProgress {
            model: self.index as u32,
            failures: current_try.failures.saturating_add(1),
            outages: self.outages(),
            ..current_try
        };
        match cause {
            ModelFailureCause::Unusable => {
                let is_allowed = max_retries.is_none_or(|limit| current_try.failures < limit)
                    && current_try.unusable_replies < MAX_UNUSABLE_RETRIES;
                is_allowed.then(|| {
                    (RetryProgress { unusable_replies: current_try.unusable_replies + 1, ..retry }, Duration::ZERO)
                })
            }
            ModelFailureCause::Unreachable if !self.is_outage() && self.elapsed >= NEVER_RESPONDED_TIMEOUT => None,
            ModelFailureCause::Interrupted if has_retries && (self.has_time() || self.retry_for().is_zero()) => {
                // An interrupted reply does not end an outage that the model already had.
                Some((
                    RetryProgress { outages: retry.outages | current_try.outages, ..retry },
                    backoff(current_try.failures),
                ))
            }
            ModelFailureCause::Unavailable | ModelFailureCause::Unreachable if self.has_time() && has_retries => {
                match self.failure.retry_after {
                    Some(requested) if requested > MAX_RETRY_AFTER && self.has_other_model_to_try() => None,
                    Some(requested) => Some((retry, with_jitter(requested))),
                    None => Some((retry, backoff(current_try.failures).min(self.time_left()))),
                }
            }
            _ => None,
        }
    }

    /// Returns the try of the next model in this round, or else the first try of the next round.
    fn move_to_next_model(&self) -> Option<(RetryProgress, Duration)> {
        let current_try = self.current_try;
        let models = &self.chain.models;
        let outages = self.outages();
        let mut next = RetryProgress {
            outages,
            round: current_try.round,
            held: current_try.held,
            held_until_ms: current_try.held_until_ms,
            ..RetryProgress::default()
        };
        if let Some(requested) = self.failure.retry_after
            && self.stays_in_rounds()
        {
            next.held |= model_bit(self.index);
            next.held_until_ms = next.held_until_ms.max((self.elapsed + with_jitter(requested)).as_millis() as u64);
        }
        let hold_left = Duration::from_millis(next.held_until_ms).saturating_sub(self.elapsed);
        if hold_left.is_zero() {
            next.held = 0;
        }

        let is_ready = |index: &usize| outages & !next.held & model_bit(*index) != 0;
        if let Some(fallback) = (self.index + 1..models.len()).find(|index| current_try.round == 0 || is_ready(index)) {
            return Some((RetryProgress { model: fallback as u32, ..next }, Duration::ZERO));
        }
        let time_left = models[0].retry_policy.retry_for.saturating_sub(self.elapsed);
        if outages == 0 || time_left.is_zero() {
            return None;
        }
        let (first_model, delay) = match (0..models.len()).find(is_ready) {
            Some(ready) => (ready as u32, delay_between_rounds(self.elapsed).min(time_left)),
            None => (outages.trailing_zeros(), hold_left),
        };
        Some((RetryProgress { model: first_model, round: current_try.round.saturating_add(1), ..next }, delay))
    }

    /// Returns the failure's message, followed by the reason for giving up where that is not obvious.
    fn final_message(&self) -> String {
        let seconds = self.retry_for().as_secs_f64();
        let explanation = if self.is_outage() && !self.elapsed.is_zero() && self.elapsed >= self.retry_for() {
            format!(" (it was tried for {seconds} s, which is model.retry_for)")
        } else if let Some(delay) = self.excessive_delay() {
            format!(
                " (the server asks for a wait of {} s, which ends after the {seconds} s of model.retry_for)",
                delay.as_secs_f64()
            )
        } else if self.failure.cause == ModelFailureCause::Unreachable && !self.is_outage() {
            " (it has never answered; check the address, and that the server is running)".into()
        } else {
            String::new()
        };
        format!("{}{explanation}", self.failure.message)
    }

    fn policy(&self) -> &RetryPolicy {
        &self.chain.models[self.index].retry_policy
    }

    /// Returns the time allowed for retries. A fallback never gets longer than the first model.
    fn retry_for(&self) -> Duration {
        self.policy().retry_for.min(self.chain.models[0].retry_policy.retry_for)
    }

    fn time_left(&self) -> Duration {
        self.retry_for().saturating_sub(self.elapsed)
    }

    /// Returns the delay that the server asks for, if it is longer than the time that is left.
    fn excessive_delay(&self) -> Option<Duration> {
        self.failure.retry_after.filter(|delay| *delay > self.time_left())
    }

    fn has_time(&self) -> bool {
        !self.time_left().is_zero() && self.excessive_delay().is_none()
    }

    fn had_outage(&self) -> bool {
        self.current_try.outages & model_bit(self.index) != 0
    }

    /// Returns whether the failure looks like an outage, rather than a wrong URL or a bad request.
    fn is_outage(&self) -> bool {
        // After a restart, only the journal shows that the URL is right.
        let url_is_right =
            self.policy().server_has_responded() || self.had_outage() || (self.has_replied && self.index == 0);
        self.failure.cause == ModelFailureCause::Unavailable
            || (self.failure.cause == ModelFailureCause::Unreachable && url_is_right)
    }

    /// Returns whether the model that failed is worth a try in the next round.
    fn stays_in_rounds(&self) -> bool {
        // A provider that is recovering may break off a reply between two refusals.
        let is_recovering =
            self.failure.cause == ModelFailureCause::Interrupted && self.current_try.round == 0 && self.had_outage();
        (self.is_outage() || is_recovering) && self.has_time() && self.policy().max_retries.is_none()
    }

    fn outages_of_other_models(&self) -> u64 {
        self.current_try.outages & !model_bit(self.index)
    }

    /// Returns the value of [`RetryProgress::outages`] after this failure.
    fn outages(&self) -> u64 {
        let own_outage = if self.stays_in_rounds() { model_bit(self.index) } else { 0 };
        self.outages_of_other_models() | own_outage
    }

    fn has_other_model_to_try(&self) -> bool {
        self.index + 1 < self.chain.models.len() || self.outages_of_other_models() != 0
    }
}

/// Returns the bit that stands for a model in [`RetryProgress::outages`] and [`RetryProgress::held`]. Only the first 64 models of a chain
/// have a bit, so later models take no part in further rounds.
fn model_bit(index: usize) -> u64 {
    u32::try_from(index).ok().and_then(|index| 1u64.checked_shl(index)).unwrap_or(0)
}

/// Lengthens a requested delay by a random amount, because a rate limit tells every thread to return at the same time.
fn with_jitter(requested: Duration) -> Duration {
    requested.saturating_add(requested.min(MAX_RETRY_AFTER).mul_f64(fastrand::f64() / 4.0))
}

/// Returns a delay that grows with the outage. A short outage then delays the work little, and a long outage costs few
/// requests.
fn delay_between_rounds(elapsed: Duration) -> Duration {
    (elapsed / 4).clamp(MIN_ROUND_DELAY, MAX_ROUND_DELAY).mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::{ModelConfig, ProviderKind};

    /// Each test uses its own URLs, because the process remembers which servers have responded.
    fn config(address: &str) -> ModelConfig {
        let base_url = Some(format!("http://{address}.test/v1"));
        ModelConfig { base_url, ..ModelConfig::new(ProviderKind::OpenAi, "m") }
    }

    fn with_fallback(first: ModelConfig, fallback: ModelConfig) -> ModelConfig {
        ModelConfig { fallback: Some(fallback.into()), ..first }
    }

    fn failure(cause: ModelFailureCause, retry_after: Option<u64>) -> ModelFailure {
        ModelFailure { message: "no".into(), retryable: true, cause, retry_after: retry_after.map(Duration::from_secs) }
    }

    /// Fails every try until the chain gives up. Returns the model's index and the time in seconds for each try, and
    /// the final message. `fail` receives the index of the model.
    fn simulate_failures(
        config: &ModelConfig,
        has_replied: bool,
        fail: impl Fn(u32) -> ModelFailure,
    ) -> (Vec<(u32, f64)>, String) {
        fastrand::seed(1);
        let model = ModelChain::with_env(config, None, &|_| None).unwrap();
        let mut current_try = RetryProgress::default();
        let mut elapsed = Duration::ZERO;
        let mut tries = Vec::new();
        loop {
            tries.push((current_try.model, elapsed.as_secs_f64()));
            match model.next_try(&fail(current_try.model), current_try, elapsed, has_replied) {
                Ok((next, wait)) => {
                    current_try = next;
                    elapsed += wait;
                }
                Err(message) => return (tries, message),
            }
        }
    }

    fn models(tries: &[(u32, f64)]) -> Vec<u32> {
        tries.iter().map(|(model, _)| *model).collect()
    }

    #[test]
    fn an_outage_is_tried_until_retry_for_with_waits_that_grow_to_a_minute() {
        let (tries, message) =
            simulate_failures(&config("outage"), false, |_| failure(ModelFailureCause::Unavailable, None));
        assert_eq!(tries.last(), Some(&(0, 1800.0)));
        assert!(tries.windows(2).all(|pair| pair[1].1 - pair[0].1 <= 60.0) && tries.len() < 70, "{tries:?}");
        assert_eq!(message, "no (it was tried for 1800 s, which is model.retry_for)");
    }

    #[test]
    fn the_long_wait_begins_once_every_model_has_failed_and_leaves_out_those_that_cannot_recover() {
        let chain = with_fallback(config("first"), config("second"));
        let (tries, _) = simulate_failures(&chain, false, |_| failure(ModelFailureCause::Unavailable, None));
        assert_eq!(models(&tries)[..16], [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 0, 1, 0, 1]);
        assert!(tries[6].1 <= 15.5);

        let cause = |model| if model == 0 { ModelFailureCause::Unavailable } else { ModelFailureCause::Permanent };
        let (tries, _) = simulate_failures(&chain, false, |model| failure(cause(model), None));
        assert_eq!(models(&tries)[5..10], [0, 1, 0, 0, 0]);
        assert_eq!(tries.last(), Some(&(0, 1800.0)));
    }

    #[test]
    fn max_retries_bounds_the_tries_and_other_failures_are_not_waited_out() {
        let bounded = ModelConfig { max_retries: Some(2), ..config("bounded") };
        assert_eq!(simulate_failures(&bounded, false, |_| failure(ModelFailureCause::Unavailable, None)).0.len(), 3);
        for (cause, count) in
            [(ModelFailureCause::Interrupted, 6), (ModelFailureCause::Unusable, 4), (ModelFailureCause::Permanent, 1)]
        {
            assert_eq!(simulate_failures(&config("others"), false, |_| failure(cause, None)).0.len(), count);
        }
    }

    #[test]
    fn a_reply_that_breaks_off_as_the_provider_recovers_does_not_end_the_wait() {
        let count = std::cell::Cell::new(0);
        let fail = |_| {
            let number = count.replace(count.get() + 1);
            failure(
                if [5, 8].contains(&number) { ModelFailureCause::Interrupted } else { ModelFailureCause::Unavailable },
                None,
            )
        };
        assert_eq!(simulate_failures(&config("recovering"), false, fail).0.last(), Some(&(0, 1800.0)));
    }

    #[test]
    fn an_address_is_waited_for_only_if_it_has_ever_answered() {
        let unreachable = |_| failure(ModelFailureCause::Unreachable, None);
        let (tries, message) = simulate_failures(&config("silent"), false, unreachable);
        assert!(tries.last().unwrap().1 < 8.0 && message.contains("never answered"), "{tries:?}");
        assert_eq!(simulate_failures(&config("silent"), true, unreachable).0.last(), Some(&(0, 1800.0)));

        RetryPolicy::new(&config("silent")).record_response();
        assert_eq!(simulate_failures(&config("silent"), false, unreachable).0.last(), Some(&(0, 1800.0)));
    }

    #[test]
    fn a_long_requested_delay_is_honoured_unless_a_fallback_can_take_over_or_it_exceeds_retry_for() {
        let asking_for_delay = |seconds| move |_| failure(ModelFailureCause::Unavailable, Some(seconds));
        let (tries, _) = simulate_failures(&config("demand"), false, asking_for_delay(600));
        assert!((600.0..=630.0).contains(&tries[1].1), "{tries:?}");

        let chain = with_fallback(config("demand"), config("spare"));
        assert_eq!(simulate_failures(&chain, false, asking_for_delay(600)).0[1], (1, 0.0));

        let fail = |model| {
            if model == 0 {
                failure(ModelFailureCause::Unavailable, Some(600))
            } else {
                failure(ModelFailureCause::Unavailable, None)
            }
        };
        let again = simulate_failures(&chain, false, fail).0.into_iter().filter(|(model, _)| *model == 0).nth(1);
        assert!(again.is_some_and(|(_, seconds)| seconds >= 600.0), "{again:?}");

        let (tries, message) = simulate_failures(&config("demand"), false, asking_for_delay(3600));
        assert_eq!(tries.len(), 1);
        assert_eq!(
            message,
            "no (the server asks for a wait of 3600 s, which ends after the 1800 s of model.retry_for)"
        );
    }

    #[test]
    fn threads_that_are_given_the_same_wait_return_at_different_times() {
        fastrand::seed(1);
        let waits: Vec<_> = (0..1000).map(|_| with_jitter(Duration::from_secs(40)).as_secs()).collect();
        let busiest = (40..50).map(|second| waits.iter().filter(|wait| **wait == second).count()).max();
        assert!(waits.iter().all(|wait| (40..50).contains(wait)) && busiest < Some(150));
    }
}
