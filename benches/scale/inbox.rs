//! Measures `GET /interrupts` among a million executions, of which a tenth are paused.
//!
//! One execution pauses through the API, for its owner and for a group. SQL copies its thread, with that pause or with an
//! end, for a thousand users.

use std::time::Instant;

use reqwest::Method;
use serde_json::{Value, json};

use crate::model::{Model, Reply};
use crate::site::{KEY_HEADER, SECOND_USERS_KEY, Server, Site, send, text};
use crate::{Bench, BenchResult, check, median, milliseconds};

const EXECUTIONS: usize = 1_000_000;
const TRIES: usize = 21;
const PAGE: usize = 100;
const TARGET_MS: f64 = 20.0;

pub async fn run(bench: &Bench) -> BenchResult {
    let model = Model::start(|_| {
        Reply::words(20).call("write_file", json!({"file_path": "f", "content": "x"})).call("ls", json!({"path": "/"}))
    })?;
    let mut site = Site::new(bench, &model, json!({"interrupt_on": {"ls": {"reviewers": ["finance"]}}})).await?;
    site.has_users = true;
    let server = site.start().await?;
    server.run(&json!({"input": "Go.", "thread_id": "original"}), "interrupted").await?;
    server.stop().await?;
    let count = bench.size(EXECUTIONS);
    let began = Instant::now();
    site.execute(copy_statements(count, bench.postgres.is_some())).await?;
    println!("  {count} executions made in {:.0?}, with {} rows of pauses", began.elapsed(), site.rows("inbox").await?);

    let server = site.start().await?;
    let own = async || server.get("/api/v1/interrupts").await;
    bench.hold("a user's first page", time(own).await?, TARGET_MS, " ms");
    let first = async || reviewers_page(&server, "").await;
    bench.hold("a reviewer's first page", time(first).await?, TARGET_MS, " ms");
    let far = reviewers_page(&server, &format!("limit={}", (count / 100).min(1000))).await?;
    let query = format!("cursor={}", text(&far["next"])?);
    let later = async || reviewers_page(&server, &query).await;
    bench.hold("a reviewer's later page", time(later).await?, TARGET_MS, " ms");
    server.stop().await
}

/// The second user is in the group.
async fn reviewers_page(server: &Server, query: &str) -> BenchResult<Value> {
    let request = server.request(Method::GET, &format!("/api/v1/interrupts?{query}"));
    Ok(send(request.header(KEY_HEADER, SECOND_USERS_KEY)).await?.json().await?)
}

/// Every tenth copy is paused, and half of those are the first user's.
fn copy_statements(count: usize, is_postgres: bool) -> String {
    let random_id = if is_postgres { "uuid_send(gen_random_uuid())" } else { "randomblob(16)" };
    let analyze = if is_postgres { "ANALYZE;" } else { "" };
    format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
         INSERT INTO holdfast_threads (owner, id, folder, agent, metadata, head, created_at, updated_at)
         SELECT CASE WHEN n % 20 = 0 THEN 'first' ELSE 'user' || (n % 1000) END, 't' || n, 't' || n, agent, metadata, head,
            created_at + n, updated_at + n
         FROM numbers, holdfast_threads;

         INSERT INTO holdfast_executions
            (id, thread, owner, agent, metadata, status, requested_at, changed_at, created_at, updated_at)
         SELECT {random_id}, t.key, t.owner, e.agent, e.metadata,
            CASE WHEN t.id LIKE '%0' THEN 'interrupted' ELSE 'completed' END, e.requested_at, e.changed_at, t.created_at,
            t.updated_at
         FROM holdfast_threads t, holdfast_executions e WHERE t.key <> e.thread;

         INSERT INTO holdfast_journal (thread, position, at, format, frame, execution, kind, body)
         SELECT e.thread, j.position, e.updated_at, j.format, j.frame, e.id, j.kind, j.body
         FROM holdfast_executions e, holdfast_journal j
         WHERE e.status = 'interrupted' AND e.thread <> j.thread AND j.kind IN ('model_replied', 'paused');

         INSERT INTO holdfast_inbox (thread, execution, decider, owner, paused_at)
         SELECT e.thread, e.id, replace(i.decider, 'user:first', 'user:' || e.owner), e.owner, e.updated_at
         FROM holdfast_executions e, holdfast_inbox i WHERE e.status = 'interrupted' AND e.thread <> i.thread;
         {analyze}"
    )
}

/// Returns the median time of a request for a full page, in milliseconds.
async fn time(request: impl AsyncFn() -> BenchResult<Value>) -> BenchResult<f64> {
    let mut times = Vec::new();
    for _ in 0..TRIES {
        let began = Instant::now();
        let page = request().await?;
        times.push(milliseconds(began.elapsed()));
        let is_full = page["items"].as_array().is_some_and(|items| items.len() == PAGE);
        check(is_full && page["items"][0]["agent_message"].is_string(), "the page lacks items, or the agent's words")?;
    }
    Ok(median(times))
}
