//! A file backend and an executor.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use axum::body::Body;
use axum::http::Request;
use holdfast::ToolErrorCode::{IoError, NotFound, PolicyDenied, Timeout};
use holdfast::{BoxError, CommandOutput, CommandRequest, Executor, FileBackend, FileEntry, Scope};
use tokio::sync::Notify;
use tower::ServiceExt;

use super::*;

#[derive(Clone, Default)]
struct Remote {
    files: Arc<Mutex<BTreeMap<String, String>>>,
    /// The uploads by absolute path, each with whether it is executable.
    uploads: Arc<Mutex<BTreeMap<String, (String, bool)>>>,
    /// Changes, commands, and uploads of the tests' own skill.
    log: Log,
    /// The operations that will fail, once each.
    faults: Arc<Mutex<Vec<&'static str>>>,
    hanging: Arc<Notify>,
}

impl Remote {
    fn with(files: &[(&str, &str)]) -> Self {
        let files = files.iter().map(|&(path, text)| (path.into(), text.into())).collect();
        Self { files: Arc::new(Mutex::new(files)), ..Self::default() }
    }

    fn agent(&self, script: &Script) -> Agent {
        script.agent("a").set("auto_approve", true).backend(self.clone()).executor(self.clone())
    }

    fn attempt(&self, what: &str) -> Result<(), BoxError> {
        if self.faults.lock().pop_if(|fault| *fault == what).is_some() { Err("out of order".into()) } else { Ok(()) }
    }
}

impl FileBackend for Remote {
    async fn list(&self, _: &Scope) -> Result<Vec<FileEntry>, BoxError> {
        self.attempt("list").unwrap();
        Ok(self.files.lock().iter().map(|(path, text)| FileEntry::new(path, text)).collect())
    }

    async fn read(&self, _: &Scope, path: &str) -> Result<Option<Vec<u8>>, BoxError> {
        if path == "hang" {
            self.hanging.notify_one();
            std::future::pending::<()>().await;
        }
        Ok(self.files.lock().get(path).cloned().map(Vec::from))
    }

    async fn write(&self, _: &Scope, path: &str, content: Vec<u8>) -> Result<(), BoxError> {
        self.attempt("write")?;
        self.log.push(format!("write {path}"));
        self.files.lock().insert(path.into(), String::from_utf8(content)?);
        Ok(())
    }

    async fn delete(&self, _: &Scope, path: &str) -> Result<(), BoxError> {
        self.log.push(format!("delete {path}"));
        self.files.lock().remove(path);
        Ok(())
    }
}

impl Executor for Remote {
    async fn upload(&self, _: &Scope, path: &str, content: Vec<u8>, executable: bool) -> Result<(), BoxError> {
        self.attempt("upload")?;
        if let Some((_, name)) = path.split_once("/greet/") {
            self.log.push(format!("upload {name}"));
        }
        self.uploads.lock().insert(path.into(), (String::from_utf8_lossy(&content).into(), executable));
        Ok(())
    }

    /// A command that names an upload prints it.
    async fn execute(&self, request: &CommandRequest, output: &mut TextSink<'_>) -> Result<CommandOutput, BoxError> {
        let CommandRequest { command, scope, .. } = request;
        self.log.push(format!("{command} by {}", scope.subagent_name.as_ref().unwrap_or(&scope.thread_id)));
        output.push(self.uploads.lock().get(command).map_or("working", |(text, _)| text));
        if command == "hang" {
            std::future::pending::<()>().await;
        }
        self.files.lock().insert("a".into(), "from the command".into());
        Ok(CommandOutput::exited(3))
    }
}

const SKILL: &str = "---\nname: greet\ndescription: Greets.\n---\nRun it.";

fn put_skill(source: &Path) {
    fs::create_dir_all(source.join("greet")).unwrap();
    fs::write(source.join("greet/SKILL.md"), SKILL).unwrap();
    fs::write(source.join("greet/run.sh"), "echo hello").unwrap();
    fs::set_permissions(source.join("greet/run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
}

fn write(path: &str) -> ModelReply {
    call("write_file", json!({"file_path": path, "content": "new"}))
}

fn read(path: &str) -> ModelReply {
    call("read_file", json!({"file_path": path}))
}

fn execute(command: &str) -> ModelReply {
    call("execute", json!({"command": command}))
}

#[tokio::test]
async fn the_backend_gets_what_policy_allows_and_nothing_else() {
    let rules = json!([{"operations": ["write"], "paths": ["/workspace/secret"], "mode": "deny", "shell": false}]);
    let calls = [write("d/b"), write("secret"), call("delete", json!({"file_path": "old"})), read("given"), read("up")];
    let remote = Remote::with(&[("old", "x"), ("../up", "x"), ("/up", "x")]);
    let holdfast = start(remote.agent(&Script::new(calls)).set("permissions", rules)).await;
    let (codes, _) = results(holdfast.run("Go.").file("given", "hello")).await;
    assert_eq!(codes, [None, Some(PolicyDenied), None, None, Some(NotFound)]);
    assert_eq!(remote.log.take(), ["write given", "write d/b", "delete old"]);
    assert_eq!(remote.files.lock()["d/b"], "new");
}

#[tokio::test]
async fn nothing_reaches_the_backend_or_the_executor_before_it_is_approved() {
    let remote = Remote::default();
    let script = Script::new([write("a"), execute("build")]);
    let holdfast = start(remote.agent(&script).set("auto_approve", false)).await;
    for name in ["write_file", "execute"] {
        assert_eq!(paused(holdfast.run("Go.").await).interrupts[0].name, name);
    }
    assert_eq!(remote.log.take(), [""; 0]);
}

#[tokio::test]
async fn skills_arrive_once_before_a_command_whose_changes_are_then_read() {
    let skills_folder = tempfile::tempdir().unwrap();
    put_skill(skills_folder.path());
    let hang = call("execute", json!({"command": "hang", "timeout": 0.01}));
    let script = Script::new([read("a"), execute("build"), execute("build"), read("a"), hang]);
    let remote = Remote::with(&[("a", "at first")]);
    remote.faults.lock().push("upload");
    let holdfast = start(remote.agent(&script).set("skills", json!([skills_folder.path()]))).await;
    let (codes, texts) = results(holdfast.run("Go.").thread("t")).await;
    assert_eq!(codes, [None, Some(IoError), None, None, Some(Timeout)]);
    assert!(texts[0].contains("at first") && texts[3].contains("from the command"), "{texts:?}");
    assert_eq!(texts[2], "working\n[Exit code 3]");
    assert_eq!(texts[4], "working\n[Timed out after 0.01 s (timeout can be raised)]");
    assert_eq!(remote.log.take(), ["upload SKILL.md", "upload run.sh", "build by t", "hang by t"]);

    let uploads = remote.uploads.lock();
    let folder = uploads.keys().find_map(|path| path.strip_suffix("/greet/run.sh")).unwrap();
    assert_eq!(uploads[&format!("{folder}/greet/run.sh")], ("echo hello".into(), true));
    assert!(script.request(0).system.contains(folder), "the prompt gives another path than {folder}");
}

#[tokio::test]
async fn a_skill_in_another_mount_arrives_too_and_again_once_it_is_changed() {
    let path = "/kit/greet/run.sh";
    let remote = Remote::default();
    let script = Script::new([execute(path), write(path), execute(path)]);
    let agent = remote.agent(&script).set("mounts", json!({"/kit": {"state": true}}));
    let holdfast = start(agent.set("skills", json!([{"path": "/kit"}]))).await;
    let run = holdfast.run("Go.").file("/kit/greet/SKILL.md", SKILL).file(path, "old");
    let (_, texts) = results(run).await;
    assert_eq!([&texts[0], &texts[2]], ["old\n[Exit code 3]", "new\n[Exit code 3]"]);
}

#[tokio::test]
async fn a_check_runs_on_the_executor() {
    let remote = Remote::default();
    let hooks = json!({"before_stop": [{"command": ["make", "test"]}]});
    let holdfast = start(remote.agent(&Script::default()).set("hooks", hooks)).await;
    let error = holdfast.run("Go.").thread("t").await.unwrap_err();
    assert!(error.code() == "check_failed" && error.to_string().contains("code 3:\nworking"), "{error}");
    assert_eq!(remote.log.take().iter().filter(|line| line.ends_with("| make test by t")).count(), 6);
}

#[tokio::test]
async fn a_subagent_works_on_its_parents_backend_and_executor() {
    let remote = Remote::default();
    let script = Script::new([task("child"), write("b"), execute("build")]);
    let holdfast = start(remote.agent(&script).subagent(Agent::new("child").description("Works."))).await;
    assert_eq!(results(holdfast.run("Go.")).await.0, [None; 3]);
    assert_eq!(remote.log.take(), ["write b", "build by child"]);
}

#[tokio::test]
async fn without_an_executor_the_local_shell_works_on_the_backends_files() {
    if !tokio::task::spawn_blocking(|| crate::support::shell_works("auto")).await.unwrap() {
        return;
    }
    let remote = Remote::with(&[("a", "one")]);
    let script = Script::new([execute("mv a b")]);
    let holdfast = start(script.agent("a").set("auto_approve", true).backend(remote.clone())).await;
    assert_eq!(results(holdfast.run("Go.")).await.0, [None]);
    assert_eq!(*remote.files.lock(), [("b".into(), "one".into())].into());
}

#[tokio::test]
async fn the_home_folder_is_not_scanned_with_a_backend() {
    // The test runs again in a process that has a home of its own.
    let Some(home) = std::env::var_os("HOLDFAST_TEST_HOME") else {
        let home = tempfile::tempdir().unwrap();
        put_skill(&home.path().join(".holdfast/skills"));
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", "library::backend::the_home_folder_is_not_scanned_with_a_backend"]);
        let output = again.env("HOME", home.path()).env("HOLDFAST_TEST_HOME", home.path()).output().unwrap();
        return crate::support::assert_contains(&String::from_utf8_lossy(&output.stdout), "ok. 1 passed");
    };
    let script = Script::default();
    let plain = script.agent("a").set("discover_skills", true);
    let backed = plain.clone().backend(Remote::default());
    let named = backed.clone().set("user_skills_dir", json!(Path::new(&home).join(".holdfast/skills")));
    for agent in [plain, backed, named] {
        completed(start(agent).await.run("Go.").await);
    }
    assert_eq!([0, 1, 2].map(|number| script.request(number).system.contains("Greets.")), [true, false, true]);
}

#[tokio::test]
async fn a_write_that_the_backend_fails_is_an_error_and_is_undone() {
    let remote = Remote::with(&[("a", "at first")]);
    remote.faults.lock().extend(["write", "write"]);
    let holdfast = start(remote.agent(&Script::new([write("a"), read("a"), write("b"), read("b")]))).await;
    let (codes, texts) = results(holdfast.run("Go.")).await;
    assert_eq!(codes, [Some(IoError), None, Some(IoError), Some(NotFound)]);
    assert!(texts[0].contains("could not write a: out of order") && texts[1].contains("at first"), "{texts:?}");
}

#[tokio::test]
async fn an_execution_that_cannot_have_its_files_fails_and_may_be_retried() {
    let remote = Remote::default();
    let holdfast = start(remote.agent(&Script::default())).await;
    for (fault, cause) in [("list", "it panicked"), ("write", "out of order")] {
        remote.faults.lock().push(fault);
        let error = holdfast.run("Go.").file("given", "hello").await.unwrap_err();
        assert!(error.is_retryable() && error.to_string().contains(cause), "{error:?}");
    }
}

#[test]
fn a_program_can_end_while_its_backend_hangs() {
    let remote = Remote::with(&[("hang", "")]);
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let holdfast = tokio.block_on(start(remote.agent(&Script::default())));
    tokio.spawn(holdfast.run("Go.").into_future());
    tokio.block_on(remote.hanging.notified());
    drop((tokio, holdfast));
    assert_eq!(Arc::strong_count(&remote.files), 1, "something still holds the backend");
}

#[tokio::test]
async fn a_start_refuses_what_cannot_hold() {
    let remote = Remote::default();
    let script = Script::default();
    let rules = json!([{"operations": ["read"], "paths": ["/workspace/secret"], "mode": "deny"}]);
    for (agent, words) in [
        (remote.agent(&script).set("permissions", rules.clone()), "shell: false"),
        (remote.agent(&script).subagent(script.agent("c").set("permissions", rules)), "shell: false"),
        (remote.agent(&script).set("sandbox", json!({"network": ["a.example"]})), "sandbox.network: a custom executor"),
        (script.agent("a").executor(remote.clone()), "add one"),
        (script.agent("b").subagent(remote.agent(&script)), "give it to the main agent"),
    ] {
        crate::support::assert_contains(&in_memory(agent).start().await.unwrap_err().to_string(), words);
    }
}

#[tokio::test]
async fn the_files_api_and_the_state_go_to_the_backend() {
    let remote = Remote::with(&[("d/a", "one")]);
    let holdfast = start(remote.agent(&Script::default())).await;
    completed(holdfast.run("Go.").thread("t").await);
    let ask = async |method: &str, path: &str, body: &'static str| {
        let request = Request::builder().method(method).uri(format!("/api/v1/threads/t/files/workspace/{path}"));
        let response = holdfast.unguarded_router().oneshot(request.body(Body::from(body)).unwrap()).await.unwrap();
        assert!(response.status().is_success(), "{method} {path}: {response:?}");
        axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap()
    };
    ask("PUT", "d/b", "four").await;
    let files = completed(holdfast.run("Go.").thread("t").with_state().await).state.unwrap().files;
    let listed: Vec<_> = files.iter().map(|file| (file.path.as_str(), file.size)).collect();
    assert_eq!(listed, [("/workspace/d/a", 3), ("/workspace/d/b", 4)]);
    assert_eq!(ask("GET", "d/a", "").await, "one");
    ask("DELETE", "d", "").await;
    assert_eq!(remote.log.take(), ["write d/b", "delete d/a", "delete d/b"]);
}
