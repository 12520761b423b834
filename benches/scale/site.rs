//! An installation in a temporary folder, its server, and the kernel's statistics for that server.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use sse_stream::SseStream;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::model::Model;
use crate::{Bench, BenchResult};

/// The unit of CPU time in `/proc`. Linux fixes it as `USER_HZ`.
const TICK: Duration = Duration::from_millis(10);

pub struct Site {
    folder: TempDir,
    binary: PathBuf,
    database: Option<String>,
}

async fn administer(url: &str, statement: String) -> BenchResult {
    sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut PgConnection::connect(url).await?).await?;
    Ok(())
}

pub async fn drop_databases(bench: &Bench) -> BenchResult {
    let names = std::mem::take(&mut *bench.databases.lock());
    let Some(url) = &bench.postgres else { return Ok(()) };
    for name in names {
        administer(url, format!("DROP DATABASE {name} WITH (FORCE)")).await?;
    }
    Ok(())
}

impl Site {
    /// Creates an installation whose agent has the settings in `agent`, and the defaults for the rest.
    pub async fn new(bench: &Bench, model: &Model, mut agent: Value) -> BenchResult<Self> {
        // The folder is not in /tmp, because /tmp may be in memory.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let mut site = Self { folder, binary: bench.binary.clone(), database: None };
        if let Some(url) = &bench.postgres {
            let name = format!("holdfast_bench_{:016x}", fastrand::u64(..));
            let mut own = Url::parse(url)?;
            administer(url, format!("CREATE DATABASE {name}")).await?;
            own.set_path(&name);
            bench.databases.lock().push(name);
            site.database = Some(own.into());
        }
        agent["name"] = json!("bench");
        for (key, value) in [("provider", "openai"), ("name", "mock"), ("base_url", &model.url)] {
            agent["model"][key] = json!(value);
        }
        site.write("agent/agent.yaml", &agent.to_string()).map(|()| site)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn write(&self, relative: &str, text: &str) -> BenchResult {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().ok_or("a file needs a folder")?)?;
        Ok(fs::write(path, text)?)
    }

    /// Starts a server that has none of the user's settings or skills, and the usual soft limit on open files.
    pub async fn start(&self) -> BenchResult<Server> {
        let mut process = Command::new("/bin/sh")
            .args(["-c", r#"ulimit -Sn 1024 && exec "$0" serve --agent agent --data-dir data --listen 127.0.0.1:0"#])
            .arg(&self.binary)
            .current_dir(&self.folder)
            .env_clear()
            .env("HOME", self.path("home"))
            .env("PATH", "/usr/bin:/bin")
            .envs(self.database.iter().map(|url| ("HOLDFAST_DATABASE", url)))
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut log = BufReader::new(process.stderr.take().ok_or("no log")?).lines();
        let mut said = String::new();
        let url = loop {
            let line = log.next_line().await?.ok_or_else(|| format!("the server did not start: {said}"))?;
            if let Some(url) = line.split_once("listening on ").and_then(|(_, rest)| rest.split(' ').next()) {
                break url.to_owned();
            }
            said += &line;
        };
        let complaint = Arc::new(Mutex::new(None));
        let first = complaint.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                if line.contains(" WARN ") || line.contains(" ERROR ") || line.contains("panicked") {
                    first.lock().get_or_insert(line);
                }
            }
        });
        Ok(Server { process, url, complaint, client: Client::builder().no_proxy().tls_certs_only([]).build()? })
    }
}

pub struct Server {
    process: Child,
    url: String,
    /// The first warning or error in the server's log.
    complaint: Arc<Mutex<Option<String>>>,
    client: Client,
}

impl Server {
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub async fn get(&self, path: &str) -> BenchResult<Value> {
        Ok(send(self.request(Method::GET, path)).await?.json().await?)
    }

    pub async fn post(&self, path: &str, body: &Value) -> BenchResult<Value> {
        Ok(send(self.request(Method::POST, path).json(body)).await?.json().await?)
    }

    /// Runs an execution, which must reach `status`.
    pub async fn run(&self, body: &Value, status: &str) -> BenchResult<Value> {
        expect(self.post("/api/v1/executions?wait=900", body).await?, status)
    }

    /// Approves an execution's only interrupt. The execution must then reach `status`.
    pub async fn approve(&self, paused: &Value, status: &str) -> BenchResult<Value> {
        let body = json!({"decisions": {text(&paused["interrupts"][0]["id"])?: {"type": "approve"}}});
        expect(self.post(&format!("/api/v1/executions/{}/resume?wait=900", text(&paused["id"])?), &body).await?, status)
    }

    pub async fn subscribe(&self, execution: &Value) -> BenchResult<Response> {
        send(self.request(Method::GET, &format!("/api/v1/executions/{}/events", text(&execution["id"])?))).await
    }

    /// Kills the server. Fails if the server has logged a warning or an error.
    pub async fn stop(mut self) -> BenchResult {
        self.process.kill().await?;
        self.complaint.lock().take().map_or(Ok(()), |line| Err(format!("the server said: {line}").into()))
    }

    fn about(&self, what: &str) -> BenchResult<PathBuf> {
        Ok(format!("/proc/{}/{what}", self.process.id().ok_or("the server has ended")?).into())
    }

    fn megabytes(&self, field: &str) -> BenchResult<f64> {
        let status = fs::read_to_string(self.about("status")?)?;
        let number = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        Ok(number.ok_or("the server has ended")?.parse::<f64>()? * 1024.0 / 1e6)
    }

    /// Returns the server's resident memory, in MB.
    pub fn memory(&self) -> BenchResult<f64> {
        self.megabytes("VmRSS:")
    }

    pub fn peak_memory(&self) -> BenchResult<f64> {
        self.megabytes("VmHWM:")
    }

    pub fn open_files(&self) -> BenchResult<usize> {
        Ok(fs::read_dir(self.about("fd")?)?.count())
    }

    /// Returns the server's CPU time, in user and kernel mode together.
    pub fn cpu_time(&self) -> BenchResult<Duration> {
        let stat = fs::read_to_string(self.about("stat")?)?;
        let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        Ok(TICK * ticks.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }
}

/// Sends a request. Any response other than a success is an error.
pub async fn send(request: RequestBuilder) -> BenchResult<Response> {
    match request.send().await? {
        response if response.status().is_success() => Ok(response),
        response => Err(format!("{}: {}", response.url().path().to_owned(), response.text().await?).into()),
    }
}

pub fn text(value: &Value) -> BenchResult<&str> {
    value.as_str().ok_or_else(|| format!("expected text, not {value}").into())
}

fn expect(execution: Value, status: &str) -> BenchResult<Value> {
    if execution["status"] == status { Ok(execution) } else { Err(format!("not {status}: {execution}").into()) }
}

/// Reads the stream of an execution that makes `calls` calls, one in each reply, and then completes. Each stored event
/// must arrive once and in order, and each message must have been streamed whole. Returns the number of events.
pub async fn follow(response: Response, calls: usize) -> BenchResult<usize> {
    let step = ["message_completed", "tool_call_started", "tool_call_completed"];
    let expected = [&["execution_started"][..], &step.repeat(calls), &["message_completed", "execution_completed"]];
    let mut expected = expected.concat().into_iter();
    let mut events = SseStream::from_bytes_stream(response.bytes_stream());
    let mut count = 0;
    let mut last_id = 0;
    let mut streamed = String::new();
    while let Some(event) = events.next().await.transpose()? {
        let Some(data) = event.data else { continue };
        let data: Value = serde_json::from_str(&data)?;
        count += 1;
        let Some(id) = event.id else {
            streamed += text(&data["text"])?;
            continue;
        };
        let id = id.parse::<u64>()?;
        let kind = text(&data["type"])?;
        if std::mem::replace(&mut last_id, id) >= id || expected.next() != Some(kind) || data["status"] == "error" {
            return Err(format!("event {id} was not expected: {data}").into());
        }
        if kind == "message_completed" && data["message"]["content"] != std::mem::take(&mut streamed) {
            return Err(format!("event {id} has other text than was streamed").into());
        }
    }
    expected.next().map_or(Ok(count), |kind| Err(format!("a stream ended before its {kind}").into()))
}
