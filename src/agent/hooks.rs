//! The `hooks` of an agent: commands, URLs and workers that are consulted at fixed points of the agent's loop.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use strum::{IntoStaticStr, VariantArray};

/// The folder beside an agent's file that belongs to its hooks, even where the agent's folder is also its workspace.
pub(super) const HOOKS_FOLDER: &str = "hooks";

/// A point of the agent's loop at which hooks run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum HookPoint {
    BeforeModel,
    AfterModel,
    BeforeTool,
    AfterTool,
    BeforeStop,
}

impl HookPoint {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn is_about_tools(self) -> bool {
        matches!(self, Self::BeforeTool | Self::AfterTool)
    }
}

/// One entry of `hooks`.
#[derive(Clone, Debug, PartialEq)]
pub struct HookDefinition {
    pub point: HookPoint,
    pub action: HookAction,
    /// The canonical names of the tools whose calls the hook sees. `None` stands for all tools.
    pub tools: Option<Vec<String>>,
    /// The only tools whose approvals the hook's `allow` lifts. `None` stands for all tools.
    pub may_allow: Option<Vec<String>>,
    /// `None` means the default for this kind of hook.
    pub timeout: Option<Duration>,
}

impl HookDefinition {
    /// Whether workers claim this hook under `name`.
    pub fn goes_to_worker(&self, name: &str) -> bool {
        matches!(&self.action, HookAction::Worker(worker) if worker == name)
    }

    /// Whether a stored agent has added this hook. Only the operator's hooks may allow every tool.
    pub fn is_from_stored_agent(&self) -> bool {
        self.may_allow.is_some()
    }
}

/// What receives a hook's event, and answers it.
#[derive(Clone, Debug, PartialEq)]
pub enum HookAction {
    Command(HookCommand),
    /// In the values of `headers`, `${NAME}` stands for that environment variable of the Holdfast process.
    Url {
        url: String,
        headers: BTreeMap<String, String>,
    },
    /// The name under which an application's workers claim the hook's calls.
    Worker(String),
}

impl HookAction {
    /// Returns the key that declares this kind of hook.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Command(_) => "command",
            Self::Url { .. } => "url",
            Self::Worker(_) => "worker",
        }
    }
}

/// A program that runs in a sandbox, with the event as JSON on stdin.
#[derive(Clone, Debug, PartialEq)]
pub struct HookCommand {
    /// The program and its arguments, as they are written.
    pub words: Vec<String>,
    /// The agent's canonical folder.
    pub folder: PathBuf,
    /// The files of that folder that the words name, and the folders in `hooks`, by the word's position. Each path is
    /// relative to the folder.
    pub files: BTreeMap<usize, PathBuf>,
    /// Whether a part of a word, such as of a script for `sh -c`, names something in the folder `hooks`.
    pub mentions_hooks_folder: bool,
}

impl HookCommand {
    /// Returns the command without those of its files that are really the work of the agent, because `workspace` is or
    /// fills its workspace. A check such as `[mypy, app.py]` must see such a file as the agent has left it.
    pub fn without_files_of(mut self, workspace: &Path) -> Self {
        self.files.retain(|_, file| file.starts_with(HOOKS_FOLDER) || !self.folder.join(file).starts_with(workspace));
        self
    }

    /// Returns the relative paths of all that the command gets from the agent's folder. A file in the folder `hooks`
    /// brings that whole folder, so that a script can import the modules beside it.
    pub fn own_paths(&self) -> impl Iterator<Item = &Path> {
        let hooks_folder = Path::new(HOOKS_FOLDER);
        let named = self
            .files
            .values()
            .map(move |file| if file.starts_with(hooks_folder) { hooks_folder } else { file.as_path() });
        named.chain(self.mentions_hooks_folder.then_some(hooks_folder))
    }
}

/// The hooks that bind one agent, in the order in which they run. Those of its parents come first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentHooks {
    pub(super) list: Vec<HookDefinition>,
    /// The folder of `workspace.from`, which a subagent's own settings do not have.
    pub(super) workspace_source: Option<PathBuf>,
}

impl AgentHooks {
    /// Adds the hooks of `other`, which run after these.
    pub fn append(&mut self, other: &Self) {
        self.list.extend_from_slice(&other.list);
    }

    pub fn iter(&self) -> impl Iterator<Item = &HookDefinition> {
        self.list.iter()
    }

    /// Whether a `before_stop` hook runs a command, which may change the agent's files.
    pub fn has_check_command(&self) -> bool {
        self.iter().any(|hook| hook.point == HookPoint::BeforeStop && matches!(hook.action, HookAction::Command(_)))
    }

    /// Has the checks find the files of the host folder `workspace` in the workspace, which is about to become a copy of it.
    pub fn leave_files_to_workspace(&mut self, workspace: &Path) {
        for hook in self.list.iter_mut().filter(|hook| hook.point == HookPoint::BeforeStop) {
            if let HookAction::Command(command) = &mut hook.action {
                *command = command.clone().without_files_of(workspace);
            }
        }
    }

    /// Returns the hooks that also bind a subagent. A `before_stop` hook judges only the answer of its own agent.
    pub fn inherited(&self) -> Self {
        let list = self.iter().filter(|hook| hook.point != HookPoint::BeforeStop).cloned().collect();
        Self { list, workspace_source: self.workspace_source.clone() }
    }

    /// Returns the values of all the hooks' headers, in which variables have not been filled in.
    pub(super) fn header_templates(&self) -> impl Iterator<Item = &String> {
        let headers = self.iter().filter_map(|hook| match &hook.action {
            HookAction::Url { headers, .. } => Some(headers.values()),
            HookAction::Command(_) | HookAction::Worker(_) => None,
        });
        headers.flatten()
    }
}
