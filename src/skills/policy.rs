//! Reads `agents/openai.yaml`, the file beside a SKILL.md in which Codex's skills say who may start them.

use crate::text::yaml;

pub const FOLDER: &str = "agents";
pub const FILE: &str = "openai.yaml";
pub const MAX_FILE_BYTES: u64 = 64 * 1024;

/// Whether the file keeps the model from choosing the skill by itself. `None` if the file is not YAML.
pub fn disables_model_invocation(text: &str) -> Option<bool> {
    let setting = &yaml::parse(text).ok()?.to_json()["policy"]["allow_implicit_invocation"];
    Some(*setting == false || setting.as_str().and_then(crate::agent::boolean) == Some(false))
}
