//! An installation in a temporary folder, its server, and the kernel's statistics for that server.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use sse_stream::SseStream;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::model::Model;
use crate::{Bench, BenchResult, scratch_folder};

/// The unit of CPU time in `/proc`. Linux fixes it as `USER_HZ`.
const TICK: Duration = Duration::from_millis(10);
/// The `PATH` of the server, and of the commands that it is compared with.
pub const PATH: &str = "/usr/bin:/bin";
pub const KEY_HEADER: &str = "x-api-key";
/// On a site with users, a request carries this key unless it has another.
const FIRST_USERS_KEY: &str = "the-key-of-the-first-user";
pub const SECOND_USERS_KEY: &str = "the-key-of-the-second-user";
const USERS: &str = r#"api_keys = [
    { user = "first", key_env = "FIRST_USERS_KEY" },
    { user = "second", key_env = "SECOND_USERS_KEY", groups = ["finance"] },
]"#;

pub struct Site {
    folder: TempDir,
    binary: PathBuf,
    database: Option<String>,
    /// Whether the server has keys, for two users. The second is in the group `finance`.
    pub has_users: bool,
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
        let mut site =
            Self { folder: scratch_folder()?, binary: bench.binary.clone(), database: None, has_users: false };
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

    /// Returns the one number that a query on the site's database yields.
    async fn query_number(&self, query: String) -> BenchResult<i64> {
        let query = AssertSqlSafe(query);
        Ok(match &self.database {
            Some(url) => sqlx::query_scalar(query).fetch_one(&mut PgConnection::connect(url).await?).await?,
            None => {
                let url = format!("sqlite://{}", self.path("data/holdfast.db").display());
                sqlx::query_scalar(query).fetch_one(&mut SqliteConnection::connect(&url).await?).await?
            }
        })
    }

    /// Runs statements on the site's database.
    pub async fn execute(&self, statements: String) -> BenchResult {
        if let Some(url) = &self.database {
            return administer(url, statements).await;
        }
        let url = format!("sqlite://{}", self.path("data/holdfast.db").display());
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut SqliteConnection::connect(&url).await?).await?;
        Ok(())
    }

    /// Returns the number of rows in the table `holdfast_NAME`.
    pub async fn rows(&self, name: &str) -> BenchResult<i64> {
        self.query_number(format!("SELECT count(*) FROM holdfast_{name}")).await
    }

    /// Returns the size of the database's pages in use, with the indexes, in MB.
    pub async fn stored_megabytes(&self) -> BenchResult<f64> {
        let query = match self.database {
            Some(_) => "SELECT pg_database_size(current_database())",
            None => {
                "SELECT (page_count - freelist_count) * page_size
                 FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            }
        };
        Ok(self.query_number(query.into()).await? as f64 / 1e6)
    }

    /// Starts a server that has none of the user's settings or skills, and the usual soft limit on open files.
    pub async fn start(&self) -> BenchResult<Server> {
        if self.has_users {
            self.write("holdfast.toml", USERS)?;
        }
        let mut process = Command::new("/bin/sh")
            .args(["-c", r#"ulimit -Sn 1024 && exec "$0" serve --agent agent --data-dir data --listen 127.0.0.1:0"#])
            .arg(&self.binary)
            .current_dir(&self.folder)
            .env_clear()
            .env("HOME", self.path("home"))
            .env("PATH", PATH)
            .envs([("FIRST_USERS_KEY", FIRST_USERS_KEY), ("SECOND_USERS_KEY", SECOND_USERS_KEY)])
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
        let mut headers = HeaderMap::new();
        if self.has_users {
            headers.insert(KEY_HEADER, HeaderValue::from_static(FIRST_USERS_KEY));
        }
        let client = Client::builder().no_proxy().tls_certs_only([]).default_headers(headers).build()?;
        Ok(Server { process, url, complaint, client })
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

    /// Streams the data of an execution's events, from the first one.
    pub async fn events(
        &self,
        execution: &Value,
    ) -> BenchResult<impl Stream<Item = BenchResult<Value>> + Unpin + use<>> {
        let events = SseStream::from_bytes_stream(self.subscribe(execution).await?.bytes_stream());
        let data = events.try_filter_map(|event| std::future::ready(Ok(event.data)));
        Ok(data.map(|data| BenchResult::Ok(serde_json::from_str(&data?)?)).boxed())
    }

    /// Cancels an execution, and waits until it has ended.
    pub async fn cancel(&self, execution: &Value) -> BenchResult<Value> {
        let path = format!("/api/v1/executions/{}/cancel?wait=900", text(&execution["id"])?);
        expect(self.post(&path, &json!({})).await?, "cancelled")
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

    /// Makes the peak start again from the present memory.
    pub fn reset_peak_memory(&self) -> BenchResult {
        Ok(fs::write(self.about("clear_refs")?, "5")?)
    }

    pub fn open_files(&self) -> BenchResult<usize> {
        Ok(fs::read_dir(self.about("fd")?)?.count())
    }

    pub fn threads(&self) -> BenchResult<usize> {
        Ok(fs::read_dir(self.about("task")?)?.count())
    }

    /// Returns the CPU time of the server and of all the processes below it, in user and kernel mode together.
    pub fn cpu_time(&self) -> BenchResult<Duration> {
        let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
        let mut ticks = HashMap::new();
        for entry in fs::read_dir("/proc")?.flatten() {
            let Ok(pid) = entry.file_name().to_string_lossy().parse::<u32>() else { continue };
            let Ok(stat) = fs::read_to_string(entry.path().join("stat")) else { continue };
            let fields: Vec<_> = stat.rsplit(") ").next().unwrap_or_default().split(' ').collect();
            let Some(times) = fields.get(11..15) else { continue };
            children.entry(fields[1].parse()?).or_default().push(pid);
            // The last two times are those of the children that have ended.
            ticks.insert(pid, times.iter().map(|time| time.parse::<u32>()).sum::<Result<u32, _>>()?);
        }
        let mut total = 0;
        let mut pending = vec![self.process.id().ok_or("the server has ended")?];
        while let Some(pid) = pending.pop() {
            total += ticks.get(&pid).ok_or("the server has ended")?;
            pending.extend(children.remove(&pid).unwrap_or_default());
        }
        Ok(TICK * total)
    }
}

impl Drop for Server {
    /// A scenario that fails does not reach [`Server::stop`], and the log may have the cause.
    fn drop(&mut self) {
        if let Some(line) = self.complaint.lock().take() {
            println!("  the server said: {line}");
        }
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
