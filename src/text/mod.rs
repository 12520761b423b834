//! Text from people and for them. However an editor saved a file, it reads as the same text, or the error says why not.

pub mod harmless;
pub mod look_alike;
pub mod settings;
pub mod yaml;

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Reads a regular file of at most `max_bytes`: UTF-8, or UTF-16 with a byte-order mark. The text has no such mark,
/// and its lines end in LF. No error holds the path or any of the content.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    // Opening a device can itself have effects, so look first.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
    }
    // A pipe that has taken the file's place since must not block us.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    read_text_from(file, max_bytes)
}

/// Like [`read_text`], for a file that is open.
pub fn read_text_from(file: impl Read, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if file.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes)? as u64 > max_bytes {
        let message = format!("it is larger than the limit of {max_bytes} bytes");
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    decode(&bytes).map_err(|cause| io::Error::new(ErrorKind::InvalidData, format!("{cause}; save it as UTF-8")))
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let breaks = bytes.iter().take(error.utf8_error().valid_up_to()).filter(|&&byte| byte == b'\n').count();
            format!("line {} is not UTF-8 text", breaks + 1)
        })?,
    };
    if text.contains('\0') {
        return Err("it holds NUL bytes, as binary files and some encodings do".into());
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, &'static str> {
    let (pairs, rest) = bytes.as_chunks();
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.ok().filter(|_| rest.is_empty()).ok_or("it is broken UTF-16")
}

/// "1 line", "2 lines".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// A path that a variable holds, in which `~` is the home folder. A blank variable counts as unset.
pub fn path_in(variable: &str) -> Option<PathBuf> {
    let given = PathBuf::from(std::env::var_os(variable).filter(|value| !value.to_string_lossy().trim().is_empty())?);
    let below_home = given.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    Some(below_home.unwrap_or(given))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        read_text(file.path(), 32).map_err(|error| error.to_string())
    }

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let marked = "\u{feff}é\r\n🌍\r\n";
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in ["é\n🌍\n".as_bytes(), "é\r🌍\r".as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(read(bytes).unwrap(), "é\n🌍\n");
        }
    }

    #[test]
    fn what_is_not_text_is_refused_with_the_cause() {
        assert_eq!(read(b"a\ncaf\xe9").unwrap_err(), "line 2 is not UTF-8 text; save it as UTF-8");
        assert_eq!(read(b"\xff\xfea").unwrap_err(), "it is broken UTF-16; save it as UTF-8");
        assert!(read(b"a\0b\0").unwrap_err().starts_with("it holds NUL bytes"));
    }

    #[test]
    fn the_limit_is_exact() {
        assert_eq!(read(&[b'a'; 32]).unwrap().len(), 32);
        assert_eq!(read(&[b'a'; 33]).unwrap_err(), "it is larger than the limit of 32 bytes");
    }

    #[test]
    fn a_pipe_or_a_folder_is_refused_at_once() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        for path in [&pipe, folder.path()] {
            assert_eq!(read_text(path, 32).unwrap_err().to_string(), "it is not a regular file");
        }
    }
}
