//! `/runs/crons`: schedules, whose firings are runs.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Value, json};

use super::assistants::{assistant_id, resolve};
use super::run_body::RunBody;
use super::{DEFAULT_LIMIT, Routes, SortOrder, shapes, unsupported};
use crate::api::http::Shared;
use crate::api::http::extract::{Body, Path, thread_id};
use crate::core::protocol::{Error, Metadata, Owner, ThreadId, Timestamp};
use crate::runtime::body::typed;
use crate::runtime::{Paging, Runtime, Schedule, ScheduleFields, check_limit};

/// The fields that say when, with their names in a schedule. The others are those of a run.
const TIMING: [(&str, &str); 4] =
    [("schedule", "cron"), ("timezone", "timezone"), ("enabled", "enabled"), ("end_time", "ends_at")];
const SORTS: [&str; 7] =
    ["cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date", "end_time"];

pub fn routes() -> Routes {
    Routes::new()
        .route("/runs/crons", post(create))
        .route("/threads/{thread}/runs/crons", post(create_for_thread))
        .route("/runs/crons/search", post(search))
        .route("/runs/crons/count", post(count))
        .route("/runs/crons/{cron}", get(read).patch(update).delete(delete))
}

/// Lays a client's body over the `payload` that the cron has so far.
fn translate(
    runtime: &Runtime,
    mut body: Metadata,
    mut payload: Metadata,
    thread: Option<&ThreadId>,
) -> Result<ScheduleFields, Error> {
    let timing = TIMING.into_iter().filter_map(|(theirs, ours)| Some((ours.to_owned(), body.shift_remove(theirs)?)));
    let mut fields: Metadata = timing.collect();
    body.retain(|_, value| !value.is_null());
    if body.is_empty() {
        return typed(fields);
    }
    payload.extend(body);
    let temporary = match payload.get("on_run_completed").map(|given| given.as_str().unwrap_or_default()) {
        None | Some("delete") => thread.is_none(),
        Some("keep") => false,
        Some(_) => return Err(Error::invalid("on_run_completed is `delete` or `keep`")),
    };
    let (request, mut run) = typed::<RunBody>(payload.clone())?.check(runtime)?.repeated()?;
    fields.extend(request);
    fields.insert("thread_id".into(), json!(thread));
    (run.temporary, run.payload) = (temporary, Some(payload));
    typed(fields).map(|fields: ScheduleFields| fields.with_run(run))
}

/// As the client sent it. One that was made or changed as a schedule has it put together.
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

fn render(owner: &Owner, schedule: &Schedule) -> Value {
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

async fn make(
    runtime: &Runtime,
    owner: &Owner,
    body: Metadata,
    thread: Option<&ThreadId>,
) -> Result<Json<Value>, Error> {
    if let Some(field) = ["schedule", "assistant_id"].iter().find(|field| body.get(**field).is_none_or(Value::is_null))
    {
        return Err(Error::invalid(format!("{field} is needed")));
    }
    let fields = translate(runtime, body, Metadata::new(), thread)?;
    Ok(Json(render(owner, &runtime.create_schedule(owner, fields).await?)))
}

async fn create(State(app): Shared, owner: Owner, Body(body): Body<Metadata>) -> Result<Json<Value>, Error> {
    make(&app.runtime, &owner, body, None).await
}

async fn create_for_thread(
    State(app): Shared,
    owner: Owner,
    Path(thread): Path<String>,
    Body(body): Body<Metadata>,
) -> Result<Json<Value>, Error> {
    let thread = app.runtime.thread(&owner, &thread_id(&thread)?).await?;
    make(&app.runtime, &owner, body, Some(&thread.id)).await
}

async fn read(State(app): Shared, owner: Owner, Path(id): Path<String>) -> Result<Json<Value>, Error> {
    Ok(Json(render(&owner, &app.runtime.schedule(&owner, &id).await?)))
}

async fn update(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Body(body): Body<Metadata>,
) -> Result<Json<Value>, Error> {
    let before = app.runtime.schedule(&owner, &id).await?;
    let fields = translate(&app.runtime, body, payload(&before), before.thread_id.as_ref())?;
    Ok(Json(render(&owner, &app.runtime.patch_schedule(&owner, &id, fields).await?)))
}

async fn delete(State(app): Shared, owner: Owner, Path(id): Path<String>) -> Result<StatusCode, Error> {
    app.runtime.delete_schedule(&owner, &id).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct Search {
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

impl Search {
    /// Newest first. A user has few, so they are filtered here.
    async fn matches(&self, runtime: &Runtime, owner: &Owner) -> Result<Vec<Schedule>, Error> {
        // The crons of an agent that is no longer served can still be found.
        let agent = self.assistant_id.as_ref().map(|id| resolve(runtime, id).map_or(id.clone(), |agent| agent.name));
        let fits = |it: &Schedule| {
            agent.as_ref().is_none_or(|name| *name == it.agent || *name == assistant_id(&it.agent).to_string())
                && self
                    .thread_id
                    .as_deref()
                    .is_none_or(|id| it.thread_id.as_ref().is_some_and(|own| own.as_str() == id))
                && self.enabled.is_none_or(|enabled| enabled == it.enabled)
                && self.metadata.iter().flatten().all(|(name, value)| it.template.metadata.get(name) == Some(value))
        };
        let mut found = Vec::new();
        let mut paging = Paging::default();
        loop {
            let page = runtime.schedules(owner, &paging).await?;
            found.extend(page.items.into_iter().filter(fits));
            paging.cursor = page.next;
            if paging.cursor.is_none() {
                return Ok(found);
            }
        }
    }
}

async fn search(State(app): Shared, owner: Owner, Body(search): Body<Search>) -> Result<Json<Vec<Value>>, Error> {
    let limit = search.limit.unwrap_or(DEFAULT_LIMIT as usize);
    let sort_by = search.sort_by.as_deref().unwrap_or("created_at");
    check_limit(limit)?;
    if !SORTS.contains(&sort_by) {
        return Err(unsupported(&format!("sorting crons by `{sort_by:.100}`"), &format!("use {}", SORTS.join(", "))));
    }
    let found = search.matches(&app.runtime, &owner).await?;
    let mut crons: Vec<_> = found.into_iter().rev().map(|schedule| render(&owner, &schedule)).collect();
    // Each of these sorts as text.
    crons.sort_by(|a, b| a[sort_by].as_str().cmp(&b[sort_by].as_str()));
    if search.sort_order != Some(SortOrder::Asc) {
        crons.reverse();
    }
    let select = search.select.unwrap_or_default();
    let selected = |cron| shapes::select(cron, &select);
    Ok(Json(crons.into_iter().skip(search.offset.unwrap_or(0)).take(limit).map(selected).collect()))
}

async fn count(State(app): Shared, owner: Owner, Body(search): Body<Search>) -> Result<Json<usize>, Error> {
    Ok(Json(search.matches(&app.runtime, &owner).await?.len()))
}
