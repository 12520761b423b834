//! The tools, called through the executor and on real files.

mod arguments;
mod changing;
mod code;
mod configured;
mod dry_run;
mod executor;
mod host_folders;
mod ignoring;
mod large_searches;
mod near_edits;
mod paths;
mod permissions;
mod reading;
mod searching;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::registry::ToolRegistry;
use super::*;
use crate::agent::{AgentDefinition, ModelConfig, ProviderKind};
use crate::core::protocol::ToolErrorCode::*;
use crate::core::protocol::{DecisionKind, ToolCall, ToolErrorCode, TurnBlock, join_text_blocks};
use crate::mcp;
use crate::sandbox::fixture::{SandboxFixture, path};

struct TestAgentSettings {
    deep_agent: bool,
    shell: bool,
    approvals: BTreeMap<String, Vec<DecisionKind>>,
    auto_approve: bool,
    sees_images: bool,
    context_window: Option<u32>,
}

fn agent(name: &str) -> AgentDefinition {
    AgentDefinition::built_in(name, ModelConfig::new(ProviderKind::OpenAi, "m"))
}

fn new_executor(settings: TestAgentSettings) -> ToolExecutor {
    let TestAgentSettings { deep_agent, shell, approvals, auto_approve, sees_images, context_window } = settings;
    let definition = AgentDefinition {
        deep_agent,
        approvals,
        auto_approve,
        subagents: Vec::new(),
        catalog: Vec::new(),
        ..agent("a")
    };
    ToolExecutor::new(ToolRegistry::new(
        &definition,
        &ToolProviderOptions { sees_images, context_window, ..options(shell) },
    ))
}

fn options(shell: bool) -> ToolProviderOptions {
    let mcp = Arc::new(mcp::McpServerPool::new(&[]).unwrap());
    ToolProviderOptions {
        has_shell: shell,
        offline_reason: None,
        sees_images: true,
        context_window: None,
        packs_folder: Default::default(),
        mcp,
        remotes: Default::default(),
        search: None,
    }
}

fn settings() -> TestAgentSettings {
    TestAgentSettings {
        deep_agent: true,
        shell: true,
        approvals: [("write_file".into(), DecisionKind::all())].into(),
        auto_approve: false,
        sees_images: true,
        context_window: None,
    }
}

fn context(fixture: &SandboxFixture) -> ToolCallContext {
    ToolCallContext {
        call_id: "call_1".into(),
        sandbox: Arc::clone(&fixture.sandbox),
        approved: false,
        cancel: CancellationToken::new(),
        on_output: Box::new(|_| {}),
        files_url: "/files".into(),
        readable_paths: None,
        user_contact: Default::default(),
        remote_tasks: Default::default(),
        processes: Default::default(),
        connections: Default::default(),
        scope: Default::default(),
    }
}

fn block_on<T>(future: impl Future<Output = T> + Send) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

fn run_with(settings: TestAgentSettings, fixture: &SandboxFixture, name: &str, args: Value) -> ToolCallOutput {
    block_on(new_executor(settings).run(name, args.as_object().unwrap(), context(fixture)))
}

fn run(fixture: &SandboxFixture, name: &str, args: Value) -> ToolCallOutput {
    run_with(settings(), fixture, name, args)
}

#[track_caller]
fn run_ok(fixture: &SandboxFixture, name: &str, args: Value) -> String {
    let output = run(fixture, name, args);
    assert_eq!(output.error, None, "{output:?}");
    join_text_blocks(&output.content)
}

#[track_caller]
fn run_error(fixture: &SandboxFixture, name: &str, args: Value) -> ToolErrorCode {
    run(fixture, name, args).error.expect("the call succeeded").code
}

fn tool_call(name: &str, args: &Value) -> ToolCall {
    ToolCall { name: name.into(), args: args.as_object().unwrap().clone(), ..ToolCall::default() }
}

fn preview(fixture: &SandboxFixture, name: &str, args: Value) -> Option<String> {
    block_on(new_executor(settings()).preview(name, args.as_object().unwrap(), &fixture.sandbox))
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}
