//! Names the folders that hold an isolated subagent's unmerged files, and extends `permissions` to them.

use crate::agent::{AgentDefinition, PermissionMode, PermissionRule};
use crate::sandbox::AgentPath;

/// Ends the name of such a folder, which lies among the oversized results and has each file under its full path.
pub const SAVED_FOLDER_SUFFIX: &str = "-files";
/// The file in such a folder that lists the paths which the subagent deleted.
pub const DELETED_LIST: &str = "deleted.txt";

/// Returns further lists of rules, by which the agent may read a saved file only as it may read the original.
pub fn rules_for_saved_changes(definition: &AgentDefinition) -> Vec<Vec<PermissionRule>> {
    let lists = definition.inherited_permissions.iter().chain([&definition.permissions]);
    let restricts_reading = |rule: &PermissionRule| rule.read && rule.mode != PermissionMode::Allow;
    lists.filter(|list| list.iter().any(restricts_reading)).map(|list| moved_to_saved_folders(list)).collect()
}

fn moved_to_saved_folders(list: &[PermissionRule]) -> Vec<PermissionRule> {
    let folders = format!("{}/*{SAVED_FOLDER_SUFFIX}", AgentPath::results());
    let reading = |paths: Vec<String>, mode: PermissionMode, shell: bool| PermissionRule {
        read: true,
        write: false,
        paths,
        mode,
        shell,
        may_open_secrets: false,
    };
    let mut rules = vec![reading(vec![format!("{folders}/{DELETED_LIST}")], PermissionMode::Allow, true)];
    for rule in list.iter().filter(|rule| rule.read) {
        let paths = rule.paths.iter().map(|path| format!("{folders}{}", path.trim_end_matches('/')));
        rules.push(reading(paths.collect(), rule.mode, rule.shell));
    }
    rules
}
