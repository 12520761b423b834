//! What a recording says is at a path.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::core::protocol::{DescribedInErrors, TextOr};
use crate::expectation::is_default;
use crate::extension::ReplayedFile;

/// By agent path. A relative path starts at `/workspace`.
pub type RecordedFiles = BTreeMap<String, RecordedFile>;

/// A plain text file is written as its text, and anything else as its details.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "TextOr<FileDetails>", into = "TextOr<FileDetails>")]
pub struct RecordedFile(pub FileDetails);

/// Exactly one field but `executable` is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FileDetails {
    #[serde(skip_serializing_if = "is_default")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub base64: Option<String>,
    /// The BLAKE3 hash of the content, for a file that is only compared.
    #[serde(skip_serializing_if = "is_default")]
    pub digest: Option<String>,
    /// The target of a symbolic link.
    #[serde(skip_serializing_if = "is_default")]
    pub link: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub absent: bool,
    /// A file beside the test that has the content. A test that has been read has no such entry.
    #[serde(skip_serializing_if = "is_default")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub executable: bool,
}

impl DescribedInErrors for FileDetails {
    const DESCRIPTION: &str = "one of {text}, {from}, {digest}, {link} and {absent}";
}

impl From<TextOr<FileDetails>> for RecordedFile {
    fn from(written: TextOr<FileDetails>) -> Self {
        Self(match written {
            TextOr::Text(text) => FileDetails { text: Some(text), ..FileDetails::default() },
            TextOr::Other(details) => details,
        })
    }
}

impl From<RecordedFile> for TextOr<FileDetails> {
    fn from(RecordedFile(details): RecordedFile) -> Self {
        match details {
            FileDetails { text: Some(text), executable: false, .. } => Self::Text(text),
            details => Self::Other(details),
        }
    }
}

impl RecordedFile {
    pub fn of_bytes(bytes: Vec<u8>, executable: bool) -> Self {
        let details = FileDetails { executable, ..FileDetails::default() };
        Self(match String::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => FileDetails { text: Some(text), ..details },
            Ok(text) => FileDetails { base64: Some(BASE64_STANDARD.encode(text)), ..details },
            Err(error) => FileDetails { base64: Some(BASE64_STANDARD.encode(error.as_bytes())), ..details },
        })
    }

    /// Returns the content, if the recording has it.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        let text = self.0.text.clone().map(String::into_bytes);
        text.or_else(|| BASE64_STANDARD.decode(self.0.base64.as_ref()?).ok())
    }

    pub(super) fn digest(&self) -> Option<String> {
        self.0.digest.clone().or_else(|| Some(blake3::hash(&self.bytes()?).to_string()))
    }

    pub(super) fn validate(&self) -> Result<(), &'static str> {
        let FileDetails { text, base64, digest, link, absent, from, .. } = &self.0;
        if [text, base64, digest, link, from].into_iter().flatten().count() + usize::from(*absent) != 1 {
            return Err("give exactly one of text, base64, from, digest, link and absent");
        }
        if base64.is_some() && self.bytes().is_none() { Err("this is not Base64") } else { Ok(()) }
    }
}

/// Returns what to put at each path. A file that has only a digest is left out.
pub(crate) fn replayed_files(files: &RecordedFiles) -> Vec<(String, ReplayedFile)> {
    let replayed = |file: &RecordedFile| match &file.0 {
        FileDetails { absent: true, .. } => Some(ReplayedFile::Absent),
        FileDetails { link: Some(target), .. } => Some(ReplayedFile::Link(target.clone())),
        details => Some(ReplayedFile::File { bytes: file.bytes()?, is_executable: details.executable }),
    };
    files.iter().filter_map(|(path, file)| Some((path.clone(), replayed(file)?))).collect()
}
