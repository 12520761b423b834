//! Archives that are refused, whole.

use std::io::Cursor;

use zip::write::SimpleFileOptions;

use super::*;

/// Returns a header with a name that the tar library would refuse.
fn raw_header(kind: EntryType, name: &str, target: &str, size: u64) -> Vec<u8> {
    let mut header = tar_header(kind, 0o644, size);
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_cksum();
    header.as_bytes().to_vec()
}

fn file(name: &str) -> Vec<u8> {
    raw_header(EntryType::Regular, name, "", 0)
}

/// Returns a gzipped tar that has a good file before these blocks.
fn after_a_good_file(blocks: &[Vec<u8>]) -> Vec<u8> {
    gzip(&[file("good"), blocks.concat(), vec![0; 1024]].concat())
}

fn zip_of(name: &str) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for name in ["good", name] {
        zip.start_file(name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored)).unwrap();
        zip.write_all(b"content").unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[track_caller]
fn assert_refused(server: &Server, status: u16, cases: Vec<(Vec<u8>, &str)>) {
    let checkpoints = server.items("/threads/main/checkpoints");
    for (archive, cause) in cases {
        let code = if status == 413 { "too_large" } else { "invalid_request" };
        assert_contains(&put_archive(server, "", archive).assert_problem(status, code), cause);
    }
    assert_eq!((server.items("/threads/main/checkpoints"), server.file("good").status), (checkpoints, 404));
}

#[test]
fn an_archive_stays_within_its_folder_and_replaces_no_folder() {
    let site = Site::new();
    let server = start(&site);
    let mut present = texts(&[("folder/a", ""), ("file", "")]);
    present.insert("link".into(), Leaf::Link("/tmp".into()));
    upload(&server, &present);
    let link = || raw_header(EntryType::Symlink, "out", "/tmp", 0);
    let cases = vec![
        (after_a_good_file(&[file("a/../../tmp/x")]), "has `..` in its path"),
        (zip_of("../tmp/x"), "has `..` in its path"),
        (after_a_good_file(&[file("/tmp/x")]), "is an absolute path"),
        (after_a_good_file(&[link(), file("out/x")]), "goes through a link"),
        (after_a_good_file(&[file("out/x"), link()]), "is both a folder and a file or a link"),
        (after_a_good_file(&[raw_header(EntryType::Link, "hard", "../tmp/x", 0)]), "hard link to something outside"),
        (after_a_good_file(&[raw_header(EntryType::Fifo, "pipe", "", 0)]), "is not a file, a folder or a link"),
        (after_a_good_file(&[file("link/x")]), "/workspace/link, where there is a link"),
        (after_a_good_file(&[file("file/x")]), "/workspace/file, where there is a file"),
        (after_a_good_file(&[file("folder")]), "/workspace/folder is a folder"),
        (zip_of(&"n".repeat(256)), "longer than 255 bytes"),
        (zip_of(&["d"; 300].join("/")), "256 folders deep"),
    ];
    assert_refused(&server, 422, cases);
}

#[test]
fn a_damaged_archive_is_refused() {
    let site = Site::new();
    let server = start(&site);
    let tar = tar_of(&[("good".into(), Leaf::File(noise(1, 2048)))].into());
    let whole = gzip(&tar);
    let with_flipped_byte = |mut bytes: Vec<u8>, index: usize| {
        bytes[index] ^= 1;
        bytes
    };
    let zip = zip_of("other");
    let content = zip.windows(7).rposition(|bytes| bytes == b"content").unwrap();
    let endless_name = [raw_header(EntryType::GNULongName, "name", "", 1 << 40), vec![b'x'; 17 << 20]];
    let cases = vec![
        (Vec::new(), "not a .tar.gz, a .tar or a .zip"),
        (gzip(&[b'x'; 1024]), "damaged"),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (whole[..whole.len() - 2].to_vec(), "cut short"),
        (gzip(&tar[..1000]), "cut short"),
        (gzip(&tar[..512 + 2048]), "cut short"),
        (with_flipped_byte(whole.clone(), whole.len() - 6), "damaged"),
        (zip[..zip.len() - 30].to_vec(), "cut short"),
        (with_flipped_byte(zip, content), "damaged"),
        (after_a_good_file(&endless_name), "headers or its padding are too large"),
    ];
    assert_refused(&server, 422, cases);
}

#[test]
fn an_absurd_archive_is_refused_before_it_is_unpacked() {
    let site = Site::new();
    let server = start(&site);
    let large = [raw_header(EntryType::Regular, "large", "", 1 << 20), vec![0; 1 << 20]].concat();
    let links = (0..17_000).flat_map(|number| raw_header(EntryType::Link, &number.to_string(), "large", 0)).collect();
    let cases = vec![
        (after_a_good_file(&[raw_header(EntryType::Regular, "huge", "", 5 << 40)]), "more than the limit of 16 GiB"),
        (after_a_good_file(&[large, links]), "more than the limit of 16 GiB"),
        ([gzip(&file("same").repeat(1000)).repeat(501), gzip(&[0; 1024])].concat(), "more than 500000 files"),
    ];
    assert_refused(&server, 413, cases);
}

#[test]
fn an_archive_counts_towards_the_quota_by_what_it_adds() {
    let mut site = Site::new();
    let server = start(site.env("HOLDFAST_QUOTA_BYTES", "1000").env("HOLDFAST_QUOTA_FILES", "3"));
    let of_size = |path: &str, size: usize| Tree::from([(path.into(), Leaf::File(vec![b'x'; size]))]);
    upload(&server, &of_size("a", 600));
    upload(&server, &of_size("a", 700));
    let cases = vec![
        (tar_of(&of_size("good", 1001)), "more than the thread's quota of 1000 bytes"),
        (tar_of(&of_size("good", 301)), "would add 301 bytes, and the thread has room for 300"),
        (tar_of(&of_size("good/b/c", 0)), "3 more files and folders"),
    ];
    assert_refused(&server, 413, cases);

    let statuses = race(4, |number| put_archive(&server, "", tar_of(&of_size(&number.to_string(), 200))).status);
    assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 1, "{statuses:?}");
}

#[test]
fn a_busy_thread_refuses_an_archive_whose_commit_would_be_long() {
    let mut site = Site::new();
    let server = start(site.replies([write_file("a", "x"), say("Done.")]));
    let paused = server.run("Write.");
    let archive = after_a_good_file(&Vec::from_iter((0..50_000).map(|number| file(&number.to_string()))));
    assert_contains(&put_archive(&server, "", archive).assert_problem(409, "thread_busy"), "when the thread is idle");
    assert_eq!((server.file("good").status, server.settle(&paused)), (404, paused));
}
