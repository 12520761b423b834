//! The `/runs/crons` routes. A cron is a schedule whose firings are runs.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::assistant_id::{assistant_id, resolve_assistant};
use super::errors::unsupported;
use super::listing::{DEFAULT_LIMIT, SortOrder, select_fields};
use super::parse::{parse_field, parse_json};
use super::run_body::RunBody;
use crate::api::http::extract::{JsonBody, Path, parse_thread_id};
use crate::api::http::{ApiState, SharedApiState};
use crate::core::protocol::{Metadata, Owner, PageRequest, RequestError, ThreadId, Timestamp, check_limit};
use crate::engine::Engine;
use crate::jobs::schedules::{Schedule, ScheduleFields};

const SORT_KEYS: [&str; 7] =
    ["cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date", "end_time"];

pub fn routes() -> Router<Arc<ApiState>> {
    Router::new()
        .route("/runs/crons", post(create))
        .route("/threads/{thread}/runs/crons", post(create_for_thread))
        .route("/runs/crons/search", post(search))
        .route("/runs/crons/count", post(count))
        .route("/runs/crons/{cron}", get(get_cron).patch(update).delete(delete))
}

/// Translates the body of a new or changed cron. The body is laid over the `payload` that the cron has so far.
async fn schedule_fields(
    engine: &Engine,
    owner: &Owner,
    mut body: Metadata,
    payload: Metadata,
    thread: Option<&ThreadId>,
) -> Result<ScheduleFields, RequestError> {
    // These four fields say when the cron fires. All other fields describe its runs.
    let cron = body.shift_remove("schedule").unwrap_or_default();
    let timezone = body.shift_remove("timezone").unwrap_or_default();
    let enabled = body.shift_remove("enabled").unwrap_or_default();
    let ends_at = body.shift_remove("end_time");
    body.retain(|_, value| !value.is_null());
    let run_fields = if body.is_empty() {
        ScheduleFields::default()
    } else {
        run_fields(engine, owner, payload.into_iter().chain(body).collect(), thread).await?
    };
    Ok(ScheduleFields {
        cron: parse_field("cron", cron)?,
        timezone: parse_field("timezone", timezone)?,
        enabled: parse_field("enabled", enabled)?,
        ends_at: ends_at.map(|time| parse_field("ends_at", time)).transpose()?,
        ..run_fields
    })
}

/// Returns the fields of a schedule that say what each firing asks for.
async fn run_fields(
    engine: &Engine,
    owner: &Owner,
    payload: Metadata,
    thread: Option<&ThreadId>,
) -> Result<ScheduleFields, RequestError> {
    let temporary_thread = match payload.get("on_run_completed").map(|given| given.as_str().unwrap_or_default()) {
        None | Some("delete") => thread.is_none(),
        Some("keep") => false,
        Some(_) => return Err(RequestError::invalid("on_run_completed is `delete` or `keep`")),
    };
    let body: RunBody = parse_json(payload.clone())?;
    body.check(engine, owner).await?.into_schedule_fields(thread, temporary_thread, payload)
}

/// Returns the run's body as the client sent it. If another API made or changed the schedule, the body is put together
/// from the schedule's fields.
fn payload(schedule: &Schedule) -> Metadata {
    let Schedule { template, run, .. } = schedule;
    run.as_ref().and_then(|run| run.payload.clone()).unwrap_or_else(|| {
        let messages = match json!(template.input) {
            Value::String(text) => json!([{"role": "user", "content": text}]),
            messages => messages,
        };
        let fields = [
            ("assistant_id", json!(assistant_id(&schedule.agent))),
            ("input", json!({"messages": messages})),
            ("context", json!(template.context)),
            ("metadata", json!(template.metadata)),
            ("multitask_strategy", json!(template.on_busy)),
            ("webhook", json!(template.webhook)),
            ("on_run_completed", json!(on_run_completed(schedule))),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)).collect()
    })
}

fn on_run_completed(schedule: &Schedule) -> Option<&'static str> {
    let temporary = schedule.run.as_ref().is_some_and(|run| run.temporary);
    schedule.thread_id.is_none().then_some(if temporary { "delete" } else { "keep" })
}

fn render_cron(owner: &Owner, schedule: &Schedule) -> Value {
    json!({
        "cron_id": schedule.id,
        "assistant_id": assistant_id(&schedule.agent),
        "thread_id": schedule.thread_id,
        "on_run_completed": on_run_completed(schedule),
        "end_time": schedule.ends_at,
        "schedule": schedule.cron,
        "timezone": schedule.timezone,
        "created_at": schedule.created_at,
        "updated_at": schedule.updated_at,
        "payload": payload(schedule),
        "user_id": owner.name(),
        "next_run_date": schedule.next_firing_at,
        "metadata": schedule.template.metadata,
        "enabled": schedule.enabled,
        "now": Timestamp::now(),
    })
}

async fn create_cron(
    app: &ApiState,
    owner: &Owner,
    body: Metadata,
    thread: Option<&ThreadId>,
) -> Result<Json<Value>, RequestError> {
    if let Some(field) = ["schedule", "assistant_id"].iter().find(|field| body.get(**field).is_none_or(Value::is_null))
    {
        return Err(RequestError::invalid(format!("{field} is needed")));
    }
    let fields = schedule_fields(app.engine(), owner, body, Metadata::new(), thread).await?;
    Ok(Json(render_cron(owner, &app.node.schedules().create(owner, fields).await?)))
}

async fn create(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(body): JsonBody<Metadata>,
) -> Result<Json<Value>, RequestError> {
    create_cron(&app, &owner, body, None).await
}

async fn create_for_thread(
    State(app): SharedApiState,
    owner: Owner,
    Path(thread): Path<String>,
    JsonBody(body): JsonBody<Metadata>,
) -> Result<Json<Value>, RequestError> {
    let thread = app.engine().threads().get(&owner, &parse_thread_id(&thread)?).await?;
    create_cron(&app, &owner, body, Some(&thread.id)).await
}

async fn get_cron(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
) -> Result<Json<Value>, RequestError> {
    Ok(Json(render_cron(&owner, &app.node.schedules().get(&owner, &id).await?)))
}

async fn update(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    JsonBody(body): JsonBody<Metadata>,
) -> Result<Json<Value>, RequestError> {
    let before = app.node.schedules().get(&owner, &id).await?;
    let fields = schedule_fields(app.engine(), &owner, body, payload(&before), before.thread_id.as_ref()).await?;
    Ok(Json(render_cron(&owner, &app.node.schedules().patch(&owner, &id, fields).await?)))
}

async fn delete(State(app): SharedApiState, owner: Owner, Path(id): Path<String>) -> Result<StatusCode, RequestError> {
    app.node.schedules().delete(&owner, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct CronSearch {
    assistant_id: Option<String>,
    thread_id: Option<String>,
    enabled: Option<bool>,
    metadata: Option<Metadata>,
    limit: Option<usize>,
    offset: Option<usize>,
    sort_by: Option<String>,
    sort_order: Option<SortOrder>,
    select: Option<Vec<String>>,
}

impl CronSearch {
    /// Returns the matching schedules, newest first. A user has few schedules, so they are filtered in memory.
    async fn find(&self, app: &ApiState, owner: &Owner) -> Result<Vec<Schedule>, RequestError> {
        // The crons of an agent that is no longer served can still be found.
        let mut agent = self.assistant_id.clone();
        if let Some(id) = &self.assistant_id
            && let Ok(assistant) = resolve_assistant(app.engine(), owner, id).await
        {
            agent = Some(assistant.agent().to_owned());
        }
        let mut matches = Vec::new();
        let mut paging = PageRequest::default();
        loop {
            let page = app.node.schedules().list(owner, &paging).await?;
            matches.extend(page.items.into_iter().filter(|schedule| self.matches(schedule, agent.as_deref())));
            paging.cursor = page.next;
            if paging.cursor.is_none() {
                return Ok(matches);
            }
        }
    }

    fn matches(&self, schedule: &Schedule, agent: Option<&str>) -> bool {
        let thread = schedule.thread_id.as_ref().map(ThreadId::as_str);
        agent.is_none_or(|agent| agent == schedule.agent || agent == assistant_id(&schedule.agent).to_string())
            && self.thread_id.as_deref().is_none_or(|wanted| thread == Some(wanted))
            && self.enabled.is_none_or(|enabled| enabled == schedule.enabled)
            && self.metadata.iter().flatten().all(|(name, value)| schedule.template.metadata.get(name) == Some(value))
    }
}

async fn search(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(search): JsonBody<CronSearch>,
) -> Result<Json<Vec<Value>>, RequestError> {
    let limit = search.limit.unwrap_or(DEFAULT_LIMIT as usize);
    let sort_by = search.sort_by.as_deref().unwrap_or("created_at");
    check_limit(limit)?;
    if !SORT_KEYS.contains(&sort_by) {
        return Err(unsupported(
            &format!("sorting crons by `{sort_by:.100}`"),
            &format!("use {}", SORT_KEYS.join(", ")),
        ));
    }
    let schedules = search.find(&app, &owner).await?;
    let mut crons: Vec<_> = schedules.into_iter().rev().map(|schedule| render_cron(&owner, &schedule)).collect();
    // The value of every sort key sorts correctly as text.
    crons.sort_by(|a, b| a[sort_by].as_str().cmp(&b[sort_by].as_str()));
    if search.sort_order != Some(SortOrder::Asc) {
        crons.reverse();
    }
    let select = search.select.unwrap_or_default();
    let selected = |cron| select_fields(cron, &select);
    Ok(Json(crons.into_iter().skip(search.offset.unwrap_or(0)).take(limit).map(selected).collect()))
}

async fn count(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(search): JsonBody<CronSearch>,
) -> Result<Json<usize>, RequestError> {
    Ok(Json(search.find(&app, &owner).await?.len()))
}
