//! Reads `access`: the groups that an agent exists for.

use super::field::{FieldResult, YamlField};
use crate::core::protocol::check_group_name;

/// Returns the groups. A stored agent passes those of its template as `allowed`, and may list only some of them.
pub fn read(field: &YamlField, allowed: Option<&[String]>) -> FieldResult<Vec<String>> {
    let table = field.table(&["groups"])?;
    let list = table.require("groups", "[finance]")?;
    let mut groups = Vec::new();
    for item in list.items()? {
        let group = item.trimmed_text()?;
        check_group_name(group).map_err(|cause| item.error(cause))?;
        if allowed.is_some_and(|allowed| !allowed.iter().any(|other| other == group)) {
            return Err(item.error(format!("the template is not for the group `{group}`, so this agent cannot be")));
        }
        groups.push(group.to_owned());
    }
    if groups.is_empty() {
        return Err(list.error("is empty, so nobody could run the agent; list a group, or remove `access`"));
    }
    Ok(groups)
}
