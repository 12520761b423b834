//! Typed reads of `agent.yaml`. Each failure knows its key and line, and a wrong type never quotes the value.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::nearest::{letters, suggest};
use crate::text::settings::is_number_with_comma;
use crate::text::yaml::{Kind, Node};

/// One millisecond to one week.
const SECONDS: RangeInclusive<f64> = 0.001..=604_800.0;

#[derive(Debug)]
pub struct Fault {
    pub key: String,
    pub line: Option<usize>,
    pub message: String,
}

pub type Result<T> = std::result::Result<T, Fault>;

/// A value, and where it stands.
#[derive(Clone)]
pub struct Field<'a> {
    /// Such as `skills[2].dir`; empty for the whole file.
    key: String,
    pub node: &'a Node,
}

/// A map that holds no unknown key.
pub struct Table<'a> {
    field: Field<'a>,
    entries: Vec<(&'a str, Field<'a>)>,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Node) -> Self {
        Self { key: String::new(), node }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault { key: self.key.clone(), line: Some(self.node.line), message: message.into() }
    }

    pub fn expected(&self, what: &str) -> Fault {
        self.fault(match self.node.kind {
            Kind::Null => format!("expected {what}, but there is no value"),
            Kind::Scalar { .. } => format!("expected {what}"),
            Kind::List(_) => format!("expected {what}, not a list"),
            Kind::Map(_) => format!("expected {what}, not a map"),
        })
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.kind, Kind::Map(_))
    }

    /// Word for word.
    pub fn text(&self) -> Result<&'a str> {
        self.node.text().ok_or_else(|| self.expected("text"))
    }

    /// Trimmed, and not blank.
    pub fn word(&self) -> Result<&'a str> {
        Some(self.text()?.trim()).filter(|word| !word.is_empty()).ok_or_else(|| self.fault("is blank; give it a value"))
    }

    pub fn words(&self) -> Result<Vec<String>> {
        self.items()?.iter().map(|item| item.word().map(String::from)).collect()
    }

    pub fn flag(&self) -> Result<bool> {
        self.node.text().and_then(boolean).ok_or_else(|| self.expected("true or false"))
    }

    pub fn integer<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Result<T> {
        self.number(range, "a whole number")
    }

    pub fn seconds(&self) -> Result<Duration> {
        self.number(SECONDS, "a number of seconds").map(Duration::from_secs_f64)
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>, what: &str) -> Result<T> {
        if self.node.text().is_some_and(is_number_with_comma) {
            return Err(self.expected(&format!("{what} with no comma in it, as in 0.5 or 4096")));
        }
        let number = self.node.text().and_then(|text| text.trim().replace('_', "").parse().ok());
        let within = number.filter(|number| range.contains(number));
        within.ok_or_else(|| self.expected(&format!("{what} from {} to {}", range.start(), range.end())))
    }

    /// The name of an environment variable.
    pub fn variable(&self) -> Result<String> {
        let name = self.word()?;
        if !is_variable(name) {
            return Err(self.expected("the name of an environment variable (letters, digits and `_`), not its value"));
        }
        Ok(name.into())
    }

    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Result<T> {
        choose(self.word()?, choices).map_err(|message| self.fault(message))
    }

    pub fn items(&self) -> Result<Vec<Self>> {
        let Kind::List(items) = &self.node.kind else { return Err(self.expected("a list, such as [a, b]")) };
        let item = |(n, node)| Self { key: format!("{}[{n}]", self.key), node };
        Ok(items.iter().enumerate().map(item).collect())
    }

    /// A map whose keys are the user's to choose.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>> {
        let Kind::Map(entries) = &self.node.kind else { return Err(self.expected("a map of `key: value` lines")) };
        Ok(entries.iter().map(|(key, node)| (key.as_str(), self.child(key, node))).collect())
    }

    /// A map with these keys at most.
    pub fn table(&self, known: &[&str]) -> Result<Table<'a>> {
        let entries = self.entries()?;
        if let Some((key, field)) = entries.iter().find(|(key, _)| !known.contains(key)) {
            return Err(field.fault(self.unknown(key, known)));
        }
        Ok(Table { field: self.clone(), entries })
    }

    /// What to say of a key that is not among the `known` ones.
    pub fn unknown(&self, key: &str, known: &[&str]) -> String {
        if letters(before_value(key)).ends_with("apikey") {
            return "a key does not belong in this file; put it in an environment variable, and name that variable in \
                    the model's `api_key_env`"
                .into();
        }
        if key.contains([':', '=']) {
            return "write `key: value`, with a colon and a space".into();
        }
        format!("unknown key; {}", suggest(key, known))
    }

    fn child(&self, key: &str, node: &'a Node) -> Self {
        let shown = before_value(key).escape_debug().to_string();
        Self { key: join(&self.key, &shown), node }
    }
}

impl<'a> Table<'a> {
    pub fn empty(field: &Field<'a>) -> Self {
        Self { field: field.clone(), entries: Vec::new() }
    }

    /// A key that this table lacks is read from `under`.
    pub fn over(mut self, under: Self) -> Self {
        self.entries.extend(under.entries);
        self
    }

    pub fn without(mut self, keys: &[&str]) -> Self {
        self.entries.retain(|(key, _)| !keys.contains(key));
        self
    }

    /// A key whose value is null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Field<'a>> {
        self.iter().find(|(name, field)| *name == key && !matches!(field.node.kind, Kind::Null)).map(|(_, field)| field)
    }

    pub fn read<T>(&self, key: &str, read: impl FnOnce(&Field<'a>) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn require(&self, key: &str, example: &str) -> Result<&Field<'a>> {
        self.get(key).ok_or_else(|| Fault {
            key: join(&self.field.key, key),
            line: Some(self.field.node.line).filter(|_| !self.field.key.is_empty()),
            message: format!("is missing; add it, as in `{key}: {example}`"),
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'a str, &Field<'a>)> {
        self.entries.iter().map(|(key, field)| (*key, field))
    }
}

pub fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Letter case and separators do not matter.
pub fn choose<T: Clone>(word: &str, choices: &[(&str, T)]) -> std::result::Result<T, String> {
    let found = choices.iter().find(|(name, _)| letters(name) == letters(word));
    found.map(|(_, value)| value.clone()).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        format!("`{}` is unknown; {}", word.escape_debug(), suggest(word, &names))
    })
}

/// In `{api_key:secret}` and its like, YAML takes the value for part of the key.
fn before_value(key: &str) -> &str {
    let key = key.split([':', '=']).next().unwrap_or(key);
    key.split_once(' ').map(|(first, _)| first).filter(|first| letters(first).ends_with("apikey")).unwrap_or(key)
}

fn join(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.into() } else { format!("{parent}.{key}") }
}
