//! Writes the change to a binary file in git's form, a piece at a time. Everything here blocks.
//!
//! The section has the ids of both contents, then the whole new content, and then the old one for `git apply --reverse`.
//! Each content is compressed with zlib and spelled in base 85.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;

use super::changes::PatchedFile;
use super::header::{BlobHasher, write_ids};
use crate::core::journal::ChunkedContent;
use crate::files::{ContentReader, FileStore};

/// A larger old content is not written, so that deleting a large file makes a small patch.
const MAX_REVERSE_BYTES: u64 = 16 << 20;
const PIECE_BYTES: u64 = 256 << 10;
const BYTES_PER_LINE: usize = 52;
/// A line begins with the letter that stands for its number of bytes.
const LENGTH_LETTERS: &[u8; BYTES_PER_LINE] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// These are the digits of RFC 1924.
const DIGITS: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// The part of a binary file's section that has not been written yet.
pub(super) struct BinaryChange {
    file: PatchedFile,
    store: FileStore,
    old: ChunkedContent,
    new: ChunkedContent,
    stage: BinaryStage,
    /// Reads the content that the stage works on.
    reader: ContentReader,
    bytes_left: u64,
}

enum BinaryStage {
    HashingOld(BlobHasher),
    HashingNew { old_id: String, hasher: BlobHasher },
    WritingNew(ZlibEncoder<Vec<u8>>),
    WritingOld(ZlibEncoder<Vec<u8>>),
}

impl BinaryChange {
    /// A side that does not exist has the empty content.
    pub fn new(file: PatchedFile, store: &FileStore, old: ChunkedContent, new: ChunkedContent) -> Box<Self> {
        let stage = BinaryStage::HashingOld(BlobHasher::new(old.size));
        let reader = ContentReader::new(store, [&old]);
        Box::new(Self { file, store: store.clone(), stage, reader, bytes_left: old.size, old, new })
    }

    /// Returns how many bytes the next call of [`Self::advance`] reads.
    pub fn next_piece_bytes(&self) -> u64 {
        self.bytes_left.min(PIECE_BYTES)
    }

    /// Works on one more piece. Returns `None` once the section is complete.
    pub fn advance(mut self: Box<Self>, out: &mut Vec<u8>) -> io::Result<Option<Box<Self>>> {
        if self.bytes_left == 0 {
            return self.end_stage(out);
        }
        let piece = self.reader.read_bytes(self.next_piece_bytes())?;
        self.bytes_left -= piece.len() as u64;
        match &mut self.stage {
            BinaryStage::HashingOld(hasher) | BinaryStage::HashingNew { hasher, .. } => hasher.update(&piece),
            BinaryStage::WritingNew(encoder) | BinaryStage::WritingOld(encoder) => {
                encoder.write_all(&piece)?;
                let compressed = encoder.get_mut();
                let whole_lines = compressed.len() - compressed.len() % BYTES_PER_LINE;
                write_base85_lines(out, compressed.drain(..whole_lines).as_slice());
            }
        }
        Ok(Some(self))
    }

    fn end_stage(mut self: Box<Self>, out: &mut Vec<u8>) -> io::Result<Option<Box<Self>>> {
        self.stage = match self.stage {
            BinaryStage::HashingOld(hasher) => {
                BinaryStage::HashingNew { old_id: hasher.finish(), hasher: BlobHasher::new(self.new.size) }
            }
            BinaryStage::HashingNew { old_id, hasher } => {
                write_ids(out, &self.file, &old_id, &hasher.finish())?;
                writeln!(out, "GIT binary patch")?;
                BinaryStage::WritingNew(begin_content(out, self.new.size)?)
            }
            BinaryStage::WritingNew(encoder) if self.old.size <= MAX_REVERSE_BYTES => {
                end_content(out, encoder)?;
                BinaryStage::WritingOld(begin_content(out, self.old.size)?)
            }
            BinaryStage::WritingNew(encoder) | BinaryStage::WritingOld(encoder) => {
                return end_content(out, encoder).map(|()| None);
            }
        };
        let content = if let BinaryStage::WritingOld(_) = self.stage { &self.old } else { &self.new };
        self.reader = ContentReader::new(&self.store, [content]);
        self.bytes_left = content.size;
        Ok(Some(self))
    }
}

fn begin_content(out: &mut Vec<u8>, size: u64) -> io::Result<ZlibEncoder<Vec<u8>>> {
    writeln!(out, "literal {size}").map(|()| ZlibEncoder::new(Vec::new(), Compression::fast()))
}

fn end_content(out: &mut Vec<u8>, encoder: ZlibEncoder<Vec<u8>>) -> io::Result<()> {
    write_base85_lines(out, &encoder.finish()?);
    writeln!(out)
}

fn write_base85_lines(out: &mut Vec<u8>, bytes: &[u8]) {
    for line in bytes.chunks(BYTES_PER_LINE) {
        out.push(LENGTH_LETTERS[line.len() - 1]);
        for group in line.chunks(4) {
            let mut padded = [0; 4];
            padded[..group.len()].copy_from_slice(group);
            let mut number = u32::from_be_bytes(padded);
            let mut digits = [0; 5];
            for digit in digits.iter_mut().rev() {
                *digit = DIGITS[(number % 85) as usize];
                number /= 85;
            }
            out.extend_from_slice(&digits);
        }
        out.push(b'\n');
    }
}
