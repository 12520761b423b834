//! Reads the members of a zip, without keeping its directory in memory.

use std::fs::File;
use std::io::{self, BufReader, Read};

use zip::read::{Config, ZipFileEntry};
use zip::result::ZipError;
use zip::unstable::read::ZipIterable;
use zip::{System, ZipReadOptions};

use super::member::{
    ArchiveMember, MAX_ARCHIVE_ENTRIES, MAX_PATH_BYTES, MemberBody, MemberBytes, MemberVisitor, bad_member,
    too_many_entries, unreadable_archive,
};
use crate::core::protocol::RequestError;
use crate::engine::owner_files::unavailable;

pub(super) fn visit_zip(archive: &File, visit: &mut MemberVisitor<'_>) -> Result<(), RequestError> {
    let mut unclaimed_bytes = archive.metadata().map_err(unavailable)?.len();
    // A zip's directory is at its end, so that is what a part of a zip lacks.
    let mut zip = ZipIterable::try_new(BufReader::new(archive), Config::default())
        .map_err(|error| RequestError::invalid(format!("the archive is cut short or damaged: {error}")))?;
    if zip.len() > MAX_ARCHIVE_ENTRIES {
        return Err(too_many_entries());
    }
    let entries = zip.files().map_err(unreadable_zip)?;
    while let Some(entry) = entries.next().transpose().map_err(unreadable_zip)? {
        // Members that share their compressed bytes could have those bytes read without end.
        let overlap = || unreadable_archive(io::Error::other("its files overlap"));
        unclaimed_bytes = unclaimed_bytes.checked_sub(entry.compressed_size()).ok_or_else(overlap)?;
        visit_entry(entry, entries.reader_mut(), visit)?;
    }
    Ok(())
}

fn visit_entry(
    entry: ZipFileEntry<'static>,
    reader: &mut BufReader<&File>,
    visit: &mut MemberVisitor<'_>,
) -> Result<(), RequestError> {
    let name = entry.name().map_err(unreadable_zip)?;
    // Windows has no modes, and some of its tools write backslashes between names.
    let is_from_windows = entry.system() == System::Dos;
    let name = if is_from_windows { name.replace('\\', "/") } else { name.into_owned() }.into_bytes();
    let mode = entry.unix_mode().filter(|mode| !is_from_windows && mode & 0o777 != 0);
    // A zip's times have no time zone, so they are not used.
    let mut visit_body = |body: MemberBody<'_>| visit(ArchiveMember { name: &name, mode, modified: None, body });
    if name.ends_with(b"/") {
        return visit_body(MemberBody::Folder);
    }
    if entry.encrypted() {
        return Err(bad_member(&name, "is encrypted"));
    }
    let size = entry.size();
    let is_link = entry.is_symlink();
    let mut file = entry.with_reader(reader, ZipReadOptions::default()).map_err(|error| match error {
        ZipError::CompressionMethodNotSupported(_) => bad_member(&name, "is compressed by a method other than deflate"),
        error => unreadable_zip(error),
    })?;
    if !is_link {
        return visit_body(MemberBody::File(MemberBytes::new(&mut file, size)));
    }
    let mut target = Vec::new();
    file.take(MAX_PATH_BYTES as u64 + 1).read_to_end(&mut target).map_err(unreadable_archive)?;
    visit_body(MemberBody::Link { target: &target })
}

fn unreadable_zip(error: ZipError) -> RequestError {
    unreadable_archive(error.into())
}
