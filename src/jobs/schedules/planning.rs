//! Turns the fields of a new or changed schedule into the plan that is stored.
//!
//! Whatever is already known to make a firing fail is refused here, while the user can still be told.

use serde_json::json;

use super::cron::ZonedCron;
use super::firing_user::{RememberedAttributes, firing_owner};
use super::types::{FiringTemplate, ScheduleFields, ScheduledRun, unless_after_end};
use crate::config::ScheduleOptions;
use crate::core::protocol::{ErrorCode, OnBusy, Owner, RequestError, ThreadId, Timestamp};
use crate::db::{Db, SchedulePlan};
use crate::engine::Engine;
use crate::engine::commands::CheckStart;
use crate::task::run_blocking;

const MAX_REQUEST_BYTES: usize = 256 << 10;

/// Makes the plan for one schedule of one user.
pub(super) struct SchedulePlanner<'a> {
    pub engine: &'a Engine,
    pub db: &'a Db,
    pub options: &'a ScheduleOptions,
    pub owner: &'a Owner,
    pub schedule_id: &'a str,
}

/// A schedule's plan that is ready to be stored.
pub(super) struct CheckedSchedulePlan {
    pub plan: SchedulePlan,
    /// The time on the database's clock from which the next firing was worked out.
    pub planned_at: Timestamp,
}

impl SchedulePlanner<'_> {
    /// Applies the fields to the schedule's old plan, if it has a plan, and checks whatever the fields change.
    pub async fn plan(
        &self,
        old: Option<&SchedulePlan>,
        fields: ScheduleFields,
    ) -> Result<CheckedSchedulePlan, RequestError> {
        let changes_request = changes_request(&fields);
        let mut template = self.merge_template(old, &fields)?;
        let ScheduleFields { cron, timezone, enabled, ends_at, agent, thread_id, .. } = fields;
        let thread_id = thread_id.unwrap_or_else(|| old?.thread_id.clone());
        let mut agent = agent.or(old.map(|old| old.agent.clone()));
        // An unchanged request is not checked again, so that a schedule whose agent is gone can still be disabled.
        if changes_request {
            agent = Some(self.check_request(agent.as_deref(), thread_id.as_ref(), &mut template).await?);
        }
        let mut plan = SchedulePlan {
            agent: agent.ok_or_else(|| missing_field("agent"))?,
            thread_id,
            cron: cron.or(old.map(|old| old.cron.clone())).ok_or_else(|| missing_field("cron"))?,
            timezone: timezone.or(old.map(|old| old.timezone.clone())).unwrap_or("UTC".into()),
            enabled: enabled.or(old.map(|old| old.enabled)).unwrap_or(true),
            ends_at: match ends_at {
                Some(given) => given.as_deref().map(parse_end).transpose()?,
                None => old.and_then(|old| old.ends_at),
            },
            next_at: None,
            request: json!(template).to_string(),
        };
        if plan.request.len() > MAX_REQUEST_BYTES {
            let detail = format!("a schedule's input, context and metadata may take {MAX_REQUEST_BYTES} bytes as JSON");
            return Err(RequestError::new(ErrorCode::TooLarge, detail));
        }
        let planned_at = self.db.read().await?.conn().clock().await?;
        plan.next_at = self.next_firing(old, &plan, planned_at).await?;
        Ok(CheckedSchedulePlan { plan, planned_at })
    }

    /// Returns a template with the fields that are given, and with the old template's values for the other fields.
    fn merge_template(
        &self,
        old: Option<&SchedulePlan>,
        fields: &ScheduleFields,
    ) -> Result<FiringTemplate, RequestError> {
        let keeps_agent = old.is_some_and(|old| fields.agent.as_ref().is_none_or(|agent| *agent == old.agent));
        let old = old.map(FiringTemplate::of).transpose()?;
        let old = old.as_ref();
        let mut old_run = old.and_then(|old| old.run.clone());
        if changes_request(fields) {
            old_run = old_run.map(|run| ScheduledRun { payload: None, ..run });
        }
        Ok(FiringTemplate {
            agent_version: fields.agent_version.unwrap_or_else(|| old.filter(|_| keeps_agent)?.agent_version),
            input: fields
                .input
                .as_ref()
                .or(old.map(|old| &old.input))
                .cloned()
                .ok_or_else(|| missing_field("input"))?,
            context: fields.context.clone().unwrap_or_else(|| old?.context.clone()),
            metadata: fields.metadata.as_ref().or(old.map(|old| &old.metadata)).cloned().unwrap_or_default(),
            on_busy: fields.on_busy.or(old.map(|old| old.on_busy)).unwrap_or_default(),
            webhook: fields.webhook.clone().unwrap_or_else(|| old?.webhook.clone()),
            run: fields.run.clone().or(old_run),
            needs_key: self.options.users_with_keys.contains_key(self.owner.as_str()),
            named_without_keys: self.options.is_keyless() && self.owner.name().is_some(),
            attributes: old.and_then(|old| old.attributes.clone()),
        })
    }

    /// Checks a firing's request as far as is possible without starting it, and returns the agent's name. A webhook's URL
    /// in the template is replaced by the name of its destination, and the template gets the user's attributes.
    async fn check_request(
        &self,
        agent: Option<&str>,
        thread_id: Option<&ThreadId>,
        template: &mut FiringTemplate,
    ) -> Result<String, RequestError> {
        if template.on_busy == OnBusy::Steer && !(template.metadata.is_empty() && template.webhook.is_none()) {
            return Err(RequestError::invalid("a schedule whose on_busy is steer can have no metadata or webhook"));
        }
        let request = template.clone().into_request(self.schedule_id, agent, thread_id);
        let owner = firing_owner(self.owner.as_str())?
            .with_attributes(self.owner.attributes().clone())
            .with_trusted_names(self.options.trusted_names.clone());
        let check = CheckStart { owner, request, allow_empty_input: false };
        let checked = self.engine.execute(check).await?;
        template.webhook = checked.webhook;
        template.attributes = Some(RememberedAttributes::of(self.owner));
        Ok(checked.agent)
    }

    /// Returns the time of the next firing. A new pattern or time zone is checked even if the schedule is disabled.
    async fn next_firing(
        &self,
        old: Option<&SchedulePlan>,
        plan: &SchedulePlan,
        now: Timestamp,
    ) -> Result<Option<Timestamp>, RequestError> {
        let with_same_times = old.filter(|old| old.cron == plan.cron && old.timezone == plan.timezone);
        if !plan.enabled && with_same_times.is_some() {
            return Ok(None);
        }
        let pattern = plan.cron.clone();
        let zone = plan.timezone.clone();
        let min_seconds = if with_same_times.is_some() { 0 } else { self.options.min_seconds };
        let first = run_blocking(move || first_firing(&pattern, &zone, now, min_seconds)).await;
        let first = first.map_err(RequestError::invalid)?;
        if !plan.enabled {
            return Ok(None);
        }
        // A firing that is due stays due when another field changes.
        let next = with_same_times.and_then(|old| old.next_at).map_or(first, |planned| planned.0);
        Ok(unless_after_end(Some(next), plan.ends_at))
    }
}

/// Whether the fields change what a firing asks for, rather than only when the schedule fires.
fn changes_request(fields: &ScheduleFields) -> bool {
    fields.agent.is_some()
        || fields.agent_version.is_some()
        || fields.thread_id.is_some()
        || fields.input.is_some()
        || fields.context.is_some()
        || fields.metadata.is_some()
        || fields.on_busy.is_some()
        || fields.webhook.is_some()
}

fn missing_field(field: &str) -> RequestError {
    RequestError::invalid(format!("{field} is needed"))
}

fn parse_end(text: &str) -> Result<Timestamp, RequestError> {
    let time = text.parse::<jiff::Timestamp>().map_err(|_| {
        RequestError::invalid(format!(
            "ends_at: `{text:.100}` is not a time with an offset, as in 2030-01-31T09:00:00Z"
        ))
    })?;
    Ok(Timestamp(time.as_millisecond()))
}

/// Returns the pattern's first match after `now`. Refuses a pattern with two matches less than `min_seconds` apart.
///
/// This blocks, since the search for a date that does not exist takes long.
fn first_firing(pattern: &str, zone: &str, now: Timestamp, min_seconds: i64) -> Result<i64, String> {
    let cron = ZonedCron::new(pattern, zone)?;
    let first = cron.next_match(now.0).ok_or_else(|| format!("cron: `{pattern}` matches no date"))?;
    match cron.shortest_interval(now.0) {
        Some(interval) if interval < min_seconds => Err(format!(
            "cron: `{pattern}` has firings {interval} s apart, and the least is {min_seconds} s (schedule_min_seconds)"
        )),
        _ => Ok(first),
    }
}
