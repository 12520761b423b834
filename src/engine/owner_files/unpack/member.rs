//! One entry of an archive, in the form that all formats share, and the errors of reading an archive.

use std::io::{self, ErrorKind, Read};

use crate::core::protocol::{ErrorCode, RequestError};

/// The most files, folders and links in one archive. The folders that its paths only imply count too.
pub(super) const MAX_ARCHIVE_ENTRIES: usize = 500_000;
/// Linux allows no longer path, and no longer target of a link.
pub(super) const MAX_PATH_BYTES: usize = 4095;
/// How much of a name an error repeats.
const SHOWN_NAME_CHARACTERS: usize = 200;

pub(super) struct ArchiveMember<'name, 'body> {
    /// The path as the archive spells it. It has not been checked.
    pub name: &'name [u8],
    pub mode: Option<u32>,
    /// In seconds since 1970.
    pub modified: Option<u64>,
    pub body: MemberBody<'body>,
}

pub(super) enum MemberBody<'a> {
    Folder,
    File(MemberBytes<'a>),
    Link {
        target: &'a [u8],
    },
    /// Another name for an earlier member.
    HardLink {
        original: &'a [u8],
    },
}

pub(super) type MemberVisitor<'a> = dyn FnMut(ArchiveMember<'_, '_>) -> Result<(), RequestError> + 'a;

/// Reads a file's bytes, and fails unless there are as many as the archive declared. So the declared sizes bound all work.
pub(super) struct MemberBytes<'a> {
    source: &'a mut dyn Read,
    /// How many bytes have not been read yet.
    pub left: u64,
}

/// Tells a fault of the archive from a failure of whatever was storing its bytes.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(super) struct UnreadableMember(pub io::Error);

impl<'a> MemberBytes<'a> {
    pub fn new(source: &'a mut dyn Read, size: u64) -> Self {
        Self { source, left: size }
    }

    fn read_declared(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let too_long = || io::Error::other("a file in it is larger than it declares");
        self.left = self.left.checked_sub(count as u64).ok_or_else(too_long)?;
        Ok(count)
    }
}

impl Read for MemberBytes<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_declared(buffer).map_err(|error| io::Error::other(UnreadableMember(error)))
    }
}

pub(super) fn unreadable_archive(error: io::Error) -> RequestError {
    RequestError::invalid(match error.kind() {
        ErrorKind::UnexpectedEof => "the archive is cut short".into(),
        _ => format!("the archive is damaged: {:.SHOWN_NAME_CHARACTERS$}", error.to_string()),
    })
}

/// `fault` goes on from the member's name to the end of the sentence.
pub(super) fn bad_member(name: &[u8], fault: &str) -> RequestError {
    RequestError::invalid(format!("the archive's `{:.SHOWN_NAME_CHARACTERS$}` {fault}", String::from_utf8_lossy(name)))
}

pub(super) fn too_many_entries() -> RequestError {
    RequestError::new(
        ErrorCode::TooLarge,
        format!("the archive has more than {MAX_ARCHIVE_ENTRIES} files, folders and links"),
    )
}
