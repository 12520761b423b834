//! An execution's `context`: values from the caller, never from the model, that choose a store mount's namespace.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::field::{Field, Result, boolean};
use super::nearest::suggest;
use crate::core::protocol::check_namespace;

pub type Context = Map<String, Value>;

/// The value that a server with keys sets itself.
pub const USER_ID: &str = "user_id";

const OPEN: &str = "{context.";

#[derive(Clone, Debug, PartialEq)]
pub struct ContextSchema(BTreeMap<String, Property>);

#[derive(Clone, Debug, PartialEq)]
struct Property {
    kind: Kind,
    required: bool,
    default: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    String,
    Integer,
    Number,
    Boolean,
    Array,
    Object,
}

const KINDS: &[(&str, Kind)] = &[
    ("string", Kind::String),
    ("integer", Kind::Integer),
    ("number", Kind::Number),
    ("boolean", Kind::Boolean),
    ("array", Kind::Array),
    ("object", Kind::Object),
];

impl Kind {
    fn name(self) -> &'static str {
        KINDS.iter().find(|(_, kind)| *kind == self).map_or("", |(name, _)| name)
    }

    fn holds(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Integer => value.is_i64() || value.is_u64(),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::Array => value.is_array(),
            Self::Object => value.is_object(),
        }
    }

    fn read(self, field: &Field) -> Result<Value> {
        let value = match self {
            Self::String => Some(field.text()?.into()),
            Self::Boolean => boolean(field.text()?).map(Value::from),
            Self::Integer | Self::Number => field.word()?.parse().ok().filter(|number| self.holds(number)),
            Self::Array | Self::Object => {
                return Err(field.fault("only text, a number or a boolean can have a default"));
            }
        };
        value.ok_or_else(|| field.expected(&format!("a value of type {}", self.name())))
    }
}

pub(super) fn schema(field: &Field) -> Result<ContextSchema> {
    let property = |(name, field): (&str, Field)| {
        if !field.is_map() {
            return Ok((name.to_owned(), Property { kind: field.choice(KINDS)?, required: false, default: None }));
        }
        // A description is for whoever reads the file.
        let table = field.table(&["type", "required", "default", "description"])?;
        let kind = table.require("type", "string")?.choice(KINDS)?;
        let required = table.read("required", Field::flag)?.unwrap_or_default();
        Ok((name.to_owned(), Property { kind, required, default: table.read("default", |field| kind.read(field))? }))
    };
    field.entries()?.into_iter().map(property).collect::<Result<_>>().map(ContextSchema)
}

impl ContextSchema {
    /// Gives the context with its defaults filled in. Null counts as absent.
    pub fn check(&self, mut context: Context) -> std::result::Result<Context, String> {
        context.retain(|_, value| !value.is_null());
        if let Some(name) = context.keys().find(|name| !self.0.contains_key(*name)) {
            return Err(format!("context.{name:.100} is not in the agent's context_schema; {}", self.suggest(name)));
        }
        for (name, Property { kind, required, default }) in &self.0 {
            match (context.get(name), default) {
                (Some(value), _) if !kind.holds(value) => {
                    return Err(format!("context.{name} must be of type {}", kind.name()));
                }
                (None, Some(default)) => drop(context.insert(name.clone(), default.clone())),
                (None, None) if *required => return Err(format!("context.{name} is required")),
                _ => {}
            }
        }
        Ok(context)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn to_json_schema(&self) -> Value {
        let mut properties = Map::new();
        for (name, Property { kind, default, .. }) in &self.0 {
            let keys = [("type", Some(kind.name().into())), ("default", default.clone())];
            properties.insert(name.clone(), keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect());
        }
        let required = Vec::from_iter(self.0.iter().filter(|(_, it)| it.required).map(|(name, _)| name));
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
    }

    /// For a value that is not the caller's to give.
    pub fn without(&self, name: &str) -> Self {
        let mut rest = self.clone();
        rest.0.remove(name);
        rest
    }

    fn suggest(&self, name: &str) -> String {
        suggest(name, &self.0.keys().map(String::as_str).collect::<Vec<_>>())
    }
}

/// The segments of a store mount's namespace, in which `{context.NAME}` stands for that value.
#[derive(Clone, Debug, PartialEq)]
pub struct Namespace(Vec<Vec<Piece>>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Value(String),
}

impl Namespace {
    pub(super) fn read(field: &Field, schema: Option<&ContextSchema>) -> Result<Self> {
        let items = field.items()?;
        let written = items.iter().map(|item| match item.is_map() {
            true => Err(item.fault("put a segment with braces in quotes, as in \"{context.user_id}\"")),
            false => item.word().map(String::from),
        });
        let written: Vec<_> = written.collect::<Result<_>>()?;
        check_namespace(&written).map_err(|message| field.fault(message))?;
        let segments =
            items.iter().zip(&written).map(|(item, text)| pieces(text, schema).map_err(|why| item.fault(why)));
        segments.collect::<Result<_>>().map(Self)
    }

    /// The names of the values that it takes from the context.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flatten().filter_map(|piece| match piece {
            Piece::Value(name) => Some(name.as_str()),
            Piece::Text(_) => None,
        })
    }

    /// Whether one of its segments is the user's name and nothing else, so that no two users share it.
    pub fn is_per_user(&self) -> bool {
        let user = [Piece::Text(String::new()), Piece::Value(USER_ID.into()), Piece::Text(String::new())];
        self.0.iter().any(|segment| *segment == user)
    }

    /// A value stays within its segment, whatever characters it holds.
    pub fn resolve(&self, context: &Context) -> std::result::Result<Vec<String>, String> {
        let piece = |piece: &Piece| match piece {
            Piece::Text(text) => Ok(text.clone()),
            Piece::Value(name) => match context.get(name) {
                Some(Value::String(text)) if !text.is_empty() => Ok(text.clone()),
                Some(Value::Number(number)) => Ok(number.to_string()),
                _ => {
                    Err(format!("context.{name} is needed for a store mount, as text that is not empty or as a number"))
                }
            },
        };
        let segments = self.0.iter().map(|pieces| pieces.iter().map(piece).collect());
        let segments: Vec<String> = segments.collect::<std::result::Result<_, _>>()?;
        check_namespace(&segments).map_err(|why| format!("the context gives a store mount a bad namespace: {why}"))?;
        Ok(segments)
    }
}

fn pieces(mut text: &str, schema: Option<&ContextSchema>) -> std::result::Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    while let Some(brace) = text.find(['{', '}']) {
        let (before, from_brace) = text.split_at(brace);
        let placeholder = from_brace.strip_prefix(OPEN).and_then(|rest| rest.split_once('}'));
        // Taken as plain text, a misspelt one would give all users one namespace.
        let (name, rest) = placeholder.ok_or("the only use of braces is {context.NAME}")?;
        if let Some(schema) = schema.filter(|schema| !schema.0.contains_key(name)) {
            return Err(format!("`{name}` is not in context_schema; {}", schema.suggest(name)));
        }
        pieces.extend([Piece::Text(before.into()), Piece::Value(name.into())]);
        text = rest;
    }
    pieces.push(Piece::Text(text.into()));
    Ok(pieces)
}
