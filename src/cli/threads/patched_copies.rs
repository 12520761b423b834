//! Patches copies of a folder's files, and turns the results into changes to write. It only reads the folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::git_apply::ScratchRepository;
use super::patch::DownloadedPatch;
use crate::folder_write::{FileContents, PathChange, PathState};

/// A folder that is there already. Its mode plays no part.
const EXISTING_FOLDER: PathState<CopiedFile> = PathState::Folder { mode: 0 };

/// The content that a copy had when it was read.
pub(super) struct CopiedFile {
    path: PathBuf,
    size: u64,
    hash: blake3::Hash,
}

pub(super) struct CopiedContents;

/// Returns the changes that the patch makes at `paths`. Their new contents stay among the repository's files.
pub(super) fn patch_copies(
    patch: &DownloadedPatch,
    paths: &BTreeSet<PathBuf>,
    folder: &Path,
    repository: &ScratchRepository,
) -> io::Result<Vec<PathChange<CopiedFile>>> {
    let mut originals = Vec::new();
    for path in paths {
        if let Some(original) = metadata_within(folder, path)?.filter(|found| !found.is_dir()) {
            copy_entry(&folder.join(path), &repository.files.join(path), &original).map_err(at_path(path))?;
        }
        originals.push(read_state(&repository.files, path)?);
    }
    repository.apply(patch.open()?)?;

    let mut changes = BTreeMap::new();
    let mut spare_folders = BTreeSet::new();
    for (path, expected) in paths.iter().zip(originals) {
        let mut new = read_state(&repository.files, path)?;
        if let PathState::File { mode: original, .. } = &expected
            && let PathState::File { mode, .. } = &mut new
        {
            *mode = kept_mode(*original, *mode);
        }
        if matches!(new, PathState::Absent) {
            // As git does, this removes the folders that a deletion leaves empty.
            spare_folders.extend(path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty()).map(Path::to_owned));
        } else if metadata_within(folder, path)?.is_some_and(|found| found.is_dir()) {
            add_folders(folder, path, &mut spare_folders).map_err(at_path(path))?;
        }
        changes.insert(path.clone(), PathChange { path: path.clone(), expected, new });
    }
    for path in spare_folders {
        if metadata_within(folder, &path)?.is_some_and(|found| found.is_dir()) {
            let deletion = PathChange { path: path.clone(), expected: EXISTING_FOLDER, new: PathState::Absent };
            changes.entry(path).or_insert(deletion).expected = EXISTING_FOLDER;
        }
    }
    Ok(changes.into_values().collect())
}

/// Returns a function that adds a path to an error.
pub(super) fn at_path(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{}: {error}", path.display()))
}

/// Returns what is at a relative path, or `None` if nothing is there or the way to it leads through a file or a link.
fn metadata_within(root: &Path, path: &Path) -> io::Result<Option<Metadata>> {
    let mut reached = root.to_owned();
    let mut found = None::<Metadata>;
    for name in path {
        if found.is_some_and(|parent| !parent.is_dir()) {
            return Ok(None);
        }
        reached.push(name);
        found = match fs::symlink_metadata(&reached) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            metadata => Some(metadata.map_err(at_path(path))?),
        };
    }
    Ok(found)
}

fn copy_entry(from: &Path, to: &Path, metadata: &Metadata) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)
    } else if metadata.is_file() {
        fs::copy(from, to).map(drop)
    } else {
        Err(io::Error::other("it is not a file or a link"))
    }
}

/// A patch has only files and links, so a folder counts as absent.
fn read_state(copies: &Path, path: &Path) -> io::Result<PathState<CopiedFile>> {
    let copy = copies.join(path);
    Ok(match metadata_within(copies, path)? {
        Some(found) if found.is_symlink() => PathState::Link(fs::read_link(copy).map_err(at_path(path))?),
        Some(found) if found.is_file() => {
            let hash = File::open(&copy).and_then(|mut file| hash_of(&mut file)).map_err(at_path(path))?;
            let content = CopiedFile { path: copy, size: found.len(), hash };
            PathState::File { content, mode: found.permissions().mode() }
        }
        _ => PathState::Absent,
    })
}

/// Adds `path` and all the folders below it. A new file may take the place of folders that hold nothing else.
fn add_folders(root: &Path, path: &Path, folders: &mut BTreeSet<PathBuf>) -> io::Result<()> {
    folders.insert(path.to_owned());
    for entry in fs::read_dir(root.join(path))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() && !entry.file_name().eq_ignore_ascii_case(".git") {
            add_folders(root, &path.join(entry.file_name()), folders)?;
        }
    }
    Ok(())
}

/// Git makes each file anew, which would open a private file to others. A patch says only whether a file can be run.
fn kept_mode(original: u32, patched: u32) -> u32 {
    match (original & 0o100 != 0, patched & 0o100 != 0) {
        (false, true) => original | 0o100 | (original & 0o044) >> 2,
        (true, false) => original & !0o111,
        _ => original,
    }
}

fn hash_of(file: &mut dyn Read) -> io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(file)?.finalize())
}

impl FileContents<CopiedFile> for CopiedContents {
    fn size(&self, content: &CopiedFile) -> u64 {
        content.size
    }

    fn matches(&self, content: &CopiedFile, file: &mut dyn Read) -> io::Result<bool> {
        Ok(hash_of(file)? == content.hash)
    }

    fn read(&self, contents: &[&CopiedFile]) -> Box<dyn Read + '_> {
        let paths = Vec::from_iter(contents.iter().map(|content| content.path.clone()));
        Box::new(JoinedFiles { paths: paths.into_iter(), current: None })
    }
}

/// Reads files end to end, with one of them open at a time.
struct JoinedFiles {
    paths: std::vec::IntoIter<PathBuf>,
    current: Option<File>,
}

impl Read for JoinedFiles {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.current.as_mut().map_or(Ok(0), |file| file.read(buffer))?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let Some(path) = self.paths.next() else { return Ok(0) };
            self.current = Some(File::open(path)?);
        }
    }
}
