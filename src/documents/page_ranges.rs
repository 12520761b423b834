//! A choice of pages, such as `1,3-5`.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Page numbers start at 1.
#[derive(Serialize, Deserialize)]
pub struct PageRanges(Vec<RangeInclusive<usize>>);

impl PageRanges {
    /// Reads numbers and ranges with commas between them. A range with no end, as in `3-`, runs to the last page.
    pub fn parse(text: &str) -> Option<Self> {
        let parse_range = |item: &str| {
            let (first, last) = item.split_once(['-', '–']).unwrap_or((item, item));
            let first = first.trim().parse().ok()?;
            let last = if last.trim().is_empty() { usize::MAX } else { last.trim().parse().ok()? };
            (1 <= first && first <= last).then_some(first..=last)
        };
        text.split(',').map(parse_range).collect::<Option<_>>().map(Self)
    }

    /// Joins ascending page numbers into ranges.
    pub(super) fn of(numbers: &[usize]) -> Self {
        Self(numbers.chunk_by(|number, next| number + 1 == *next).map(|run| run[0]..=run[run.len() - 1]).collect())
    }

    /// Returns the chosen numbers among `count` pages, in ascending order, or `None` if a range begins past the end.
    pub(super) fn choose(ranges: Option<&Self>, count: usize) -> Option<Vec<usize>> {
        let Some(Self(ranges)) = ranges else { return Some((1..=count).collect()) };
        let is_chosen = |number: &usize| ranges.iter().any(|range| range.contains(number));
        ranges.iter().all(|range| *range.start() <= count).then(|| (1..=count).filter(is_chosen).collect())
    }
}

impl fmt::Display for PageRanges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |range: &RangeInclusive<usize>| match *range.end() {
            end if end == *range.start() => end.to_string(),
            end => format!("{}-{end}", range.start()),
        };
        self.0.iter().map(show).collect::<Vec<_>>().join(",").fmt(formatter)
    }
}
