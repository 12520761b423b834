//! Measures a month's usage reports, when the month has a million executions.
//!
//! The usage log is filled by SQL, with a request and a model call for each execution, and the server adds it up. Each
//! execution's metadata has a customer, and a request id that no other execution has.

use std::time::Instant;

use reqwest::Method;
use serde_json::{Value, json};

use crate::model::{Model, Reply};
use crate::site::{Site, send};
use crate::{Bench, BenchResult, check, median, milliseconds};

const EXECUTIONS: usize = 1_000_000;
const USERS: usize = 1000;
/// The first of January 2027, in days since 1970.
const FIRST_DAY: usize = 20_819;
const DAYS: usize = 31;
const MONTH: &str = "from=2027-01-01&to=2027-02-01&limit=1000";
const TRIES: usize = 5;
const TARGET_MS: f64 = 1000.0;

pub async fn run(bench: &Bench) -> BenchResult {
    let model = Model::start(|_| Reply::words(1))?;
    let site = Site::new(bench, &model, json!({})).await?;
    site.start().await?.stop().await?;
    let count = bench.size(EXECUTIONS);
    site.execute(fill_log(count)).await?;

    let server = site.start().await?;
    let began = Instant::now();
    server.get("/api/v1/usage").await?;
    println!("  {count} executions added up in {:.0?}", began.elapsed());
    for group_by in ["user", "agent", "model", "day", "metadata.customer", "metadata.request", "metadata.absent"] {
        for user in [None, Some("user-7")] {
            let mut times = Vec::new();
            for _ in 0..TRIES {
                let request = server.request(Method::GET, &format!("/api/v1/usage?group_by={group_by}&{MONTH}"));
                let request = user.iter().fold(request, |request, user| request.header("x-holdfast-user", *user));
                let began = Instant::now();
                let page: Value = send(request).await?.json().await?;
                times.push(milliseconds(began.elapsed()));
                let groups = page["items"].as_array().into_iter().flatten();
                let counted: u64 = groups.filter_map(|group| group["executions"].as_u64()).sum();
                let is_whole = user.is_none() && page["next"].is_null();
                check(
                    if is_whole { counted == count as u64 } else { counted > 0 },
                    format!("{counted} by {group_by}"),
                )?;
            }
            bench.hold(&format!("{}, by {group_by}", user.unwrap_or("all users")), median(times), TARGET_MS, " ms");
        }
    }
    server.stop().await
}

/// Returns the statement that logs `count` executions. Every user is active on every day, as far as the count allows.
fn fill_log(count: usize) -> String {
    format!(
        r#"INSERT INTO holdfast_usage_log
            (owner, agent, metadata, day, model, input_tokens, output_tokens, cost, known_cost_calls, executions)
         WITH RECURSIVE numbers (n) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count}),
            runs AS (SELECT n, n * {DAYS} * {USERS} / {count} AS slot FROM numbers),
            parts (calls) AS (VALUES (0), (1))
         SELECT 'user-' || (slot % {USERS}), 'agent-' || (n % 3),
            '{{"customer":"c' || (slot % 200) || '","request":"r' || n || '"}}', {FIRST_DAY} + slot / {USERS},
            CASE WHEN calls = 1 THEN 'openai:m' || (n % 2) END, 9000 * calls, 400 * calls, 22000000 * calls, calls, 1
         FROM runs CROSS JOIN parts ORDER BY n"#
    )
}
