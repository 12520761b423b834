//! Measures the cost of a checkpoint in a workspace of 10,000 files, through the library and on SQLite.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdfast::{
    Agent, BoxError, Holdfast, Middleware, ModelReply, ModelRequest, Provider, ProviderError, ResultStatus, TextSink,
    ToolOutput, ToolRequest,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use sqlx::{Connection, SqliteConnection};

const FILES: usize = 10_000;
const FILES_PER_FOLDER: usize = 100;
/// The number of checkpoints at the start of an execution that are not timed. They read the files that were too new to
/// be trusted at the previous checkpoint.
const WARM_UP: usize = 3;
const COMMAND_TARGET: Duration = Duration::from_millis(50);
const BYTES_TARGET: usize = 10_000;
const TOOL_TARGET: Duration = Duration::from_millis(1);

const METHOD: &str = "\
A checkpoint is timed from the end of the tool (the after_tool hook) to the next request to the model (a provider in
this process). That covers finding the change, storing it, the durable commit and preparing the request. Bytes are the
growth of the SQLite database in pages over the whole execution, with its journal and indexes, divided by its steps.";

type BenchResult<T = ()> = Result<T, Box<dyn Error>>;

/// A model that makes scripted calls, and times each checkpoint.
#[derive(Clone, Default)]
struct TimingModel(Arc<Mutex<TimingState>>);

#[derive(Default)]
struct TimingState {
    /// The calls that are still to be made, in reverse order.
    calls: Vec<(&'static str, Value)>,
    tool_ended: Option<Instant>,
    times: Vec<Duration>,
}

impl Provider for TimingModel {
    async fn reply(&self, request: &ModelRequest, _: &mut TextSink<'_>) -> Result<ModelReply, ProviderError> {
        let mut play = self.0.lock();
        let time = play.tool_ended.take().map(|ended| ended.elapsed());
        play.times.extend(time);
        if let Some(failed) = request.messages.last().filter(|last| last.status == Some(ResultStatus::Error)) {
            return Err(ProviderError::Lasting(format!("a call failed: {:?}", failed.content)));
        }
        Ok(match play.calls.pop() {
            Some((name, Value::Object(args))) => ModelReply::default().call(name, args),
            _ => ModelReply::new("Done."),
        })
    }
}

impl Middleware for TimingModel {
    async fn after_tool(&self, _: &ToolRequest, _: &mut ToolOutput) -> Result<(), BoxError> {
        self.0.lock().tool_ended = Some(Instant::now());
        Ok(())
    }
}

impl TimingModel {
    /// Runs one execution that makes these calls. Returns the time that each checkpoint took.
    async fn play(
        &self,
        holdfast: &Holdfast,
        thread: &str,
        calls: Vec<(&'static str, Value)>,
    ) -> BenchResult<Vec<Duration>> {
        let count = calls.len();
        *self.0.lock() = TimingState { calls, ..TimingState::default() };
        holdfast.run("Go.").thread(thread).await?;
        let times = std::mem::take(&mut self.0.lock().times);
        if times.len() == count { Ok(times) } else { Err(format!("{} of {count} calls ran", times.len()).into()) }
    }
}

/// Prints the figures, and returns the median.
fn report(what: &str, times: &mut [Duration]) -> Duration {
    times.sort();
    let median = times[times.len() / 2];
    let p95 = times[times.len() * 95 / 100];
    println!("{what}, {} times: median {median:.2?}, p95 {p95:.2?}", times.len());
    median
}

async fn number(folder: &Path, query: &'static str) -> BenchResult<usize> {
    let mut database = SqliteConnection::connect(&format!("sqlite://{}/holdfast.db", folder.display())).await?;
    Ok(sqlx::query_scalar::<_, i64>(query).fetch_one(&mut database).await?.try_into()?)
}

#[tokio::main]
async fn main() -> BenchResult {
    // `cargo test` runs this too, unoptimised and without the flag. That is a short trial, with no targets.
    let in_earnest = std::env::args().any(|argument| argument == "--bench");
    let steps = if in_earnest { 100 } else { 10 };
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let player = TimingModel::default();
    let agent = Agent::new("bench").set("auto_approve", true).set("discover_skills", false);
    let agent = agent.provider(player.clone()).middleware(player.clone());
    let holdfast = Holdfast::builder().agent(agent).data_dir(folder.path()).start().await?;
    let command = |command: String| ("execute", json!({"command": command}));
    let size = || number(folder.path(), "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
    let versions = || number(folder.path(), "SELECT count(*) FROM holdfast_files WHERE kind = 'file'");

    let fill = format!(
        "for d in $(seq {}); do mkdir d$d; for f in $(seq {FILES_PER_FOLDER}); do printf '%1000s\\n' $d/$f > d$d/f$f; done; done",
        FILES / FILES_PER_FOLDER
    );
    player.play(&holdfast, "full", vec![command(fill)]).await?;
    println!("{METHOD}\nThe workspace has {FILES} files of 1 KB, {FILES_PER_FOLDER} to a folder.\n");

    // Each step writes new content. These steps come first, so that both threads have an equally short conversation.
    let mut in_empty = Vec::new();
    let mut in_full = Vec::new();
    for round in 0..2 {
        for (thread, times) in [("empty", &mut in_empty), ("full", &mut in_full)] {
            let write = |step| {
                ("write_file", json!({"file_path": "d1/f1", "content": format!("{thread} {round} {step:1000}")}))
            };
            times.extend(
                &player.play(&holdfast, thread, (0..WARM_UP + steps / 2).map(write).collect()).await?[WARM_UP..],
            );
        }
    }
    let in_empty = report("after write_file in an empty workspace", &mut in_empty);
    let extra = report("after write_file in the full workspace", &mut in_full).saturating_sub(in_empty);
    println!("  {extra:.2?} more (target: under {TOOL_TARGET:?})");

    let size_before = size().await?;
    let versions_before = versions().await?;
    let appends = (0..WARM_UP + steps).map(|step| command(format!("echo {step} >> d2/f2"))).collect();
    let mut times = player.play(&holdfast, "full", appends).await?;
    let bytes = (size().await? - size_before) / times.len();
    if versions_before < FILES || versions().await? - versions_before != times.len() {
        return Err("the commands did not store the files that they should have".into());
    }
    let after_command = report("after a command that changes one file", &mut times[WARM_UP..]);
    println!("  (target: under {COMMAND_TARGET:?}); {bytes} bytes a step (target: under {BYTES_TARGET})");
    holdfast.shutdown().await;

    let is_met = after_command < COMMAND_TARGET && bytes < BYTES_TARGET && extra < TOOL_TARGET;
    if is_met || !in_earnest { Ok(()) } else { Err("a target was missed".into()) }
}
