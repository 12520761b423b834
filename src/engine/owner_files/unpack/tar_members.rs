//! Reads the members of a tar.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use flate2::bufread::GzDecoder;
use tar::{Archive, Entry, EntryType};

use super::member::{
    ArchiveMember, MAX_ARCHIVE_ENTRIES, MemberBody, MemberBytes, MemberVisitor, bad_member, unreadable_archive,
};
use crate::core::protocol::RequestError;

pub(super) const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// The most bytes between one file's content and the next. The library keeps a member's extended headers in memory.
const MAX_HEADER_BYTES: u64 = 16 << 20;
/// The same limit, for all members together.
const MAX_ALL_HEADER_BYTES: u64 = 4096 * MAX_ARCHIVE_ENTRIES as u64;
const READ_BYTES: usize = 64 << 10;

/// Decompresses gzip streams that follow each other. It passes over the padding that BSD tar writes after the last one.
pub(super) struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> GzipMembers<R> {
    pub fn new(compressed: R) -> Self {
        Self(Some(GzDecoder::new(compressed)))
    }
}

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.0 {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let has_more = decoder.get_mut().fill_buf()?.first() == GZIP_MAGIC.first();
            self.0 = self.0.take().filter(|_| has_more).map(|ended| GzDecoder::new(ended.into_inner()));
        }
        Ok(0)
    }
}

/// Limits what the library reads by itself, and notices the end of the input, which the library takes for the tar's end.
struct MeteredTar<'a, R> {
    source: R,
    meter: &'a TarMeter,
}

#[derive(Default)]
struct TarMeter {
    allowance: Cell<u64>,
    has_input_ended: Cell<bool>,
}

impl<R: Read> Read for MeteredTar<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.meter.has_input_ended.set(count == 0 && !buffer.is_empty());
        let left = self.meter.allowance.get().checked_sub(count as u64);
        self.meter.allowance.set(left.ok_or_else(|| io::Error::other("its headers or its padding are too large"))?);
        Ok(count)
    }
}

pub(super) fn visit_tar(tar: impl Read, visit: &mut MemberVisitor<'_>) -> Result<(), RequestError> {
    let meter = TarMeter::default();
    let failed =
        |error| unreadable_archive(if meter.has_input_ended.get() { ErrorKind::UnexpectedEof.into() } else { error });
    let mut archive = Archive::new(MeteredTar { source: BufReader::with_capacity(READ_BYTES, tar), meter: &meter });
    let mut entries = archive.entries().map_err(failed)?;
    let mut all_headers_left = MAX_ALL_HEADER_BYTES;
    loop {
        let allowance = MAX_HEADER_BYTES.min(all_headers_left);
        meter.allowance.set(allowance);
        let Some(mut entry) = entries.next().transpose().map_err(failed)? else { break };
        all_headers_left -= allowance - meter.allowance.get();
        meter.allowance.set(u64::MAX);
        visit_entry(&mut entry, visit)?;
    }
    if meter.has_input_ended.get() {
        return Err(unreadable_archive(ErrorKind::UnexpectedEof.into()));
    }
    // The checksum of a gzip stream is at its very end.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(failed)
}

/// Reads a file's content to its end. Whatever else the archive puts behind a header is left, and so counts as a header.
fn visit_entry(entry: &mut Entry<'_, impl Read>, visit: &mut MemberVisitor<'_>) -> Result<(), RequestError> {
    let kind = entry.header().entry_type();
    // `git archive` records its commit in such a header.
    if kind == EntryType::XGlobalHeader {
        return Ok(());
    }
    let name = entry.path_bytes().into_owned();
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    let mode = entry.header().mode().ok();
    let modified = entry.header().mtime().ok();
    let mut visit_body = |body: MemberBody<'_>| visit(ArchiveMember { name: &name, mode, modified, body });
    match kind {
        EntryType::Directory => visit_body(MemberBody::Folder),
        // The oldest tars mark a folder only by its name.
        EntryType::Regular if name.ends_with(b"/") => visit_body(MemberBody::Folder),
        EntryType::Symlink => visit_body(MemberBody::Link { target: &target }),
        EntryType::Link => visit_body(MemberBody::HardLink { original: &target }),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            if is_pax_sparse(entry).map_err(unreadable_archive)? {
                return Err(bad_member(&name, "is a sparse file in the pax format; pack it as an ordinary file"));
            }
            let size = entry.size();
            visit_body(MemberBody::File(MemberBytes::new(entry, size)))?;
            io::copy(entry, &mut io::sink()).map(drop).map_err(unreadable_archive)
        }
        _ => Err(bad_member(&name, "is not a file, a folder or a link")),
    }
}

/// The library would return such a file's map of holes as a part of its content.
fn is_pax_sparse(entry: &mut Entry<'_, impl Read>) -> io::Result<bool> {
    let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
    Ok(extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")))
}
