//! Background processes, and what a crash does to a command that has a network.

mod confinement;
mod connections;
mod files;
mod losses;
mod running;

use std::fs;

use crate::support::*;

/// Serves the workspace on a port that the system chooses, and writes that port to the file `port`.
const SERVE: &str = "exec python3 -c \"import http.server as h, os
s = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)
open('port.new', 'w').write(str(s.server_port)); os.rename('port.new', 'port'); print('up', flush=True); s.serve_forever()\"";
const FETCH: &str = "until [ -e port ]; do sleep 0.02; done; curl -sS --noproxy '*' http://127.0.0.1:$(cat port)/page";

/// An agent whose model the test plays, one call at a time.
struct Conversation {
    model: Model,
    /// The request that waits for the test's next reply.
    request: Option<Request>,
    execution: Value,
}

impl Conversation {
    fn on(site: &mut Site) -> Self {
        let model = Model::new();
        site.model(&model);
        Self { model, request: None, execution: Value::Null }
    }

    /// Starts a turn, and waits until the model is asked.
    fn begin(&mut self, server: &Server) -> &mut Self {
        self.begin_on(server, THREAD)
    }

    fn begin_on(&mut self, server: &Server, thread: &str) -> &mut Self {
        self.execution = server.post("/executions", json!({"input": "Go.", "thread_id": thread})).json();
        self.request = Some(self.model.request());
        self
    }

    /// Makes a call, and returns its result.
    fn call(&mut self, name: &str, args: Value) -> String {
        self.request.take().unwrap().call(name, args);
        let transcript = self.request.insert(self.model.request()).transcript();
        transcript.last().unwrap().strip_prefix("tool: ").unwrap().to_owned()
    }

    fn execute(&mut self, command: &str) -> String {
        self.call("execute", json!({"command": command}))
    }

    fn start(&mut self, command: &str) -> String {
        self.call("execute", json!({"command": command, "background": true}))
    }

    /// Ends the turn, and returns the error code of each of its calls.
    fn finish(&mut self, server: &Server) -> Vec<Value> {
        self.request.take().unwrap().say("Done.");
        assert_eq!(server.settle(&self.execution)["status"], "completed");
        error_codes(server, &self.execution)
    }

    /// Returns all that the model has been told about lost processes.
    fn loss_reminders(&self) -> Vec<String> {
        let reminders = self.request.as_ref().unwrap().reminders();
        reminders
            .iter()
            .flat_map(|text| text.lines())
            .filter(|line| line.contains("was lost"))
            .map(String::from)
            .collect()
    }
}

fn background(command: &str) -> Value {
    call("execute", json!({"command": command, "background": true}))
}

fn error_codes(server: &Server, execution: &Value) -> Vec<Value> {
    results(&server.history(execution)).iter().map(|result| result["error"]["code"].clone()).collect()
}

fn statuses(server: &Server) -> Vec<Value> {
    column(&server.items(&format!("/threads/{THREAD}/processes")), "status")
}

fn works(isolation: &str) -> bool {
    let missing = ["curl", "git", "python3"].into_iter().find(|name| !fs::exists(format!("/usr/bin/{name}")).unwrap());
    missing.inspect(|name| environment::skip(&format!("{name} is not installed"))).is_none() && shell_works(isolation)
}

/// Returns a site with each tier that works on this machine, and one whose commands are unconfined.
fn sites_of_each_tier() -> impl Iterator<Item = Site> {
    ["bubblewrap", "landlock", "none"].into_iter().filter(|isolation| works(isolation)).map(|isolation| {
        let mut site = Site::new();
        site.auto_approve().agent(json!({"sandbox": {"isolation": isolation}}));
        site
    })
}

/// A program that sleeps under a name of its own, by which the test finds it among the host's processes.
struct Sleeper(String);

impl Sleeper {
    fn new() -> Self {
        Self(format!("sleeper-{}", uuid::Uuid::new_v4().simple()))
    }

    /// Returns a command in which the program is a grandchild with a session of its own.
    fn command(&self) -> String {
        format!("setsid bash -c 'echo up; (exec -a {} sleep 600); :' & wait", self.0)
    }

    /// Returns the letter for its state in `/proc`, if it exists.
    fn state(&self) -> Option<char> {
        fs::read_dir("/proc").unwrap().flatten().find_map(|process| {
            fs::read(process.path().join("cmdline")).ok().filter(|words| words.starts_with(self.0.as_bytes()))?;
            fs::read_to_string(process.path().join("stat")).ok()?.rsplit(") ").next()?.chars().next()
        })
    }

    fn wait_until_running(&self) {
        until("the sleeper to run", || self.state() == Some('S'));
    }
}
