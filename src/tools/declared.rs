//! An operator's own tool: a program in the sandbox, with its arguments as JSON on stdin and its result on stdout.
//!
//! It is confined as `execute` is. It also gets the files that its command names and the variables that it requires,
//! and it may have a network of its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::entry::{Entry, Traits};
use super::execute::{report, shell_of};
use super::tool::{Context, Output, Reach, Result, Running, Tool, Touched};
use crate::agent::python::{self, Environment};
use crate::agent::{Approval, Network, SandboxConfig, ToolDefinition, Word};
use crate::core::protocol::{ToolErrorCode, ToolSpec};
use crate::sandbox::shell::{Command, End, Outcome, Program, Work};
use crate::sandbox::{AgentPath, Mount, Mounts, Sandbox, SandboxError};

/// Where a command finds its files.
const AT: &str = "/holdfast/tool";

#[derive(Clone)]
struct Declared {
    definition: Arc<ToolDefinition>,
    timeout: Duration,
    network: Network,
    packs: PathBuf,
}

/// What the declared tools of one agent share.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub config: &'a SandboxConfig,
    pub shell: bool,
    /// Why no command here can have a network.
    pub offline: Option<&'a str>,
    /// Where packs are put on disk.
    pub packs: &'a Path,
}

pub(super) fn entry(definition: &Arc<ToolDefinition>, on_demand: bool, setting: Setting) -> Arc<Entry> {
    let Setting { config, shell, offline, packs } = setting;
    let timeout = definition.timeout.map_or(config.timeout, |timeout| timeout.min(config.max_timeout));
    let network = match offline {
        Some(_) if definition.requires.optional_network => Network::default(),
        _ => definition.network.as_ref().unwrap_or(&config.network).clone(),
    };
    let tool = Declared { definition: Arc::clone(definition), timeout, network, packs: packs.into() };
    // Without host paths, which differ from node to node and from release to release.
    let words = definition.command.iter().map(|word| match word {
        Word::Text(text) => json!(text),
        Word::File(file) => json!({"file": tool.place_of(file)}),
        Word::Packed(pack, file) => json!({"pack": pack.name(), "file": file}),
        Word::Python => json!(python::ON_PATH),
    });
    let hosts = definition.network.as_ref().map(|network| json!({"network": network.to_string()}));
    let traits = Traits {
        action: Some(words.chain(hosts).collect()),
        tags: definition.tags.clone(),
        requires: definition.requires.clone(),
        lacks_shell: !shell,
        lacks_network: offline.filter(|_| definition.needs_network()).map(String::from),
        asks: definition.approval == Approval::Always || on_demand && definition.approval == Approval::OnDemand,
        asks_as_execute: definition.approval == Approval::AsExecute,
        question: false,
        direct: definition.return_direct,
        ..Traits::default()
    };
    Entry::new(tool, traits)
}

impl Tool for Declared {
    fn spec(&self) -> ToolSpec {
        self.definition.spec.clone()
    }

    fn reach(&self) -> Reach {
        if self.network.is_empty() { Reach::Files } else { Reach::Outside }
    }

    fn meets_guard(&self, _args: Value, sandbox: &Sandbox) -> Result<bool> {
        Ok(sandbox.permissions().interrupts_commands())
    }

    fn run(&self, args: Value, mut context: Context) -> Running<'_> {
        Box::pin(async move {
            let shell = shell_of(&context.sandbox)?;
            let tool = self.clone();
            let host_paths = shell.sees_host_paths();
            let prepared = tokio::task::spawn_blocking(move || tool.prepare(&args, host_paths)).await;
            let (program, own) = prepared.map_err(unprepared)??;
            let mounts = context.sandbox.mounts().iter().cloned().chain(own).collect();
            let mounts = Mounts::new(mounts);
            let permissions = context.sandbox.permissions();
            let network = &self.network;
            let timeout = self.timeout;
            let command = Command { work: Work::Program(&program), mounts: &mounts, permissions, network, timeout };
            let output = match shell.run(command, &context.cancel, &mut *context.on_output).await {
                Ok(Outcome { end: End::Exited(0), output, protection_notes, .. }) if protection_notes.is_empty() => {
                    Output::text(output)
                }
                Ok(Outcome { end: End::Exited(0), output, protection_notes, .. }) => {
                    Output::text(format!("{}\n{protection_notes}", output.trim_end()))
                }
                Ok(mut outcome) => {
                    // A traceback names the script, which the door does not know as a mount.
                    outcome.errors = Sandbox::new(mounts, None).hide_host_paths(&outcome.errors);
                    let output = report(outcome, self.timeout, "this tool's limit");
                    Output { error: output.error.or(Some(ToolErrorCode::ToolFailed.into())), ..output }
                }
                Err(error) => error.into(),
            };
            Ok(Output { touched: Touched::Anything, ..output })
        })
    }
}

/// The cause may name host paths, so it goes to the log.
fn unprepared(cause: impl std::fmt::Display) -> SandboxError {
    tracing::warn!(%cause, "a tool's files cannot be put on disk");
    SandboxError::new(ToolErrorCode::IoError, "The tool's files could not be set up; the server's log has the cause.")
}

impl Declared {
    /// The program, and the mounts of its files. This blocks.
    fn prepare(&self, args: &Value, host_paths: bool) -> Result<(Program, Vec<Mount>)> {
        let requires = &self.definition.requires;
        let mut program = Program {
            input: format!("{args}\n").into_bytes(),
            env: requires.variables().filter_map(|name| Some((name.into(), std::env::var_os(name)?))).collect(),
            readable: requires.paths.iter().filter_map(std::env::var_os).map(PathBuf::from).collect(),
            ..Program::default()
        };
        let mut mounts = Vec::new();
        for word in &self.definition.command {
            program.argv.push(match word {
                Word::Text(text) => text.into(),
                Word::File(file) => {
                    let place = self.place_of(file);
                    mounts.push(Mount::read_only(AgentPath::parse(&place)?, file.clone()));
                    if host_paths { file.into() } else { place.into() }
                }
                Word::Packed(pack, file) => {
                    let folder = pack.unpack(&self.packs).map_err(unprepared)?;
                    mounts.push(Mount::read_only(AgentPath::parse(AT)?, folder.clone()));
                    if host_paths { folder.join(file).into() } else { Path::new(AT).join(file).into() }
                }
                Word::Python => {
                    program.public = Environment::all().map(|environment| environment.0).collect();
                    program.interpreter.insert(python::interpreter()).clone().into()
                }
            });
        }
        Ok((program, mounts))
    }

    /// The agent path of one of its files. They lie there as they do to each other on the host.
    fn place_of(&self, file: &Path) -> String {
        let holds_all = |folder: &&Path| {
            self.definition.command.iter().all(|word| !matches!(word, Word::File(other) if !other.starts_with(folder)))
        };
        let rest = file.ancestors().skip(1).find(holds_all).and_then(|folder| file.strip_prefix(folder).ok());
        format!("{AT}/{}", rest.unwrap_or(file).display())
    }
}
