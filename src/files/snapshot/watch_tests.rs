//! Holds a watched folder to the same answers as a scan, and counts what it looks at.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags, RenameFlags};

use super::contents::ContentGroup;
use super::tests::StoredFolder;
use super::tree::TreeChildren;
use super::*;
use crate::core::journal::ChunkedContent;
use crate::folder_watch::{FolderWatch, FolderWatcher, WatchInterest, open_to_watch};

const PLENTY: usize = 10_000;
const PAGE_BYTES: usize = 4096;

/// A watcher of its own keeps other tests' overflows from causing scans.
fn watcher(folder_budget: usize, file_budget: usize) -> Option<Arc<FolderWatcher>> {
    Some(FolderWatcher::open(folder_budget, file_budget).unwrap())
}

/// Returns what a scan that remembers nothing finds to differ from the tree.
fn scan(stored: &StoredFolder) -> FolderCapture {
    let mut folder = SyncedFolder::open(&stored.folder.path, None, None);
    folder.capture(&stored.tree, &WalkScope::All, &DISCARD_CONTENTS).unwrap()
}

/// Returns the paths at and below which two folders differ.
fn differing_paths(at: &Path, old: &TreeChildren, new: &TreeChildren) -> Vec<PathBuf> {
    let names = old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)));
    let paths_at = |name| match (old.get(name), new.get(name)) {
        (Some(old), Some(new)) if old.node == new.node => differing_paths(&at.join(name), &old.children, &new.children),
        _ => vec![at.join(name)],
    };
    names.flat_map(paths_at).collect()
}

fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The first page of a file, mapped for writing. The file's descriptor is closed.
struct MappedPage(*mut u8);

impl MappedPage {
    fn of(file: File) -> io::Result<Self> {
        file.set_len(PAGE_BYTES as u64)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses the address, and the descriptor is open.
        let address =
            unsafe { libc::mmap(std::ptr::null_mut(), PAGE_BYTES, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        if address == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(Self(address.cast())) }
    }

    /// Nobody may have shortened the file.
    fn write(&self, byte: u8) {
        // SAFETY: the page is mapped and lies within the file.
        unsafe { self.0.write_volatile(byte) }
    }
}

impl Drop for MappedPage {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `of` made, and nothing refers to it.
        unsafe { libc::munmap(self.0.cast(), PAGE_BYTES) };
    }
}

/// Ending an asynchronous context is slow, so one lasts for the whole process.
fn write_asynchronously(file: &File, bytes: &[u8]) -> io::Result<()> {
    static CONTEXT: Mutex<libc::c_ulong> = Mutex::new(0);
    const WRITE: u64 = 1;
    let mut context = CONTEXT.lock();
    // This is `struct iocb` on a little-endian machine.
    let request = [0, 0, WRITE | (file.as_raw_fd() as u64) << 32, bytes.as_ptr() as u64, bytes.len() as u64, 0, 0, 0];
    let mut event = [0u64; 4];
    // SAFETY: each pointer is to memory of the size that the call expects, and the write has ended when this returns.
    unsafe {
        if *context == 0 {
            check(libc::syscall(libc::SYS_io_setup, 1usize, &raw mut *context))?;
        }
        check(libc::syscall(libc::SYS_io_submit, *context, 1usize, [request.as_ptr()].as_ptr()))?;
        check(libc::syscall(libc::SYS_io_getevents, *context, 1usize, 1usize, event.as_mut_ptr(), 0usize))
    }
}

/// Changes a folder at random, as commands might.
struct RandomCommand {
    root: PathBuf,
    random: Rng,
    /// The files that a command which is still running has open.
    open_files: Vec<File>,
}

impl RandomCommand {
    /// Folders are mostly named `d` and `e`, so that most paths exist.
    fn path(&mut self, last_names: &[&str]) -> PathBuf {
        let folders: PathBuf = (0..self.random.usize(..3)).map(|_| ["d", "e"][self.random.usize(..2)]).collect();
        self.root.join(folders).join(last_names[self.random.usize(..last_names.len())])
    }

    fn step(&mut self) -> io::Result<()> {
        let file = self.path(&["a", "b", "c"]);
        let other = self.path(&["a", "b", "c"]);
        let folder = self.path(&["d", "e"]);
        let any = self.path(&["a", "b", "d", "e"]);
        let bytes = self.random.u64(..).to_le_bytes();
        let open = |path: &Path| File::options().read(true).write(true).open(path);
        let write = |path: &Path| open(path)?.write_all_at(&bytes, 0);
        match self.random.u8(..32) {
            0..4 => fs::write(file, bytes),
            4..7 => fs::create_dir_all(folder),
            7 => write(&file),
            8 => fs::remove_file(file),
            9 => fs::remove_dir_all(folder),
            10 => fs::rename(file, other),
            11 => fs::rename(folder, any),
            12 => Ok(rustix::fs::renameat_with(CWD, &any, CWD, &folder, RenameFlags::EXCHANGE)?),
            13 => fs::set_permissions(any, Permissions::from_mode(0o700 | self.random.u32(..0o100))),
            14 => open(&file)?.set_modified(UNIX_EPOCH + Duration::from_secs(self.random.u64(..3))),
            15 => symlink("nowhere", any),
            16 | 17 => fs::hard_link(file, other),
            18 => {
                let path = std::ffi::CString::new(file.into_os_string().into_encoded_bytes())?;
                // SAFETY: the path is a C string that outlives the call.
                check(unsafe { libc::truncate(path.as_ptr(), self.random.i64(0..20)) })
            }
            19 => Ok(rustix::fs::fallocate(open(&file)?, FallocateFlags::empty(), 0, self.random.u64(1..99))?),
            20 => Ok(rustix::fs::copy_file_range(open(&other)?, None, open(&file)?, None, 8).map(drop)?),
            21 => {
                let (reader, mut writer) = io::pipe()?;
                writer.write_all(&bytes)?;
                let file = open(&file)?;
                let no_offset = std::ptr::null_mut();
                // SAFETY: both descriptors are open, and the offsets may be null.
                check(unsafe { libc::splice(reader.as_raw_fd(), no_offset, file.as_raw_fd(), no_offset, 8, 0) } as i64)
            }
            22 => {
                let unnamed = File::from(rustix::fs::open(&folder, OFlags::TMPFILE | OFlags::RDWR, Mode::RWXU)?);
                let path = format!("/proc/self/fd/{}", unnamed.as_raw_fd());
                rustix::fs::linkat(CWD, path, CWD, &file, AtFlags::SYMLINK_FOLLOW)?;
                unnamed.write_all_at(&bytes, 0)
            }
            23 => MappedPage::of(open(&file)?).map(|page| page.write(bytes[0])),
            24 => write_asynchronously(&open(&file)?, &bytes),
            25..28 => {
                // A write through a link that is gone again, in an old folder or in a new one.
                let hideout = if self.random.bool() { self.root.join("new") } else { folder };
                fs::create_dir_all(&hideout)?;
                let link = hideout.join("link");
                fs::hard_link(&file, &link)?;
                let written = open(&link).and_then(|file| {
                    file.write_all_at(&bytes, 0)?;
                    self.open_files.extend(self.random.bool().then_some(file));
                    Ok(())
                });
                fs::remove_file(link)?;
                written.and(fs::remove_dir(hideout))
            }
            28 => open(&file).map(|file| self.open_files.push(file)),
            29 => self.open_files.pop().map_or(Ok(()), |file| file.write_all_at(&bytes, 0)),
            30 => {
                // A write that keeps the size and the time.
                let modified = fs::metadata(&file)?.modified()?;
                write(&file)?;
                open(&file)?.set_modified(modified)
            }
            _ => {
                fs::remove_file(&file)?;
                rustix::fs::mknodat(CWD, &file, rustix::fs::FileType::Socket, Mode::RWXU, 0).map_err(Into::into)
            }
        }
    }

    /// Makes more events than the kernel's queue holds.
    fn flood(&self) {
        let limit: usize =
            fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap().trim().parse().unwrap();
        let files = ["x", "y"].map(|name| File::create(self.root.join(name)).unwrap());
        (0..=limit).for_each(|count| files[count % 2].write_all_at(b"x", 0).unwrap());
    }
}

/// `HOLDFAST_WATCH_SEEDS` asks for a longer search.
fn watch_and_scan_agree(watcher: Option<Arc<FolderWatcher>>) {
    let seeds = std::env::var("HOLDFAST_WATCH_SEEDS").map_or(30, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut stored = StoredFolder::with_watcher(watcher.clone());
        stored.folder.may_link_outside = false;
        let root = stored.folder.path.clone();
        let mut command = RandomCommand { root, random: Rng::with_seed(seed), open_files: Vec::new() };
        let mut earlier_tree = FileTree::default();
        for round in 0..40 {
            if seed % 10 == 0 && round == 20 {
                command.flood();
            }
            for _ in 0..if round == 0 { 150 } else { command.random.usize(1..8) } {
                // Many steps fail, as on a path that does not exist.
                let _ = command.step();
            }
            match command.random.u8(..10) {
                0 => {
                    command.open_files.clear();
                    stored.restore(WalkScope::All);
                }
                1 => {
                    command.open_files.clear();
                    let changed = differing_paths(Path::new(""), &stored.tree.0, &earlier_tree.0);
                    std::mem::swap(&mut stored.tree, &mut earlier_tree);
                    stored.restore_after(&changed, WalkScope::All);
                }
                _ => {
                    stored.is_idle = command.open_files.is_empty();
                    let is_untouched = stored.folder.is_untouched();
                    let captured = stored.capture(WalkScope::All);
                    assert!(!is_untouched || captured.changes.is_empty(), "seed {seed}, round {round}");
                }
            }
            assert_eq!(scan(&stored), FolderCapture::default(), "seed {seed}, round {round}");
        }
    }
}

#[test]
fn a_watch_of_every_file_agrees_with_a_scan() {
    watch_and_scan_agree(watcher(PLENTY, PLENTY));
}

#[test]
fn a_watch_of_folders_alone_agrees_with_a_scan() {
    watch_and_scan_agree(watcher(PLENTY, 0));
}

#[test]
fn a_watch_of_some_files_agrees_with_a_scan() {
    watch_and_scan_agree(watcher(PLENTY, 12));
}

#[test]
fn a_watch_that_runs_out_of_folders_agrees_with_a_scan() {
    watch_and_scan_agree(watcher(10, 5));
}

#[test]
fn the_stat_cache_alone_agrees_with_a_scan() {
    watch_and_scan_agree(None);
}

#[test]
fn changes_during_a_capture_are_found_by_the_next() {
    for (seed, file_budget) in (0..12).zip([PLENTY, 0, 12].into_iter().cycle()) {
        let mut stored = StoredFolder::with_watcher(watcher(PLENTY, file_budget));
        stored.folder.may_link_outside = false;
        let root = stored.folder.path.clone();
        let mut command = RandomCommand { root, random: Rng::with_seed(seed), open_files: Vec::new() };
        stored.is_idle = false;
        std::thread::scope(|scope| {
            let running = scope.spawn(move || (0..2000).for_each(|_| drop(command.step())));
            while !running.is_finished() {
                stored.capture(WalkScope::All);
            }
        });
        stored.is_idle = true;
        stored.capture(WalkScope::All);
        assert_eq!(scan(&stored), FolderCapture::default(), "seed {seed}");
    }
}

#[test]
fn a_write_to_memory_that_was_mapped_before_the_last_capture_is_found() {
    let mut stored = StoredFolder::with_watcher(watcher(PLENTY, PLENTY));
    let path = stored.folder.path.join("mapped");
    let page = MappedPage::of(File::options().read(true).write(true).create_new(true).open(&path).unwrap()).unwrap();
    page.write(1);
    stored.is_idle = false;
    stored.capture(WalkScope::All);
    page.write(2);
    drop(page);
    assert_eq!(stored.changed_paths(WalkScope::All), ["mapped"]);
}

/// Returns a folder with 1,000 captured files in 100 folders.
fn installed(file_budget: usize) -> StoredFolder {
    let mut stored = StoredFolder::with_watcher(watcher(PLENTY, file_budget));
    stored.folder.may_link_outside = false;
    stored.capture(WalkScope::All);
    for number in 0..1000 {
        let folder = stored.folder.path.join(format!("tree/{}", number / 10));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{}", number % 10)), format!("{number:999}\n")).unwrap();
    }
    assert_eq!(stored.capture(WalkScope::All).changes.len(), 1101);
    stored
}

/// Returns how many entries the capture after a script visits.
fn visits_after(stored: &mut StoredFolder, script: &str) -> usize {
    stored.sh(script);
    let before = stored.folder.visited;
    stored.capture(WalkScope::All);
    assert_eq!(scan(stored), FolderCapture::default(), "{script}");
    stored.folder.visited - before
}

#[test]
fn a_capture_visits_only_what_changed() {
    let mut stored = installed(PLENTY);
    assert!(stored.folder.is_untouched());
    assert_eq!((visits_after(&mut stored, "echo >> tree/7/7"), stored.bytes_read), (3, 1001));
    assert_eq!(visits_after(&mut stored, "grep -r x tree"), 0);
    assert_eq!(visits_after(&mut stored, "chmod 700 tree"), 1);
    assert_eq!(visits_after(&mut stored, "mkdir t; echo > t/tmp; ln t/tmp object; rm -r t"), 2);
    assert_eq!(visits_after(&mut stored, "mkdir t; ln tree/1/1 t/b; echo x >> t/b; rm -r t"), 4);
    assert_eq!(visits_after(&mut stored, "mv tree/2 tree/moved"), 13);
}

#[test]
fn files_without_a_watch_are_checked_only_where_a_link_could_hide() {
    let mut stored = installed(0);
    assert_eq!(visits_after(&mut stored, "echo >> tree/7/7"), 3);
    assert_eq!(visits_after(&mut stored, "echo > lock; mv lock tree/7/7; echo > new; rm tree/7/8"), 6);
    assert_eq!(visits_after(&mut stored, "ln tree/1/1 b; echo x >> b; rm b"), 1001);

    stored.folder.may_link_outside = true;
    assert_eq!(visits_after(&mut stored, "ln tree/1/1 ../b; echo x >> ../b; rm ../b"), 1000);
}

#[test]
fn a_large_install_is_watched_from_the_first_command_that_could_hide_a_link() {
    let mut stored = StoredFolder::with_watcher(watcher(3 * PLENTY, 3 * PLENTY));
    stored.folder.may_link_outside = false;
    // However many threads walk these, one of them visits more than it watches at once.
    stored.sh("for folder in $(seq 200); do mkdir $folder; (cd $folder; touch $(seq 100)); done");
    stored.capture(WalkScope::All);
    assert_eq!(visits_after(&mut stored, "echo >> 7/7"), 2);
    let write_through_links =
        "mkdir t; for folder in $(seq 200); do ln $folder/1 t/$folder; echo >> t/$folder; done; rm -r t";
    assert!(visits_after(&mut stored, write_through_links) > 1000);
    assert_eq!(visits_after(&mut stored, write_through_links), 401);
}

#[test]
fn nothing_is_visited_after_a_restore() {
    let mut stored = installed(PLENTY);
    fs::rename(&stored.folder.path, stored.scratch.path().join("evicted")).unwrap();
    fs::create_dir(&stored.folder.path).unwrap();
    assert_eq!(stored.restore(WalkScope::All), 1000);
    assert!(stored.folder.is_untouched());
    assert_eq!(visits_after(&mut stored, "mkdir t; ln tree/1/1 t/b; echo x >> t/b; rm -r t"), 4);

    stored.sh("echo >> tree/7/7");
    let before = stored.folder.visited;
    assert_eq!((stored.restore(WalkScope::All), stored.folder.visited - before), (1, 3));
    assert!(stored.folder.is_untouched());
}

#[test]
fn a_dropped_folder_gives_its_watches_back() {
    let watcher = watcher(PLENTY, 5).unwrap();
    let mut stored = StoredFolder::with_watcher(Some(watcher.clone()));
    stored.sh("mkdir a b c d e");
    stored.capture(WalkScope::All);
    assert!(watcher.is_short_of_watches());
    stored.folder = SyncedFolder::open(&stored.folder.path, None, None);
    assert!(!watcher.is_short_of_watches());
}

#[test]
fn a_cache_path_is_measured_and_never_captured() {
    for watcher in [watcher(PLENTY, PLENTY), None] {
        let mut stored = StoredFolder::with_watcher(None);
        stored.folder = SyncedFolder::open(&stored.folder.path, None, watcher).with_cache_paths(vec!["a/cache".into()]);
        let steps = [
            ("mkdir -p a/cache/in; echo 1 > a/cache/in/f; echo 22 > a/cache/g", TreeSize { bytes: 5, files: 4 }),
            ("echo 1 >> a/cache/in/f; chmod 700 a/cache", TreeSize { bytes: 7, files: 4 }),
            ("mv a/cache/in a/out", TreeSize { bytes: 3, files: 2 }),
            ("mv a b", TreeSize::default()),
            ("mv b a", TreeSize { bytes: 3, files: 2 }),
        ];
        for (script, size) in steps {
            stored.sh(script);
            stored.capture(WalkScope::All);
            stored.restore(WalkScope::All);
            assert_eq!(stored.folder.cached.size_beyond(&stored.tree), size, "{script}");
            assert_eq!(stored.tree.get(Path::new("a/cache")), None);
        }
        assert_eq!(stored.sh("cat a/cache/g a/out/f"), b"22\n1\n1\n");
    }
}

#[test]
fn stored_files_at_a_cache_path_do_not_hide_growth_after_a_reset() {
    let mut stored = StoredFolder::with_watcher(None);
    stored.sh("mkdir cache; echo stored > cache/seed");
    stored.capture(WalkScope::All);
    let paths = vec![PathBuf::from("cache")];
    stored.folder =
        SyncedFolder::open(&stored.folder.path, None, watcher(PLENTY, PLENTY)).with_cache_paths(paths.clone());
    stored.capture(WalkScope::All);
    stored.folder.reset_cache(&stored.tree, &paths, &ChunkLookup(|_| Err(io::ErrorKind::NotFound.into()))).unwrap();
    stored.sh("echo new > cache/new");
    stored.capture(WalkScope::All);
    assert_eq!(stored.folder.cached.size_beyond(&stored.tree), TreeSize { bytes: 4, files: 1 });
}

#[test]
fn a_watch_of_names_is_not_told_of_the_writes_that_another_watch_asks_for() {
    let watcher = watcher(PLENTY, PLENTY).unwrap();
    let mut stored = StoredFolder::with_watcher(Some(watcher.clone()));
    stored.sh("echo > file");
    stored.capture(WalkScope::All);
    let names = FolderWatch::new(watcher, WatchInterest::Names);
    names.take_changes();
    names.add_folder(Path::new(""), &open_to_watch(&stored.folder.path).unwrap());
    stored.sh("echo >> file");
    assert!(names.is_quiet(false));
    assert_eq!(stored.changed_paths(WalkScope::All), ["file"]);
}

/// A sink that records the sizes of the files in each group.
#[derive(Default)]
struct GroupSizes(Mutex<Vec<Vec<u64>>>);

struct SizedGroup<'a>(&'a GroupSizes, Vec<ChunkedContent>);

impl ContentSink for GroupSizes {
    fn begin_group(&self) -> Box<dyn ContentGroup + '_> {
        Box::new(SizedGroup(self, Vec::new()))
    }
}

impl ContentGroup for SizedGroup<'_> {
    fn add(&mut self, file: &mut dyn Read, _: Option<&ChunkedContent>) -> io::Result<()> {
        self.1.push(split(file, &mut |_, _| Ok(()))?);
        Ok(())
    }

    fn finish(self: Box<Self>) -> io::Result<Vec<ChunkedContent>> {
        self.0.0.lock().push(self.1.iter().map(|content| content.size).collect());
        Ok(self.1)
    }
}

#[test]
fn one_more_file_changes_only_the_groups_beside_it() {
    let stored = StoredFolder::with_watcher(None);
    let create = |name: &str, size| File::create(stored.folder.path.join(name)).unwrap().set_len(size).unwrap();
    let groups = || {
        let sink = GroupSizes::default();
        SyncedFolder::open(&stored.folder.path, None, None).capture(&stored.tree, &WalkScope::All, &sink).unwrap();
        sink.0.into_inner()
    };
    (0..400).for_each(|number| create(&number.to_string(), 8000 + number));
    create("200-large", 200_000);
    let before = groups();
    assert!(before.contains(&vec![200_000]) && (15..60).contains(&before.len()), "{}", before.len());
    assert!(before.iter().all(|group| group.iter().sum::<u64>() <= 256 << 10));
    create("1-new", 7000);
    assert!((1..=3).contains(&groups().iter().filter(|group| !before.contains(group)).count()));
}

#[test]
fn nothing_is_read_past_the_quota() {
    let mut stored = StoredFolder::with_watcher(watcher(PLENTY, PLENTY));
    stored.sh("echo > a; truncate -s 100M b");
    let sink = GroupSizes::default();
    let limit = GrowthLimit { free: TreeSize { bytes: 1 << 20, files: 9 }, exempt: Path::new("none") };
    let limited = CaptureOptions { limit: Some(limit), ..CaptureOptions::default() };
    let excess = stored.folder.capture_within(&stored.tree, &WalkScope::All, &limited, &sink).unwrap().unwrap_err();
    assert_eq!(excess.path, Path::new("b"));
    assert!(sink.0.lock().is_empty());
}
