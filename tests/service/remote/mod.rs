//! Subagents on another server.

mod holdfast;
mod langgraph;
mod relay;
mod settings;
mod stand_in;

use crate::support::*;

const KEY: &str = "key-of-the-parent-0123456789";

/// Returns the entry of `subagents` for the agent `tester` at that URL.
fn far(url: &str) -> Value {
    json!({"name": "far", "description": "Works elsewhere.", "url": url, "agent": "tester", "api_key_env": "FAR_KEY"})
}

/// A server whose agent has a remote subagent, and whose model the test plays.
struct Parent {
    server: Server,
    model: Model,
    site: Site,
}

impl Parent {
    fn new(mut site: Site, remote: Value) -> Self {
        let model = Model::new();
        let server = site.model(&model).env("FAR_KEY", KEY).agent(json!({"subagents": [remote]})).start();
        Self { server, model, site }
    }

    fn crash(self) -> Self {
        self.server.kill();
        Self { server: self.site.start(), ..self }
    }

    /// Starts an execution whose model makes this call.
    fn begin_on(&self, thread: &str, name: &str, args: Value) -> Value {
        let execution = self.server.post("/executions", json!({"input": "Go.", "thread_id": thread})).json();
        self.model.request().call(name, args);
        execution
    }

    fn begin(&self, name: &str, args: Value) -> Value {
        self.begin_on(THREAD, name, args)
    }

    /// Ends that execution, and returns the result of its call.
    fn finish(&self, execution: &Value) -> Value {
        self.model.request().say("Done.");
        assert_eq!(self.server.settle(execution)["status"], "completed");
        results(&self.server.history(execution)).remove(0)
    }

    /// Makes one call, in an execution of its own.
    fn call(&self, name: &str, args: Value) -> Value {
        self.finish(&self.begin(name, args))
    }

    fn on(&self, name: &str, task: &str) -> Value {
        self.call(name, json!({"task_id": task}))
    }

    /// Starts a remote task, and returns its id.
    fn start(&self) -> String {
        id(&self.call("start_async_task", work()))
    }

    /// Returns each task's status, newest first.
    fn statuses(&self, filter: &str) -> Vec<Value> {
        let result = self.call("list_async_tasks", json!({"status_filter": filter}));
        column(&lines(&result), "status")
    }
}

fn work() -> Value {
    json!({"description": "Count the rows.", "subagent_type": "far"})
}

/// Returns the lines of a result that are JSON.
fn lines(result: &Value) -> Vec<Value> {
    text(&result["content"]).lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

#[track_caller]
fn id(result: &Value) -> String {
    assert_eq!(result["error"], Value::Null, "{result}");
    text(&lines(result)[0]["task_id"]).into()
}

#[track_caller]
fn assert_stands(result: &Value, status: &str, words: &str) {
    assert_eq!(lines(result).first().map(|line| &line["status"]), Some(&json!(status)), "{result}");
    assert_contains(text(&result["content"]), words);
}

#[track_caller]
fn assert_fails(result: &Value, code: &str, words: &str) {
    assert_eq!(result["error"]["code"], code, "{result}");
    assert_contains(text(&result["content"]), words);
}
