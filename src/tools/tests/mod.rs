//! The tools, through the door and on real files.

mod added;
mod arguments;
mod changing;
mod code;
mod door;
mod host_folders;
mod ignoring;
mod names;
mod near_edits;
mod permissions;
mod reading;
mod rehearsing;
mod searching;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::roster::Roster;
use super::*;
use crate::agent::{Definition, ModelConfig, Provider};
use crate::core::protocol::ToolErrorCode::*;
use crate::core::protocol::{Block, DecisionKind, ToolCall, ToolErrorCode, text_of};
use crate::mcp;
use crate::sandbox::fixture::{Fixture, path};

struct Settings {
    deep_agent: bool,
    shell: bool,
    approvals: BTreeMap<String, Vec<DecisionKind>>,
    auto_approve: bool,
    sees_images: bool,
    context_window: Option<u32>,
}

fn agent(name: &str) -> Definition {
    Definition::built_in(name, ModelConfig::new(Provider::OpenAi, "m"))
}

fn kit(Settings { deep_agent, shell, approvals, auto_approve, sees_images, context_window }: Settings) -> Kit {
    let definition =
        Definition { deep_agent, approvals, auto_approve, subagents: Vec::new(), catalog: Vec::new(), ..agent("a") };
    Kit::new(Roster::new(&definition, &Options { sees_images, context_window, ..options(shell) }))
}

fn options(shell: bool) -> Options {
    let mcp = Arc::new(mcp::Servers::new(&[]).unwrap());
    let (offline, context_window, packs, remotes) = Default::default();
    Options { shell, offline, sees_images: true, context_window, packs, mcp, remotes }
}

fn settings() -> Settings {
    Settings {
        deep_agent: true,
        shell: true,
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
        readable: None,
        tasks: Default::default(),
        scope: Default::default(),
    }
}

fn wait<T>(future: impl Future<Output = T> + Send) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn run_with(settings: Settings, f: &Fixture, name: &str, args: Value) -> Output {
    wait(kit(settings).run(name, args.as_object().unwrap(), context(f)))
}

fn run(f: &Fixture, name: &str, args: Value) -> Output {
    run_with(settings(), f, name, args)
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
