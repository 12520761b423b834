//! Reads `agents/openai.yaml`, the file beside a SKILL.md in which Codex's skills say who may start them.

use crate::text::{parse_boolean, yaml};

pub const FOLDER: &str = "agents";
pub const FILE: &str = "openai.yaml";
pub const MAX_FILE_BYTES: u64 = 64 * 1024;

/// Whether the file forbids the model to choose the skill by itself. Returns `None` if the file is not YAML.
pub fn disables_model_invocation(text: &str) -> Option<bool> {
    let setting = &yaml::parse(text).ok()?.to_json()["policy"]["allow_implicit_invocation"];
    Some(*setting == false || setting.as_str().and_then(parse_boolean) == Some(false))
}
