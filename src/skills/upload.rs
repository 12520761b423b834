//! The files of a skill that comes with a stored agent: checking them, and putting them on this node's disk.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::front_matter::{self, MAX_SKILL_FILE_BYTES};
use super::walk::is_skill_file;
use crate::text::decode_text;

const MAX_PATH_BYTES: usize = 512;
const MAX_NAME_BYTES: usize = 255;

/// The contents of one skill's files, by their paths within the skill's folder.
#[derive(Debug, Default)]
pub struct SkillFiles(pub BTreeMap<String, Vec<u8>>);

impl SkillFiles {
    /// Refuses files that could not all be written within a folder, and a skill that would be skipped when it is loaded.
    pub fn check(&self) -> Result<(), String> {
        // Some file systems do not tell names apart by their case.
        let mut files = HashSet::new();
        for path in self.0.keys() {
            check_path(path)?;
            if !files.insert(path.to_lowercase()) {
                return Err(format!("`{path}` differs from another file only in case; rename one"));
            }
        }
        for path in &files {
            if let Some(file) = path.match_indices('/').map(|(end, _)| &path[..end]).find(|it| files.contains(*it)) {
                return Err(format!("`{file}` is both a file and a folder; rename one"));
            }
        }
        let skill_file = self.0.iter().find(|(path, _)| is_skill_file(path.as_ref()));
        let (path, content) = skill_file.ok_or("there is no SKILL.md; add it, at the top of the skill")?;
        if content.len() as u64 > MAX_SKILL_FILE_BYTES {
            return Err(format!("{path} is larger than {MAX_SKILL_FILE_BYTES} bytes; move some of it to other files"));
        }
        let parsed = decode_text(content).and_then(|text| front_matter::parse(&text));
        parsed.map(drop).map_err(|cause| format!("{path}: {cause}"))
    }

    /// Returns the name under which these files are stored, so the way that it is computed must never change.
    pub fn digest(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for (path, content) in &self.0 {
            hasher.update(path.as_bytes()).update(b"\0").update(blake3::hash(content).as_bytes());
        }
        hasher.finalize().to_string()
    }

    pub fn size(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Reads a skill back from its folder. Anything but folders and regular files is an error. This function blocks.
    pub fn read_from(folder: &Path) -> io::Result<Self> {
        let mut files = Self::default();
        let mut to_list = vec![String::new()];
        while let Some(prefix) = to_list.pop() {
            for entry in fs::read_dir(folder.join(&prefix))? {
                let entry = entry?;
                let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
                match entry.file_type()? {
                    kind if kind.is_dir() => to_list.push(format!("{path}/")),
                    kind if kind.is_file() => _ = files.0.insert(path, fs::read(entry.path())?),
                    _ => return Err(io::ErrorKind::InvalidData.into()),
                }
            }
        }
        Ok(files)
    }

    /// Writes the files to a folder that has none of them. This function blocks.
    pub fn write_to(&self, folder: &Path) -> io::Result<()> {
        for (path, content) in &self.0 {
            check_path(path).map_err(io::Error::other)?;
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            // Uploaded files have no modes, so a script is recognized by its first line.
            let mode = if content.starts_with(b"#!") { 0o755 } else { 0o644 };
            OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?.write_all(content)?;
        }
        Ok(())
    }
}

fn check_path(path: &str) -> Result<(), String> {
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && name.len() <= MAX_NAME_BYTES;
    if path.len() > MAX_PATH_BYTES
        || !path.split('/').all(is_name)
        || path.contains(|c: char| c.is_control() || c == '\\')
    {
        return Err(format!(
            "`{:.100}` is not a path within the skill; use up to {MAX_PATH_BYTES} bytes, as in `scripts/run.py`, with no \
             `..`, backslash or control character",
            path.escape_debug().to_string()
        ));
    }
    Ok(())
}
