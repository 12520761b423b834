//! Tells an archive's format by its first bytes.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};

use flate2::bufread::GzDecoder;

use super::member::MemberVisitor;
use super::tar_members::{GZIP_MAGIC, GzipMembers, visit_tar};
use super::zip_members::visit_zip;
use crate::core::protocol::RequestError;
use crate::engine::owner_files::archive::gzip_comment;
use crate::engine::owner_files::unavailable;

const READ_BYTES: usize = 64 << 10;
const ZIP_MAGIC: &[u8] = b"PK";
const TAR_MAGIC: &[u8] = b"ustar";
const TAR_MAGIC_OFFSET: usize = 257;

/// Passes each member of a gzipped tar, a plain tar or a zip to `visit`, in the archive's order.
pub(super) fn visit_members(archive: &File, visit: &mut MemberVisitor<'_>) -> Result<(), RequestError> {
    let mut reader = from_start(archive)?;
    let start = reader.fill_buf().map_err(unavailable)?;
    if start.get(TAR_MAGIC_OFFSET..).is_some_and(|rest| rest.starts_with(TAR_MAGIC)) {
        visit_tar(reader, visit)
    } else if start.starts_with(GZIP_MAGIC) {
        visit_tar(GzipMembers::new(reader), visit)
    } else if start.starts_with(ZIP_MAGIC) {
        visit_zip(archive, visit)
    } else {
        Err(RequestError::invalid("the body is not a .tar.gz, a .tar or a .zip archive"))
    }
}

/// Returns whether Holdfast itself packed the archive, from a folder of this name.
pub(super) fn is_download_of(archive: &File, folder_name: &str) -> Result<bool, RequestError> {
    let decoder = GzDecoder::new(from_start(archive)?.take(READ_BYTES as u64));
    Ok(decoder.header().and_then(|header| header.comment()) == Some(gzip_comment(folder_name).as_bytes()))
}

fn from_start(mut archive: &File) -> Result<BufReader<&File>, RequestError> {
    archive.rewind().map_err(unavailable)?;
    Ok(BufReader::with_capacity(READ_BYTES, archive))
}
