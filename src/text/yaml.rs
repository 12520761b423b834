//! Parses one YAML document into a tree whose nodes have line numbers.
//!
//! Scalars stay as they were written, so the caller decides whether `1.0` is a number or a version. Nesting and alias
//! expansion are bounded. No error quotes a value, because the value could be a secret.

use std::collections::{HashMap, HashSet};

use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

const MAX_DEPTH: usize = 32;
/// The most bytes that all aliases together may add to a document.
const MAX_ALIAS_BYTES: usize = 256 * 1024;

/// A YAML value and its line.
#[derive(Clone, Debug)]
pub struct YamlNode {
    /// The line number, counted from 1. For a value in a map, this is the line of its key.
    pub line: usize,
    pub kind: YamlKind,
}

#[derive(Clone, Debug)]
pub enum YamlKind {
    Null,
    /// Only a `plain` scalar, which has no quotes, stands for a number or a boolean in JSON.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<YamlNode>),
    /// The entries are in the order in which they were written. No key occurs twice.
    Map(Vec<(String, YamlNode)>),
}

/// A problem in a settings file, and its line.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct SettingsSyntaxError {
    pub line: usize,
    pub message: String,
}

impl YamlNode {
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            YamlKind::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn to_json(&self) -> Value {
        match &self.kind {
            YamlKind::Null => Value::Null,
            YamlKind::Scalar { text, plain: true } => number_or_boolean(text).unwrap_or_else(|| text.as_str().into()),
            YamlKind::Scalar { text, plain: false } => text.as_str().into(),
            YamlKind::List(items) => items.iter().map(Self::to_json).collect(),
            YamlKind::Map(entries) => entries.iter().map(|(key, value)| (key.clone(), value.to_json())).collect(),
        }
    }

    fn size(&self) -> YamlNodeSize {
        let mut size = YamlNodeSize { bytes: size_of::<Self>() + self.text().map_or(0, str::len), levels: 0 };
        let mut add = |key: &str, child: &Self| {
            let child_size = child.size();
            size.bytes += key.len() + child_size.bytes;
            size.levels = size.levels.max(child_size.levels + 1);
        };
        match &self.kind {
            YamlKind::Null | YamlKind::Scalar { .. } => {}
            YamlKind::List(items) => items.iter().for_each(|item| add("", item)),
            YamlKind::Map(entries) => entries.iter().for_each(|(key, value)| add(key, value)),
        }
        size
    }
}

struct YamlNodeSize {
    /// Roughly the bytes that a copy of the node takes.
    bytes: usize,
    /// How many levels lie below the node.
    levels: usize,
}

fn number_or_boolean(text: &str) -> Option<Value> {
    match text {
        "true" | "True" | "TRUE" => Some(true.into()),
        "false" | "False" | "FALSE" => Some(false.into()),
        _ => {
            let integer = text.parse().ok().and_then(Number::from_i128);
            integer.or_else(|| Number::from_f64(text.parse().ok()?)).map(Value::from)
        }
    }
}

/// Parses a document. A text that holds nothing yields [`YamlKind::Null`].
pub fn parse(text: &str) -> Result<YamlNode, SettingsSyntaxError> {
    let mut builder =
        YamlTreeBuilder { text, parser: Parser::new_from_str(text), line: 1, anchors: HashMap::new(), alias_bytes: 0 };
    let mut root = YamlNode { line: 1, kind: YamlKind::Null };
    while let Some(node) = builder.node(0)? {
        match (&root.kind, &node.kind) {
            // A stray `---` at either end makes an empty document, which is ignored.
            (_, YamlKind::Null) => {}
            (YamlKind::Null, _) => root = node,
            _ => {
                let message = "a second YAML document begins here; remove the `---` above it".into();
                return Err(SettingsSyntaxError { line: node.line, message });
            }
        }
    }
    Ok(root)
}

struct YamlTreeBuilder<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, YamlNode>,
    /// The bytes that aliases have added so far.
    alias_bytes: usize,
}

impl YamlTreeBuilder<'_> {
    /// Returns the next node, or `None` at the end of the list, map or stream.
    fn node(&mut self, depth: usize) -> Result<Option<YamlNode>, SettingsSyntaxError> {
        while let Some(step) = self.parser.next() {
            let (event, span) = step.map_err(|error| self.syntax_error(error.marker().line(), &error.info()))?;
            let line = span.start.line();
            let anchor = event.anchor_id();
            self.line = line;
            if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
                return self.fail("YAML tags are not supported; put a value that begins with `!` in quotes");
            }
            let kind = match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                Event::Scalar { value, style, tag, .. } => scalar(&value, style, tag.as_deref()),
                Event::Alias { anchor_id, .. } => self.alias(anchor_id, depth)?,
                Event::SequenceStart { .. } => self.list(depth + 1)?,
                Event::MappingStart { .. } => self.map(depth + 1)?,
                _ => continue,
            };
            let node = YamlNode { line, kind };
            if let Some(anchor) = anchor {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn list(&mut self, depth: usize) -> Result<YamlKind, SettingsSyntaxError> {
        self.check_depth(depth)?;
        std::iter::from_fn(|| self.node(depth).transpose()).collect::<Result<_, _>>().map(YamlKind::List)
    }

    fn map(&mut self, depth: usize) -> Result<YamlKind, SettingsSyntaxError> {
        self.check_depth(depth)?;
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut keys = HashSet::new();
        while let Some(YamlNode { line, kind }) = self.node(depth)? {
            let YamlKind::Scalar { text: key, plain } = kind else {
                return self.fail("a key must be text; put a value that begins with `{` or `[` in quotes");
            };
            if !keys.insert(key.clone()) {
                return self.fail(format!("the key `{}` is set twice; keep one", key.escape_debug()));
            }
            match (plain && key == "<<", self.node(depth)?.map_or(YamlKind::Null, |value| value.kind)) {
                (true, YamlKind::List(maps)) => merged = maps,
                (true, kind) => merged = vec![YamlNode { line, kind }],
                (false, kind) => entries.push((key, YamlNode { line, kind })),
            }
        }
        for map in merged {
            let YamlKind::Map(defaults) = map.kind else { return self.fail("`<<` takes a map, or a list of maps") };
            entries.extend(defaults.into_iter().filter(|(key, _)| keys.insert(key.clone())));
        }
        Ok(YamlKind::Map(entries))
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<YamlKind, SettingsSyntaxError> {
        let Some(node) = self.anchors.get(&anchor) else { return self.fail("an alias is inside its own anchor") };
        let YamlNodeSize { bytes, levels } = node.size();
        self.alias_bytes += bytes;
        if self.alias_bytes > MAX_ALIAS_BYTES {
            return self.fail(format!("aliases expand to more than {MAX_ALIAS_BYTES} bytes; use fewer"));
        }
        self.check_depth(depth + levels)?;
        Ok(node.kind.clone())
    }

    fn check_depth(&self, depth: usize) -> Result<(), SettingsSyntaxError> {
        if depth > MAX_DEPTH { self.fail(format!("nested more than {MAX_DEPTH} levels deep")) } else { Ok(()) }
    }

    fn syntax_error(&self, line: usize, cause: &str) -> SettingsSyntaxError {
        let source = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let advice = match source.chars().take_while(|c| c.is_whitespace()).find(|&c| c != ' ') {
            Some(_) => "indent with plain spaces, not tabs",
            None => "check the indentation, and put text that holds `: ` or begins with a symbol in quotes",
        };
        SettingsSyntaxError { line, message: format!("not valid YAML ({cause}); {advice}") }
    }

    fn fail<T>(&self, message: impl Into<String>) -> Result<T, SettingsSyntaxError> {
        Err(SettingsSyntaxError { line: self.line, message: message.into() })
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> YamlKind {
    let plain =
        matches!(style, ScalarStyle::Plain { .. }) && !tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
    match text {
        "" | "~" | "null" | "Null" | "NULL" if plain => YamlKind::Null,
        _ => YamlKind::Scalar { text: text.into(), plain },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn json_of(text: &str) -> Value {
        parse(text).unwrap().to_json()
    }

    #[test]
    fn only_plain_scalars_have_types() {
        let text = "[1, -0.5, 1e3, '1', !!str 2, True, no, nan, inf, ~, 18446744073709551615]";
        assert_eq!(json_of(text), json!([1, -0.5, 1e3, "1", "2", true, "no", "nan", "inf", null, u64::MAX]));
    }

    #[test]
    fn json_is_yaml() {
        let text = "{\n\t\"a\":\"\\ud83c\\udf0d\\u0000\\/\",\n\t\"b\": [\n\t\t1\n\t]\n}";
        assert_eq!(json_of(text), json!({"a": "🌍\0/", "b": [1]}));
    }

    #[test]
    fn a_merge_gives_way_to_the_keys_beside_it() {
        let text = "a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}";
        assert_eq!(json_of(text), json!({"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}));
    }

    #[test]
    fn empty_documents_do_not_count() {
        assert_eq!(json_of("---\na: 1\n---\n"), json!({"a": 1}));
        assert_eq!(json_of("# nothing\n"), Value::Null);
    }

    #[test]
    fn growth_is_bounded() {
        let chain = |link: fn(usize) -> String| {
            (0..40).fold("a0: &a0 x\n".to_owned(), |text, n| format!("{text}a{0}: &a{0} {1}\n", n + 1, link(n)))
        };
        for (text, message) in [
            (chain(|n| format!("[*a{n}, *a{n}, *a{n}]")), "aliases expand to more than 262144 bytes; use fewer"),
            (chain(|n| format!("[*a{n}]")), "nested more than 32 levels deep"),
            ("- ".repeat(100), "nested more than 32 levels deep"),
            ("&a [*a]".into(), "an alias is inside its own anchor"),
        ] {
            assert_eq!(parse(&text).unwrap_err().message, message);
        }
        assert!(parse(&"[".repeat(100_000)).is_err());
    }
}
