//! Reads the keys with which a stored agent restricts itself and all of its subagents, those of the template included.

use std::time::Duration;

use super::{approvals, keys};
use crate::agent::approvals::canonical_tool_name;
use crate::agent::definition::{AgentDefinition, PermissionMode, PermissionRule};
use crate::agent::reader::approvals::{InterruptRules, KnownToolNames};
use crate::agent::reader::field::{FieldResult, YamlField, YamlTable};
use crate::agent::reader::{self, limits, permissions};
use crate::core::journal::ExecutionBudget;

/// What one stored agent or subagent gives up.
pub struct Restrictions {
    permissions: Vec<PermissionRule>,
    interrupt_on: InterruptRules,
    auto_approve: Option<bool>,
    /// Whether `auto_approve` must end, because it would overrule an approval that the stored agent asks for.
    needs_approvals: bool,
    max_steps: Option<u32>,
    approval_timeout: Option<Duration>,
    budget: ExecutionBudget,
    keeps_shell: bool,
    keeps_fetch: bool,
    keeps_search: bool,
}

impl Restrictions {
    /// Refuses whatever would widen `agent`, which has only what it inherits. `has_asking_tool` says whether one of
    /// its own tools needs approval.
    pub fn read(agent: &AgentDefinition, table: &YamlTable, has_asking_tool: bool) -> FieldResult<Self> {
        let permissions = table.read("permissions", read_permissions)?.unwrap_or_default();
        let interrupt_on = table.read("interrupt_on", read_interrupt_on)?.unwrap_or_default();
        let auto_approve = table.get("auto_approve").map(|_| keys::switch(table, "auto_approve", agent.auto_approve));
        let needs_approvals = has_asking_tool
            || interrupt_on.values().any(|rule| !rule.allowed.is_empty())
            || permissions.iter().any(|rule| rule.mode == PermissionMode::Interrupt);
        let sandbox = table.read("sandbox", |field| keys::table(field, keys::SANDBOX))?;
        let mut restrictions = Self {
            permissions,
            interrupt_on,
            auto_approve: auto_approve.transpose()?,
            needs_approvals,
            max_steps: None,
            approval_timeout: None,
            budget: ExecutionBudget::default(),
            keeps_shell: sandbox.map_or(Ok(true), |sandbox| keys::switch(&sandbox, "shell", agent.sandbox.shell))?,
            keeps_fetch: true,
            keeps_search: true,
        };
        if let Some(field) = table.get("limits") {
            restrictions.read_limits(agent, field)?;
        }
        if let Some(field) = table.get("web") {
            restrictions.read_web(field)?;
        }
        Ok(restrictions)
    }

    fn read_limits(&mut self, agent: &AgentDefinition, field: &YamlField) -> FieldResult<()> {
        let table = keys::table(field, keys::LIMITS)?;
        let mut asked = AgentDefinition {
            is_subagent: agent.is_subagent,
            ..AgentDefinition::bare(&agent.name, agent.model.clone())
        };
        limits::read(&mut asked, field)?;
        let budget = agent.budget.tightened_by(asked.budget);
        let timeout = asked.approval_timeouts.default;
        let raised = [
            ("max_steps", asked.max_steps > agent.max_steps),
            ("max_tokens", asked.budget.max_tokens != budget.max_tokens),
            ("max_seconds", asked.budget.max_ms != budget.max_ms),
            ("max_cost", asked.budget.max_cost != budget.max_cost),
            ("approval_timeout", timeout != approvals::shorter(timeout, agent.approval_timeouts.default)),
        ];
        if let Some(field) = raised.iter().filter(|(_, is_raised)| *is_raised).find_map(|(key, _)| table.get(key)) {
            return Err(
                field.error("is above the limit of the agent that this one derives from; lower it, or remove it")
            );
        }
        self.max_steps = table.get("max_steps").map(|_| asked.max_steps);
        self.approval_timeout = timeout;
        self.budget = asked.budget;
        Ok(())
    }

    fn read_web(&mut self, field: &YamlField) -> FieldResult<()> {
        let keeps = |field: Option<&YamlField>| match field {
            None => Ok(true),
            Some(field) if field.boolean().is_ok_and(|is_on| !is_on) => Ok(false),
            Some(field) => Err(field.error("can only be false, since the template says what is reached on the web")),
        };
        let table = if field.is_map() { Some(keys::table(field, keys::WEB)?) } else { None };
        self.keeps_fetch = keeps(table.as_ref().map_or(Some(field), |table| table.get("fetch")))?;
        self.keeps_search = keeps(table.as_ref().map_or(Some(field), |table| table.get("search")))?;
        Ok(())
    }

    /// Returns the agent's own `auto_approve`, if it has that key.
    pub fn auto_approve(&self) -> Option<bool> {
        self.auto_approve
    }

    /// Applies all but `interrupt_on` to the agent and its subagents. `keeps_auto_approve` says whether the stored agent
    /// or one above it has asked for `auto_approve` itself.
    pub fn apply(&self, agent: &mut AgentDefinition, keeps_auto_approve: bool) {
        agent.budget = agent.budget.tightened_by(self.budget);
        // Each list of rules decides by itself, so no rule of the stored agent's comes before one of the template's.
        if !self.permissions.is_empty() {
            let inherited = std::mem::replace(&mut agent.permissions, self.permissions.clone());
            agent.inherited_permissions.extend(Some(inherited).filter(|rules| !rules.is_empty()));
        }
        for subagent in &mut agent.subagents {
            self.bind_subagent(subagent);
        }
        self.restrict(agent, keeps_auto_approve);
    }

    fn bind_subagent(&self, subagent: &mut AgentDefinition) {
        if !self.permissions.is_empty() {
            subagent.inherited_permissions.push(self.permissions.clone());
        }
        subagent.subagents.iter_mut().for_each(|inner| self.bind_subagent(inner));
    }

    fn restrict(&self, agent: &mut AgentDefinition, keeps_auto_approve: bool) {
        if self.auto_approve == Some(false) || self.needs_approvals && !keeps_auto_approve {
            approvals::end_auto_approve(agent, self.auto_approve == Some(false));
        }
        agent.max_steps = self.max_steps.map_or(agent.max_steps, |steps| steps.min(agent.max_steps));
        agent.approval_timeouts.default = approvals::shorter(agent.approval_timeouts.default, self.approval_timeout);
        agent.sandbox.shell &= self.keeps_shell;
        if !self.keeps_fetch {
            agent.web.fetch = Default::default();
        }
        if !self.keeps_search {
            agent.web.search = None;
        }
        agent.subagents.iter_mut().for_each(|subagent| self.restrict(subagent, keeps_auto_approve));
    }

    /// Applies `interrupt_on`, once the agent has its tools. `own_tools` are those whose approval is its own choice.
    pub fn apply_interrupt_on(
        &self,
        agent: &mut AgentDefinition,
        template: &AgentDefinition,
        table: &YamlTable,
        own_tools: &[String],
    ) -> FieldResult<()> {
        for (written, field) in table.read("interrupt_on", YamlField::entries)?.unwrap_or_default() {
            let tool = canonical_tool_name(written);
            let Some(rule) = self.interrupt_on.get(tool) else { continue };
            if rule.allowed.is_empty() {
                // Any other name may be that of a worker tool of a subagent which has not been read yet.
                let is_inherited = agent.approvals.contains_key(tool) || KnownToolNames::of(template).contains(tool);
                if own_tools.iter().any(|own| own == tool) {
                    agent.approvals.insert(tool.into(), Vec::new());
                } else if is_inherited && !approvals::decisions_for(agent, tool).is_empty() {
                    return Err(
                        field.error("this tool asks in the agent that this one derives from, so it cannot be false")
                    );
                }
            }
            let mut to_tighten = vec![&mut *agent];
            while let Some(agent) = to_tighten.pop() {
                approvals::tighten(agent, tool, rule).map_err(|message| field.error(message))?;
                to_tighten.extend(&mut agent.subagents);
            }
        }
        Ok(())
    }

    /// Applies each `false` of `interrupt_on` to the worker tools that the agent's subagents declare, unless a rule asks for them.
    pub fn lift_subagents_approvals(&self, agent: &mut AgentDefinition) {
        for subagent in &mut agent.subagents {
            for tool in &subagent.own_worker_tools {
                if self.interrupt_on.get(tool).is_some_and(|rule| rule.allowed.is_empty()) {
                    subagent.approvals.entry(tool.clone()).or_default();
                }
            }
            self.lift_subagents_approvals(subagent);
        }
    }
}

fn read_permissions(field: &YamlField) -> FieldResult<Vec<PermissionRule>> {
    for item in field.items()? {
        keys::table(&item, keys::PERMISSION_RULE)?;
    }
    Ok(permissions::read(field)?.into_iter().map(|rule| PermissionRule { may_open_secrets: false, ..rule }).collect())
}

fn read_interrupt_on(field: &YamlField) -> FieldResult<InterruptRules> {
    for (_, rule) in field.entries()?.iter().filter(|(_, rule)| rule.is_map()) {
        keys::table(rule, keys::INTERRUPT_RULE)?;
    }
    reader::approvals::read(field)
}
