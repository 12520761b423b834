//! Reads and writes the YAML file of a test. Everything here blocks.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser};

use super::format::{RecordedStep, RecordedTurn, Recording};
use super::masks::Masks;
use super::side_files::{is_side_file_name, load_side_files, take_side_files};
use crate::core::protocol::{InputMessage, TextOr};
use crate::model::script_outlines;
use crate::text::read_text;

const MAX_TEST_BYTES: u64 = 64 << 20;

/// What a file that `holdfast test` is given holds.
pub enum TestFile {
    Recording(Box<Recording>),
    /// The text of a model's script, and a test for each of its entries that has an `expect`.
    Script {
        text: String,
        tests: Vec<Recording>,
    },
}

/// Returns the folder that has the large and binary files of the test at `path`.
pub fn side_folder(path: &Path) -> PathBuf {
    path.with_extension("files")
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The error does not name the file.
pub fn read_test_file(path: &Path) -> Result<TestFile, String> {
    #[derive(Deserialize)]
    struct VersionKey {
        version: Option<u64>,
    }

    let text = read_text(path, MAX_TEST_BYTES).map_err(|error| error.to_string())?;
    if is_list(&text) {
        let outlines = script_outlines(&text).map_err(|setting| setting.message)?;
        let tests = outlines.into_iter().map(|outline| Recording {
            version: Recording::VERSION,
            approve: outline.tools,
            expect: outline.expect,
            turns: vec![RecordedTurn { input: outline.input.into(), ..RecordedTurn::default() }],
            ..Recording::default()
        });
        return Ok(TestFile::Script { tests: tests.collect(), text });
    }
    // A later version may have keys that this one refuses, so its number is the better error.
    match parse::<VersionKey>(&text)?.version {
        Some(version) if version == u64::from(Recording::VERSION) => {}
        Some(version) => return Err(format!("version: this Holdfast reads version 1, and the file has {version}")),
        None => return Err("a test begins with `version: 1`; `holdfast threads record` writes one".into()),
    }
    let mut test: Recording = parse(&text)?;
    load_side_files(&mut test, &folder_of(path).canonicalize().map_err(|error| error.to_string())?)?;
    validate(&test)?;
    Ok(TestFile::Recording(test.into()))
}

fn is_list(text: &str) -> bool {
    let mut events = Parser::new_from_str(text).map_while(Result::ok);
    let first = events.find(|(event, _)| matches!(event, Event::SequenceStart { .. } | Event::MappingStart { .. }));
    matches!(first, Some((Event::SequenceStart { .. }, _)))
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    // Without strict booleans, an argument such as `content: no` would reach its tool as `false`.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| error.to_string())
}

fn validate(test: &Recording) -> Result<(), String> {
    if test.turns.is_empty() {
        return Err("turns: a test needs at least one".into());
    }
    test.expect.validate()?;
    Masks::of(test)?;
    for (index, turn) in test.turns.iter().enumerate() {
        let place = format!("turn {}", index + 1);
        if !turn.input.is_null() {
            validate_input(&turn.input).map_err(|why| format!("{place}: input: {why}"))?;
        }
        if let Some((path, _)) = turn.files.iter().find(|(_, file)| file.bytes().is_none() || file.0.executable) {
            return Err(format!("{place}: files: {path} must be a plain file with content; move it to `uploads`"));
        }
        validate_steps(&place, &turn.steps)?;
    }
    Ok(())
}

fn validate_input(input: &Value) -> Result<(), serde_json::Error> {
    TextOr::<Vec<InputMessage>>::deserialize(input).map(drop)
}

fn validate_steps(parent: &str, steps: &[RecordedStep]) -> Result<(), String> {
    for (index, step) in steps.iter().enumerate() {
        let place = format!("{parent}, step {}", index + 1);
        let has_reply = !step.text.is_empty() || !step.calls.is_empty();
        if step.count_other_kinds() + usize::from(has_reply) != 1 {
            return Err(format!(
                "{place}: a step has `text` and `calls`, or else one of upload, steer, summary, check_failed and ask"
            ));
        }
        step.steer.iter().try_for_each(validate_input).map_err(|why| format!("{place}: steer: {why}"))?;
        step.calls.iter().try_for_each(|call| validate_steps(&format!("{place}, {}", call.name), &call.steps))?;
    }
    Ok(())
}

/// Replaces the test at `path` whole. The side files that only its earlier version named are removed afterwards.
pub fn write_test_file(path: &Path, mut test: Recording) -> Result<(), String> {
    let folder = side_folder(path);
    let side_files = take_side_files(&mut test, &folder.file_name().unwrap_or_default().to_string_lossy());
    let text = to_yaml(&test)?;
    let write = || -> io::Result<()> {
        fs::create_dir_all(if side_files.is_empty() { folder_of(path) } else { &folder })?;
        side_files.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes))?;
        let mut file =
            tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder_of(path))?;
        file.write_all(text.as_bytes())?;
        file.persist(path)?;
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(|name| is_side_file_name(name) && !side_files.contains_key(name))
            {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    };
    write().map_err(|error| format!("cannot write {}: {error}", path.display()))
}

/// Uses block scalars, unless some text would not be read back from one as it is.
fn to_yaml(test: &Recording) -> Result<String, String> {
    let readable =
        serde_saphyr::ser_options! { prefer_block_scalars: true, folded_wrap_chars: 1 << 30, min_fold_chars: 1 << 30 };
    let quoted = serde_saphyr::ser_options! { prefer_block_scalars: false, quote_all: true };
    let mut why = String::new();
    for options in [readable, quoted] {
        let text = serde_saphyr::to_string_with_options(test, options).map_err(|error| error.to_string())?;
        if text.len() as u64 > MAX_TEST_BYTES {
            return Err(format!("the test would be larger than {} MiB", MAX_TEST_BYTES >> 20));
        }
        match parse::<Recording>(&text) {
            Ok(read) if read == *test && !text.contains(['\r', '\0']) => return Ok(text),
            Ok(_) => why = "it reads back differently".into(),
            Err(error) => why = error,
        }
    }
    Err(format!("the thread cannot be written as YAML: {why}"))
}
