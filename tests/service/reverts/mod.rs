//! Taking back one step, and keeping the later ones.

mod refusals;
mod steps;

use crate::support::*;

const LINES: &str = "one\ntwo\nthree\nfour\nfive\nsix\n";

fn revert(server: &Server, checkpoint: &Value) -> Reply {
    server.post("/threads/main/revert", json!({"checkpoint_id": checkpoint}))
}

fn checkpoints(server: &Server, kind: &str) -> Vec<Value> {
    let mut all = server.items("/threads/main/checkpoints?limit=1000");
    all.retain(|checkpoint| checkpoint["kind"] == kind);
    all
}

/// Runs each command as a step of one turn, whose request brings the file `a`. Returns the checkpoints of their results.
fn run_steps<const N: usize>(site: &mut Site, commands: [&str; N]) -> (Server, [Value; N]) {
    let replies: Vec<_> = commands.into_iter().map(execute).chain([say("Done.")]).collect();
    let look = [execute("cat a; ls"), say("Seen.")];
    let server = site.auto_approve().script(json!([{"when": "Go", "replies": replies}, {"replies": look}])).start();
    let execution =
        server.post("/executions", json!({"input": "Go.", "thread_id": THREAD, "files": {"a": LINES}})).json();
    assert_eq!(column(&results(&server.history(&execution)), "status"), ["ok"; N]);
    let steps = column(&checkpoints(&server, "result"), "id").try_into().unwrap();
    (server, steps)
}
