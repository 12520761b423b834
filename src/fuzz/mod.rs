//! Fuzzing for the parsers. Each case is a real example with a few random edits, which gets much further into a parser
//! than random bytes do.
//!
//! Every fuzz test has `fuzz` in its path. The tests of private parsers are beside those parsers. A run is short and
//! seeded, unless `PROPTEST_CASES` and `PROPTEST_RNG_SEED` say otherwise.

mod journal;
mod mutate;
mod names;
mod texts;

use std::cell::Cell;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner, contextualize_config};
use serde_json::Value;

use crate::text::harmless;

const CASES: u32 = 300;
const MAX_EDITS: usize = 5;

/// Runs `property` on many cases. The property makes its own assertions, and returns `None` for a case that the parser
/// refuses. At least a tenth of the cases must get past the parser.
pub fn check_property<S: Strategy>(cases: S, property: impl Fn(S::Value) -> Option<()>) {
    let config = contextualize_config(ProptestConfig {
        cases: CASES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    });
    let case_count = config.cases;
    let accepted = Cell::new(0);
    let outcome = TestRunner::new(config).run(&cases, |case| {
        accepted.set(accepted.get() + u32::from(property(case).is_some()));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(accepted.get() >= case_count / 10, "only {} of {case_count} cases got past the parser", accepted.get());
}

/// Returns the value as JSON that is also valid YAML, or `None` if a key takes more than YAML's 1,024 characters.
pub fn as_yaml(value: &Value) -> Option<String> {
    fn has_short_keys(value: &Value) -> bool {
        let is_short = |key: &str| harmless::json(&Value::from(key).to_string()).len() <= 1024;
        match value {
            Value::Object(fields) => fields.iter().all(|(key, value)| is_short(key) && has_short_keys(value)),
            Value::Array(items) => items.iter().all(has_short_keys),
            _ => true,
        }
    }
    has_short_keys(value).then(|| harmless::json(&value.to_string()))
}

/// Generates random number generators, for choices such as where to split a stream.
pub fn seeded_rngs() -> impl Strategy<Value = Rng> {
    any::<u64>().prop_map(Rng::with_seed).no_shrink()
}

/// Generates copies of the examples with a few bytes edited.
pub fn mutated_bytes(examples: Vec<Vec<u8>>) -> BoxedStrategy<Vec<u8>> {
    edited(examples, |case, donor, rng| mutate::edit_bytes(case, donor, rng))
}

/// Generates copies of the examples with a few bytes edited, as valid UTF-8.
pub fn mutated_texts(examples: &[&str]) -> BoxedStrategy<String> {
    let examples = examples.iter().map(|text| text.as_bytes().to_vec()).collect();
    mutated_bytes(examples).prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).boxed()
}

/// Generates copies of the examples that are still JSON, but have a different shape.
pub fn mutated_values(examples: Vec<Value>) -> BoxedStrategy<Value> {
    edited(examples, mutate::edit_value)
}

/// Generates copies of the examples with a few edits each. An edit may copy from another example. A failing case
/// shrinks to the fewest edits.
fn edited<T: Clone + std::fmt::Debug + 'static>(examples: Vec<T>, edit: fn(&mut T, &T, &mut Rng)) -> BoxedStrategy<T> {
    let choices = (0..examples.len(), prop::collection::vec(seeded_rngs(), 0..=MAX_EDITS));
    let cases = choices.prop_map(move |(example_index, edit_rngs)| {
        let mut case = examples[example_index].clone();
        for mut rng in edit_rngs {
            let donor = &examples[rng.usize(..examples.len())];
            edit(&mut case, donor, &mut rng);
        }
        case
    });
    cases.boxed()
}

/// Returns how deeply lists and objects are nested in the value.
pub fn json_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(json_depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(json_depth).max().unwrap_or(0),
        _ => 0,
    }
}
