//! What a write does and refuses when nothing crashes.

use std::time::Duration;

use super::super::lock::LockKind;
use super::*;

#[test]
fn a_write_is_made_once_even_if_the_person_has_reverted_it() {
    let before = tree([("a", file("old"))]);
    let site = Site::new(&before);
    let changes = changes_between(&before, &tree([("a", file("new"))]));
    assert_eq!(site.write(&changes).unwrap(), WriteOutcome::Written);
    fs::write(site.at("a"), "old").unwrap();
    assert_eq!((site.write(&changes).unwrap(), site.tree()), (WriteOutcome::Written, before));
}

#[test]
fn every_unexpected_path_is_named_and_nothing_is_written() {
    let runnable = PathState::File { content: "old".into(), mode: 0o755 };
    let expected = tree(["content", "gone", "mode", "same", "full/a"].map(|path| (path, file("old"))));
    let found = tree([
        ("content", file("odd")),
        ("mode", runnable),
        ("same", file("old")),
        ("full/a", file("old")),
        ("full/mine", file("")),
        ("taken", file("")),
        ("way", link("full")),
    ]);
    let site = Site::new(&found);
    let mut changes =
        changes_between(&expected, &tree(["content", "full", "same", "taken"].map(|it| (it, file("new")))));
    changes.push(addition("way/b", file("new")));
    let unexpected = vec![
        UnexpectedCause::Changed.at("content"),
        UnexpectedCause::FolderNotEmpty.at("full"),
        UnexpectedCause::Changed.at("gone"),
        UnexpectedCause::Changed.at("mode"),
        UnexpectedCause::Occupied.at("taken"),
        UnexpectedCause::NotAFolder.at("way"),
    ];
    assert_eq!((site.write(&changes).unwrap(), site.tree()), (WriteOutcome::Unexpected(unexpected), found));
}

#[test]
fn a_deleted_folder_stays_if_it_holds_anything_else() {
    let known = tree([("empty/in/a", file("")), ("used/a", file(""))]);
    let site = Site::new(&known);
    fs::write(site.at("used/mine"), "").unwrap();
    assert_eq!(site.write(&changes_between(&known, &Tree::new())).unwrap(), WriteOutcome::Written);
    assert_eq!(Vec::from_iter(site.tree().into_keys()), ["used", "used/mine"].map(PathBuf::from));
}

#[test]
fn a_path_that_is_not_plain_is_refused() {
    let site = Site::new(&Tree::new());
    let outside = site.top.join("outside");
    let deep = ["a"; 257].join("/");
    let paths = ["", ".", "../outside", "a/../b", "a//b", "a/", "a\0", "a/.GIT/config", ".Holdfast-Write/a", &deep];
    for path in paths.into_iter().chain(outside.to_str()) {
        let outcome = site.write(&[addition("fine", file("")), addition(path, file(""))]);
        assert!(matches!(outcome, Err(FolderWriteError::InvalidPath { .. })), "{path}");
    }
    for second in ["a", "a/b"] {
        let outcome = site.write(&[addition("a", link("..")), addition(second, file(""))]);
        assert!(matches!(outcome, Err(FolderWriteError::InvalidPath { .. })), "{second}");
    }
    assert_eq!((site.tree(), outside.exists()), (Tree::new(), false));
}

#[test]
fn a_folder_that_becomes_a_link_at_any_step_is_not_followed() {
    let before = tree([("d/a", file("old")), ("d/b", file("old"))]);
    let changes = changes_between(&before, &tree([("d/a", file("new")), ("d/c", file("new"))]));
    for stop in 0.. {
        let site = Site::new(&before);
        let outside = Site::new(&before);
        let folder = site.at("d");
        let target = outside.at("d");
        let mut points = 0..;
        let hook = move || {
            if points.next() == Some(stop) {
                fs::rename(&folder, folder.with_file_name("moved")).and_then(|()| symlink(&target, &folder)).unwrap();
            }
            Ok(())
        };
        with_hook(hook, || site.write(&changes)).unwrap().unwrap();
        assert_eq!(outside.tree(), before, "stop {stop}");
        if !site.at("d").is_symlink() {
            break;
        }
    }
}

#[test]
fn a_hard_link_is_replaced_and_no_set_id_bit_is_written() {
    let before = tree([("a", file("old"))]);
    let site = Site::new(&before);
    fs::hard_link(site.at("a"), site.top.join("twin")).unwrap();
    let state = |mode| PathState::File { content: "new".to_owned(), mode };
    site.write(&changes_between(&before, &tree([("a", state(0o6755))]))).unwrap();
    assert_eq!(site.tree(), tree([("a", state(0o755))]));
    assert!(holds(&site.top, "twin", "old"));
}

#[test]
fn a_replaced_file_keeps_its_owner_and_a_new_one_gets_that_of_its_folder() {
    let before = tree([("d/a", file("old"))]);
    let site = Site::new(&before);
    // Only root can give files away. For any other user, all the owners are the same.
    let _ = std::os::unix::fs::chown(site.at("d"), Some(1234), Some(1235));
    let _ = std::os::unix::fs::chown(site.at("d/a"), Some(2345), Some(2346));
    let owner = |path| site.at(path).symlink_metadata().map(|found| (found.uid(), found.gid())).unwrap();
    let file_owner = owner("d/a");
    let mut changes = changes_between(&before, &tree([("d/a", file("new")), ("d/link", link("a"))]));
    changes.push(addition("d/implied/b", file("")));
    site.write(&changes).unwrap();
    assert_eq!(owner("d/a"), file_owner);
    assert_eq!(["d/link", "d/implied", "d/implied/b"].map(owner), [owner("d"); 3]);
}

#[test]
fn a_name_can_change_its_letter_case() {
    let before = tree([("Docs/a", file("1")), ("readme", file("2"))]);
    let after = tree([("docs/a", file("1")), ("README", file("2"))]);
    let site = Site::new(&before);
    assert_eq!((site.write(&changes_between(&before, &after)).unwrap(), site.tree()), (WriteOutcome::Written, after));
}

#[test]
fn many_files_in_many_folders_are_written() {
    let paths = Vec::from_iter((0..300).map(|number| format!("{}/{number}", number % 100)));
    let before = tree(paths[..200].iter().map(|path| (path.as_str(), file("old"))));
    let after = tree(paths[100..].iter().map(|path| (path.as_str(), file(path))));
    let site = Site::new(&before);
    assert_eq!((site.write(&changes_between(&before, &after)).unwrap(), site.tree()), (WriteOutcome::Written, after));
}

#[test]
fn a_folder_that_has_gone_or_become_a_link_is_reported() {
    let site = Site::new(&Tree::new());
    fs::rename(&site.folder, site.top.join("moved")).unwrap();
    assert!(matches!(site.write(&[addition("a", file(""))]), Err(FolderWriteError::FolderGone)));
    symlink("moved", &site.folder).unwrap();
    assert!(matches!(site.write(&[addition("a", file(""))]), Err(FolderWriteError::FolderGone)));
}

#[test]
fn writers_take_turns_and_readers_see_only_whole_writes() {
    let numbered = |number: usize| tree(["a", "b"].map(|path| (path, file(&number.to_string()))));
    let site = Site::new(&numbered(0));
    let count_up = |data_dir: &str| {
        let writer = site.writer_of(data_dir);
        for id in 0..10 {
            loop {
                let lock = writer.lock_for_reading(&site.folder).unwrap();
                let number = fs::read_to_string(site.at("a")).unwrap().parse().unwrap();
                assert_eq!(site.tree(), numbered(number));
                drop(lock);
                let changes = changes_between(&numbered(number), &numbered(number + 1));
                if writer.write(&site.folder, &id.to_string(), &changes, &Texts).unwrap() == WriteOutcome::Written {
                    break;
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for data_dir in ["one", "two", "three"] {
            scope.spawn(move || count_up(data_dir));
        }
    });
    assert_eq!(site.tree(), numbered(30));

    let _reading = site.writer().lock_for_reading(&site.folder).unwrap();
    let waited = FolderLock::acquire(&site.folder, LockKind::Exclusive, Duration::ZERO);
    assert!(matches!(waited, Err(FolderWriteError::Busy)));
}

#[test]
fn a_replaced_file_keeps_its_extended_attributes() {
    let before = tree([("a", file("old"))]);
    let site = Site::new(&before);
    // Not every file system has them.
    if rustix::fs::setxattr(site.at("a"), "user.note", b"mine", rustix::fs::XattrFlags::empty()).is_err() {
        return;
    }
    let after = tree([("a", file("new"))]);
    assert_eq!(site.write(&changes_between(&before, &after)).unwrap(), WriteOutcome::Written);
    assert_eq!(site.tree(), after);
    let mut value = [0_u8; 16];
    let length = rustix::fs::getxattr(site.at("a"), "user.note", value.as_mut_slice()).unwrap();
    assert_eq!(&value[..length], b"mine");
}
