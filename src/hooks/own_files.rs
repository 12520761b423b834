//! Copies the files that a hook's command gets from the agent's folder.
//!
//! The agent's folder may be its workspace too. The hook runs from a copy that is made at the start, so that the agent
//! can neither change the script nor put a module beside it. The copy is named after its content, so the nodes and the
//! versions of an agent that share a data directory never disturb each other.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::agent::HookCommand;
use crate::sandbox::{AgentPath, Mount, SandboxError};

const MAX_FILES: usize = 10_000;
const MAX_BYTES: u64 = 256 << 20;

/// A hook's command, with the copy of its files.
#[derive(Clone)]
pub(super) struct CopiedCommand {
    pub command: HookCommand,
    /// The canonical path of the copy.
    folder: PathBuf,
}

struct CopiedFile {
    content: Vec<u8>,
    is_executable: bool,
}

impl CopiedCommand {
    /// Makes the copy in a subfolder of `copies_folder`, or repairs the copy that is there. This function blocks.
    pub fn new(command: HookCommand, copies_folder: &Path) -> io::Result<Self> {
        let files = read_files(&command)?;
        let mut hasher = blake3::Hasher::new();
        for (path, file) in &files {
            hasher.update(path.as_os_str().as_encoded_bytes()).update(&[0, u8::from(file.is_executable)]);
            hasher.update(blake3::hash(&file.content).as_bytes());
        }
        let folder = copies_folder.join(&hasher.finalize().to_hex()[..32]);
        fs::create_dir_all(&folder)?;
        for (path, file) in &files {
            write_file(&folder.join(path), file)?;
        }
        Ok(Self { command, folder: folder.canonicalize()? })
    }

    /// Returns the read-only mount of the copy.
    pub fn mount(&self) -> Result<Mount, SandboxError> {
        Ok(Mount::read_only(AgentPath::parse(&format!("{}/files", Mount::HOOK_PATH))?, self.folder.clone()))
    }

    /// Returns the command's words, in which each file is named by its path in `folder`, where the shell has the copy.
    pub fn words(&self, folder: &Path) -> impl Iterator<Item = String> {
        self.command.words.iter().enumerate().map(move |(position, word)| match self.command.files.get(&position) {
            Some(file) => folder.join(file).to_string_lossy().into_owned(),
            None => word.clone(),
        })
    }
}

/// Returns the command's files by their relative paths. A link is read only if it leads to a file in the agent's folder.
fn read_files(command: &HookCommand) -> io::Result<BTreeMap<PathBuf, CopiedFile>> {
    let mut files = BTreeMap::new();
    let mut total_bytes = 0;
    for own_path in command.own_paths() {
        for entry in ignore::WalkBuilder::new(command.folder.join(own_path)).standard_filters(false).build() {
            let entry = entry.map_err(io::Error::other)?;
            let relative = entry.path().strip_prefix(&command.folder).map_err(io::Error::other)?;
            let Ok(target) = entry.path().canonicalize() else { continue };
            let metadata = target.metadata()?;
            if !metadata.is_file() || !target.starts_with(&command.folder) || files.contains_key(relative) {
                continue;
            }
            total_bytes += metadata.len();
            if files.len() == MAX_FILES || total_bytes > MAX_BYTES {
                return Err(io::Error::other(format!("they are over {MAX_FILES} files or {} MiB", MAX_BYTES >> 20)));
            }
            let is_executable = metadata.permissions().mode() & 0o100 != 0;
            files.insert(relative.to_owned(), CopiedFile { content: fs::read(target)?, is_executable });
        }
    }
    Ok(files)
}

/// The file is put in place by a rename, because another process may be running it.
fn write_file(path: &Path, file: &CopiedFile) -> io::Result<()> {
    if fs::read(path).is_ok_and(|found| found == file.content) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&file.content)?;
    draft.as_file().set_permissions(Permissions::from_mode(if file.is_executable { 0o500 } else { 0o400 }))?;
    draft.persist(path)?;
    Ok(())
}
