//! Which entries lead to a position. A rewind erases nothing, so a journal is a tree that is stored as a list.

use crate::core::protocol::JournalPosition;

/// The entries after one position, up to and including another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JournalRange {
    pub after: JournalPosition,
    pub until: JournalPosition,
}

impl JournalRange {
    pub fn is_empty(self) -> bool {
        self.after >= self.until
    }
}

/// The ranges of a journal that lead to one position, oldest first.
#[derive(Clone, Debug, PartialEq)]
pub struct JournalLineage(Vec<JournalRange>);

impl JournalLineage {
    /// `rewinds` has the position of each `Rewound` entry with its target, in the journal's order.
    pub fn of(mut until: JournalPosition, rewinds: &[(JournalPosition, JournalPosition)]) -> Self {
        let mut ranges = Vec::new();
        for &(at, to) in rewinds.iter().rev() {
            if at <= until {
                ranges.push(JournalRange { after: at.previous(), until });
                until = to;
            }
        }
        ranges.push(JournalRange { after: JournalPosition::default(), until });
        ranges.reverse();
        Self(ranges)
    }

    /// Returns the parts of the ranges that come after a position.
    pub fn after(&self, position: JournalPosition) -> impl DoubleEndedIterator<Item = JournalRange> + use<> {
        let clipped = move |range: JournalRange| JournalRange { after: range.after.max(position), ..range };
        self.0.clone().into_iter().map(clipped).filter(|range| !range.is_empty())
    }

    /// The empty thread, at position 0, is part of every lineage.
    pub fn contains(&self, position: JournalPosition) -> bool {
        position == JournalPosition::default()
            || self.0.iter().any(|range| range.after < position && position <= range.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewind_can_return_to_a_branch_that_another_left() {
        let rewinds = [(5, 2), (8, 4), (10, 0)].map(|(at, to)| (JournalPosition(at), JournalPosition(to)));
        let leading_to = |until| {
            let lineage = JournalLineage::of(JournalPosition(until), &rewinds);
            (1..=12).filter(|&position| lineage.contains(JournalPosition(position))).collect::<Vec<_>>()
        };
        assert_eq!(
            [4, 7, 9, 11].map(leading_to),
            [&[1, 2, 3, 4][..], &[1, 2, 5, 6, 7], &[1, 2, 3, 4, 8, 9], &[10, 11]]
        );
    }
}
