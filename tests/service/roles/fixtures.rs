//! The server that the table of routes is tried on: its users, and the owner's things that the rows name.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::groups::{key_of, serve_both, team_site};
use crate::support::*;

/// All that the owner has holds this word, and so does the description of the agent that is for her group.
pub const PRIVATE: &str = "PRIVATE";
/// The users of the table's columns. The last column is for a request without a key.
pub const CALLERS: [Option<&str>; 6] = [Some(OWNER), Some("bob"), Some("fay"), Some("app"), Some("root"), None];
pub const OWNER: &str = "ann";

/// The things that exist, and what each `$name` of a row stands for.
pub struct Fixtures {
    pub server: Server,
    /// The body that `$archive` stands for.
    pub archive: Bytes,
    values: BTreeMap<&'static str, String>,
    made: usize,
    _site: Site,
}

impl Fixtures {
    pub fn new() -> Self {
        let mut site = team_site(Site::new());
        site.agent(json!({
            "description": PRIVATE,
            "access": {"groups": ["acme"]},
            "interrupt_on": {"write_file": {"reviewers": ["finance"]}},
            "mounts": {"/team": {"store": ["teams", "{context.tenant}"]}},
        }));
        site.env("HOLDFAST_SECRET_KEY", "ab".repeat(32));
        let values = [
            ("$agent", "tester"),
            ("$public", "public"),
            ("$path", "workspace/a"),
            ("$call", "00000000-0000-5000-8000-000000000000"),
            ("$unknown", "unknown"),
        ];
        let mut fixtures = Self {
            server: serve_both(&site),
            archive: Bytes::new(),
            values: values.into_iter().map(|(name, value)| (name, value.to_owned())).collect(),
            made: 0,
            _site: site,
        };
        fixtures.renew("$thread $trusting $paused $failed $schedule $stored $key");
        fixtures.archive = fixtures.server.get(&fixtures.fill("/threads/$thread/archive")).body;
        fixtures
    }

    /// Replaces each `$name`.
    pub fn fill(&self, text: &str) -> String {
        self.values.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }

    /// Makes new things for those that the row names, since its request may have changed them.
    pub fn renew(&mut self, row: &str) {
        self.made += 1;
        let fresh = format!("n{}", self.made);
        let server = self.server.sign_in(&key_of(OWNER));
        let private = json!({"note": PRIVATE});
        let run = |word: &str| {
            let input = format!("{word} {PRIVATE}.");
            let start = json!({"agent": "tester", "input": input, "files": {"a": PRIVATE}, "metadata": private});
            server.settle(&server.post("/executions", start).json())
        };
        let mut set = |name: &'static str, value: &str| self.values.insert(name, value.to_owned());
        if row.contains("$thread") || row.contains("$execution") {
            let completed = run("Say");
            let path = format!("/threads/{}", text(&completed["thread_id"]));
            server.request(Method::PATCH, &path).json(&json!({"metadata": private})).fetch().json();
            set("$execution", text(&completed["id"]));
            set("$thread", text(&completed["thread_id"]));
            set("$checkpoint", text(&completed["checkpoint_id"]));
            set("$step", text(&server.items(&format!("{path}/checkpoints"))[1]["id"]));
        }
        if row.contains("$trusting") {
            let paused =
                server.settle(&server.post("/executions", json!({"agent": "public", "input": "Pause."})).json());
            server.resume(&paused, &[json!({"type": "approve_always", "scope": "tool"})]).json();
            set("$trusting", text(&paused["thread_id"]));
            set("$approval", text(&paused["interrupts"][0]["id"]));
        }
        if row.contains("$paused") {
            let paused = run("Pause");
            set("$paused", text(&paused["id"]));
            set("$interrupt", text(&paused["interrupts"][0]["id"]));
        }
        if row.contains("$failed") {
            set("$failed", text(&run("Fail")["id"]));
        }
        if row.contains("$schedule") {
            let schedule = json!({"agent": "tester", "cron": "@yearly", "input": PRIVATE});
            set("$schedule", text(&server.post("/schedules", schedule).json()["id"]));
        }
        if row.contains("$key") {
            for namespace in [["users", OWNER], ["teams", "acme"]] {
                let item = json!({"namespace": namespace, "key": fresh, "value": private});
                server.request(Method::PUT, "/store/items").json(&item).fetch().text();
            }
            set("$key", &fresh);
        }
        if row.contains("$stored") {
            let put = server.bare(Method::PUT, &format!("/api/v1/agents/{fresh}")).bearer_auth(key_of("app"));
            put.json(&json!({"use": "tester"})).fetch().json();
            set("$stored", &fresh);
        }
    }
}
