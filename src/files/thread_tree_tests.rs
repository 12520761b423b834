//! Commits changes as a lease holder and as an upload do, to a real database, and reads them back.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio_util::sync::CancellationToken;

use super::file_log::ROOT_DUE_WEIGHT;
use super::snapshot::{ContentSink, ContentSource, FileTree, split};
use super::thread_tree::{CommittedChanges, PreparedChanges, ThreadTree};
use super::{ChunkWriter, ContentStore, FileStore, PreparedRoot, store_upload};
use crate::config::{DatabaseLocation, StorageOptions};
use crate::core::journal::{ChunkSpan, ChunkedContent, FileNode, FileTreeChange};
use crate::core::protocol::{JournalPosition, Metadata, Owner, ThreadId};
use crate::db::tests::on_both_databases;
use crate::db::{Db, DbConnection, DbError};
use crate::task::{Shutdown, run_blocking};

on_both_databases!(
    the_lease_holder_and_every_reader_agree_at_every_position,
    a_short_log_is_read_without_waiting_for_a_root,
    edits_of_a_large_file_read_back_and_store_little,
    known_content_is_not_stored_again_and_unknown_content_is_refused
);

/// One thread, whose positions are handed out without a journal.
struct TestThread {
    store: FileStore,
    head: JournalPosition,
}

impl TestThread {
    async fn run(location: DatabaseLocation, test: impl FnOnce(Self) + Send + 'static) {
        let db = Arc::new(Db::open(&location, Duration::from_secs(600)).await.unwrap());
        let mut transaction = db.begin().await.unwrap();
        let created =
            transaction.conn().create_thread(&Owner::keyless(), &ThreadId::random(), None, &Metadata::new()).await;
        transaction.commit().await.unwrap();
        let contents = Arc::new(ContentStore::open(StorageOptions::default(), db, Shutdown::default()).await.unwrap());
        let store = FileStore::new(&contents, created.unwrap().unwrap().key, None);
        run_blocking(move || test(Self { store, head: JournalPosition::default() })).await;
    }

    fn tree_at(&self, position: JournalPosition) -> ThreadTree {
        let mut tree =
            ThreadTree::new(&self.store.contents, self.store.thread, &["w".into()], CancellationToken::new());
        tree.advance(position, None).unwrap();
        tree
    }

    fn append(&mut self, write: impl AsyncFnOnce(&mut DbConnection<'_>, JournalPosition) -> Result<(), DbError>) {
        self.head = self.head.plus(1);
        self.store.handle.block_on(async {
            let mut transaction = self.store.contents.db.begin().await.unwrap();
            write(&mut transaction.conn(), self.head).await.unwrap();
            transaction.commit().await.unwrap();
        });
    }

    fn commit(&mut self, tree: &mut ThreadTree, changes: PreparedChanges) {
        let thread = self.store.thread;
        let until = self.head;
        self.append(async |conn, position| changes.record(conn, thread, position).await);
        tree.advance(until, Some(CommittedChanges { position: self.head, changes })).unwrap();
    }

    fn upload(&mut self, path: PathBuf, bytes: Option<&[u8]>) {
        let thread = self.store.thread;
        let (content, chunks) = store_upload(&self.store, &mut bytes.unwrap_or_default(), None).unwrap();
        let change = FileTreeChange { path, node: bytes.map(|_| file(content)) };
        self.append(async |conn, position| {
            chunks.commit(conn, thread, position).await?;
            conn.insert_changes(thread, position, &[change]).await
        });
    }

    fn rewind(&mut self, to: JournalPosition) {
        let thread = self.store.thread;
        let root = PreparedRoot::of(self.store.tree(to).unwrap(), self.head, ChunkWriter::new(&self.store)).unwrap();
        self.append(async |conn, position| root.record(conn, thread, position).await);
    }

    /// Commits one version of `w/f`, and returns how many of its bytes are in chunks that the last version did not use.
    fn write(&mut self, tree: &mut ThreadTree, bytes: &[u8]) -> usize {
        let previous = content_at(tree, "w/f");
        let content = take(tree, &[bytes], previous.as_ref()).remove(0);
        let prepared = tree.prepare(vec![FileTreeChange { path: "w/f".into(), node: Some(file(content)) }]).unwrap();
        self.commit(tree, prepared);
        let reopened = self.tree_at(self.head);
        let content = content_at(&reopened, "w/f").unwrap();
        assert!(read(&reopened, &[&content]) == bytes);
        let old: HashSet<_> = previous.iter().flat_map(ChunkedContent::spans).map(ChunkSpan::chunk).collect();
        let new: HashSet<_> = content.spans().map(ChunkSpan::chunk).filter(|chunk| !old.contains(chunk)).collect();
        (self.store.tree_reader().fetch)(&Vec::from_iter(new)).unwrap().iter().map(Vec::len).sum()
    }
}

fn file(content: ChunkedContent) -> FileNode {
    FileNode::File { mode: 0o644, modified: 1, content, link_group: None }
}

fn noise(random: &mut Rng, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    random.fill(&mut bytes);
    bytes
}

fn content_at(tree: &ThreadTree, path: &str) -> Option<ChunkedContent> {
    FileTreeChange { path: path.into(), node: Some(tree.tree().get(Path::new(path))?.node.clone()) }.content().cloned()
}

fn take(tree: &ThreadTree, files: &[impl AsRef<[u8]>], previous: Option<&ChunkedContent>) -> Vec<ChunkedContent> {
    let sink = tree.sink();
    let mut group = sink.begin_group();
    files.iter().for_each(|bytes| group.add(&mut bytes.as_ref(), previous).unwrap());
    group.finish().unwrap()
}

fn read(tree: &ThreadTree, contents: &[&ChunkedContent]) -> Vec<u8> {
    let mut bytes = Vec::new();
    tree.source().read(contents).read_to_end(&mut bytes).unwrap();
    bytes
}

fn hashed(bytes: &[u8]) -> ChunkedContent {
    split(bytes, &mut |_, _| Ok(())).unwrap()
}

async fn the_lease_holder_and_every_reader_agree_at_every_position(location: DatabaseLocation) {
    TestThread::run(location, |mut thread| {
        let random = &mut Rng::with_seed(1);
        let random_path = |random: &mut Rng| {
            PathBuf::from_iter(
                ["w".into()].into_iter().chain((0..random.usize(1..4)).map(|_| random.u8(..4).to_string())),
            )
        };
        let mut holder = thread.tree_at(thread.head);
        let mut history = Vec::<(JournalPosition, FileTree)>::new();
        for _ in 0..60 {
            let count = [1, 3, 9, 40, 60, 60, 80, 80][random.usize(..8)];
            let files: Vec<_> = (0..count).map(|_| random.u8(..).to_string().repeat(random.usize(..30))).collect();
            let to_change = |content| {
                let node = [Some(file(content)), Some(FileNode::Folder { mode: 0o700 }), None]
                    [random.usize(..9).saturating_sub(6)]
                .clone();
                FileTreeChange { path: random_path(random), node }
            };
            let changes = take(&holder, &files, None).into_iter().map(to_change).collect();
            let prepared = holder.prepare(changes).unwrap();
            for _ in 0..random.usize(..6).saturating_sub(2) {
                thread.upload(random_path(random), random.bool().then_some(b"uploaded"));
                if random.bool() {
                    holder.advance(thread.head, None).unwrap();
                }
            }
            thread.commit(&mut holder, prepared);
            history.push((thread.head, holder.tree().clone()));
            if random.usize(..6) == 0 {
                let target = random.choice(&history).filter(|_| random.usize(..4) > 0);
                let (position, files) = target
                    .cloned()
                    .unwrap_or_else(|| (JournalPosition(0), thread.tree_at(JournalPosition(0)).tree().clone()));
                thread.rewind(position);
                holder.advance(thread.head, None).unwrap();
                assert_eq!(holder.tree(), &files);
                history.push((thread.head, files));
            }
        }
        let mut follower = thread.tree_at(JournalPosition(0));
        for (position, files) in &history {
            let reopened = thread.tree_at(*position);
            assert_eq!(reopened.tree(), files);
            reopened.tree().contents().for_each(|content| assert_eq!(hashed(&read(&reopened, &[content])), *content));
            if random.usize(..3) == 0 {
                follower.advance(*position, None).unwrap();
                assert_eq!(follower.tree(), files);
            }
        }
    })
    .await;
}

async fn a_short_log_is_read_without_waiting_for_a_root(location: DatabaseLocation) {
    TestThread::run(location, |mut thread| {
        let key = thread.store.thread;
        let put = |number| FileTreeChange { path: format!("w/{number}").into(), node: Some(file(hashed(b""))) };
        let changes: Vec<_> = (0..=ROOT_DUE_WEIGHT).map(put).collect();
        thread.append(async |conn, position| conn.insert_changes(key, position, &changes).await);

        let lock = thread.store.contents.root_lock(key);
        let other_reader = lock.lock();
        let (tree, weight) = thread.store.tree_and_log_weight(thread.head).unwrap();
        assert_eq!(weight, changes.len());
        assert!(changes.iter().all(|change| tree.get(&change.path).unwrap().is_some()));
        drop(other_reader);
        assert_eq!(thread.store.tree_and_log_weight(thread.head).unwrap().1, 0);
    })
    .await;
}

async fn edits_of_a_large_file_read_back_and_store_little(location: DatabaseLocation) {
    TestThread::run(location, |mut thread| {
        let random = &mut Rng::with_seed(2);
        let mut holder = thread.tree_at(thread.head);
        let mut bytes = noise(random, 1 << 20);
        thread.write(&mut holder, &bytes);
        let mut stored = 0;
        for _ in 0..5 {
            for page in [0; 4].map(|_| random.usize(..256)) {
                random.fill(&mut bytes[page * 4096..][..4096]);
            }
            stored += thread.write(&mut holder, &bytes);
        }
        assert!(stored < 5 * 4 * 4096 * 3 / 2, "{stored}");

        for _ in 0..25 {
            let start = random.usize(..bytes.len());
            let end = bytes.len().min(start + random.usize(..20_000));
            match random.usize(..5) {
                0 => drop(bytes.splice(start..start, noise(random, 300))),
                1 => drop(bytes.drain(start..end)),
                2 => bytes.extend(noise(random, 3000)),
                3 => bytes[start..end].fill(0),
                _ => bytes.iter_mut().skip(start % 999).step_by(random.usize(2000..20_000)).for_each(|byte| *byte ^= 1),
            }
            thread.write(&mut holder, &bytes);
        }
    })
    .await;
}

async fn known_content_is_not_stored_again_and_unknown_content_is_refused(location: DatabaseLocation) {
    TestThread::run(location, |mut thread| {
        let random = &mut Rng::with_seed(3);
        let files: Vec<_> = (0..20).map(|number| noise(random, 1 + number * 3000)).collect();
        let put = |name: String, content| FileTreeChange { path: Path::new("w").join(name), node: Some(file(content)) };
        let mut holder = thread.tree_at(thread.head);
        // What was prepared but never committed does not count as stored.
        let lost = take(&holder, &files[..10], None);
        drop(holder.prepare(vec![put("lost".into(), lost[0].clone())]).unwrap());
        assert!(holder.prepare(vec![put("lost".into(), lost[0].clone())]).is_err());

        let contents = take(&holder, &files, None);
        let packs: HashSet<_> = contents.iter().flat_map(ChunkedContent::spans).map(ChunkSpan::chunk).collect();
        assert!(packs.len() <= 5, "{}", packs.len());
        let changes = contents.iter().enumerate().map(|(index, content)| put(index.to_string(), content.clone()));
        let prepared = holder.prepare(changes.collect()).unwrap();
        thread.commit(&mut holder, prepared);

        let mut holder = thread.tree_at(thread.head);
        assert_eq!(take(&holder, &files[3..9], None)[0].placements, contents[3].placements);
        let prepared = holder.prepare(vec![put("copy".into(), hashed(&files[12]))]).unwrap();
        thread.commit(&mut holder, prepared);
        let reopened = thread.tree_at(thread.head);
        assert!(
            read(&reopened, &[&content_at(&reopened, "w/copy").unwrap(), &contents[1]])
                == [&files[12][..], &files[1]].concat()
        );
    })
    .await;
}
