//! Which model is asked after a failure, and when.
//!
//! A step goes through rounds. In round 0 each model gets a few quick retries, and then its fallback takes over. If
//! they all fail and one has an outage, further rounds follow until `retry_for` has passed. Those begin after a longer
//! wait, and give one try to each model that has an outage.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::{MAX_RETRY_AFTER, backoff};
use crate::agent::ModelConfig;
use crate::core::protocol::Try;
use crate::model::{Cause, Failure, Model};

/// Retries in round 0, where the agent sets no `max_retries`.
const QUICK_RETRIES: u32 = 5;
const MAX_UNUSABLE_RETRIES: u32 = 3;
/// An address that has never answered is probably wrong, so it is not tried again after this long.
const NEVER_ANSWERED_TIMEOUT: Duration = Duration::from_secs(3);
const MIN_ROUND_WAIT: Duration = Duration::from_secs(10);
const MAX_ROUND_WAIT: Duration = Duration::from_secs(60);

/// Whether each server has ever answered this process, by its provider and its URL. Agents share what they learn.
static ANSWERED: LazyLock<Mutex<HashMap<String, Arc<AtomicBool>>>> = LazyLock::new(Mutex::default);

/// How long and how often one model is tried.
pub struct Policy {
    max_retries: Option<u32>,
    retry_for: Duration,
    has_answered: Arc<AtomicBool>,
}

impl Policy {
    pub fn of(config: &ModelConfig) -> Self {
        let server = format!("{} {}", config.provider.as_str(), config.base_url.as_deref().unwrap_or_default());
        let has_answered = ANSWERED.lock().entry(server).or_default().clone();
        Self { max_retries: config.max_retries, retry_for: config.retry_for, has_answered }
    }

    pub fn note_answer(&self) {
        self.has_answered.store(true, Ordering::Relaxed);
    }
}

impl Model {
    /// What to try after `failure`, and how long to wait first. `elapsed` runs from the step's first failure, and
    /// `has_replied` says whether this execution has had a reply. The error is the message to give up with.
    pub fn next_try(
        &self,
        failure: &Failure,
        at: Try,
        elapsed: Duration,
        has_replied: bool,
    ) -> Result<(Try, Duration), String> {
        let place = self.place(at);
        let policy = &self.chain[place].policy;
        let retry_for = policy.retry_for.min(self.chain[0].policy.retry_for);
        let time_left = retry_for.saturating_sub(elapsed);
        let own_bit = bit(place);
        let other_outages = at.outages & !own_bit;

        // After a restart, only the journal knows that the address is right.
        let address_is_known =
            policy.has_answered.load(Ordering::Relaxed) || at.outages & own_bit != 0 || (has_replied && place == 0);
        let is_outage =
            failure.cause == Cause::Unavailable || (failure.cause == Cause::Unreachable && address_is_known);
        let asks_too_much = failure.retry_after.is_some_and(|asked| asked > time_left);
        let has_time = !time_left.is_zero() && !asks_too_much;
        // A provider that is recovering may break a reply off between two refusals.
        let is_recovering = failure.cause == Cause::Interrupted && at.round == 0 && at.outages & own_bit != 0;
        let stays_in_rounds = (is_outage || is_recovering) && has_time && policy.max_retries.is_none();
        let outages = other_outages | if stays_in_rounds { own_bit } else { 0 };

        let is_last_hope = place + 1 == self.chain.len() && other_outages == 0;
        let has_retries = at.failures < policy.max_retries.unwrap_or(QUICK_RETRIES)
            && (at.round == 0 || failure.cause == Cause::Interrupted);
        let again = Try { model: place as u32, failures: at.failures.saturating_add(1), outages, ..at };
        match failure.cause {
            Cause::Unusable => {
                let is_allowed = policy.max_retries.is_none_or(|most| at.failures < most);
                if is_allowed && at.unusable_replies < MAX_UNUSABLE_RETRIES {
                    return Ok((Try { unusable_replies: at.unusable_replies + 1, ..again }, Duration::ZERO));
                }
            }
            Cause::Unreachable if !is_outage && elapsed >= NEVER_ANSWERED_TIMEOUT => {}
            Cause::Interrupted if has_retries && (has_time || retry_for.is_zero()) => {
                let outages = outages | at.outages & own_bit;
                return Ok((Try { outages, ..again }, backoff(at.failures)));
            }
            Cause::Unavailable | Cause::Unreachable if has_time && has_retries => match failure.retry_after {
                Some(asked) if asked > MAX_RETRY_AFTER && !is_last_hope => {}
                Some(asked) => return Ok((again, a_little_after(asked))),
                None => return Ok((again, backoff(at.failures).min(time_left))),
            },
            _ => {}
        }

        let mut next =
            Try { outages, round: at.round, held: at.held, held_until_ms: at.held_until_ms, ..Try::default() };
        if let Some(asked) = failure.retry_after.filter(|_| stays_in_rounds) {
            next.held |= own_bit;
            next.held_until_ms = next.held_until_ms.max((elapsed + a_little_after(asked)).as_millis() as u64);
        }
        let hold_left = Duration::from_millis(next.held_until_ms).saturating_sub(elapsed);
        if hold_left.is_zero() {
            next.held = 0;
        }
        let is_ready = |model: &usize| outages & !next.held & bit(*model) != 0;
        if let Some(fallback) = (place + 1..self.chain.len()).find(|model| at.round == 0 || is_ready(model)) {
            return Ok((Try { model: fallback as u32, ..next }, Duration::ZERO));
        }
        let time_left = self.chain[0].policy.retry_for.saturating_sub(elapsed);
        if outages != 0 && !time_left.is_zero() {
            let (first, wait) = match (0..self.chain.len()).find(is_ready) {
                Some(ready) => (ready as u32, round_wait(elapsed).min(time_left)),
                None => (outages.trailing_zeros(), hold_left),
            };
            return Ok((Try { model: first, round: at.round.saturating_add(1), ..next }, wait));
        }

        let seconds = retry_for.as_secs_f64();
        let explanation = match failure.retry_after {
            _ if is_outage && !elapsed.is_zero() && elapsed >= retry_for => {
                format!(" (it was tried for {seconds} s, which is model.retry_for)")
            }
            Some(asked) if asks_too_much => format!(
                " (the server asks for a wait of {} s, which ends after the {seconds} s of model.retry_for)",
                asked.as_secs_f64()
            ),
            _ if failure.cause == Cause::Unreachable && !is_outage => {
                " (it has never answered; check the address, and that the server is running)".into()
            }
            _ => String::new(),
        };
        Err(format!("{}{explanation}", failure.message))
    }
}

/// A chain of more than 64 models has no further rounds for those at its end.
fn bit(place: usize) -> u64 {
    u32::try_from(place).ok().and_then(|place| 1u64.checked_shl(place)).unwrap_or(0)
}

/// A rate limit gives every thread the same time to return at, so each adds a random part.
fn a_little_after(asked: Duration) -> Duration {
    asked.saturating_add(asked.min(MAX_RETRY_AFTER).mul_f64(fastrand::f64() / 4.0))
}

/// The wait grows with the outage, so a short one delays the work little and a long one costs few requests.
fn round_wait(elapsed: Duration) -> Duration {
    (elapsed / 4).clamp(MIN_ROUND_WAIT, MAX_ROUND_WAIT).mul_f64(0.5 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::Provider;

    /// Each test has addresses of its own, since a process remembers which have answered.
    fn config(address: &str) -> ModelConfig {
        let base_url = Some(format!("http://{address}.test/v1"));
        ModelConfig { base_url, ..ModelConfig::new(Provider::OpenAi, "m") }
    }

    fn with_fallback(first: ModelConfig, fallback: ModelConfig) -> ModelConfig {
        ModelConfig { fallback: Some(fallback.into()), ..first }
    }

    fn failure(cause: Cause, retry_after: Option<u64>) -> Failure {
        Failure { message: "no".into(), retryable: true, cause, retry_after: retry_after.map(Duration::from_secs) }
    }

    /// The model of each try with its time in seconds, and the last message. `fail` is given the model's place.
    fn story(config: &ModelConfig, has_replied: bool, fail: impl Fn(u32) -> Failure) -> (Vec<(u32, f64)>, String) {
        fastrand::seed(1);
        let model = Model::with_env(config, None, &|_| None).unwrap();
        let mut at = Try::default();
        let mut elapsed = Duration::ZERO;
        let mut tries = Vec::new();
        loop {
            tries.push((at.model, elapsed.as_secs_f64()));
            match model.next_try(&fail(at.model), at, elapsed, has_replied) {
                Ok((next, wait)) => {
                    at = next;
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
        let (tries, message) = story(&config("outage"), false, |_| failure(Cause::Unavailable, None));
        assert_eq!(tries.last(), Some(&(0, 1800.0)));
        assert!(tries.windows(2).all(|pair| pair[1].1 - pair[0].1 <= 60.0) && tries.len() < 70, "{tries:?}");
        assert_eq!(message, "no (it was tried for 1800 s, which is model.retry_for)");
    }

    #[test]
    fn the_long_wait_begins_once_every_model_has_failed_and_leaves_out_those_that_cannot_recover() {
        let chain = with_fallback(config("first"), config("second"));
        let (tries, _) = story(&chain, false, |_| failure(Cause::Unavailable, None));
        assert_eq!(models(&tries)[..16], [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 0, 1, 0, 1]);
        assert!(tries[6].1 <= 15.5);

        let cause = |model| if model == 0 { Cause::Unavailable } else { Cause::Permanent };
        let (tries, _) = story(&chain, false, |model| failure(cause(model), None));
        assert_eq!(models(&tries)[5..10], [0, 1, 0, 0, 0]);
        assert_eq!(tries.last(), Some(&(0, 1800.0)));
    }

    #[test]
    fn max_retries_bounds_the_tries_and_other_failures_are_not_waited_out() {
        let bounded = ModelConfig { max_retries: Some(2), ..config("bounded") };
        assert_eq!(story(&bounded, false, |_| failure(Cause::Unavailable, None)).0.len(), 3);
        for (cause, count) in [(Cause::Interrupted, 6), (Cause::Unusable, 4), (Cause::Permanent, 1)] {
            assert_eq!(story(&config("others"), false, |_| failure(cause, None)).0.len(), count);
        }
    }

    #[test]
    fn a_reply_that_breaks_off_as_the_provider_recovers_does_not_end_the_wait() {
        let count = std::cell::Cell::new(0);
        let fail = |_| {
            let number = count.replace(count.get() + 1);
            failure(if [5, 8].contains(&number) { Cause::Interrupted } else { Cause::Unavailable }, None)
        };
        assert_eq!(story(&config("recovering"), false, fail).0.last(), Some(&(0, 1800.0)));
    }

    #[test]
    fn an_address_is_waited_for_only_if_it_has_ever_answered() {
        let unreachable = |_| failure(Cause::Unreachable, None);
        let (tries, message) = story(&config("silent"), false, unreachable);
        assert!(tries.last().unwrap().1 < 8.0 && message.contains("never answered"), "{tries:?}");
        assert_eq!(story(&config("silent"), true, unreachable).0.last(), Some(&(0, 1800.0)));

        Policy::of(&config("silent")).note_answer();
        assert_eq!(story(&config("silent"), false, unreachable).0.last(), Some(&(0, 1800.0)));
    }

    #[test]
    fn a_long_demand_is_kept_unless_a_fallback_can_take_over_or_it_passes_retry_for() {
        let demanding = |seconds| move |_| failure(Cause::Unavailable, Some(seconds));
        let (tries, _) = story(&config("demand"), false, demanding(600));
        assert!((600.0..=630.0).contains(&tries[1].1), "{tries:?}");

        let chain = with_fallback(config("demand"), config("spare"));
        assert_eq!(story(&chain, false, demanding(600)).0[1], (1, 0.0));

        let fail =
            |model| if model == 0 { failure(Cause::Unavailable, Some(600)) } else { failure(Cause::Unavailable, None) };
        let again = story(&chain, false, fail).0.into_iter().filter(|(model, _)| *model == 0).nth(1);
        assert!(again.is_some_and(|(_, seconds)| seconds >= 600.0), "{again:?}");

        let (tries, message) = story(&config("demand"), false, demanding(3600));
        assert_eq!(tries.len(), 1);
        assert_eq!(
            message,
            "no (the server asks for a wait of 3600 s, which ends after the 1800 s of model.retry_for)"
        );
    }

    #[test]
    fn threads_that_are_given_the_same_wait_return_at_different_times() {
        fastrand::seed(1);
        let waits: Vec<_> = (0..1000).map(|_| a_little_after(Duration::from_secs(40)).as_secs()).collect();
        let busiest = (40..50).map(|second| waits.iter().filter(|wait| **wait == second).count()).max();
        assert!(waits.iter().all(|wait| (40..50).contains(wait)) && busiest < Some(150));
    }
}
