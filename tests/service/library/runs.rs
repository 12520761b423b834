//! Starting, storage, threads, pauses, stopping and the router.

use axum::body::Body;
use axum::http::Request;
use holdfast::Decision;
use tempfile::TempDir;
use tokio::sync::Notify;
use tower::ServiceExt;

use super::*;
use crate::support::environment::postgres_database;

const SCRIPT: &str = "
- when: Hi
  replies: [{text: Hello.}]
- when: Write
  replies: [{calls: [{name: write_file, args: {file_path: /workspace/a.txt, content: a}}]}, {text: Written.}]
";

fn scripted() -> (TempDir, Agent) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("script.yaml"), SCRIPT).unwrap();
    let yaml = "{name: a, model: 'scripted:script.yaml', discover_skills: false, sandbox: {shell: false}}";
    std::fs::write(folder.path().join("agent.yaml"), yaml).unwrap();
    let agent = Agent::from_yaml_file(folder.path());
    (folder, agent)
}

#[tokio::test]
async fn a_thread_keeps_its_messages_and_files_until_shutdown() {
    let (_folder, agent) = scripted();
    let holdfast = in_memory(agent).start().await.unwrap();
    completed(holdfast.run("Hi").thread("t").file("b.bin", [0, 255]).await);
    let state = completed(holdfast.run("Hi again").thread("t").with_state().await).state.unwrap();
    assert_eq!(state.messages.iter().map(|it| it.text()).collect::<Vec<_>>(), ["Hi", "Hello.", "Hi again", "Hello."]);
    assert_eq!(state.files.iter().map(|it| (&*it.path, it.size)).collect::<Vec<_>>(), [("/workspace/b.bin", 2)]);
    assert_eq!(holdfast.run("Hi").thread("no spaces").await.unwrap_err().code(), "invalid_request");
    assert_eq!(holdfast.run("Unscripted").await.unwrap_err().code(), "model_error");
    holdfast.shutdown().await;
    assert_eq!(holdfast.run("Hi").await.unwrap_err().code(), "unavailable");
}

#[tokio::test]
async fn a_pause_outlives_a_restart_on_the_callers_pool() {
    let (_folder, agent) = scripted();
    let data = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/own.db?mode=rwc", data.path().display());
    let pool = sqlx::SqlitePool::connect(&url).await.unwrap();
    let start = || Holdfast::builder().agent(agent.clone()).sqlite_pool(pool.clone()).start();
    let first = start().await.unwrap();
    let pause = paused(first.run("Write").await);
    first.shutdown().await;

    let second = start().await.unwrap();
    assert_eq!(second.resume(&pause.execution_id, []).await.unwrap_err().code(), "invalid_decisions");
    let decisions = pause.interrupts.into_iter().map(|it| (it.id, Decision::approve()));
    assert_eq!(completed(second.resume(&pause.execution_id, decisions).await).output, "Written.");
    let mode: String = sqlx::query_scalar("PRAGMA journal_mode").fetch_one(&pool).await.unwrap();
    assert_eq!(mode, "delete");
}

#[tokio::test]
async fn a_handler_is_shown_the_changes_to_a_staged_folder_before_they_are_written() {
    let (_folder, agent) = scripted();
    let project = tempfile::tempdir().unwrap();
    let file = project.path().join("a.txt");
    let agent = agent.set("workspace", project.path().to_str().unwrap()).set("review", "effects");
    let holdfast = in_memory(agent).start().await.unwrap();
    let log = Log::default();
    let handler = {
        let log = log.clone();
        let file = file.clone();
        move |interrupt: holdfast::Interrupt| {
            let summary: holdfast::ChangeSummary = interrupt.changes.unwrap();
            log.push(format!("{:?} {:?} +{} {}", interrupt.kind, interrupt.paths, summary.additions, file.exists()));
            async { Decision::approve() }
        }
    };
    assert_eq!(completed(holdfast.run("Write").on_interrupt(handler).await).output, "Written.");
    assert_eq!(log.take(), [r#"Changes ["/workspace/a.txt"] +1 false"#]);
    assert_eq!(std::fs::read_to_string(file).unwrap(), "a");
}

#[tokio::test]
async fn a_stream_goes_through_a_pause_that_a_handler_answers() {
    let (_folder, agent) = scripted();
    let holdfast = in_memory(agent).start().await.unwrap();
    let run = holdfast.run("Write").on_interrupt(|_| async { Decision::approve() });
    let events: Vec<_> = run.stream().try_collect().await.unwrap();
    let names: Vec<_> = events.iter().filter_map(|event| event.body.name().strip_prefix("execution_")).collect();
    assert_eq!(names, ["started", "interrupted", "resumed", "completed"]);
}

#[tokio::test]
async fn a_cancel_while_the_handler_decides_is_an_error_with_a_code() {
    let (_folder, agent) = scripted();
    let holdfast = in_memory(agent).start().await.unwrap();
    let (sender, ids) = std::sync::mpsc::channel();
    let canceller = holdfast.clone();
    let run = holdfast.run("Write").on_event(move |event| sender.send(event.execution_id.clone()).unwrap());
    let run = run.on_interrupt(move |_| {
        let canceller = canceller.clone();
        let id = ids.recv().unwrap();
        async move {
            canceller.cancel(&id).await.unwrap();
            Decision::approve()
        }
    });
    assert_eq!(run.await.unwrap_err().code(), "cancelled");
}

#[tokio::test]
async fn a_nested_router_keeps_its_guard_unless_asked() {
    let (_folder, agent) = scripted();
    let holdfast = in_memory(agent).start().await.unwrap();
    let app = axum::Router::new().nest("/a", holdfast.router()).nest("/b", holdfast.unguarded_router());
    drop(holdfast);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let service = app.clone().into_make_service_with_connect_info::<std::net::SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for (at, host, status) in [("a", "localhost", 200), ("a", "app.example", 403), ("b", "app.example", 200)] {
        let request = client.get(format!("http://{address}/{at}/api/v1/threads")).header("host", host);
        assert_eq!(request.send().await.unwrap().status(), status, "{at} {host}");
    }
    let forwarded = client.get(format!("http://{address}/a/api/v1/threads")).header("x-forwarded-for", "203.0.113.9");
    assert_eq!(forwarded.send().await.unwrap().status(), 403);

    let request = || Request::get("/a/api/v1/threads").header("host", "localhost");
    let stranger = axum::extract::ConnectInfo(std::net::SocketAddr::from(([203, 0, 113, 9], 4000)));
    for refused in [request(), request().extension(stranger)] {
        assert_eq!(app.clone().oneshot(refused.body(Body::empty()).unwrap()).await.unwrap().status(), 403);
    }

    let get = |path| app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap());
    let page = axum::body::to_bytes(get("/b").await.unwrap().into_body(), usize::MAX).await.unwrap();
    assert!(String::from_utf8_lossy(&page).contains(r#"src="./b/console/src/main.js""#));
    assert_eq!(get("/b/console/src/main.js").await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_pause_is_found_again_on_the_callers_postgres_pool() {
    let Some(url) = postgres_database() else { return };
    // With one connection, work that held two at once would never end.
    let pool = sqlx::postgres::PgPoolOptions::new().max_connections(1).connect(&url).await.unwrap();
    let (_folder, agent) = scripted();
    let start = || Holdfast::builder().agent(agent.clone()).postgres_pool(pool.clone()).start();
    let first = start().await.unwrap();
    let id = paused(first.run("Write").file("b.txt", "b").await).execution_id;
    first.shutdown().await;

    let second = start().await.unwrap();
    let decisions = paused(second.outcome(&id).await).interrupts.into_iter().map(|it| (it.id, Decision::approve()));
    let files = completed(second.resume(&id, decisions).with_state().await).state.unwrap().files;
    assert_eq!(files.iter().map(|it| &it.path).collect::<Vec<_>>(), ["/workspace/a.txt", "/workspace/b.txt"]);
    second.shutdown().await;
    let count: i64 = sqlx::query_scalar("SELECT count(*) FROM holdfast_executions").fetch_one(&pool).await.unwrap();
    assert_eq!(count, 1);
}

#[tokio::test]
async fn json_too_deep_to_read_back_is_refused_and_the_thread_goes_on() {
    let (_folder, agent) = scripted();
    let holdfast = start(agent).await;
    let deep = (0..130).fold(json!({}), |inner, _| json!({"a": inner}));
    let refusal = holdfast.run("Hi").thread("t").context(deep.clone()).await.unwrap_err();
    assert!(refusal.to_string().contains("levels deep"), "{refusal}");

    let Pause { execution_id, interrupts, .. } = paused(holdfast.run("Write").thread("t").await);
    let answer = |decision| holdfast.resume(&execution_id, [(interrupts[0].id.clone(), decision)]);
    let refusal = answer(Decision::edit(deep.as_object().unwrap().clone())).await.unwrap_err();
    assert!(refusal.to_string().contains("levels deep"), "{refusal}");
    assert_eq!(completed(answer(Decision::approve()).await).output, "Written.");
}

#[tokio::test]
async fn a_call_that_a_drop_cuts_is_not_run_again_by_the_next_start() {
    let data = tempfile::tempdir().unwrap();
    let begun = Arc::new(Notify::new());
    let log = Log::default();
    let signal = begun.clone();
    let calls = log.clone();
    let hang = Tool::new("hang", "Hangs.", move |_: serde_json::Map<String, Value>, scope: holdfast::Scope| {
        calls.push(scope.execution_id);
        signal.notify_one();
        std::future::pending::<Result<(), _>>()
    });
    let script = Script::new([call("hang", json!({}))]);
    let start = || Holdfast::builder().agent(script.agent("a").tool(hang.clone())).data_dir(data.path()).start();
    let run = start().await.unwrap().run("Go.");
    tokio::select! {
        outcome = run.into_future() => panic!("{outcome:?}"),
        () = begun.notified() => {}
    }

    let id = log.take().remove(0);
    assert_eq!(completed(start().await.unwrap().outcome(&id).await).output, "Done.");
    assert_eq!(script.request(1).messages.last().unwrap().status, Some(holdfast::ResultStatus::Error));
    assert_eq!(log.take(), [""; 0]);
}

#[tokio::test]
async fn a_start_names_what_is_wrong() {
    let (_folder, agent) = scripted();
    let with = |change: fn(Agent) -> Agent| in_memory(change(agent.clone()));
    let worker = Agent::new("w").description("Works.").tool(tool("own"));
    let misspelt = worker.clone().set("interrupt_on", json!({"onw": true}));
    let memory = sqlx::SqlitePool::connect("sqlite::memory:").await.unwrap();
    for (builder, words) in [
        (Holdfast::builder().in_memory(), "there is no agent"),
        (Holdfast::builder().agent(agent.clone()), "nowhere to keep threads"),
        (in_memory(Agent::new("b")), "agent `b`: model: is missing"),
        (in_memory(Agent::from_yaml("name: b\nmodel: 3")), "YAML:2: model:"),
        (with(|it| it.set("auto_aprove", true)), "agent.yaml: auto_aprove: unknown key"),
        (with(|it| it.tool(tool("ls"))), "built-in tool"),
        (with(|it| it.tool(tool("a b"))), "models see the name"),
        (with(|it| it.tool(tool("t")).tool(tool("t"))), "two tools are called `t`"),
        (with(|it| it.subagent(Agent::new("c"))), "subagents: agent `c`: description: is missing"),
        (with(|it| it).mcp_sign_in("app.example", "ab".repeat(32)), "public_url: expected a URL"),
        (with(|it| it).mcp_sign_in("https://app.example/agents", "short"), "secret_key: expected a key"),
        (with(|it| it).agent(agent.clone()), "two agents are called `a`"),
        (with(|it| it).register_tool(tool("t")).register_tool(tool("t")), "already names the tool"),
        (with(|it| it.set("subagents", json!(["w"]))).register_agent(misspelt, &[]), "interrupt_on.onw"),
        (with(|it| it).register_agent(worker.clone(), &["deepagent"]), "already names the agent"),
        (with(|it| it).replace_agent(worker, &["deepagent"]), "already names the agent"),
        (with(|it| it).sqlite_pool(memory), "in memory"),
    ] {
        let error = builder.start().await.unwrap_err();
        assert_eq!((error.code(), error.to_string().contains(words)), ("configuration_error", true), "{error}");
    }
}
