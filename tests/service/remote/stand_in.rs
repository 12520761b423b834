//! As much of a LangGraph server as a remote subagent needs, with one graph. The test says how each run ends.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{StatusCode, Uri};
use axum::{Json, Router};

use super::relay::Listening;
use crate::support::*;

/// Each thread has its `runs`, newest first, and each run the `request` that made it.
type Threads = BTreeMap<String, Value>;

pub struct StandIn {
    pub listening: Listening,
    threads: Arc<Mutex<Threads>>,
}

impl StandIn {
    pub fn new() -> Self {
        let threads = Arc::<Mutex<Threads>>::default();
        let state = threads.clone();
        let serve = async move |method: Method, uri: Uri, body: Bytes| {
            let path = Vec::from_iter(uri.path().split('/').skip(1));
            let body = serde_json::from_slice(&body);
            let answer = answer(&mut state.lock().unwrap(), method.as_str(), &path, body.unwrap_or_default());
            answer.map(Json).ok_or((StatusCode::NOT_FOUND, Json(json!({"detail": "Not Found"}))))
        };
        Self { listening: Listening::new(Router::new().fallback(serve)), threads }
    }

    /// Returns the bodies of the requests that made runs, on all threads.
    pub fn requests(&self) -> Vec<Value> {
        let threads = self.threads.lock().unwrap();
        threads.values().flat_map(|thread| column(list(&thread["runs"]), "request").into_iter().rev()).collect()
    }

    /// Sets the status of the last run, and these fields of the thread.
    pub fn end(&self, task: &str, status: &str, fields: Value) {
        let mut threads = self.threads.lock().unwrap();
        let thread = threads.get_mut(task).unwrap();
        thread["runs"][0]["status"] = status.into();
        thread.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    }

    pub fn forget(&self, task: &str) {
        self.threads.lock().unwrap().remove(task).unwrap();
    }
}

fn answer(threads: &mut Threads, method: &str, path: &[&str], body: Value) -> Option<Value> {
    Some(match (method, path) {
        ("GET", ["info"]) => json!({"flags": {}}),
        ("POST", ["assistants", "search"]) => json!(Vec::from_iter((body["graph_id"] == "tester").then_some(&body))),
        ("POST", ["threads"]) => {
            threads.entry(text(&body["thread_id"]).into()).or_insert(json!({"status": "idle", "runs": []})).clone()
        }
        ("GET", ["threads", id]) => threads.get(*id)?.clone(),
        ("GET", ["threads", id, "runs"]) => threads.get(*id)?["runs"].clone(),
        ("POST", ["threads", id, "runs"]) => {
            let thread = threads.get_mut(*id)?;
            stop(thread);
            thread["status"] = "busy".into();
            let runs = thread["runs"].as_array_mut()?;
            let id = runs.len().to_string();
            runs.insert(0, json!({"run_id": id, "status": "running", "metadata": body["metadata"], "request": body}));
            runs[0].clone()
        }
        ("POST", ["threads", id, "runs", _, "cancel"]) => {
            stop(threads.get_mut(*id)?);
            Value::Null
        }
        _ => return None,
    })
}

fn stop(thread: &mut Value) {
    if thread["runs"][0]["status"] == "running" {
        thread["runs"][0]["status"] = "interrupted".into();
        thread["status"] = "idle".into();
    }
}
