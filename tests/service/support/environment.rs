//! What tests need from the machine: a throwaway PostgreSQL, and a way to skip a test if something is missing.
//! The library's unit tests include this file too.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// Reports that a test is skipped, bypassing the test runner's capture. Fails the test if `HOLDFAST_TEST_NO_SKIP` is
/// set.
pub fn skip(why: &str) {
    assert!(std::env::var_os("HOLDFAST_TEST_NO_SKIP").is_none(), "this test may not be skipped: {why}");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    std::io::stderr().write_all(format!("skipped {test}: {why}\n").as_bytes()).unwrap();
}

/// Returns the URL of a new, empty database. If PostgreSQL is not installed, reports a skip and returns `None`.
pub fn postgres_database() -> Option<String> {
    static CLUSTER: LazyLock<Option<PostgresCluster>> = LazyLock::new(PostgresCluster::start);
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let Some(PostgresCluster { programs, folder, .. }) = &*CLUSTER else {
        skip("PostgreSQL's server programs are not installed");
        return None;
    };
    let name = format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed));
    let created =
        Command::new(programs.join("createdb")).args(["-h", folder, "-p", "5432", "-U", "postgres", &name]).status();
    assert!(created.unwrap().success());
    Some(format!("postgres://postgres@localhost:5432/{name}?host={folder}"))
}

struct PostgresCluster {
    programs: PathBuf,
    /// The folder with the server's data and its socket. The server listens on no port.
    folder: String,
    _keeper: Child,
}

/// A script that stops the server and removes its folder when standard input closes. Standard input closes however the
/// tests end.
const KEEPER: &str = r#"
    folder=$(mktemp -d /tmp/holdfast-postgres.XXXXXX) || exit
    trap '"$0/pg_ctl" -D "$folder" -m immediate stop >/dev/null 2>&1; rm -rf "$folder"' EXIT
    trap exit INT TERM HUP
    "$0/initdb" -D "$folder" -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null || exit
    options="-h '' -p 5432 -k $folder -c fsync=off -c max_connections=500"
    "$0/pg_ctl" -D "$folder" -w -l "$folder/log" -o "$options" start >/dev/null </dev/null || exit
    echo "$folder"
    exec 2>/dev/null
    read -r _
"#;

impl PostgresCluster {
    fn start() -> Option<Self> {
        let debian = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut folders = debian.map(|version| version.path().join("bin")).chain(std::env::split_paths(&path));
        let programs = folders.find(|folder| Path::is_file(&folder.join("initdb")))?;
        let mut keeper = Command::new("sh");
        keeper.args(["-c", KEEPER]).arg(&programs).current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped());
        if rustix::process::geteuid().is_root() {
            // The server refuses to run as root, so it runs as nobody.
            keeper.uid(65534).gid(65534);
        }
        let mut keeper = keeper.spawn().unwrap();
        let mut folder = String::new();
        BufReader::new(keeper.stdout.take().unwrap()).read_line(&mut folder).unwrap();
        assert!(!folder.is_empty(), "PostgreSQL did not start");
        Some(Self { programs, folder: folder.trim().to_owned(), _keeper: keeper })
    }
}
