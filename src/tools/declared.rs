//! A tool that an operator declares: a program that runs in the sandbox, reads its arguments as JSON from stdin and
//! writes its result to stdout.
//!
//! The program is confined in the same way as `execute`. It also gets the files that its command names, the
//! variables that it requires and those that identify the call, and it may have a network of its own.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::execute::{approved_shell, command_output};
use super::file_access::DeclaredFileAccess;
use super::handler::{Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, TouchedFiles};
use super::registered_tool::{RegisteredTool, ToolAttributes};
use super::worker;
use crate::agent::python;
use crate::agent::{CommandWord, NetworkAllowList, ReviewMode, SandboxConfig, ToolApproval, ToolDefinition};
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec};
use crate::extension::Scope;
use crate::sandbox::shell::{CommandEnd, CommandOutcome, ProgramInvocation, ScriptOrProgram, ShellCommand};
use crate::sandbox::{AgentPath, Mount, Mounts, Sandbox, SandboxError};

/// The agent path at which a command finds its own files.
const TOOL_MOUNT_PATH: &str = "/holdfast/tool";

#[derive(Clone)]
struct DeclaredTool {
    definition: Arc<ToolDefinition>,
    timeout: Duration,
    network: NetworkAllowList,
    packs_folder: PathBuf,
}

/// The settings that all declared tools of one agent share.
#[derive(Clone, Copy)]
pub(super) struct DeclaredToolEnvironment<'a> {
    pub config: &'a SandboxConfig,
    pub review: ReviewMode,
    pub has_shell: bool,
    /// Set if no command on this server can have a network, and says why.
    pub offline_reason: Option<&'a str>,
    /// The folder into which packs are unpacked.
    pub packs_folder: &'a Path,
}

pub(super) fn build(
    definition: &Arc<ToolDefinition>,
    on_demand: bool,
    environment: DeclaredToolEnvironment,
) -> Arc<RegisteredTool> {
    let attributes = ToolAttributes {
        tags: definition.tags.clone(),
        needs_approval_by_default: definition.approval == ToolApproval::Always
            || definition.asks_although_commands_do_not(environment.review)
            || on_demand && definition.approval == ToolApproval::OnDemand && environment.review == ReviewMode::Calls,
        inherits_execute_rule: definition.approval == ToolApproval::AsExecute,
        return_direct: definition.return_direct,
        ..ToolAttributes::default()
    };
    if definition.worker {
        return worker::build(definition, attributes);
    }
    let DeclaredToolEnvironment { config, has_shell, offline_reason, packs_folder, .. } = environment;
    let timeout = definition.timeout.map_or(config.timeout, |timeout| timeout.min(config.max_timeout));
    let network = match offline_reason {
        Some(_) if definition.requires.optional_network => NetworkAllowList::default(),
        _ => definition.network.as_ref().unwrap_or(&config.network).clone(),
    };
    let tool = DeclaredTool { definition: Arc::clone(definition), timeout, network, packs_folder: packs_folder.into() };
    // The action leaves out host paths, which differ from node to node and from release to release.
    let words = definition.command.iter().map(|word| match word {
        CommandWord::Text(text) => json!(text),
        CommandWord::File(file) => json!({"file": tool.agent_path_of(file)}),
        CommandWord::PackFile(pack, file) => json!({"pack": pack.name(), "file": file}),
        CommandWord::Python => json!(python::DEFAULT_INTERPRETER),
    });
    let hosts = definition.network.as_ref().map(|network| json!({"network": network.to_string()}));
    // The tool gets a secret's placeholder, and the value may be the user's, so the server need not have that variable.
    let mut requires = definition.requires.clone();
    requires.env.retain(|name| !config.secrets.iter().any(|secret| secret.name == *name && !secret.hosts.is_empty()));
    let attributes = ToolAttributes {
        action: Some(words.chain(hosts).collect()),
        requires,
        lacks_shell: !has_shell,
        lacks_network: if definition.needs_network() { offline_reason.map(String::from) } else { None },
        ..attributes
    };
    RegisteredTool::new(tool, attributes)
}

impl ToolHandler for DeclaredTool {
    fn spec(&self) -> ToolSpec {
        self.definition.spec.clone()
    }

    fn effect_scope(&self) -> ToolEffectScope {
        if self.definition.idempotent { ToolEffectScope::Idempotent } else { ToolEffectScope::SandboxFiles }
    }

    fn command_network<'a>(&'a self, _sandbox: &'a Sandbox) -> Option<&'a NetworkAllowList> {
        Some(&self.network)
    }

    fn file_access(&self, _args: &ToolArgs, _sandbox: &Sandbox) -> DeclaredFileAccess {
        DeclaredFileAccess::MayChangeAnything
    }

    fn hits_interrupt_rule(&self, _args: Value, sandbox: &Sandbox) -> Result<bool> {
        Ok(sandbox.permissions().interrupts_commands())
    }

    fn run(&self, args: Value, mut context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async move {
            let shell = approved_shell(&context.sandbox)?;
            let tool = self.clone();
            let sees_host_paths = shell.sees_host_paths();
            let prepared = tokio::task::spawn_blocking(move || tool.prepare(&args, sees_host_paths)).await;
            let (mut program, tool_mounts) = prepared.map_err(setup_error)??;
            program.env.extend(identity_variables(&context.scope));
            let mounts = context.sandbox.mounts().iter().cloned().chain(tool_mounts).collect();
            let mounts = Mounts::new(mounts);
            let permissions = context.sandbox.permissions();
            let network = &self.network;
            let timeout = self.timeout;
            let command = ShellCommand {
                work: ScriptOrProgram::Program(&program),
                mounts: &mounts,
                permissions,
                network,
                timeout,
            };
            let gate = context.connections.enter_own_sandbox().await?;
            let output = match shell.run_gated(command, gate, &context.cancel, &mut *context.on_output).await {
                Ok(CommandOutcome { end: CommandEnd::Exited(0), output, protection_notes, .. })
                    if protection_notes.is_empty() =>
                {
                    ToolCallOutput::text(output)
                }
                Ok(CommandOutcome { end: CommandEnd::Exited(0), output, protection_notes, .. }) => {
                    ToolCallOutput::text(format!("{}\n{protection_notes}", output.trim_end()))
                }
                Ok(mut outcome) => {
                    // A traceback names the script by its host path. The executor cannot hide that path, because it
                    // does not know this tool's mounts.
                    outcome.errors = Sandbox::new(mounts, None).hide_host_paths(&outcome.errors);
                    let output = command_output(outcome, self.timeout, "this tool's limit");
                    ToolCallOutput { error: output.error.or(Some(ToolErrorCode::ToolFailed.into())), ..output }
                }
                Err(error) => error.into(),
            };
            Ok(ToolCallOutput { touched: TouchedFiles::Anything, ..output })
        })
    }
}

/// Returns the variables that tell a command for whom it runs. They come last, so that no other variable replaces them.
fn identity_variables(scope: &Scope) -> [(OsString, OsString); 4] {
    let variables = [
        ("HOLDFAST_USER", scope.user.clone().unwrap_or_default()),
        ("HOLDFAST_THREAD_ID", scope.thread_id.clone()),
        ("HOLDFAST_CONTEXT", json!(*scope.context).to_string()),
        ("HOLDFAST_CALL_ID", scope.call_id.clone().unwrap_or_default()),
    ];
    variables.map(|(name, value)| (name.into(), value.into()))
}

/// Logs the cause and returns a general error, because the cause may name host paths.
fn setup_error(cause: impl std::fmt::Display) -> SandboxError {
    tracing::warn!(%cause, "a tool's files cannot be put on disk");
    SandboxError::new(ToolErrorCode::IoError, "The tool's files could not be set up; the server's log has the cause.")
}

impl DeclaredTool {
    /// Returns the program to run, and the mounts for its files. This function blocks.
    fn prepare(&self, args: &Value, sees_host_paths: bool) -> Result<(ProgramInvocation, Vec<Mount>)> {
        let requires = &self.definition.requires;
        let mut program = ProgramInvocation {
            input: format!("{args}\n").into_bytes(),
            env: requires.variables().filter_map(|name| Some((name.into(), std::env::var_os(name)?))).collect(),
            readable: requires.paths.iter().filter_map(std::env::var_os).map(PathBuf::from).collect(),
            ..ProgramInvocation::default()
        };
        let mut mounts = Vec::new();
        for word in &self.definition.command {
            program.argv.push(match word {
                CommandWord::Text(text) => text.into(),
                CommandWord::File(file) => {
                    let agent_path = self.agent_path_of(file);
                    mounts.push(Mount::read_only(AgentPath::parse(&agent_path)?, file.clone()));
                    if sees_host_paths { file.into() } else { agent_path.into() }
                }
                CommandWord::PackFile(pack, file) => {
                    let folder = pack.unpack(&self.packs_folder).map_err(setup_error)?;
                    mounts.push(Mount::read_only(AgentPath::parse(TOOL_MOUNT_PATH)?, folder.clone()));
                    if sees_host_paths {
                        folder.join(file).into()
                    } else {
                        Path::new(TOOL_MOUNT_PATH).join(file).into()
                    }
                }
                CommandWord::Python => {
                    let bundled_python = ProgramInvocation::of_bundled_python();
                    program.public = bundled_python.public;
                    program.interpreter = bundled_python.interpreter;
                    program.interpreter.clone().unwrap_or_default().into()
                }
            });
        }
        Ok((program, mounts))
    }

    /// Returns the agent path of one of the command's files. The files keep the relative positions that they have on
    /// the host.
    fn agent_path_of(&self, file: &Path) -> String {
        let holds_all_files = |folder: &&Path| {
            self.definition
                .command
                .iter()
                .all(|word| !matches!(word, CommandWord::File(other) if !other.starts_with(folder)))
        };
        let relative = file.ancestors().skip(1).find(holds_all_files).and_then(|folder| file.strip_prefix(folder).ok());
        format!("{TOOL_MOUNT_PATH}/{}", relative.unwrap_or(file).display())
    }
}
