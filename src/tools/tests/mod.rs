//! The tools, through the door and on real files.

mod changing;
mod door;
mod permissions;
mod reading;
mod searching;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::protocol::ToolErrorCode::*;
use crate::protocol::text_of;
use crate::sandbox::fixture::{Fixture, path};

fn options() -> Options {
    Options {
        deep_agent: true,
        shell: Some(SandboxConfig::default()),
        approvals: [("write_file".into(), DecisionKind::ALL.into())].into(),
        auto_approve: false,
        sees_images: true,
        context_window: None,
    }
}

fn context(f: &Fixture) -> Context {
    Context {
        call_id: "call_1".into(),
        sandbox: Arc::clone(&f.sandbox),
        approved: false,
        cancel: CancellationToken::new(),
        on_output: Box::new(|_| {}),
        files_url: "/files".into(),
    }
}

fn wait<T>(future: impl Future<Output = T> + Send) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn run_with(options: Options, f: &Fixture, name: &str, args: Value) -> Output {
    wait(Toolbox::new(options).run(name, args.as_object().unwrap(), context(f)))
}

fn run(f: &Fixture, name: &str, args: Value) -> Output {
    run_with(options(), f, name, args)
}

#[track_caller]
fn ok(f: &Fixture, name: &str, args: Value) -> String {
    let output = run(f, name, args);
    assert_eq!(output.error, None, "{output:?}");
    text_of(&output.content)
}

#[track_caller]
fn fails(f: &Fixture, name: &str, args: Value) -> ToolErrorCode {
    run(f, name, args).error.expect("the call succeeded").code
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}
