//! Reads text files. However an editor saved a file, it reads as the same text, or the error says why it cannot be
//! read.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

/// Reads a regular file of at most `max_bytes`, in UTF-8 or in UTF-16 with a byte-order mark. The returned text has no
/// such mark, and its lines end in LF. No error holds the path or any of the content.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    // Opening a device can itself have effects, so the type is checked first.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
    }
    // If a pipe has replaced the file since the check, opening it must not block.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    read_text_from(file, max_bytes)
}

/// Like [`read_text`], for a file that is already open.
pub fn read_text_from(file: impl Read, max_bytes: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if file.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes)? as u64 > max_bytes {
        let message = format!("it is larger than the limit of {max_bytes} bytes");
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    let invalid = |cause: &str| io::Error::new(ErrorKind::InvalidData, format!("{cause}; save it as UTF-8"));
    let text = decode_text(&bytes).map_err(|cause| invalid(&cause))?;
    if text.contains('\0') {
        return Err(invalid("it holds NUL bytes, as binary files and some encodings do"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. The returned text does not begin with a mark.
pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    if !is_malformed {
        // The decoder removes one mark. A tool that took the mark for text may have saved a second one.
        return Ok(text.trim_start_matches('\u{feff}').into());
    }
    if encoding != UTF_8 {
        return Err("it is broken UTF-16".into());
    }
    let line = bytes[..Encoding::utf8_valid_up_to(bytes)].split(|&byte| byte == b'\n').count();
    Err(format!("line {line} is not UTF-8 text"))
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
