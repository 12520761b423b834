//! A file in a store mount, as an item of the store: the key is `/<path below the mount>`, and the value is
//! `{"content": ..., "encoding": "utf-8" | "base64"}`, with `"executable": true` for a program.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::core::protocol::{Metadata, check_key};

/// Such a file's value is within the store's limit, in either encoding.
pub const MAX_BYTES: u64 = 8 << 20;
/// The most items that a mounted namespace may hold.
pub const MAX_FILES: usize = 10_000;
const MAX_NAME_BYTES: usize = 255;
const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq)]
pub struct StoreFile {
    pub bytes: Vec<u8>,
    pub executable: bool,
}

impl StoreFile {
    /// An item that is no file reads as its JSON.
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
        // Most control characters take six bytes in JSON.
        let is_text = |text: &str| {
            !text.bytes().any(|byte| byte < b' ' && !b"\t\n\r\x0c".contains(&byte)) || text.len() < 1 << 20
        };
        let (content, encoding) = match str::from_utf8(&self.bytes).ok().filter(|text| is_text(text)) {
            Some(text) => (text.to_owned(), "utf-8"),
            None => (BASE64_STANDARD.encode(&self.bytes), "base64"),
        };
        let fields = [("content", content.into()), ("encoding", encoding.into())];
        let fields = fields.into_iter().chain(self.executable.then_some(("executable", Value::Bool(true))));
        fields.map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

/// The path below the mount that a key stands for. An item whose key is not a plain path is no file.
pub fn path_of(key: &str) -> Option<&str> {
    let path = key.strip_prefix('/').filter(|_| check_key(key).is_ok())?;
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && name.len() <= MAX_NAME_BYTES && !name.contains('\0');
    (path.split('/').all(is_name) && path.split('/').count() <= MAX_DEPTH).then_some(path)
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
