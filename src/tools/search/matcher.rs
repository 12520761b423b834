//! Matches paths against glob patterns one name at a time, so that a walk knows which folders it can skip.
//!
//! `globset` cannot do that. It also matches bytes, so its `?` misses `é`, and it cannot read `[slug]` as a literal
//! name.

use grep_matcher::Matcher as _;
use grep_regex::RegexMatcher;

use crate::text::look_alike::fold;

/// The part of a pattern between two slashes.
#[derive(Clone)]
pub(super) enum GlobSegment {
    /// `**`, which matches any number of names, or none.
    AnyDepth,
    /// `*`, which matches any one name.
    AnyName,
    Literal(String),
    Wildcards(RegexMatcher),
}

impl GlobSegment {
    pub fn literal(name: &str) -> Self {
        Self::Literal(fold(name).into_owned())
    }

    /// Parses a segment whose braces are already expanded. The error says what is wrong with the segment.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        match (text, literal_name(text)) {
            ("**", _) => Ok(Self::AnyDepth),
            ("*", _) => Ok(Self::AnyName),
            (_, Some(name)) => Ok(Self::literal(&name)),
            (_, None) => {
                let regex = format!(r"(?s)\A{}\z", to_regex(&fold(text))?);
                RegexMatcher::new(&regex).map(Self::Wildcards).map_err(|_| "it is too complex")
            }
        }
    }
}

/// Returns the only name that a segment matches, if the segment has no wildcard.
pub(super) fn literal_name(text: &str) -> Option<String> {
    let mut name = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        name.push(match character {
            '*' | '?' | '[' => return None,
            '\\' => characters.next()?,
            plain => plain,
        });
    }
    Some(name)
}

fn to_regex(mut text: &str) -> Result<String, &'static str> {
    let mut regex = String::new();
    while let Some(character) = text.chars().next() {
        let mut length = character.len_utf8();
        match character {
            '*' => regex += ".*",
            '?' => regex += ".",
            '\\' => {
                let escaped = text[1..].chars().next().ok_or("it ends with a backslash")?;
                regex += &escape(escaped);
                length += escaped.len_utf8();
            }
            '[' => {
                length = class_length(text).ok_or(r"a [ is not closed; write \[ for the character itself")?;
                // Web frameworks name folders `[slug]`, so brackets also match themselves.
                let literal: String = text[..length].chars().map(escape).collect();
                regex += &format!("(?:{}|{literal})", class_to_regex(&text[1..length - 1]));
            }
            plain => regex += &escape(plain),
        }
        text = &text[length..];
    }
    Ok(regex)
}

fn escape(character: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(character))
}

/// Returns the length in bytes of the character class at the start of `text`, including its brackets. A `]` that comes
/// first is a member of the class.
pub(super) fn class_length(text: &str) -> Option<usize> {
    let members = text[1..].strip_prefix(['!', '^']).unwrap_or(&text[1..]);
    let mut rest = members.strip_prefix(']').unwrap_or(members);
    loop {
        rest = match named_class(rest) {
            Some(class) => &rest[class.len()..],
            None if rest.starts_with(']') => return Some(text.len() - rest.len() + 1),
            None => &rest[rest.chars().next().filter(|c| *c != '/')?.len_utf8()..],
        };
    }
}

/// Returns the named class, such as `[:digit:]`, at the start of `text`.
fn named_class(text: &str) -> Option<&str> {
    let name = text.strip_prefix("[:")?.split_once(":]")?.0;
    let known = ["alnum", "alpha", "blank", "digit", "lower", "punct", "space", "upper", "xdigit"];
    known.contains(&name).then(|| &text[..name.len() + "[::]".len()])
}

fn class_to_regex(class: &str) -> String {
    let mut rest = class.strip_prefix(['!', '^']).unwrap_or(class);
    // No name contains a slash, so this member only keeps the class from being empty.
    let mut regex = String::from(if rest.len() < class.len() { "[^/" } else { "[/" });
    while !rest.is_empty() {
        let length = match (named_class(rest), &rest.chars().take(3).collect::<Vec<_>>()[..]) {
            (Some(named), _) => {
                regex += named;
                named.len()
            }
            (None, &[from, '-', to]) => {
                // A range that runs backwards, as in `[user-id]`, matches nothing.
                if from <= to {
                    regex += &format!("{}-{}", escape(from), escape(to));
                }
                from.len_utf8() + 1 + to.len_utf8()
            }
            (None, members) => {
                regex += &escape(members[0]);
                members[0].len_utf8()
            }
        };
        rest = &rest[length..];
    }
    regex + "]"
}

/// One state of a [`GlobMatcher`]: the segment that the next name must match, or the end of a pattern.
enum GlobStep {
    Match(GlobSegment),
    End { folders_only: bool },
}

/// A set of glob patterns. A path matches if it matches any of them.
#[derive(Default)]
pub(super) struct GlobMatcher {
    /// The segments of each pattern, followed by the pattern's end.
    steps: Vec<GlobStep>,
    /// The index in `steps` at which each pattern begins.
    starts: Vec<usize>,
}

/// The indices of the steps that the names so far have led to, in ascending order.
pub(super) struct GlobProgress(Vec<usize>);

impl GlobMatcher {
    pub fn add(&mut self, segments: impl IntoIterator<Item = GlobSegment>, folders_only: bool) {
        self.starts.push(self.steps.len());
        self.steps.extend(segments.into_iter().map(GlobStep::Match));
        self.steps.push(GlobStep::End { folders_only });
    }

    pub fn start(&self) -> GlobProgress {
        self.progress(self.starts.iter().copied())
    }

    /// Advances by one name. `name` must be folded, as the patterns are.
    pub fn step(&self, progress: &GlobProgress, name: &str) -> GlobProgress {
        self.progress(self.steps_after(progress, name))
    }

    /// Returns whether the file `name` matches. `name` must be folded.
    pub fn matches_file(&self, progress: &GlobProgress, name: &str) -> bool {
        self.steps_after(progress, name).any(|index| {
            let next = self.steps[index..].iter().find(|step| !matches!(step, GlobStep::Match(GlobSegment::AnyDepth)));
            matches!(next, Some(GlobStep::End { folders_only: false }))
        })
    }

    fn steps_after(&self, progress: &GlobProgress, name: &str) -> impl Iterator<Item = usize> {
        progress.0.iter().filter_map(move |&index| match &self.steps[index] {
            GlobStep::Match(GlobSegment::AnyDepth) => Some(index),
            GlobStep::Match(GlobSegment::AnyName) => Some(index + 1),
            GlobStep::Match(GlobSegment::Literal(literal)) => (literal == name).then_some(index + 1),
            GlobStep::Match(GlobSegment::Wildcards(regex)) => {
                regex.is_match(name.as_bytes()).ok()?.then_some(index + 1)
            }
            GlobStep::End { .. } => None,
        })
    }

    /// Collects the reached steps, and adds the step after each `**`, since `**` may match no name at all.
    fn progress(&self, reached: impl Iterator<Item = usize>) -> GlobProgress {
        let mut steps = Vec::new();
        for mut index in reached {
            // The steps arrive in order, so a step that is not past the last step is already in the list.
            while steps.last().is_none_or(|last| *last < index) {
                steps.push(index);
                if matches!(self.steps[index], GlobStep::Match(GlobSegment::AnyDepth)) {
                    index += 1;
                }
            }
        }
        GlobProgress(steps)
    }

    /// Returns whether the folder that has led to `progress` matches.
    pub fn matches_folder(&self, progress: &GlobProgress) -> bool {
        progress.0.iter().any(|&index| matches!(self.steps[index], GlobStep::End { .. }))
    }

    /// Returns whether further names could lead to a match.
    pub fn can_match_deeper(&self, progress: &GlobProgress) -> bool {
        progress.0.iter().any(|&index| matches!(self.steps[index], GlobStep::Match(_)))
    }

    pub fn matches_everything(&self) -> bool {
        matches!(
            self.steps[..],
            [GlobStep::Match(GlobSegment::AnyDepth), GlobStep::Match(GlobSegment::AnyName), GlobStep::End { .. }, ..]
        )
    }
}
