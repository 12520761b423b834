//! Turns a new process of this program into a parser, before the program's `main` can run.

use std::ffi::c_void;
use std::io::{self, BufWriter, Read, Write};
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::process::Command;

use super::confinement;
use crate::core::protocol::ToolErrorCode;
use crate::documents::conversion::{
    Conversion, ConversionError, ConversionResult, ConvertedDocument, MAX_DOCUMENT_BYTES,
};
use crate::documents::parser;

/// A process that starts with this variable is a parser. The value is its [`Conversion`].
const CONVERSION_VARIABLE: &str = "HOLDFAST_DOCUMENT_CONVERSION";
/// The program may need this variable to find its shared libraries. The parser gets no other.
const LIBRARY_PATH_VARIABLE: &str = "LD_LIBRARY_PATH";

/// The C runtime calls the functions in this section before `main`. The number puts this one before those of the
/// embedding program.
#[used]
#[unsafe(link_section = ".init_array.00101")]
static BEFORE_MAIN: extern "C" fn() = before_main;

/// Whether [`before_main`] ran in this process, which shows that it will run in the next.
static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

/// Returns the command that starts a parser. It never starts the program's own `main`.
pub(super) fn command(conversion: &Conversion) -> ConversionResult<Command> {
    if !IS_INSTALLED.load(Ordering::Relaxed) || !is_in_executable() {
        let reason = "its parser cannot be started, because Holdfast is not linked into the program's executable";
        return Err(ConversionError::new(ToolErrorCode::Unavailable, reason));
    }
    // This link leads to the running program even after an upgrade has replaced its file.
    let mut command = Command::new("/proc/self/exe");
    command.env_clear().envs(std::env::var_os(LIBRARY_PATH_VARIABLE).map(|path| (LIBRARY_PATH_VARIABLE, path)));
    command.env(CONVERSION_VARIABLE, serde_json::to_string(conversion).map_err(ConversionError::damaged)?);
    Ok(command)
}

/// Whether this code is part of the executable, and not of a library that the executable loaded.
fn is_in_executable() -> bool {
    let object_of = |address: *const c_void| {
        let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
        // SAFETY: `dladdr` accepts any address, and all zeros are a valid `Dl_info`. In a static program it fails for
        // every address, and leaves the zeros.
        unsafe {
            libc::dladdr(address, info.as_mut_ptr());
            info.assume_init().dli_fbase
        }
    };
    // SAFETY: `getauxval` only reads what the kernel gave the process.
    let program_headers = unsafe { libc::getauxval(libc::AT_PHDR) };
    object_of(before_main as *const c_void) == object_of(program_headers as *const c_void)
}

extern "C" fn before_main() {
    IS_INSTALLED.store(true, Ordering::Relaxed);
    let Ok(conversion) = std::env::var(CONVERSION_VARIABLE) else { return };
    // A panic is reported in the answer.
    panic::set_hook(Box::new(|_| {}));
    let answer = panic::catch_unwind(AssertUnwindSafe(|| convert_input(&conversion))).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(ConversionError::damaged(message.unwrap_or("its parser failed")))
    });
    write_answer(answer.as_ref());
    // SAFETY: `_exit` ends the process without running any more of the program.
    unsafe { libc::_exit(0) }
}

/// Each answer is a line, and the server takes the last whole one.
fn write_answer(answer: Result<&ConvertedDocument, &ConversionError>) {
    let mut output = BufWriter::new(io::stdout());
    // A write fails only if the server has stopped listening.
    let _ = serde_json::to_writer(&mut output, &answer);
    let _ = output.write_all(b"\n").and_then(|()| output.flush());
}

fn convert_input(conversion: &str) -> ConversionResult<ConvertedDocument> {
    confinement::confine().map_err(|error| {
        ConversionError::new(ToolErrorCode::Unavailable, format!("its parser cannot be confined here ({error})"))
    })?;
    let conversion = serde_json::from_str(conversion).map_err(ConversionError::damaged)?;
    let mut bytes = Vec::new();
    let read = io::stdin().take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes);
    if read.map_err(|error| ConversionError::new(ToolErrorCode::IoError, error.to_string()))? as u64
        > MAX_DOCUMENT_BYTES
    {
        return Err(ConversionError::too_large());
    }
    parser::parse(bytes, &conversion, |draft| write_answer(Ok(draft)))
}
