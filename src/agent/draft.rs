//! An agent that a program describes. Its settings become keys of `agent.yaml`, so one reader checks both.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::field::{Fault, Field};
use super::file::{self, AgentFile, ConfigError};
use super::{Definition, Registries, tree};
use crate::extension::Code;
use crate::text::yaml::{Kind, Node};

#[derive(Clone)]
pub(crate) enum Source {
    Name(String),
    Text(String),
    File(PathBuf),
}

#[derive(Clone)]
pub(crate) struct Draft {
    pub source: Source,
    /// Each replaces that key of the source.
    pub settings: Vec<(String, Value)>,
    pub code: Code,
    pub subagents: Vec<Draft>,
}

/// An agent's keys and code, read but not checked.
#[derive(Debug)]
pub(super) struct Written {
    /// What errors call it.
    pub label: PathBuf,
    pub file: Option<PathBuf>,
    /// Where relative paths start.
    pub base: PathBuf,
    pub root: Node,
    pub code: Code,
    pub subagents: Vec<Written>,
}

impl Draft {
    /// This blocks.
    pub fn build(self, registries: &Registries) -> Result<Definition, ConfigError> {
        let written = self.read()?;
        tree::read_written(&written, registries).map_err(|fault| written.blame(fault))
    }

    pub(super) fn read(self) -> Result<Written, ConfigError> {
        let here = |label: PathBuf, root: Result<Node, Fault>| {
            let base = Path::new(".").canonicalize();
            let base = base.map_err(|error| file::keyless(None, format!("cannot use the working directory: {error}")));
            match root.and_then(|root| Ok((root, base?))) {
                Ok((root, base)) => Ok((label, None, base, root)),
                Err(fault) => Err(ConfigError::new(label, fault)),
            }
        };
        let (label, file, base, mut root) = match self.source {
            Source::Name(name) => here(format!("agent `{name}`").into(), Ok(node(&serde_json::json!({"name": name}))))?,
            Source::Text(text) => here("the agent's YAML".into(), file::parse_checked(&text))?,
            Source::File(path) => {
                let AgentFile { path, base, root, .. } = AgentFile::open(&path)?;
                (path.clone(), Some(path), base, root)
            }
        };
        // The reader refuses what is not a map.
        if let Kind::Map(entries) = &mut root.kind {
            root.line = file::NO_LINE;
            for (key, value) in self.settings {
                entries.retain(|(other, _)| *other != key);
                entries.push((key, node(&value)));
            }
        }
        let subagents = self.subagents.into_iter().map(Self::read).collect::<Result<_, _>>()?;
        Ok(Written { label, file, base, root, code: self.code, subagents })
    }
}

impl Written {
    pub fn field(&self) -> Field<'_> {
        Field::root(&self.root)
    }

    pub fn blame(&self, fault: Fault) -> ConfigError {
        ConfigError::new(self.label.clone(), fault)
    }

    /// A fault of this subagent, as one of its parent.
    pub fn pass_up(&self, fault: Fault) -> Fault {
        Fault { key: "subagents".into(), line: None, message: self.blame(fault).to_string() }
    }
}

fn node(value: &Value) -> Node {
    let kind = match value {
        Value::Null => Kind::Null,
        Value::String(text) => Kind::Scalar { text: text.clone(), plain: false },
        Value::Bool(_) | Value::Number(_) => Kind::Scalar { text: value.to_string(), plain: true },
        Value::Array(items) => Kind::List(items.iter().map(node).collect()),
        Value::Object(entries) => Kind::Map(entries.iter().map(|(key, value)| (key.clone(), node(value))).collect()),
    };
    Node { line: file::NO_LINE, kind }
}
