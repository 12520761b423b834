//! Threads with large workspaces, which take turns to run commands that change many files and large files at once.
//!
//! No command leaves the same files if it runs twice. At the end the same commands run once each in a plain shell, and the
//! thread's files must equal the result.

use std::path::Path;
use std::process::Command;

use tokio::sync::watch;

use super::clients::{Clients, FollowedExecution};
use crate::support::*;

pub const THREADS: [&str; 3] = ["large-0", "large-1", "large-2"];
/// The commands of each turn after the first.
const CHANGES_PER_TURN: usize = 2;
/// This is several times the size beyond which contents are written ahead of their commit.
const LARGE_FILE_BYTES: usize = 8 << 20;
/// Appends to a tenth of the small files, changes every byte of the large file, and appends to a second one. It also
/// moves a folder, and deletes, links and changes the mode of single files.
const CHANGE: &str = r#"set -e; umask 022; export LC_ALL=C
    n=$(wc -l < log); echo $n >> log
    for file in d*/f*$((n % 10)); do echo $n >> $file; done
    tr '\000-\377' '\001-\377\000' < large > large.new; mv large.new large
    head -c 100000 large >> growing
    set -- d*; mv $1 d_$n
    mkdir made$n; echo $n > made$n/a; echo $n > made$n/b; chmod 755 made$n/a; ln -s ../log made$n/link
    rm -f made$((n - 1))/b"#;
/// Prints a digest of the kind, mode, name, link target and content of everything in the working directory.
const DIGEST: &str = r#"export LC_ALL=C
    { find . -mindepth 1 -printf '%y %m %p %l\n' | sort; find . -type f | sort | xargs sha256sum; } | sha256sum"#;

/// Returns a command that makes this many files of up to 2 KB, 100 to a folder.
fn fill(files: usize) -> String {
    format!(
        r#"set -e; umask 022; echo filled >> log; chmod 644 large
        seq -f d%.0f 0 {} | xargs mkdir
        seq {files} | awk '{{ f = "d" int($1 / 100) "/f" $1; for (i = 0; i <= $1 % 200; i++) print $1 * i >> f; close(f) }}'"#,
        files / 100
    )
}

/// Returns the model's scripts for these threads.
pub fn scripts(files: usize) -> [Value; 3] {
    let changes: Vec<_> = std::iter::repeat_n(execute(CHANGE), CHANGES_PER_TURN).chain([say("Done.")]).collect();
    [
        json!({"when": "Fill", "replies": [execute(&fill(files)), say("Done.")]}),
        json!({"when": "Change", "replies": changes}),
        json!({"when": "Digest", "replies": [execute(DIGEST), say("Done.")]}),
    ]
}

fn large_file(number: usize) -> Vec<u8> {
    noise(number as u64, LARGE_FILE_BYTES)
}

/// Creates the threads, each with a large file of its own.
pub fn create(node: &Server) {
    for (number, thread) in THREADS.into_iter().enumerate() {
        node.post("/threads", json!({"id": thread})).json();
        assert_eq!(node.put(&format!("/threads/{thread}/files/workspace/large"), large_file(number)).status, 201);
    }
}

/// Runs one turn at a time, on each thread in rotation, until the clients stop and each thread has had two turns. Returns
/// the turns of each thread.
pub async fn work(
    clients: &Clients,
    results: &watch::Sender<usize>,
    mut random: fastrand::Rng,
) -> [Vec<FollowedExecution>; THREADS.len()] {
    let mut turns = THREADS.map(|_| Vec::new());
    for number in (0..THREADS.len()).cycle() {
        if clients.stop.is_cancelled() && turns[number].len() >= 2 {
            break;
        }
        let input = if turns[number].is_empty() { "Fill." } else { "Change." };
        turns[number].push(clients.run(THREADS[number], input, results, &mut random).await);
    }
    turns
}

/// Checks every file of a thread, as the API gives it and as a command sees it.
pub fn assert_exact(site: &Site, node: &Server, number: usize, files: usize, turns: &[FollowedExecution]) {
    let thread = THREADS[number];
    let expected = site.folder(&format!("expected/{thread}"));
    std::fs::write(expected.join("large"), large_file(number)).unwrap();
    turns[0].assert_whole(node, 1);
    bash(&expected, &fill(files));
    for turn in &turns[1..] {
        turn.assert_whole(node, CHANGES_PER_TURN);
        for _ in 0..CHANGES_PER_TURN {
            bash(&expected, CHANGE);
        }
    }
    let digest = bash(&expected, DIGEST);

    site.write(&format!("archives/{thread}.tar.gz"), node.get(&format!("/threads/{thread}/archive")).body);
    let unpacked = site.folder(&format!("archives/{thread}"));
    bash(&unpacked, &format!("tar -xpzf ../{thread}.tar.gz --strip-components 1; diff -rq . ../../expected/{thread}"));
    assert_eq!(bash(&unpacked, DIGEST), digest, "the archive of {thread}");

    let execution = node.post("/executions", json!({"input": "Digest.", "thread_id": thread})).json();
    assert_contains(text(&results(&node.history(&execution))[0]["content"]), digest.trim());
}

/// Runs a script that must succeed, and returns its output.
fn bash(folder: &Path, script: &str) -> String {
    let ended = Command::new("bash").args(["-c", script]).current_dir(folder).output().unwrap();
    assert!(ended.status.success(), "{script}: {ended:?}");
    String::from_utf8(ended.stdout).unwrap()
}
