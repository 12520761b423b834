//! The guide's coding agent, from the clone to the push, and the forms that a clone takes.

use std::io::{Cursor, Write};

use axum::response::Html;
use axum::routing::get;
use zip::write::SimpleFileOptions;

use crate::support::*;

on_each_database!(the_guide_under_bubblewrap, the_guide_under_landlock);

const TOKEN: &str = "forge-token-1234";
const WHEEL: &str = "greeting-1-py3-none-any.whl";
const APP: &str = r#"import http.server, greeting
class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{greeting.WORD}, wrld".encode())
server = http.server.HTTPServer(("127.0.0.1", 0), Page)
print("port", server.server_port, flush=True)
server.serve_forever()
"#;

/// Serves a package index whose one package is `greeting`. Returns its host.
fn serve_index(authority: &TestAuthority) -> String {
    let mut wheel = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, content) in [
        ("greeting.py", "WORD = 'Hello'\n"),
        ("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n"),
        ("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("greeting-1.dist-info/RECORD", ""),
    ] {
        wheel.start_file(path, SimpleFileOptions::default()).unwrap();
        wheel.write_all(content.as_bytes()).unwrap();
    }
    let index = axum::Router::new()
        .route("/simple/greeting/", get(Html(format!(r#"<!DOCTYPE html><a href="/{WHEEL}">{WHEEL}</a>"#))))
        .route(&format!("/{WHEEL}"), get(wheel.finish().unwrap().into_inner()));
    format!("localhost:{}", authority.serve("localhost", index))
}

/// Gives the site's agent a clone of the repository, and the token for it.
fn clone_from(site: &mut Site, authority: &TestAuthority, forge: &GitServer, mut sandbox: Value) {
    sandbox["secrets"] = json!({"GIT_TOKEN": {"hosts": [forge.host]}});
    site.env("SSL_CERT_FILE", authority.roots_file()).env("GIT_TOKEN", TOKEN).auto_approve();
    site.agent(json!({"workspace": {"git": forge.url}, "sandbox": sandbox}));
}

/// Plays the model, one call at a time.
struct Developer {
    model: Model,
    request: Option<Request>,
}

impl Developer {
    fn take_request(&mut self) -> Request {
        self.request.take().unwrap_or_else(|| self.model.request())
    }

    /// Waits for the next request, and returns its last result.
    fn result(&mut self) -> String {
        let request = self.request.insert(self.model.request());
        assert!(!request.body.to_string().contains(TOKEN));
        request.transcript().into_iter().rev().find_map(|line| line.strip_prefix("tool: ").map(String::from)).unwrap()
    }

    fn call(&mut self, name: &str, args: Value) -> String {
        self.take_request().call(name, args);
        self.result()
    }

    fn execute(&mut self, command: &str) -> String {
        self.call("execute", json!({"command": command}))
    }

    /// Starts the dev server as the process with this number, and returns the page that a later command gets from it.
    fn serve_and_fetch(&mut self, process: u32) -> String {
        let mut output = self.call("execute", json!({"command": ".venv/bin/python app.py", "background": true}));
        assert_contains(&output, &format!("[Running as process {process}]"));
        while !output.contains("port ") {
            assert_contains(&output, "[Running as process");
            output = self.call("process", json!({"id": process, "wait": 0.5}));
        }
        let port = output.split_once("port ").unwrap().1.lines().next().unwrap().to_owned();
        self.execute(&format!("curl -sS http://localhost:{port}/"))
    }
}

fn the_guide_under_bubblewrap(site: Site) {
    clones_installs_serves_and_pushes(site, "bubblewrap");
}

fn the_guide_under_landlock(site: Site) {
    clones_installs_serves_and_pushes(site, "landlock");
}

fn clones_installs_serves_and_pushes(mut site: Site, isolation: &str) {
    if !shell_works(isolation) {
        return;
    }
    let authority = TestAuthority::new();
    let index = serve_index(&authority);
    let files = [("app.py", APP), ("requirements.txt", "greeting==1\n"), (".gitignore", ".venv\ngo\n")];
    let forge = GitServer::start(&authority, TOKEN, &files);
    clone_from(&mut site, &authority, &forge, json!({"isolation": isolation, "network": [forge.host, index]}));
    let install = format!(".venv/bin/pip install -q --index-url https://{index}/simple -r requirements.txt");
    let mut developer = Developer { model: Model::new(), request: None };
    let server = site.agent(json!({"setup": ["python3 -m venv .venv", install]})).model(&developer.model).start();

    let execution = server.begin("Fix the greeting.");
    assert_eq!(developer.serve_and_fetch(1), "Hello, wrld\n[Exit code 0]");
    assert_contains(&developer.execute("env; cat .git/config"), "GIT_TOKEN=holdfast-");

    // The server dies within a command that has made a commit, and has not used its network.
    let fix = held_command("sed -i s/wrld/world/ app.py; git commit -qam 'Fix the greeting'", "git log --format=%s");
    let mut events = server.watch(&execution);
    developer.take_request().call("execute", fix["calls"][0]["args"].clone());
    while events.until("tool_output_delta").data["text"] != "waiting\n" {}
    server.kill();
    let server = site.start();
    let mut events = server.watch(&execution);
    while events.until("tool_output_delta").data["text"] != "waiting\n" {}
    server.put(&format!("/threads/{THREAD}/files/workspace/go"), "").text();
    assert_eq!(developer.result(), "waiting\nFix the greeting\nBegin\n[Exit code 0]");
    assert_contains(&developer.request.as_ref().unwrap().reminders().concat(), "lost");

    assert_eq!(developer.serve_and_fetch(2), "Hello, world\n[Exit code 0]");
    assert_eq!(developer.execute("git push -q origin HEAD:fix"), "[Exit code 0]");
    developer.take_request().say("Pushed.");
    assert_fields(&server.settle(&execution), json!({"status": "completed"}));

    assert_eq!(forge.git(&["log", "--format=%s", "fix"]), "Fix the greeting\nBegin\n");
    assert_eq!(column(&server.items(&format!("/threads/{THREAD}/processes")), "status"), ["lost", "running"]);
    let patch = server.get(&format!("/threads/{THREAD}/patch"));
    let changed: Vec<_> = patch.text().lines().filter(|line| line.starts_with("diff --git")).collect();
    assert_eq!(changed, ["diff --git a/app.py b/app.py"]);
    assert!(!format!("{:?}", server.history(&execution)).contains(TOKEN));
    assert!(!server.terminate().stderr.contains(TOKEN));
    assert_eq!(site.files_holding("data", TOKEN), [] as [std::path::PathBuf; 0]);
}

/// Adds a commit with the same files to a ref of the served repository, and returns its id.
fn add_commit(forge: &GitServer, reference: &str, message: &str) -> String {
    let author = ["-c", "user.name=Ann", "-c", "user.email=ann@example.com"];
    let commit = forge.git(&[&author[..], &["commit-tree", "-p", "main", "-m", message, "main^{tree}"]].concat());
    forge.git(&["update-ref", reference, commit.trim()]);
    commit.trim().to_owned()
}

fn first_result(server: &Server, thread: &str) -> Value {
    let execution = server.settle(&server.post("/executions", json!({"input": "Go.", "thread_id": thread})).json());
    assert_fields(&execution, json!({"status": "completed"}));
    results(&server.history(&execution))[0]["content"].clone()
}

#[test]
fn a_clone_is_of_any_ref_and_follows_the_repository() {
    if !shell_works("bubblewrap") {
        return;
    }
    let authority = TestAuthority::new();
    let forge = GitServer::start(&authority, TOKEN, &[("a", "1\n")]);
    add_commit(&forge, "refs/heads/next", "Branch");
    add_commit(&forge, "refs/tags/v1", "Tag");
    add_commit(&forge, "refs/pull/7/head", "Pull");
    let commit = add_commit(&forge, "refs/heads/other", "Commit");
    let mut site = Site::new();
    clone_from(&mut site, &authority, &forge, json!({"network": [forge.host]}));
    site.replies([execute("git status -s; cat a; git branch --show-current; git log -1 --format=%s"), say("Done.")]);
    for (number, (reference, expected)) in
        [("next", "next\nBranch"), ("v1", "Tag"), ("refs/pull/7/head", "Pull"), (&commit, "Commit")].iter().enumerate()
    {
        let server = site.agent(json!({"workspace": {"git": forge.url, "ref": reference}})).start();
        assert_eq!(first_result(&server, &format!("ref-{number}")), format!("1\n{expected}\n[Exit code 0]"));
        server.terminate();
    }

    let server = site.agent(json!({"workspace": {"git": forge.url}})).start();
    assert_eq!(first_result(&server, "before"), "1\nmain\nBegin\n[Exit code 0]");
    add_commit(&forge, "refs/heads/main", "Later");
    assert_eq!(first_result(&server, "after"), "1\nmain\nLater\n[Exit code 0]");
}

#[test]
fn a_clone_that_fails_names_the_cause_and_leaves_nothing() {
    if !shell_works("bubblewrap") {
        return;
    }
    let authority = TestAuthority::new();
    let forge = GitServer::start(&authority, TOKEN, &[("a", "1\n")]);
    for (token, reference, cause) in [
        ("a-wrong-token", "main", "Authentication failed"),
        (TOKEN, "gone", "ref gone"),
        (TOKEN, "origin/main", "no ref origin/main"),
    ] {
        let mut site = Site::new();
        clone_from(&mut site, &authority, &forge, json!({"network": [forge.host]}));
        let server =
            site.env("GIT_TOKEN", token).agent(json!({"workspace": {"git": forge.url, "ref": reference}})).start();
        let failed = server.run("Go.");
        assert_fields(&failed["error"], json!({"code": "configuration_error"}));
        assert_contains(text(&failed["error"]["message"]), cause);
        assert_eq!(server.items(&format!("/threads/{THREAD}/files/workspace")), [] as [Value; 0]);
    }
}
