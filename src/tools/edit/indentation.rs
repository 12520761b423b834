//! Carries an edit's strings over to the indentation that the file has.
//!
//! One rule has to explain every line of `old_string`. The same rule is then applied to `new_string`, because in some
//! languages a line at the wrong depth changes what the program does.

/// A way in which a model's indentation differs from the file's.
enum Rule<'a> {
    /// The file has this in front.
    Add(&'a str),
    /// The model put this in front.
    Remove(&'a str),
    /// The model's unit of indentation, and the file's.
    Unit(&'static str, &'static str),
}

const TAB: &str = "\t";
const TWO_SPACES: &str = "  ";
const FOUR_SPACES: &str = "    ";
const EIGHT_SPACES: &str = "        ";
const UNITS: [(&str, &str); 8] = [
    (TWO_SPACES, TAB),
    (FOUR_SPACES, TAB),
    (EIGHT_SPACES, TAB),
    (TAB, TWO_SPACES),
    (TAB, FOUR_SPACES),
    (TAB, EIGHT_SPACES),
    (TWO_SPACES, FOUR_SPACES),
    (FOUR_SPACES, TWO_SPACES),
];

impl Rule<'_> {
    fn apply(&self, indent: &str) -> Option<String> {
        match *self {
            Self::Add(prefix) => Some(format!("{prefix}{indent}")),
            Self::Remove(prefix) => indent.strip_prefix(prefix).map(String::from),
            Self::Unit(from, to) => {
                // Less than a unit of spaces may follow, to align a line with the one above.
                let alignment = indent.trim_start_matches(from);
                let levels = (indent.len() - alignment.len()) / from.len();
                (!alignment.contains('\t') && alignment.len() < from.len()).then(|| to.repeat(levels) + alignment)
            }
        }
    }

    /// Leaves the first `skipped` lines as they are, and empty lines too.
    fn apply_to_lines(&self, text: &str, skipped: usize) -> Option<String> {
        let lines = text.split_inclusive('\n').enumerate().map(|(number, line)| {
            let indent = indent_of(line);
            let rest = &line[indent.len()..];
            if number < skipped || rest == "\n" { Some(line.into()) } else { Some(self.apply(indent)? + rest) }
        });
        lines.collect()
    }
}

/// `old` and `new` as the file would indent them. `position` is where `old` is in `file`, apart from indentation.
/// `None` unless one result is certain.
pub(super) fn adapt(old: &str, new: &str, file: &str, position: usize) -> Option<(String, String)> {
    let line_start = file[..position].rfind('\n').map_or(0, |line_feed| line_feed + 1);
    let starts_line = file[line_start..position].trim().is_empty();
    // A model may have left out the indentation of every line alike, or only that of the first.
    let ways = [starts_line.then_some(0), indent_of(old).is_empty().then_some(1)];
    for skipped in ways.into_iter().flatten() {
        let lines = old.lines().zip(file[line_start..].lines()).skip(skipped);
        let lines = lines.filter(|(ours, _)| !ours.trim().is_empty());
        let indents: Vec<_> = lines.map(|(ours, theirs)| (indent_of(ours), indent_of(theirs))).collect();
        let rules = rules_that_explain(&indents);
        if rules.is_empty() {
            continue;
        }
        let adapt_by = |rule: &Rule| rule.apply_to_lines(old, skipped).zip(rule.apply_to_lines(new, skipped));
        // A rule that does not fit the new string may still be the one that the model followed.
        let mut results: Vec<_> = rules.iter().map(adapt_by).collect::<Option<_>>()?;
        results.dedup();
        return results.pop().filter(|_| results.is_empty());
    }
    None
}

/// Each pair is a line's indentation in `old_string` and in the file.
fn rules_that_explain<'a>(indents: &[(&'a str, &'a str)]) -> Vec<Rule<'a>> {
    let Some((ours, theirs)) = indents.first() else { return Vec::new() };
    let shifts = [theirs.strip_suffix(ours).map(Rule::Add), ours.strip_suffix(theirs).map(Rule::Remove)];
    let rules = shifts.into_iter().flatten().chain(UNITS.map(|(from, to)| Rule::Unit(from, to)));
    rules.filter(|rule| indents.iter().all(|(ours, theirs)| rule.apply(ours).as_deref() == Some(theirs))).collect()
}

fn indent_of(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}
