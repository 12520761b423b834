//! Matches paths against glob patterns one name at a time, so that a walk knows which folders it need not enter.
//!
//! `globset` cannot do that. It also matches bytes, so that `?` misses `é`, and it has no literal reading of `[slug]`.

use grep_matcher::Matcher as _;
use grep_regex::RegexMatcher;

use crate::text::look_alike::fold;

/// The part of a pattern between two slashes.
#[derive(Clone)]
pub(super) enum Segment {
    /// `**`: any number of names, or none.
    AnyDepth,
    AnyName,
    Literal(String),
    Wildcards(RegexMatcher),
}

impl Segment {
    pub fn literal(name: &str) -> Self {
        Self::Literal(fold(name).into_owned())
    }

    /// `text` has no braces left to expand. The error says what is wrong with it.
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

/// The one name that a segment matches, if it has no wildcard.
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

/// The bytes of the class that `text` starts with, brackets included. A `]` that comes first is a member.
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

/// A class such as `[:digit:]` at the start of `text`.
fn named_class(text: &str) -> Option<&str> {
    let name = text.strip_prefix("[:")?.split_once(":]")?.0;
    let known = ["alnum", "alpha", "blank", "digit", "lower", "punct", "space", "upper", "xdigit"];
    known.contains(&name).then(|| &text[..name.len() + "[::]".len()])
}

fn class_to_regex(class: &str) -> String {
    let mut rest = class.strip_prefix(['!', '^']).unwrap_or(class);
    // No name holds a slash, so this member only keeps the class from being empty.
    let mut regex = String::from(if rest.len() < class.len() { "[^/" } else { "[/" });
    while !rest.is_empty() {
        let length = match (named_class(rest), &rest.chars().take(3).collect::<Vec<_>>()[..]) {
            (Some(named), _) => {
                regex += named;
                named.len()
            }
            (None, &[from, '-', to]) => {
                // A range that runs backwards, as in `[user-id]`, holds nothing.
                regex.extend((from <= to).then(|| format!("{}-{}", escape(from), escape(to))));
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

enum Step {
    Segment(Segment),
    End { folders_only: bool },
}

/// Some patterns, of which a path has to match one.
#[derive(Default)]
pub(super) struct Matcher {
    /// The segments of each pattern, and then its end.
    steps: Vec<Step>,
    /// Where each pattern begins.
    starts: Vec<usize>,
}

/// The steps that the names so far have led to.
pub(super) struct Progress(Vec<usize>);

impl Matcher {
    pub fn add(&mut self, segments: impl IntoIterator<Item = Segment>, folders_only: bool) {
        self.starts.push(self.steps.len());
        self.steps.extend(segments.into_iter().map(Step::Segment));
        self.steps.push(Step::End { folders_only });
    }

    pub fn start(&self) -> Progress {
        self.progress(self.starts.iter().copied())
    }

    /// `name` is folded, as the patterns are.
    pub fn step(&self, progress: &Progress, name: &str) -> Progress {
        self.progress(progress.0.iter().filter_map(|&at| match &self.steps[at] {
            Step::Segment(Segment::AnyDepth) => Some(at),
            Step::Segment(Segment::AnyName) => Some(at + 1),
            Step::Segment(Segment::Literal(literal)) => (literal == name).then_some(at + 1),
            Step::Segment(Segment::Wildcards(regex)) => regex.is_match(name.as_bytes()).ok()?.then_some(at + 1),
            Step::End { .. } => None,
        }))
    }

    /// Adds the step after each `**`, which may match no name at all.
    fn progress(&self, reached: impl Iterator<Item = usize>) -> Progress {
        let mut steps = Vec::new();
        for mut at in reached {
            // They come in order, so a step that is not past the last one is there already.
            while steps.last().is_none_or(|last| *last < at) {
                steps.push(at);
                at += usize::from(matches!(self.steps[at], Step::Segment(Segment::AnyDepth)));
            }
        }
        Progress(steps)
    }

    pub fn matches(&self, progress: &Progress, is_folder: bool) -> bool {
        progress.0.iter().any(|&at| matches!(self.steps[at], Step::End { folders_only } if is_folder || !folders_only))
    }

    /// Whether further names could lead to a match.
    pub fn can_go_on(&self, progress: &Progress) -> bool {
        progress.0.iter().any(|&at| matches!(self.steps[at], Step::Segment(_)))
    }

    pub fn matches_everything(&self) -> bool {
        matches!(
            self.steps[..],
            [Step::Segment(Segment::AnyDepth), Step::Segment(Segment::AnyName), Step::End { .. }, ..]
        )
    }
}
