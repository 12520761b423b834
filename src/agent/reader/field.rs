//! Typed access to the values of `agent.yaml`. Every error has its key and line. An error about a wrong type never
//! quotes the value, which could be a secret.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use strum::VariantArray;

use crate::agent::suggestions::{choose, normalize_word, suggest};
use crate::text::parse_boolean;
use crate::text::settings::is_number_with_comma;
use crate::text::yaml::{self, YamlKind, YamlNode};

/// The range of a duration: one millisecond to one week.
const SECONDS: RangeInclusive<f64> = 0.001..=604_800.0;

/// A problem with one value of a YAML document.
#[derive(Debug)]
pub struct FieldError {
    pub key: String,
    pub line: Option<usize>,
    pub message: String,
}

impl FieldError {
    /// Returns an error about the document as a whole.
    pub fn without_key(line: Option<usize>, message: String) -> Self {
        Self { key: String::new(), line, message }
    }
}

impl From<yaml::SettingsSyntaxError> for FieldError {
    fn from(error: yaml::SettingsSyntaxError) -> Self {
        Self::without_key(Some(error.line), error.message)
    }
}

pub type FieldResult<T> = Result<T, FieldError>;

/// A YAML value, with the key that leads to it.
#[derive(Clone)]
pub struct YamlField<'a> {
    /// A path such as `skills[2].dir`. It is empty for the whole file.
    key: String,
    pub node: &'a YamlNode,
}

/// A YAML map that holds only known keys.
pub struct YamlTable<'a> {
    field: YamlField<'a>,
    entries: Vec<(&'a str, YamlField<'a>)>,
}

impl<'a> YamlField<'a> {
    pub fn root(node: &'a YamlNode) -> Self {
        Self { key: String::new(), node }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn error(&self, message: impl Into<String>) -> FieldError {
        FieldError { key: self.key.clone(), line: Some(self.node.line), message: message.into() }
    }

    /// Returns an error that says what kind of value is expected here.
    pub fn expected(&self, what: &str) -> FieldError {
        self.error(match self.node.kind {
            YamlKind::Null => format!("expected {what}, but there is no value"),
            YamlKind::Scalar { .. } => format!("expected {what}"),
            YamlKind::List(_) => format!("expected {what}, not a list"),
            YamlKind::Map(_) => format!("expected {what}, not a map"),
        })
    }

    pub fn is_map(&self) -> bool {
        matches!(self.node.kind, YamlKind::Map(_))
    }

    /// Returns the text exactly as it is written.
    pub fn text(&self) -> FieldResult<&'a str> {
        self.node.text().ok_or_else(|| self.expected("text"))
    }

    /// Returns the trimmed text, which must not be blank.
    pub fn trimmed_text(&self) -> FieldResult<&'a str> {
        let text = self.text()?.trim();
        if text.is_empty() {
            return Err(self.error("is blank; give it a value"));
        }
        Ok(text)
    }

    pub fn text_list(&self) -> FieldResult<Vec<String>> {
        self.items()?.iter().map(|item| item.trimmed_text().map(String::from)).collect()
    }

    pub fn boolean(&self) -> FieldResult<bool> {
        self.node.text().and_then(parse_boolean).ok_or_else(|| self.expected("true or false"))
    }

    pub fn integer<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> FieldResult<T> {
        self.number(range, "a whole number")
    }

    pub fn seconds(&self) -> FieldResult<Duration> {
        self.number(SECONDS, "a number of seconds").map(Duration::from_secs_f64)
    }

    /// Reads a number within `range`. `what` describes the kind of number in an error.
    pub fn number<T: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<T>, what: &str) -> FieldResult<T> {
        if self.node.text().is_some_and(is_number_with_comma) {
            return Err(self.expected(&format!("{what} with no comma in it, as in 0.5 or 4096")));
        }
        match self.node.text().and_then(|text| text.trim().replace('_', "").parse().ok()) {
            Some(number) if range.contains(&number) => Ok(number),
            _ => Err(self.expected(&format!("{what} from {} to {}", range.start(), range.end()))),
        }
    }

    /// Reads the name of an environment variable.
    pub fn variable_name(&self) -> FieldResult<String> {
        let name = self.trimmed_text()?;
        if !is_variable_name(name) {
            return Err(self.expected("the name of an environment variable (letters, digits and `_`), not its value"));
        }
        Ok(name.into())
    }

    pub fn variable_names(&self) -> FieldResult<Vec<String>> {
        self.items()?.iter().map(Self::variable_name).collect()
    }

    /// Returns the value of the choice that this field names.
    pub fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> FieldResult<T> {
        choose(self.trimmed_text()?, choices).map_err(|message| self.error(message))
    }

    /// Returns the variant of `T` that this field names.
    pub fn variant<T: VariantArray + Copy + Into<&'static str>>(&self) -> FieldResult<T> {
        let choices: Vec<(&str, T)> = T::VARIANTS.iter().map(|&variant| (variant.into(), variant)).collect();
        self.choice(&choices)
    }

    pub fn items(&self) -> FieldResult<Vec<Self>> {
        let YamlKind::List(items) = &self.node.kind else { return Err(self.expected("a list, such as [a, b]")) };
        let item = |(index, node)| Self { key: format!("{}[{index}]", self.key), node };
        Ok(items.iter().enumerate().map(item).collect())
    }

    /// Reads a map whose keys the user chooses.
    pub fn entries(&self) -> FieldResult<Vec<(&'a str, Self)>> {
        let YamlKind::Map(entries) = &self.node.kind else { return Err(self.expected("a map of `key: value` lines")) };
        Ok(entries.iter().map(|(key, node)| (key.as_str(), self.child(key, node))).collect())
    }

    /// Reads a map that may hold only the `known` keys.
    pub fn table(&self, known: &[&str]) -> FieldResult<YamlTable<'a>> {
        let entries = self.entries()?;
        if let Some((key, field)) = entries.iter().find(|(key, _)| !known.contains(key)) {
            return Err(field.error(self.unknown_key_message(key, known)));
        }
        Ok(YamlTable { field: self.clone(), entries })
    }

    /// Returns the message for a key that is not among the `known` keys.
    pub fn unknown_key_message(&self, key: &str, known: &[&str]) -> String {
        if normalize_word(key_without_value(key)).ends_with("apikey") {
            let owner = if known.contains(&"api_key_env") { "" } else { "the model's " };
            return format!(
                "a key does not belong in this file; put it in an environment variable, and name that variable in \
                 {owner}`api_key_env`"
            );
        }
        if key.contains([':', '=']) {
            return "write `key: value`, with a colon and a space".into();
        }
        format!("unknown key; {}", suggest(key, known))
    }

    fn child(&self, key: &str, node: &'a YamlNode) -> Self {
        let shown = key_without_value(key).escape_debug().to_string();
        Self { key: join_keys(&self.key, &shown), node }
    }
}

impl<'a> YamlTable<'a> {
    pub fn empty(field: &YamlField<'a>) -> Self {
        Self { field: field.clone(), entries: Vec::new() }
    }

    /// Adds `defaults`, from which the keys that this table lacks are read.
    pub fn with_defaults(mut self, defaults: Self) -> Self {
        self.entries.extend(defaults.entries);
        self
    }

    pub fn without(mut self, keys: &[&str]) -> Self {
        self.entries.retain(|(key, _)| !keys.contains(key));
        self
    }

    /// A key whose value is null counts as absent.
    pub fn get(&self, key: &str) -> Option<&YamlField<'a>> {
        let mut values = self.entries.iter().filter(|(name, _)| *name == key).map(|(_, field)| field);
        values.find(|field| !matches!(field.node.kind, YamlKind::Null))
    }

    /// Reads the value of `key` with the function `read`. Returns `None` if the key is absent.
    pub fn read<T>(&self, key: &str, read: impl FnOnce(&YamlField<'a>) -> FieldResult<T>) -> FieldResult<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Returns the value of `key`, or an error that shows how to write the key with `example` as its value.
    pub fn require(&self, key: &str, example: &str) -> FieldResult<&YamlField<'a>> {
        let is_root = self.field.key.is_empty();
        self.get(key).ok_or_else(|| FieldError {
            key: join_keys(&self.field.key, key),
            line: if is_root { None } else { Some(self.field.node.line) },
            message: format!("is missing; add it, as in `{key}: {example}`"),
        })
    }
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Cuts off a value that YAML has taken for a part of the key, as in `{api_key:secret}`, so that no error shows it.
fn key_without_value(key: &str) -> &str {
    let key = key.split([':', '=']).next().unwrap_or(key);
    match key.split_once(' ') {
        Some((first_word, _)) if normalize_word(first_word).ends_with("apikey") => first_word,
        _ => key,
    }
}

fn join_keys(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.into() } else { format!("{parent}.{key}") }
}
