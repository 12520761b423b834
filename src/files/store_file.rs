//! Converts between a file in a store mount and an item of the store. The key is `/<path below the mount>`, and the
//! value is `{"content": ..., "encoding": "utf-8" | "base64"}`, with `"executable": true` for a program.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use std::path::Path;

use crate::core::protocol::{Metadata, check_key};

/// The largest file in a store mount. Its value is within the store's limit in either encoding.
pub const MAX_STORE_FILE_BYTES: u64 = 8 << 20;
/// The most items that a mounted namespace may hold.
pub const MAX_STORE_FILES: usize = 10_000;
const MAX_NAME_BYTES: usize = 255;
const MAX_DEPTH: usize = 64;

/// All that the store keeps of a file.
#[derive(Debug, PartialEq)]
pub struct StoreFile {
    pub bytes: Vec<u8>,
    pub executable: bool,
}

impl StoreFile {
    /// An item that is not in the format of a file is shown as its JSON.
    pub fn from_value(value: &Metadata) -> Self {
        let bytes = match (value.get("content"), value.get("encoding").and_then(Value::as_str)) {
            (Some(Value::String(text)), Some("base64")) => BASE64_STANDARD.decode(text).ok(),
            (Some(Value::String(text)), _) => Some(text.as_bytes().to_vec()),
            // deepagents has stored files as lists of lines.
            (Some(Value::Array(lines)), _) => {
                lines.iter().map(Value::as_str).collect::<Option<Vec<_>>>().map(|lines| lines.join("\n").into())
            }
            _ => None,
        };
        let bytes = bytes.unwrap_or_else(|| format!("{:#}\n", Value::Object(value.clone())).into());
        Self { bytes, executable: value.get("executable") == Some(&Value::Bool(true)) }
    }

    pub fn into_value(self) -> Metadata {
        // Most control characters take six bytes in JSON, so a large text that has any is stored as base64.
        let fits_as_text = |text: &str| {
            !text.bytes().any(|byte| byte < b' ' && !b"\t\n\r\x0c".contains(&byte)) || text.len() < 1 << 20
        };
        let (content, encoding) = match str::from_utf8(&self.bytes).ok().filter(|text| fits_as_text(text)) {
            Some(text) => (text.to_owned(), "utf-8"),
            None => (BASE64_STANDARD.encode(&self.bytes), "base64"),
        };
        let mut value = Metadata::new();
        value.insert("content".into(), content.into());
        value.insert("encoding".into(), encoding.into());
        if self.executable {
            value.insert("executable".into(), Value::Bool(true));
        }
        value
    }
}

/// Returns the path below the mount that a key stands for. An item whose key is not a plain path does not appear as a
/// file.
pub fn path_of(key: &str) -> Option<&str> {
    check_key(key).ok()?;
    let path = key.strip_prefix('/')?;
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && name.len() <= MAX_NAME_BYTES && !name.contains('\0');
    (path.split('/').all(is_name) && path.split('/').count() <= MAX_DEPTH).then_some(path)
}

/// Returns the key for a path below the mount, or `None` if no key can stand for that path.
pub(super) fn key_of(path: &Path) -> Option<String> {
    let key = format!("/{}", path.to_str()?);
    path_of(&key).is_some().then_some(key)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn value(json: Value) -> Metadata {
        json.as_object().unwrap().clone()
    }

    #[test]
    fn text_and_other_bytes_come_back_as_they_went_in() {
        for (bytes, executable, json) in [
            (&b"a\0b\r\n"[..], false, json!({"content": "a\0b\r\n", "encoding": "utf-8"})),
            (b"\xff", true, json!({"content": "/w==", "encoding": "base64", "executable": true})),
        ] {
            let file = || StoreFile { bytes: bytes.to_vec(), executable };
            assert_eq!(file().into_value(), value(json.clone()));
            assert_eq!(StoreFile::from_value(&value(json)), file());
        }
    }

    #[test]
    fn other_shapes_of_item_can_be_read() {
        assert_eq!(StoreFile::from_value(&value(json!({"content": ["a", "b"]}))).bytes, b"a\nb");
        assert_eq!(StoreFile::from_value(&value(json!({"likes": "tea"}))).bytes, b"{\n  \"likes\": \"tea\"\n}\n");
    }

    #[test]
    fn no_key_leads_out_of_the_mount() {
        assert_eq!(path_of("/a/.b"), Some("a/.b"));
        for key in ["a", "/", "//a", "/a/", "/../a", "/a/./b", "/a\0"] {
            assert_eq!(path_of(key), None, "{key:?}");
        }
    }
}
