//! A folder of a thread as a gzipped tar.
//!
//! It is made whole in a nameless file before it is sent, so that a failure is an error and not half an archive, and a
//! slow client ties up no thread.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::Found;
use super::reach::{Item, Reach, Target, unavailable};
use crate::core::journal::Node;
use crate::core::protocol::{Error, ErrorCode, FileInfo, FileKind, Owner, ThreadId, Timestamp};
use crate::files::snapshot::{Branch, ChunkReader};
use crate::runtime::Runtime;
use crate::sandbox::AgentPath;

/// Before compression, with a header's 512 bytes for each entry.
const MAX_BYTES: u64 = 64 << 30;
/// Each takes a core, so the rest wait.
static PACKING: Semaphore = Semaphore::const_new(2);

impl Runtime {
    /// The entries lie in one folder, which has the name of that at `path`.
    pub async fn archive(
        &self,
        owner: &Owner,
        id: &ThreadId,
        (path, checkpoint): (&str, Option<&str>),
    ) -> Result<Found, Error> {
        let path = AgentPath::parse(path)?;
        let row = self.thread_at(owner, id, checkpoint).await?;
        let layout = self.node.layout.clone();
        let past = checkpoint.is_some();
        let left = CancellationToken::new();
        let _leaving = left.clone().drop_guard();
        let turn = PACKING.acquire().await;
        let pack = move |reach: &mut Reach| {
            let _turn = turn;
            past.then(|| reach.check_kept(&path)).transpose()?;
            let (Some(name), Item::Folder(entries)) = (path.components().last(), reach.read(&path)?) else {
                return Err(Error::invalid(format!("{path} is not a folder in one of the thread's mounts")));
            };
            let file = GzEncoder::new(layout.scratch_file().map_err(unavailable)?, Compression::fast());
            let mut archive = Archive { tar: tar::Builder::new(file), room: MAX_BYTES, left };
            match reach.resolve(&path, true)?.1 {
                Target::Own(stored) => archive.add_own(reach, name.into(), reach.branch(&stored))?,
                _ => archive.add_listed(reach, name.into(), entries, past)?,
            }
            let finish = || {
                let mut file = archive.tar.into_inner()?.finish()?;
                let size = file.stream_position()?;
                file.rewind().map(|()| (file, size))
            };
            finish().map_err(unavailable)
        };
        self.reach(row, pack).await.map(|(file, size)| Found::of(file, size))
    }
}

struct Archive {
    tar: tar::Builder<GzEncoder<File>>,
    room: u64,
    /// The client has gone.
    left: CancellationToken,
}

impl Archive {
    /// With its modes, times and links. A mount that nothing was written to has no `root`.
    fn add_own(&mut self, reach: &Reach, name: PathBuf, root: Option<&Branch>) -> Result<(), Error> {
        let Some(root) = root else { return self.add_folder(&name, 0o755) };
        let mut open = vec![(name, root)];
        let mut nodes = Vec::new();
        let mut chunks = Vec::new();
        while let Some((path, Branch { node, children, .. })) = open.pop() {
            open.extend(children.iter().rev().map(|(name, child)| (path.join(name), child)));
            if let Node::File { content, .. } = node {
                chunks.extend(&content.chunks);
            }
            nodes.push((path, node));
        }
        let mut fetch = |ids: &[_]| reach.vault.fetch(ids);
        let mut contents = ChunkReader::new(&chunks, &mut fetch);
        nodes.into_iter().try_for_each(|(path, node)| match node {
            Node::Folder { mode } => self.add_folder(&path, *mode),
            Node::File { mode, modified, content, .. } => {
                self.add_file(&path, (*mode, Some(modified / 1_000_000_000)), content.size, &mut contents)
            }
            Node::Link { target } => {
                let mut header = self.header(EntryType::Symlink, (0o777, None), 0)?;
                self.tar.append_link(&mut header, &path, target).map_err(unavailable)
            }
        })
    }

    /// The files and folders of any other mount, as the files API shows them. They have no `past`.
    fn add_listed(&mut self, reach: &Reach, name: PathBuf, entries: Vec<FileInfo>, past: bool) -> Result<(), Error> {
        self.add_folder(&name, 0o755)?;
        let mut open: Vec<_> = entries.into_iter().rev().map(|entry| (name.clone(), entry)).collect();
        while let Some((folder, entry)) = open.pop() {
            let path = AgentPath::parse(&entry.path)?;
            let name = folder.join(path.components().last().unwrap_or_default());
            if !matches!(entry.kind, FileKind::File | FileKind::Folder) || (past && reach.check_kept(&path).is_err()) {
                continue;
            }
            if let Target::Own(stored) = reach.resolve(&path, false)?.1 {
                self.add_own(reach, name, reach.branch(&stored))?;
                continue;
            }
            match reach.read(&path)? {
                Item::Folder(entries) => {
                    self.add_folder(&name, 0o755)?;
                    open.extend(entries.into_iter().rev().map(|entry| (name.clone(), entry)));
                }
                Item::Host(file, size) => {
                    let about = file.metadata().map_err(unavailable)?;
                    self.add_file(&name, (about.mode(), Some(about.mtime())), size, file)?;
                }
                Item::Bytes(bytes) => self.add_file(&name, (0o644, None), bytes.len() as u64, &bytes[..])?,
                Item::Own(_) => return Err(Error::internal("a thread's own file lies in another mount")),
            }
        }
        Ok(())
    }

    fn add_folder(&mut self, path: &Path, mode: u32) -> Result<(), Error> {
        let mut header = self.header(EntryType::Directory, (mode, None), 0)?;
        self.tar.append_data(&mut header, path, io::empty()).map_err(unavailable)
    }

    fn add_file(&mut self, path: &Path, about: (u32, Option<i64>), size: u64, content: impl Read) -> Result<(), Error> {
        let mut header = self.header(EntryType::Regular, about, size)?;
        let mut content = content.take(size);
        self.tar.append_data(&mut header, path, &mut content).map_err(unavailable)?;
        match content.limit() {
            0 => Ok(()),
            _ => {
                Err(Error::new(ErrorCode::Unavailable, format!("{} shrank as it was read; try again", path.display())))
            }
        }
    }

    /// An agent chose the modes, so no set-id bit is passed on.
    fn header(&mut self, kind: EntryType, (mode, modified): (u32, Option<i64>), size: u64) -> Result<Header, Error> {
        if self.left.is_cancelled() {
            return Err(Error::new(ErrorCode::Unavailable, "the request was given up"));
        }
        let too_large = || Error::new(ErrorCode::TooLarge, format!("an archive holds at most {} GiB", MAX_BYTES >> 30));
        self.room = self.room.checked_sub(size.saturating_add(512)).ok_or_else(too_large)?;
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_mode(mode & 0o777);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(modified.unwrap_or_else(|| Timestamp::now().0 / 1000).try_into().unwrap_or_default());
        Ok(header)
    }
}
