//! The server's side of a parser process: starts it, feeds it, and words whatever becomes of it.

use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::LazyLock;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::entry;
use super::limits::{MAX_MEMORY_BYTES, PARSE_TIMEOUT};
use crate::core::protocol::ToolErrorCode;
use crate::documents::conversion::{Conversion, ConversionError, ConversionResult, ConvertedDocument};
use crate::documents::text_buffer::MAX_TEXT_BYTES;
use crate::task::run_blocking;

/// There is room for the text with its escapes, and for the pictures.
const MAX_ANSWER_BYTES: u64 = 3 * MAX_TEXT_BYTES as u64;
const MAX_STDERR_BYTES: u64 = 64 << 10;

/// Bounds the memory that all parsers take together.
static RUNNING: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from).clamp(4, 8)));

pub enum DocumentSource {
    /// The parser reads the file itself, from its current position.
    File(File),
    Bytes(Vec<u8>),
}

/// What a parser process left behind.
#[derive(Default)]
struct ParserOutput {
    /// Lines of JSON, each of which replaces the one before.
    answers: Vec<u8>,
    stderr: Vec<u8>,
    /// `None` if an embedding program reaped the process first.
    status: Option<ExitStatus>,
}

/// Converts a document in a confined process. Dropping the future kills the process.
pub async fn convert(source: DocumentSource, conversion: &Conversion) -> ConversionResult<ConvertedDocument> {
    let command = entry::command(conversion)?;
    let _turn = RUNNING.acquire().await;
    let mut output = ParserOutput::default();
    let ending = tokio::time::timeout(PARSE_TIMEOUT, run(command, source, &mut output)).await;
    run_blocking(move || {
        let mut lines = output.answers.rsplit(|byte| *byte == b'\n');
        lines.find_map(|line| serde_json::from_slice(line).ok()).unwrap_or_else(|| {
            Err(match ending {
                Ok(Ok(())) => crash_error(&output),
                Ok(Err(error)) => ConversionError::new(ToolErrorCode::IoError, format!("its parser failed ({error})")),
                Err(_) => timeout_error(),
            })
        })
    })
    .await
}

async fn run(mut command: Command, source: DocumentSource, output: &mut ParserOutput) -> io::Result<()> {
    let mut bytes = Vec::new();
    match source {
        DocumentSource::File(file) => command.stdin(file),
        DocumentSource::Bytes(content) => {
            bytes = content;
            command.stdin(Stdio::piped())
        }
    };
    // In a group of its own, the parser does not get a terminal's Ctrl-C, so a server that drains can finish the call.
    let mut child =
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).kill_on_drop(true).spawn()?;
    let input = child.stdin.take();
    let feed = async move {
        if let Some(mut input) = input {
            // A parser that stops reading says why in its answer.
            let _ = input.write_all(&bytes).await;
        }
    };
    let (answers, stderr, ()) = tokio::join!(
        read_up_to(child.stdout.take(), MAX_ANSWER_BYTES, &mut output.answers),
        read_up_to(child.stderr.take(), MAX_STDERR_BYTES, &mut output.stderr),
        feed
    );
    answers.and(stderr)?;
    output.status = child.wait().await.ok();
    Ok(())
}

async fn read_up_to(pipe: Option<impl AsyncRead + Unpin>, limit: u64, bytes: &mut Vec<u8>) -> io::Result<usize> {
    pipe.ok_or(io::ErrorKind::BrokenPipe)?.take(limit).read_to_end(bytes).await
}

fn timeout_error() -> ConversionError {
    ConversionError::new(ToolErrorCode::Timeout, format!("parsing it took more than {} s", PARSE_TIMEOUT.as_secs()))
}

/// Explains a process that ended without a whole answer.
fn crash_error(output: &ParserOutput) -> ConversionError {
    // Rust says this before it aborts a process that is out of memory.
    if String::from_utf8_lossy(&output.stderr).contains("memory allocation of") {
        return ConversionError::over_limit(format!("it needs more than {} MiB of memory", MAX_MEMORY_BYTES >> 20));
    }
    if output.answers.len() as u64 == MAX_ANSWER_BYTES {
        return ConversionError::over_limit("its text is too long");
    }
    match output.status {
        Some(status) if status.signal() == Some(libc::SIGSEGV) => {
            ConversionError::invalid("it is damaged or too deeply nested, and its parser crashed")
        }
        Some(status) => ConversionError::new(ToolErrorCode::IoError, format!("its parser ended with {status}")),
        None => ConversionError::invalid("its parser ended without an answer"),
    }
}
