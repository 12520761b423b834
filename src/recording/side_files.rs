//! Moves large and binary contents between a recording and the folder beside its file. Everything here blocks.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::files::{FileDetails, RecordedFile, RecordedFiles};
use super::format::Recording;

/// A longer text is kept beside the test.
const MAX_INLINE_BYTES: usize = 8 << 10;
/// A longer list of files, such as an installed package's, is kept beside the test as JSON.
const MAX_INLINE_FILES: usize = 200;
/// The key of the one entry that stands for such a list.
const LIST_KEY: &str = "*";
const MAX_SIDE_FILE_BYTES: u64 = 512 << 20;
const DIGEST_CHARS: usize = 12;

/// Takes the contents out of the recording, and returns them by their names in the folder `folder_name`.
pub(super) fn take_side_files(test: &mut Recording, folder_name: &str) -> BTreeMap<String, Vec<u8>> {
    let mut side_files = BTreeMap::new();
    let mut keep = |path: &str, bytes: Vec<u8>, executable: bool| {
        let plain = path.rsplit('/').next().unwrap_or_default().chars().take(60);
        let plain: String = plain.map(|it| if it.is_ascii_alphanumeric() || it == '.' { it } else { '_' }).collect();
        // The ending keeps test runners, linters and git's rules for line endings from taking it for the project's own.
        let name = format!("{}-{plain}.data", &blake3::hash(&bytes).to_hex()[..DIGEST_CHARS]);
        let from = Some(format!("{folder_name}/{name}"));
        side_files.insert(name, bytes);
        RecordedFile(FileDetails { from, executable, ..FileDetails::default() })
    };
    test.visit_files(&mut |files| {
        if files.len() > MAX_INLINE_FILES {
            let list = serde_json::to_vec_pretty(files).expect("the keys are texts");
            *files = [(LIST_KEY.to_owned(), keep("files.json", list, false))].into();
        }
        for (path, file) in files.iter_mut() {
            let is_inline = file.0.text.as_ref().is_some_and(|text| text.len() <= MAX_INLINE_BYTES);
            if !is_inline && let Some(bytes) = file.bytes() {
                *file = keep(path, bytes, file.0.executable);
            }
        }
    });
    side_files
}

/// Returns whether [`take_side_files`] makes names like this one.
pub(super) fn is_side_file_name(name: &str) -> bool {
    let is_digest = |start: &str| start.len() == DIGEST_CHARS && start.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.ends_with(".data") && name.split_once('-').is_some_and(|(start, _)| is_digest(start))
}

/// Checks each entry, and reads the contents that it names. `base` is the canonical folder of the test.
pub(super) fn load_side_files(test: &mut Recording, base: &Path) -> Result<(), String> {
    let mut result = Ok(());
    test.visit_files(&mut |files| {
        if result.is_ok() {
            result = load(files, base);
        }
    });
    result
}

fn load(files: &mut RecordedFiles, base: &Path) -> Result<(), String> {
    if let Some(from) = files.get(LIST_KEY).and_then(|list| list.0.from.clone()) {
        let listed: RecordedFiles =
            serde_json::from_slice(&read(&from, base)?).map_err(|error| format!("{from}: {error}"))?;
        files.remove(LIST_KEY);
        files.extend(listed);
    }
    for (path, file) in files {
        file.validate().map_err(|why| format!("the file {path}: {why}"))?;
        if let Some(from) = &file.0.from {
            *file = RecordedFile::of_bytes(read(from, base)?, file.0.executable);
        }
    }
    Ok(())
}

fn read(from: &str, base: &Path) -> Result<Vec<u8>, String> {
    let cannot_read = |error: std::io::Error| format!("cannot read {from}: {error}");
    let path = base.join(from).canonicalize().map_err(cannot_read)?;
    if !path.starts_with(base) {
        return Err(format!("{from} is outside the folder of the test"));
    }
    let metadata = path.metadata().map_err(cannot_read)?;
    if !metadata.is_file() || metadata.len() > MAX_SIDE_FILE_BYTES {
        return Err(format!("{from} is not a file of at most {} MiB", MAX_SIDE_FILE_BYTES >> 20));
    }
    fs::read(path).map_err(cannot_read)
}
