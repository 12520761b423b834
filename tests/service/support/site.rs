//! One installation of Holdfast, in a temporary folder: an agent, a home, a data directory and a database.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::process::Process;
use super::{Model, Server, Terminal, environment, say};

/// The binary under test. `HOLDFAST_TEST_BIN` names another than the one that was built with the tests, such as a release
/// build.
static BINARY: LazyLock<String> = LazyLock::new(|| {
    let path = std::env::var("HOLDFAST_TEST_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_holdfast").into());
    std::path::absolute(path).unwrap().to_str().unwrap().to_owned()
});

/// An installation whose agent is `agent/agent.yaml`, and whose data directory is `data`. Changes apply from the next
/// start.
pub struct Site {
    folder: TempDir,
    agent: Value,
    variables: BTreeMap<String, OsString>,
    launcher: Vec<String>,
}

impl Site {
    /// Creates a site on SQLite, with an agent called `tester` that answers "Done.".
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("holdfast-test-").tempdir().unwrap();
        let mut site = Self { folder, agent: json!({}), variables: BTreeMap::new(), launcher: Vec::new() };
        for (variable, name) in [("HOME", "home"), ("TMPDIR", "tmp"), ("HOLDFAST_DATA_DIR", "data")] {
            site.env(variable, site.folder(name));
        }
        site.env("PATH", "/usr/bin:/bin").agent(json!({"name": "tester", "model": "scripted:script.json"}));
        site.replies([say("Done.")]);
        site
    }

    /// Creates a site on PostgreSQL. If PostgreSQL is not installed, reports a skip and returns `None`.
    pub fn on_postgres() -> Option<Self> {
        let url = environment::postgres_database()?;
        let mut site = Self::new();
        site.env("HOLDFAST_DATABASE", url);
        Some(site)
    }

    /// Sets these top-level keys of the agent.yaml.
    pub fn agent(&mut self, keys: Value) -> &mut Self {
        self.agent.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        self.write("agent/agent.yaml", self.agent.to_string());
        self
    }

    pub fn auto_approve(&mut self) -> &mut Self {
        self.agent(json!({"auto_approve": true}))
    }

    /// Makes the site's folder `workspace` the agent's workspace.
    pub fn host_workspace(&mut self) -> &mut Self {
        self.agent(json!({"workspace": self.folder("workspace")}))
    }

    /// Makes the agent ask `model` instead of following its script.
    pub fn model(&mut self, model: &Model) -> &mut Self {
        self.agent(json!({"model": model.settings()}))
    }

    /// Scripts the replies to any message.
    pub fn replies<const N: usize>(&mut self, replies: [Value; N]) -> &mut Self {
        self.script(json!([{"replies": replies.as_slice()}]))
    }

    /// Sets the model's script, which is a list of `{when, replies}`.
    pub fn script(&mut self, script: Value) -> &mut Self {
        // The script is read as YAML, which does not allow an unescaped C1 control character.
        self.write("agent/script.json", script.to_string().replace('\u{9b}', r"\u009b"));
        self
    }

    /// Adds a skill to the agent, and returns the skill's folder.
    pub fn skill(&mut self, name: &str, description: &str, body: &str) -> PathBuf {
        let content = format!("---\nname: {name}\ndescription: {description}\n---\n{body}\n");
        self.write(&format!("agent/skills/{name}/SKILL.md"), content);
        self.agent(json!({"skills": ["skills"]})).path(&format!("agent/skills/{name}"))
    }

    pub fn env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name)?.to_str()
    }

    /// Puts these words before the binary's command line.
    pub fn launcher(&mut self, words: &[&str]) -> &mut Self {
        self.launcher = words.iter().map(ToString::to_string).collect();
        self
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(relative)
    }

    /// Returns the path of a folder in the site, and creates the folder if it is missing.
    pub fn folder(&self, relative: &str) -> PathBuf {
        fs::create_dir_all(self.path(relative)).unwrap();
        self.path(relative)
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    /// Returns the files below a folder that contain `text`.
    pub fn files_holding(&self, relative: &str, text: &str) -> Vec<PathBuf> {
        let mut open = vec![self.path(relative)];
        let mut found = Vec::new();
        while let Some(path) = open.pop() {
            if path.is_dir() {
                open.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            } else if String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(text) {
                found.push(path);
            }
        }
        found
    }

    /// Runs the binary in the site's folder, with only the site's variables.
    pub fn holdfast(&self, args: &[&str]) -> Process {
        Process::spawn(self.command(args))
    }

    /// Runs the binary as [`Self::holdfast`] does, but in a pseudo-terminal.
    pub fn terminal(&self, args: &[&str]) -> Terminal {
        Terminal::spawn(self.command(args))
    }

    /// Runs a shell command line, in which `holdfast` is the binary.
    pub fn shell(&self, line: &str) -> Process {
        let mut command = Command::new("/bin/sh");
        let script = format!("holdfast() {{ \"$0\" \"$@\"; }}; {line}");
        command.args(["-c", &script, &BINARY]);
        command.current_dir(self.path("")).env_clear().envs(&self.variables);
        Process::spawn(command)
    }

    /// Returns the command that [`Self::holdfast`] runs.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut words = self.launcher.iter().map(String::as_str).chain([BINARY.as_str()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(args).current_dir(self.path("")).env_clear().envs(&self.variables);
        command
    }

    /// Serves the agent. A second server shares the first one's database and files.
    pub fn start(&self) -> Server {
        self.serve(&["--agent", "agent"]).unwrap_or_else(|why| panic!("the server did not start: {why}"))
    }

    /// Starts a server that must refuse to serve the agent, and returns its log.
    pub fn refusal(&self) -> String {
        self.serve(&["--agent", "agent"]).err().expect("the server started")
    }

    /// Runs `holdfast serve` on a free port. If the server exits with 1 before it listens, the error is its log.
    pub fn serve(&self, flags: &[&str]) -> Result<Server, String> {
        let process = self.holdfast(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat());
        if let Some(url) = process.word_after("listening on ") {
            return Ok(Server::new(process, url));
        }
        let exit = process.exit();
        assert_eq!(exit.code, Some(1));
        Err(exit.stderr)
    }
}

/// Returns whether commands can run on this machine with this `sandbox.isolation`. If they cannot, reports a skip.
pub fn shell_works(isolation: &str) -> bool {
    let mut site = Site::new();
    site.agent(json!({"sandbox": {"isolation": isolation}}));
    let why_not = match site.serve(&["--agent", "agent"]) {
        Ok(server) => {
            let sandbox = &server.get("/agents/tester").json()["sandbox"];
            (sandbox["shell"] != true).then(|| sandbox["notes"].to_string())
        }
        Err(refusal) => {
            super::assert_contains(&refusal, "sandbox.isolation");
            Some(refusal)
        }
    };
    why_not.inspect(|why| environment::skip(why.trim())).is_none()
}
