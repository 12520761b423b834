//! Fuzzing for the parsers. A case is a real example with a few random edits, which gets much further than noise does.
//!
//! Every test has `fuzz` in its path, and those of private parsers lie beside them. A run is short and seeded, unless
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` say otherwise.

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

/// Tries `property`, which asserts, on many cases. It gives `None` for one that the parser refuses.
pub fn check<S: Strategy>(cases: S, property: impl Fn(S::Value) -> Option<()>) {
    let config = contextualize_config(ProptestConfig {
        cases: CASES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    });
    let tried = config.cases;
    let taken = Cell::new(0);
    let outcome = TestRunner::new(config).run(&cases, |case| {
        taken.set(taken.get() + u32::from(property(case).is_some()));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(taken.get() >= tried / 10, "only {} of {tried} cases got past the parser", taken.get());
}

/// JSON, which is also YAML unless a key takes more than 1,024 characters to write.
pub fn as_yaml(value: &Value) -> Option<String> {
    fn fits(value: &Value) -> bool {
        let is_short = |key: &str| harmless::json(&Value::from(key).to_string()).len() <= 1024;
        match value {
            Value::Object(fields) => fields.iter().all(|(key, value)| is_short(key) && fits(value)),
            Value::Array(items) => items.iter().all(fits),
            _ => true,
        }
    }
    fits(value).then(|| harmless::json(&value.to_string()))
}

/// A source of choices, such as where to cut a stream.
pub fn dice() -> impl Strategy<Value = Rng> {
    any::<u64>().prop_map(Rng::with_seed).no_shrink()
}

pub fn bytes(examples: Vec<Vec<u8>>) -> BoxedStrategy<Vec<u8>> {
    edited(examples, |case, donor, rng| mutate::bytes(case, donor, rng))
}

pub fn texts(examples: &[&str]) -> BoxedStrategy<String> {
    let examples = examples.iter().map(|text| text.as_bytes().to_vec()).collect();
    bytes(examples).prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).boxed()
}

/// The edits keep it JSON, and change its shape.
pub fn values(examples: Vec<Value>) -> BoxedStrategy<Value> {
    edited(examples, mutate::value)
}

/// A failure shrinks to the fewest edits. Each edit may borrow from another example.
fn edited<T: Clone + std::fmt::Debug + 'static>(examples: Vec<T>, edit: fn(&mut T, &T, &mut Rng)) -> BoxedStrategy<T> {
    let choices = (0..examples.len(), prop::collection::vec(dice(), 0..=MAX_EDITS));
    let apply = move |(example, edits): (usize, Vec<Rng>)| {
        let mut case = examples[example].clone();
        edits.into_iter().for_each(|mut rng| edit(&mut case, &examples[rng.usize(..examples.len())], &mut rng));
        case
    };
    choices.prop_map(apply).boxed()
}

/// How many lists and objects lie within each other.
pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
