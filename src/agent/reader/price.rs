//! Reads a model's `price`.

use super::field::{FieldResult, YamlField, YamlTable};
use crate::agent::price::{LongContextPrice, ModelPrice, TokenRates};

pub fn read(field: &YamlField) -> FieldResult<ModelPrice> {
    let table = field.table(&["input", "output", "cached", "cache_write", "long_context"])?;
    Ok(ModelPrice { rates: read_rates(&table)?, long_context: table.read("long_context", read_long_context)? })
}

fn read_long_context(field: &YamlField) -> FieldResult<LongContextPrice> {
    let table = field.table(&["above", "input", "output", "cached", "cache_write"])?;
    let above = table.require("above", "200000")?.integer(1..=100_000_000)?;
    Ok(LongContextPrice { above, rates: read_rates(&table)? })
}

fn read_rates(table: &YamlTable) -> FieldResult<TokenRates> {
    let input = read_rate(table.require("input", "3")?)?;
    Ok(TokenRates {
        input,
        output: read_rate(table.require("output", "15")?)?,
        cached: table.read("cached", read_rate)?.unwrap_or(input),
        cache_write: table.read("cache_write", read_rate)?.unwrap_or(input),
    })
}

fn read_rate(field: &YamlField) -> FieldResult<f64> {
    let rate = field.number(TokenRates::RANGE, "US dollars for a million tokens")?;
    // Such a rate would be rounded to nothing, and the model would seem to be free.
    if rate > 0.0 && rate < 1e-6 {
        return Err(field.error("is too small; give the price of a million tokens, and not of one"));
    }
    Ok(rate)
}
