//! Re-indents an edit's strings to match the file.
//!
//! A single rule must explain the indentation of every line of `old_string`. The same rule is then applied to
//! `new_string`, because in some languages a line at the wrong depth changes what the program does.

/// A way in which a model's indentation differs from the file's.
enum IndentationRule<'a> {
    /// The file's lines have this extra prefix.
    Add(&'a str),
    /// The model's lines have this extra prefix.
    Remove(&'a str),
    /// The model indents with the first unit, and the file with the second.
    Unit(&'static str, &'static str),
}

const TAB: &str = "\t";
const TWO_SPACES: &str = "  ";
const FOUR_SPACES: &str = "    ";
const EIGHT_SPACES: &str = "        ";
/// The pairs of a model's unit and a file's unit that are tried.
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

impl IndentationRule<'_> {
    /// Converts a model's indentation to the file's. Returns `None` if the rule does not fit it.
    fn apply(&self, indent: &str) -> Option<String> {
        match *self {
            Self::Add(prefix) => Some(format!("{prefix}{indent}")),
            Self::Remove(prefix) => indent.strip_prefix(prefix).map(String::from),
            Self::Unit(from, to) => {
                // Fewer spaces than a unit may follow, to align a line with the line above.
                let alignment = indent.trim_start_matches(from);
                let levels = (indent.len() - alignment.len()) / from.len();
                (!alignment.contains('\t') && alignment.len() < from.len()).then(|| to.repeat(levels) + alignment)
            }
        }
    }

    /// Re-indents every line, except for empty lines and the first `skipped` lines.
    fn apply_to_lines(&self, text: &str, skipped: usize) -> Option<String> {
        let lines = text.split_inclusive('\n').enumerate().map(|(number, line)| {
            let indent = indent_of(line);
            let rest = &line[indent.len()..];
            if number < skipped || rest == "\n" { Some(line.into()) } else { Some(self.apply(indent)? + rest) }
        });
        lines.collect()
    }
}

/// Returns `old` and `new` as the file would indent them, or `None` unless exactly one result is possible. `position`
/// is where `old` matches `file` if indentation is ignored.
pub(super) fn reindent(old: &str, new: &str, file: &str, position: usize) -> Option<(String, String)> {
    let line_start = file[..position].rfind('\n').map_or(0, |line_feed| line_feed + 1);
    let starts_line = file[line_start..position].trim().is_empty();
    // A model may have left out the same indentation on every line, or only the indentation of the first line.
    let skip_counts = [starts_line.then_some(0), indent_of(old).is_empty().then_some(1)];
    for skipped in skip_counts.into_iter().flatten() {
        let lines = old.lines().zip(file[line_start..].lines()).skip(skipped);
        let lines = lines.filter(|(in_old, _)| !in_old.trim().is_empty());
        let indents: Vec<_> = lines.map(|(in_old, in_file)| (indent_of(in_old), indent_of(in_file))).collect();
        let rules = rules_that_explain(&indents);
        if rules.is_empty() {
            continue;
        }
        let adapt_by =
            |rule: &IndentationRule| rule.apply_to_lines(old, skipped).zip(rule.apply_to_lines(new, skipped));
        // A rule that does not fit the new string may still be the one that the model followed.
        let mut results: Vec<_> = rules.iter().map(adapt_by).collect::<Option<_>>()?;
        results.dedup();
        return if results.len() == 1 { results.pop() } else { None };
    }
    None
}

/// Returns the rules that fit every line. Each pair holds a line's indentation in `old_string` and in the file.
fn rules_that_explain<'a>(indents: &[(&'a str, &'a str)]) -> Vec<IndentationRule<'a>> {
    let Some((in_old, in_file)) = indents.first() else { return Vec::new() };
    let shifts = [
        in_file.strip_suffix(in_old).map(IndentationRule::Add),
        in_old.strip_suffix(in_file).map(IndentationRule::Remove),
    ];
    let rules = shifts.into_iter().flatten().chain(UNITS.map(|(from, to)| IndentationRule::Unit(from, to)));
    rules
        .filter(|rule| indents.iter().all(|(in_old, in_file)| rule.apply(in_old).as_deref() == Some(in_file)))
        .collect()
}

fn indent_of(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}
