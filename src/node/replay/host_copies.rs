//! Gives a replay private copies of the host folders that its agent can write. Making the copies blocks.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::agent::{AgentDefinition, MountBacking, SkillSourceLocation};
use crate::config::NodeOptions;
use crate::core::protocol::RequestError;
use crate::files::seed::SourceFolder;
use crate::files::{DiskLayout, snapshot};
use crate::node::folders::open_layout;
use crate::recording::{RecordedFiles, replayed_files, side_folder};
use crate::sandbox::{AgentPath, Mount, Mounts, Permissions, Sandbox};
use crate::task::run_blocking;
use crate::tools::put_replayed_files;

/// The copies, as the main agent's mounts.
#[derive(Clone)]
pub(super) struct HostCopies(Vec<Mount>);

pub(super) struct FolderCopier<'a> {
    /// Where the copies go. It is canonical.
    parent: &'a Path,
    /// The canonical path of the test, which did not exist when its thread ran.
    test_file: &'a Path,
    options: &'a NodeOptions,
    layout: Arc<DiskLayout>,
    copies: BTreeMap<PathBuf, PathBuf>,
}

impl<'a> FolderCopier<'a> {
    pub fn new(parent: &'a Path, test_file: &'a Path, options: &'a NodeOptions) -> Result<Self, String> {
        Ok(Self { parent, test_file, options, layout: open_layout(options)?, copies: BTreeMap::new() })
    }

    /// Points the agent and its subagents at the copies.
    pub fn replace_folders(mut self, agent: &mut AgentDefinition) -> Result<HostCopies, String> {
        let mut mounts = Vec::new();
        for folder in Vec::from_iter(agent.writable_host_folders().cloned()) {
            if !self.copies.contains_key(&folder) {
                let copy =
                    self.copy(&folder, agent).map_err(|why| format!("cannot copy {}: {why}", folder.display()))?;
                self.copies.insert(folder, copy);
            }
        }
        self.point_at_copies(agent);
        for (at, config) in agent.mounts.iter().filter(|(_, config)| config.writable) {
            if let MountBacking::Host(copy) = &config.backing {
                let at = AgentPath::parse(at).map_err(|error| error.message)?;
                mounts.push(Mount { writable: true, thread_owned: true, ..Mount::read_only(at, copy.clone()) });
            }
        }
        Ok(HostCopies(mounts))
    }

    fn point_at_copies(&self, agent: &mut AgentDefinition) {
        let original_workspace = agent.mounts.get(AgentPath::workspace().as_str()).map(|config| config.backing.clone());
        if let Some(MountBacking::Host(workspace)) = original_workspace {
            agent.hooks.leave_files_to_workspace(&workspace);
        }
        let copy_of = |folder: &Path| {
            let within = |(original, copy): (&PathBuf, &PathBuf)| {
                Some(copy.join(folder.strip_prefix(original).ok()?).components().collect::<PathBuf>())
            };
            self.copies.iter().rev().find_map(within)
        };
        for config in agent.mounts.values_mut() {
            if let MountBacking::Host(folder) = &mut config.backing {
                match copy_of(folder) {
                    Some(copy) => *folder = copy,
                    None => config.writable = false,
                }
            }
        }
        for source in &mut agent.skills {
            if let SkillSourceLocation::Host { dir, writable } = &mut source.location {
                match copy_of(dir) {
                    Some(copy) => *dir = copy,
                    None => *writable = false,
                }
            }
        }
        agent.subagents.iter_mut().for_each(|subagent| self.point_at_copies(subagent));
    }

    /// A secret file is copied without its content, so that a listing stays the same.
    fn copy(&self, folder: &Path, agent: &AgentDefinition) -> Result<PathBuf, String> {
        let permissions = Permissions::new(&agent.permissions, &[]).map_err(|setting| setting.to_string())?;
        let source = SourceFolder::new(folder.into(), self.layout.clone(), permissions.guarding_secrets());
        let copy = self.parent.join(self.copies.len().to_string()).join(folder.file_name().unwrap_or("root".as_ref()));
        let write = || {
            let listing = source.list(self.options.storage.quota)?;
            fs::create_dir_all(&copy)?;
            listing.copy_to(&copy, &copy, &CancellationToken::new())?;
            listing.secret_files.iter().try_for_each(|path| fs::File::create_new(copy.join(path)).map(drop))?;
            if let Ok(relative) = self.test_file.strip_prefix(folder) {
                let test_copy = copy.join(relative);
                // Neither need exist.
                let _ = snapshot::remove_all(&side_folder(&test_copy));
                let _ = fs::remove_file(&test_copy);
                let parents = test_copy.ancestors().skip(1).take_while(|parent| *parent != copy);
                let _ = { parents }.try_for_each(fs::remove_dir);
            }
            std::io::Result::Ok(())
        };
        write().map_err(|error| error.to_string())?;
        Ok(copy)
    }
}

impl HostCopies {
    /// Writes those of the files that lie in a copy.
    pub async fn put(&self, files: &RecordedFiles) -> Result<(), RequestError> {
        let mounts = Mounts::new(self.0.clone());
        let mut files = replayed_files(files);
        files.retain(|(path, _)| AgentPath::parse(path).is_ok_and(|path| mounts.find(&path).is_some()));
        run_blocking(move || {
            put_replayed_files(&files, &Sandbox::new(mounts, None))
                .map_err(|error| RequestError::invalid(format!("host_files: {}", error.message)))
        })
        .await
    }
}
