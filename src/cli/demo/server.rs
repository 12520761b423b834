//! Runs the demo's `holdfast serve` as a child process, and sends requests to it.

use std::path::Path;
use std::process::Stdio;

use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::{Client, RequestBuilder, Response};
use serde_json::Value;
use sse_stream::SseStream;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::cli::CliResult;

/// The variables that hold the user's own settings. They are removed, so that the demo cannot touch the user's data.
const SETTING_VARIABLE_PREFIXES: [&str; 4] =
    ["HOLDFAST_", "WORKSPACE_DIR", "READONLY_RESOURCE_ROOTS", "AGENTIC_AGENT_WORKDIR"];

pub struct DemoServer {
    pub url: String,
    child: Child,
    client: Client,
}

impl DemoServer {
    /// Starts the server, and waits until its log says where it listens.
    pub async fn start(folder: &Path, model: Option<&str>) -> CliResult<Self> {
        let failed = |error: std::io::Error| format!("cannot start the server: {error}");
        let mut command = Command::new(std::env::current_exe().map_err(failed)?);
        command.args(["serve", "--listen", "127.0.0.1:0", "--log-format", "json"]);
        for (flag, name) in [("--agent", "agent"), ("--data-dir", "data"), ("--config", "holdfast.toml")] {
            command.arg(flag).arg(folder.join(name));
        }
        command.args(model.into_iter().flat_map(|model| ["--model", model]));
        for (name, _) in std::env::vars_os() {
            if SETTING_VARIABLE_PREFIXES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        let mut child =
            command.stdin(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn().map_err(failed)?;
        let mut log = BufReader::new(child.stderr.take().ok_or("the server has no log")?).lines();
        let mut last_line = String::new();
        while let Some(line) = log.next_line().await.map_err(failed)? {
            let entry: Value = serde_json::from_str(&line).unwrap_or_default();
            if let Some(url) = entry["message"].as_str().and_then(|message| message.strip_prefix("listening on ")) {
                // A pipe that nobody reads would stop the server once it is full.
                tokio::spawn(async move { tokio::io::copy(&mut log.into_inner(), &mut tokio::io::sink()).await });
                let client =
                    Client::builder().no_proxy().tls_certs_only([]).build().map_err(|error| error.to_string())?;
                return Ok(Self { url: url.to_owned(), child, client });
            }
            last_line = line;
        }
        Err(format!("the server did not start: {}", last_line.trim_start_matches("holdfast: ")))
    }

    /// Kills the server with SIGKILL, which gives it no chance to drain.
    pub async fn kill(mut self) -> CliResult {
        self.child.kill().await.map_err(|error| format!("cannot kill the server: {error}"))
    }

    pub async fn get(&self, path: &str) -> CliResult<Value> {
        let response = send(self.client.get(format!("{}/api/v1{path}", self.url))).await?;
        response.json().await.map_err(|error| error.to_string())
    }

    /// Posts a request, and returns the data of the events that the response streams.
    pub async fn stream(&self, path: &str, body: Value) -> CliResult<impl Stream<Item = CliResult<Value>> + use<>> {
        let request = self.client.post(format!("{}/api/v1{path}", self.url)).header("Accept", "text/event-stream");
        let events = SseStream::from_bytes_stream(send(request.json(&body)).await?.bytes_stream());
        let data = events.map_err(|error| error.to_string()).try_filter_map(async |event| Ok(event.data));
        Ok(data.map(|data| serde_json::from_str(&data?).map_err(|error| error.to_string())))
    }
}

async fn send(request: RequestBuilder) -> CliResult<Response> {
    let response = request.send().await.map_err(|error| error.to_string())?;
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(format!("the server answered {status}: {}", response.text().await.unwrap_or_default())),
    }
}
