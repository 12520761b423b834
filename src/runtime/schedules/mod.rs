//! Making, changing and listing schedules. Whatever can be known to stop a firing is refused when it is asked for.

mod calendar;
mod firing;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use self::calendar::Calendar;
use super::input::{self, InputMessage, TextOr};
use super::start::OnBusy;
use super::{Paging, Runtime, StartRequest, blocking, users};
use crate::core::protocol::{Error, ErrorCode, ExecutionId, Metadata, Owner, Page, ThreadId, Timestamp, new_id};
use crate::db::{SchedulePlan, ScheduleRow};

const MAX_REQUEST_BYTES: usize = 256 << 10;
/// The key of an execution's metadata that names the schedule which started it.
const SCHEDULE_ID: &str = "schedule_id";

/// A standing order to start an execution at certain times.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Schedule {
    pub id: String,
    pub cron: String,
    pub timezone: String,
    pub enabled: bool,
    pub ends_at: Option<Timestamp>,
    pub agent: String,
    /// Null for a new thread each time.
    pub thread_id: Option<ThreadId>,
    #[serde(flatten)]
    #[schema(inline)]
    pub template: Template,
    /// Null while it is disabled, and once it is over.
    pub next_firing_at: Option<Timestamp>,
    pub last_firing_at: Option<Timestamp>,
    /// What the last firing started.
    pub last_execution_id: Option<ExecutionId>,
    /// Why the last firing started nothing.
    pub last_error: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    #[serde(skip)]
    pub run: Option<ScheduledRun>,
}

/// For a schedule whose firings begin as runs do. This is stored, so it may only gain optional fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScheduledRun {
    pub labels: Metadata,
    /// Added to the thread's.
    pub thread_metadata: Metadata,
    /// Whether a thread that is made for a firing goes after it.
    pub temporary: bool,
    pub max_replies: Option<u64>,
    /// The request in the face's own words, until it is changed in others.
    pub payload: Option<Metadata>,
}

/// What each firing asks for. This is stored, so it may only gain optional fields.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Template {
    #[schema(inline)]
    pub input: TextOr<Vec<InputMessage>>,
    #[schema(value_type = Option<Object>)]
    pub context: Option<Metadata>,
    #[schema(value_type = Object)]
    pub metadata: Metadata,
    pub on_busy: OnBusy,
    pub webhook: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore, value_type = Option<Object>)]
    run: Option<ScheduledRun>,
    /// Whether its user had an API key when it was last changed. It then needs one, even where tokens are accepted too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(ignore)]
    needs_key: bool,
}

/// A new schedule needs `cron` and `input`. In a change, a field that is left out stays, and null clears one that can
/// be null.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ScheduleFields {
    /// Minute, hour, day, month and weekday, with seconds first if there are six. Or `@daily` and the like.
    cron: Option<String>,
    /// An IANA name. The default is UTC.
    timezone: Option<String>,
    /// The default is true.
    enabled: Option<bool>,
    /// Nothing falls due after it.
    #[serde(deserialize_with = "given")]
    #[schema(value_type = Option<String>, format = DateTime)]
    ends_at: Option<Option<String>>,
    /// It may be left out where the thread has one, or only one is served.
    agent: Option<String>,
    /// Without one, each firing makes a thread.
    #[serde(deserialize_with = "given")]
    #[schema(value_type = Option<ThreadId>)]
    thread_id: Option<Option<ThreadId>>,
    #[schema(inline)]
    input: Option<TextOr<Vec<InputMessage>>>,
    #[serde(deserialize_with = "given")]
    #[schema(value_type = Option<Object>)]
    context: Option<Option<Metadata>>,
    /// That of each execution, which also gets `schedule_id`.
    #[schema(value_type = Option<Object>)]
    metadata: Option<Metadata>,
    /// With `reject`, the default, a firing that finds the thread busy starts nothing.
    on_busy: Option<OnBusy>,
    /// The name or the URL of a configured destination.
    #[serde(deserialize_with = "given")]
    #[schema(value_type = Option<String>)]
    webhook: Option<Option<String>>,
    #[serde(skip)]
    run: Option<ScheduledRun>,
}

impl ScheduleFields {
    pub fn with_run(self, run: ScheduledRun) -> Self {
        Self { run: Some(run), ..self }
    }
}

/// Tells a null from a field that was left out.
fn given<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

impl Template {
    fn of(plan: &SchedulePlan) -> Result<Self, Error> {
        serde_json::from_str(&plan.request).map_err(Error::internal)
    }

    fn request(mut self, schedule: &str, agent: &str, thread: Option<&ThreadId>) -> Result<StartRequest, Error> {
        // Input that steers can bring no metadata.
        if self.on_busy != OnBusy::Steer {
            self.metadata.insert(SCHEDULE_ID.into(), schedule.into());
        }
        let mut request = json!(Self { run: None, needs_key: false, ..self });
        (request["agent"], request["thread_id"]) = (json!(agent), json!(thread));
        serde_json::from_value(request).map_err(Error::internal)
    }
}

/// A firing has no key to prove a role with, and the one that made the schedule may be gone. So it is never an admin's.
fn acting_as(owner: &str) -> Result<Owner, Error> {
    if owner.is_empty() { Ok(Owner::keyless()) } else { Owner::named(owner, false).map_err(Error::invalid) }
}

fn within(time: Option<i64>, end: Option<Timestamp>) -> Option<Timestamp> {
    time.filter(|time| end.is_none_or(|end| *time <= end.0)).map(Timestamp)
}

fn instant(text: String) -> Result<Timestamp, Error> {
    let bad =
        |_| Error::invalid(format!("ends_at: `{text:.100}` is not a time with an offset, as in 2030-01-31T09:00:00Z"));
    text.parse::<jiff::Timestamp>().map(|time| Timestamp(time.as_millisecond())).map_err(bad)
}

fn missing(id: &str) -> Error {
    Error::not_found(format!("there is no schedule {id:.100}"))
}

/// PostgreSQL would refuse some other text.
fn checked_id(id: &str) -> Result<&str, Error> {
    uuid::Uuid::try_parse(id).map(|_| id).map_err(|_| missing(id))
}

fn describe(row: ScheduleRow) -> Result<Schedule, Error> {
    let mut template = Template::of(&row.plan)?;
    let SchedulePlan { agent, thread_id, cron, timezone, enabled, ends_at, next_at, .. } = row.plan;
    Ok(Schedule {
        id: row.id,
        cron,
        timezone,
        enabled,
        ends_at,
        agent,
        thread_id,
        run: template.run.take(),
        template: Template { needs_key: false, ..template },
        next_firing_at: next_at,
        last_firing_at: row.last_at,
        last_execution_id: row.last_execution,
        last_error: row.last_error,
        created_at: row.created_at,
        updated_at: row.updated_at,
    })
}

impl Runtime {
    pub async fn create_schedule(&self, owner: &Owner, fields: ScheduleFields) -> Result<Schedule, Error> {
        let id = new_id();
        let most = self.node.schedule_limits.per_user;
        if most == 0 {
            return Err(Error::new(ErrorCode::Forbidden, "this server has no schedules, since max_schedules is 0"));
        }
        let (plan, now) = self.plan(owner, &id, None, fields).await?;
        if plan.enabled && plan.next_at.is_none() {
            return Err(Error::invalid("it would never fire, since cron matches no time before ends_at"));
        }
        let mut transaction = self.node.db.begin().await?;
        let mut conn = transaction.conn();
        if conn.count_schedules(owner).await? >= most {
            return Err(Error::invalid(format!("a user may have {most} schedules (max_schedules); delete one")));
        }
        conn.put_schedule(owner, &id, &plan, now).await?;
        let row = conn.schedule(owner, &id).await?.ok_or_else(|| missing(&id))?;
        transaction.commit().await?;
        describe(row)
    }

    async fn schedule_row(&self, owner: &Owner, id: &str) -> Result<ScheduleRow, Error> {
        self.node.db.read().await?.conn().schedule(owner, checked_id(id)?).await?.ok_or_else(|| missing(id))
    }

    pub async fn schedule(&self, owner: &Owner, id: &str) -> Result<Schedule, Error> {
        describe(self.schedule_row(owner, id).await?)
    }

    /// Newest first.
    pub async fn schedules(&self, owner: &Owner, paging: &Paging) -> Result<Page<Schedule>, Error> {
        let before = paging.number()?.unwrap_or(i64::MAX);
        let limit = paging.limit()?;
        let rows = self.node.db.read().await?.conn().schedules(owner, before, limit + 1).await?;
        let described = rows.into_iter().map(|row| Ok((row.key, describe(row)?)));
        paging.page(described.collect::<Result<Vec<_>, Error>>()?)
    }

    pub async fn patch_schedule(&self, owner: &Owner, id: &str, fields: ScheduleFields) -> Result<Schedule, Error> {
        // Checking may be slow, so it comes before the lock, and again if a firing or a change came between.
        const TRIES: usize = 10;
        for _ in 0..TRIES {
            let seen = self.schedule_row(owner, id).await?;
            let (plan, now) = self.plan(owner, id, Some(&seen.plan), fields.clone()).await?;
            let mut transaction = self.node.db.begin().await?;
            let mut conn = transaction.conn();
            if conn.lock_schedule(owner, id).await?.is_some_and(|row| row.version == seen.version) {
                conn.put_schedule(owner, id, &plan, now).await?;
                let row = conn.schedule(owner, id).await?.ok_or_else(|| missing(id))?;
                transaction.commit().await?;
                return describe(row);
            }
        }
        Err(Error::new(ErrorCode::Unavailable, format!("schedule {id} keeps changing; try again")))
    }

    /// What it has started goes on.
    pub async fn delete_schedule(&self, owner: &Owner, id: &str) -> Result<(), Error> {
        let mut transaction = self.node.db.begin().await?;
        if !transaction.conn().delete_schedule(owner, checked_id(id)?).await? {
            return Err(missing(id));
        }
        Ok(transaction.commit().await?)
    }

    /// For an admin, since the server cannot know when a token's issuer removes a user. Gives how many were enabled.
    pub async fn disable_schedules(&self, owner: &Owner, user: &str) -> Result<u64, Error> {
        users::admit_admin(owner, "disable a user's schedules")?;
        let user = acting_as(user)?;
        let mut transaction = self.node.db.begin().await?;
        let count = transaction.conn().disable_schedules(&user).await?;
        transaction.commit().await?;
        Ok(count)
    }

    /// Lays the fields over the plan from `before`, and checks what they change. Also gives the database's time.
    async fn plan(
        &self,
        owner: &Owner,
        id: &str,
        before: Option<&SchedulePlan>,
        fields: ScheduleFields,
    ) -> Result<(SchedulePlan, Timestamp), Error> {
        let ScheduleFields { cron, timezone, enabled, ends_at, agent, thread_id, .. } = fields;
        let ScheduleFields { input, context, metadata, on_busy, webhook, run, .. } = fields;
        let needed = |field| Error::invalid(format!("{field} is needed"));
        // One whose agent has gone can still be disabled.
        let asks_anew = [agent.is_some(), thread_id.is_some(), input.is_some(), context.is_some()].contains(&true)
            || [metadata.is_some(), on_busy.is_some(), webhook.is_some()].contains(&true);
        let old = before.map(Template::of).transpose()?;
        let kept = |run: ScheduledRun| ScheduledRun { payload: run.payload.filter(|_| !asks_anew), ..run };
        let mut template = Template {
            run: run.or_else(|| old.as_ref()?.run.clone().map(kept)),
            needs_key: self.node.schedule_limits.users_with_keys.contains(owner.as_str()),
            context: context.unwrap_or_else(|| old.as_ref()?.context.clone()),
            metadata: metadata.or_else(|| Some(old.as_ref()?.metadata.clone())).unwrap_or_default(),
            on_busy: on_busy.or(old.as_ref().map(|it| it.on_busy)).unwrap_or_default(),
            webhook: webhook.unwrap_or_else(|| old.as_ref()?.webhook.clone()),
            input: input.or(old.map(|it| it.input)).ok_or_else(|| needed("input"))?,
        };
        let thread_id = thread_id.unwrap_or_else(|| before?.thread_id.clone());
        let mut agent = agent.or(before.map(|it| it.agent.clone()));
        if asks_anew {
            agent = Some(self.try_out(owner, id, agent.as_deref(), thread_id.as_ref(), &mut template).await?);
        }
        let mut plan = SchedulePlan {
            agent: agent.ok_or_else(|| needed("agent"))?,
            thread_id,
            cron: cron.or(before.map(|it| it.cron.clone())).ok_or_else(|| needed("cron"))?,
            timezone: timezone.or(before.map(|it| it.timezone.clone())).unwrap_or("UTC".into()),
            enabled: enabled.or(before.map(|it| it.enabled)).unwrap_or(true),
            ends_at: ends_at.map_or(Ok(before.and_then(|it| it.ends_at)), |text| text.map(instant).transpose())?,
            next_at: None,
            request: json!(template).to_string(),
        };
        if plan.request.len() > MAX_REQUEST_BYTES {
            let detail = format!("a schedule's input, context and metadata may take {MAX_REQUEST_BYTES} bytes as JSON");
            return Err(Error::new(ErrorCode::TooLarge, detail));
        }
        let now = self.node.db.read().await?.conn().clock().await?;
        let same_times = before.filter(|it| (&it.cron, &it.timezone) == (&plan.cron, &plan.timezone));
        if plan.enabled || same_times.is_none() {
            let cron = plan.cron.clone();
            let zone = plan.timezone.clone();
            let least = if same_times.is_some() { 0 } else { self.node.schedule_limits.min_seconds };
            let next = blocking(move || first_firing(&cron, &zone, now, least)).await.map_err(Error::invalid)?;
            // A firing that is due stays so through a change of something else.
            let next = same_times.and_then(|it| it.next_at).map_or(next, |kept| kept.0);
            plan.next_at = within(Some(next), plan.ends_at).filter(|_| plan.enabled);
        }
        Ok((plan, now))
    }

    /// Checks a firing's request as far as can be done without starting it. Gives the agent's name.
    async fn try_out(
        &self,
        owner: &Owner,
        id: &str,
        agent: Option<&str>,
        thread_id: Option<&ThreadId>,
        template: &mut Template,
    ) -> Result<String, Error> {
        let thread = match thread_id {
            Some(id) => self.node.db.read().await?.conn().thread(owner, id).await?,
            None => None,
        };
        let agent = self.choose_agent(agent.or(thread.as_ref().and_then(|row| row.thread.agent.as_deref())))?;
        let name = agent.definition.name.clone();
        if template.on_busy == OnBusy::Steer && !(template.metadata.is_empty() && template.webhook.is_none()) {
            return Err(Error::invalid("a schedule whose on_busy is steer can have no metadata or webhook"));
        }
        if let Some(webhook) = &mut template.webhook {
            *webhook = self.destination(webhook, &name)?.to_owned();
        }
        input::check_size("metadata", &template.metadata)?;
        let request = template.clone().request(id, &name, thread_id)?;
        blocking(move || request.check(None).map(drop)).await?;
        let context = template.context.clone().or(thread.map(|row| row.context)).unwrap_or_default();
        let context = users::admit_context(&acting_as(owner.as_str())?, &agent.definition, context)?;
        agent.view.topology(&context, None).map_err(Error::invalid)?;
        Ok(name)
    }
}

/// Blocking, since the search for a date that does not exist is long. No two firings may be closer than `least` seconds.
fn first_firing(cron: &str, zone: &str, now: Timestamp, least: i64) -> Result<i64, String> {
    let calendar = Calendar::new(cron, zone)?;
    let first = calendar.after(now.0).ok_or_else(|| format!("cron: `{cron}` matches no date"))?;
    match calendar.closest(now.0) {
        Some(gap) if gap < least => {
            Err(format!("cron: `{cron}` has firings {gap} s apart, and the least is {least} s (schedule_min_seconds)"))
        }
        _ => Ok(first),
    }
}
