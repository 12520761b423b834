//! Runs tool calls on a server, and checks their results.

use serde_json::{Value, json};

use super::{Site, assert_contains, results, say, text};

/// Starts a server whose model makes these calls one after another, and returns their results.
pub fn results_of<const N: usize>(site: &mut Site, calls: [Value; N]) -> [Value; N] {
    let replies: Vec<_> = calls.into_iter().chain([say("Done.")]).collect();
    let server = site.script(json!([{"replies": replies}])).start();
    let execution = server.run("Go.");
    assert_eq!(execution["status"], "completed", "{execution}");
    results(&server.history(&execution)).try_into().unwrap()
}

#[track_caller]
pub fn assert_failed(result: &Value, code: &str, cause: &str) {
    assert_eq!(result["error"]["code"], code, "{result}");
    assert_contains(text(&result["content"]), cause);
}
