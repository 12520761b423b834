//! Which entries lead to a position. A rewind erases nothing, so a journal is a tree that is stored as a list.

use crate::core::protocol::Position;

/// Stretches of a journal, oldest first, each after one position and up to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Lineage(Vec<(Position, Position)>);

impl Lineage {
    /// `rewinds` has the position of each `Rewound` entry with its target, in the journal's order.
    pub fn of(mut until: Position, rewinds: &[(Position, Position)]) -> Self {
        let mut stretches = Vec::new();
        for &(at, to) in rewinds.iter().rev() {
            if at <= until {
                stretches.push((at.previous(), until));
                until = to;
            }
        }
        stretches.push((Position::default(), until));
        stretches.reverse();
        Self(stretches)
    }

    /// What is left of the stretches after a position.
    pub fn after(&self, position: Position) -> impl DoubleEndedIterator<Item = (Position, Position)> + use<> {
        let rest = self.0.clone().into_iter().map(move |(after, until)| (after.max(position), until));
        rest.filter(|(after, until)| after < until)
    }

    /// The empty thread, at position 0, leads to everything.
    pub fn contains(&self, position: Position) -> bool {
        position == Position::default() || self.0.iter().any(|&(after, until)| after < position && position <= until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewind_can_return_to_a_branch_that_another_left() {
        let rewinds = [(5, 2), (8, 4), (10, 0)].map(|(at, to)| (Position(at), Position(to)));
        let leading_to = |until| {
            let lineage = Lineage::of(Position(until), &rewinds);
            (1..=12).filter(|&position| lineage.contains(Position(position))).collect::<Vec<_>>()
        };
        assert_eq!(
            [4, 7, 9, 11].map(leading_to),
            [&[1, 2, 3, 4][..], &[1, 2, 5, 6, 7], &[1, 2, 3, 4, 8, 9], &[10, 11]]
        );
    }
}
