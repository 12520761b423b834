//! The sink that stores the contents of new files.

use std::io::{self, Read};

use parking_lot::Mutex;

use super::PieceIndex;
use super::open_pack::{OpenPack, PiecePart};
use super::previous_version::PreviousVersion;
use crate::core::journal::ChunkedContent;
use crate::files::chunk_writer::ChunkWriter;
use crate::files::snapshot::{ContentGroup, ContentSink, split, split_bytes};
use crate::files::{FileStore, PendingChunks};

/// The pieces of a file that is smaller than this go into packs.
const SMALL_FILE_BYTES: usize = 64 << 10;

/// The contents that have been taken for one commit.
pub struct NewContents {
    pub writer: ChunkWriter,
    pieces: Mutex<PieceIndex>,
}

impl NewContents {
    pub fn new(store: &FileStore) -> Self {
        Self { writer: ChunkWriter::new(store), pieces: Mutex::default() }
    }

    /// Makes sure that a content says where its pieces are. Fails unless each piece is new here, or is `stored` already.
    pub fn locate(&mut self, stored: &PieceIndex, content: &mut ChunkedContent) -> io::Result<()> {
        let new = self.pieces.get_mut();
        let placements = content.chunks.iter().map(|piece| stored.get(*piece).or_else(|| new.get(*piece)).cloned());
        let placements = placements.collect::<Option<_>>().ok_or_else(not_stored)?;
        if content.placements.is_empty() {
            content.place(placements);
        }
        Ok(())
    }
}

/// Adds contents to `new`, except for their pieces that are `stored` already.
///
/// What one group stores does not depend on the other groups of the commit. So the same files always give the same
/// packs, in whatever order the groups are taken.
#[derive(Clone, Copy)]
pub struct ContentPacker<'a> {
    pub stored: &'a PieceIndex,
    pub new: &'a NewContents,
}

impl ContentSink for ContentPacker<'_> {
    fn begin_group(&self) -> Box<dyn ContentGroup + '_> {
        let pack = OpenPack::new(&self.new.writer);
        Box::new(PackerGroup { packer: *self, pack, contents: Vec::new(), start_of_file: Vec::new() })
    }
}

/// Prepares one file for its commit. It stores only what the `previous` content of the same path does not have.
pub fn store_upload(
    store: &FileStore,
    file: &mut dyn Read,
    previous: Option<&ChunkedContent>,
) -> io::Result<(ChunkedContent, PendingChunks)> {
    let new = NewContents::new(store);
    let packer = ContentPacker { stored: &PieceIndex::of(previous), new: &new };
    let mut group = packer.begin_group();
    group.add(file, previous)?;
    let content = group.finish()?.pop().ok_or_else(not_stored)?;
    Ok((content, new.writer.finish()?))
}

struct PackerGroup<'a> {
    packer: ContentPacker<'a>,
    pack: OpenPack<'a>,
    contents: Vec<ChunkedContent>,
    start_of_file: Vec<u8>,
}

impl ContentGroup for PackerGroup<'_> {
    fn add(&mut self, file: &mut dyn Read, previous: Option<&ChunkedContent>) -> io::Result<()> {
        let Self { packer: ContentPacker { stored, new }, pack, start_of_file, .. } = self;
        let store = &new.writer.store;
        store.check_not_stopped()?;
        let length = read_start(file, start_of_file)?;
        let start = &start_of_file[..length];
        let content = if length < SMALL_FILE_BYTES {
            split_bytes(start, &mut |piece, bytes| {
                if stored.get(piece).is_some() || pack.contains(piece) {
                    return Ok(());
                }
                pack.add(piece, bytes, &[PiecePart::New(0..bytes.len())])
            })?
        } else {
            let mut previous = PreviousVersion::new(store, stored, previous.map_or(&[], |content| &content.chunks));
            split(start.chain(file), &mut |piece, bytes| {
                store.check_not_stopped()?;
                if stored.get(piece).is_some() || pack.contains(piece) {
                    previous.pass_stored_piece(piece);
                    return Ok(());
                }
                match previous.pass_new_piece(bytes) {
                    Some(parts) => pack.add(piece, bytes, &parts),
                    None => pack.add_alone(piece, bytes),
                }
            })?
        };
        self.contents.push(content);
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<Vec<ChunkedContent>> {
        let Self { packer: ContentPacker { stored, new }, pack, mut contents, .. } = *self;
        let added = pack.finish()?;
        for content in &mut contents {
            let placements =
                content.chunks.iter().map(|piece| added.get(piece).or_else(|| stored.get(*piece)).cloned());
            content.place(placements.collect::<Option<_>>().ok_or_else(not_stored)?);
        }
        let mut pieces = new.pieces.lock();
        contents.iter().for_each(|content| pieces.add(content));
        Ok(contents)
    }
}

/// Reads up to [`SMALL_FILE_BYTES`] into the buffer, and returns how many it read. Unlike `read_to_end`, it asks for all
/// at once, and clears the buffer only once for all the files of a group.
fn read_start(file: &mut dyn Read, buffer: &mut Vec<u8>) -> io::Result<usize> {
    if buffer.is_empty() {
        *buffer = vec![0; SMALL_FILE_BYTES];
    }
    let mut length = 0;
    while length < buffer.len() {
        match file.read(&mut buffer[length..]) {
            Ok(0) => break,
            Ok(count) => length += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(length)
}

fn not_stored() -> io::Error {
    io::Error::other("a file's content was not stored")
}
