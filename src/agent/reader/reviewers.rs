//! Applies the `reviewers` of `interrupt_on`. An agent keeps the reviewers that it inherits, and can only narrow them.

use std::collections::BTreeMap;

use super::approvals;
use super::field::{FieldResult, YamlField};
use crate::agent::approvals::{EXECUTE, canonical_tool_name};
use crate::agent::definition::AgentDefinition;
use crate::agent::reviewers::ToolReviewers;
use crate::agent::tool_definition::ToolApproval;

/// A rule of `interrupt_on` that has reviewers.
struct ReviewedTool<'a> {
    name: &'a str,
    reviewers: ToolReviewers,
    field: YamlField<'a>,
}

/// Gives the reviewers to an agent that has its tools, and to the subagents that it has so far. A stored agent's
/// subagents may yet pick tools from its `template`.
pub fn apply(
    agent: &mut AgentDefinition,
    interrupt_on: &YamlField,
    template: Option<&AgentDefinition>,
) -> FieldResult<()> {
    let mut rules = approvals::read(interrupt_on)?;
    let mut tools = Vec::new();
    for (written, field) in interrupt_on.entries()? {
        let name = canonical_tool_name(written);
        let Some(rule) = rules.remove(name).filter(|rule| !rule.reviewers.is_empty()) else { continue };
        let reviewers = ToolReviewers { groups: rule.reviewers, allowed: rule.allowed };
        let tool = ReviewedTool { name, reviewers, field };
        if let Some(bound) = inherited_reviewers(agent, template, name)
            && !tool.reviewers.groups.iter().all(|group| bound.groups.contains(group))
        {
            return Err(tool.field.error(can_only_narrow(name, bound)));
        }
        tools.push(tool);
    }
    narrow_tree(agent, &tools, template)
}

fn narrow_tree(
    agent: &mut AgentDefinition,
    tools: &[ReviewedTool],
    template: Option<&AgentDefinition>,
) -> FieldResult<()> {
    // The rules of one `interrupt_on` do not bind each other, so none takes effect before all are worked out.
    let mut narrowed = BTreeMap::new();
    for ReviewedTool { name, reviewers, field } in tools {
        let reviewers = match inherited_reviewers(agent, template, name) {
            Some(bound) => bound.narrowed_by(reviewers).ok_or_else(|| field.error(can_only_narrow(name, bound)))?,
            None => reviewers.clone(),
        };
        narrowed.insert((*name).to_owned(), reviewers);
    }
    agent.reviewers.extend(narrowed);
    agent.subagents.iter_mut().try_for_each(|subagent| narrow_tree(subagent, tools, template))
}

/// Returns the reviewers that the tool has so far. A tool that asks as `execute` does may have those of `execute`.
fn inherited_reviewers<'a>(
    agent: &'a AgentDefinition,
    template: Option<&AgentDefinition>,
    name: &str,
) -> Option<&'a ToolReviewers> {
    let stands_in = asks_as_execute(agent, name) || template.is_some_and(|template| asks_as_execute(template, name));
    agent.reviewers.get(name).or_else(|| agent.reviewers.get(EXECUTE).filter(|_| stands_in))
}

/// Returns the reviewers of the tool of this name in the agent, or else in one of its subagents.
pub fn of_namesake<'a>(agent: &'a AgentDefinition, name: &str) -> Option<&'a ToolReviewers> {
    inherited_reviewers(agent, None, name)
        .or_else(|| agent.subagents.iter().find_map(|subagent| of_namesake(subagent, name)))
}

fn asks_as_execute(agent: &AgentDefinition, name: &str) -> bool {
    let mut tools = agent.tools.iter().chain(&agent.catalog);
    tools.any(|tool| tool.spec.name == name && tool.approval == ToolApproval::AsExecute)
}

fn can_only_narrow(name: &str, bound: &ToolReviewers) -> String {
    format!(
        "`{name}` already has the reviewers [{}], which can only be narrowed; list some of those, or remove `reviewers`",
        bound.groups.join(", ")
    )
}
