//! Reads what a site has stored, for tests of what no route shows, such as that space is freed.

use std::time::{Duration, Instant};

use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Connection, FromRow, PgConnection, SqliteConnection};

use super::{Site, TEST_TIMEOUT, wait_for};

/// Polls until `holds` returns true. Use this to wait for a server's periodic tasks, which send no event.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < TEST_TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Returns bytes that do not compress.
pub fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl Site {
    /// Runs a statement on the site's database. Returns the number in each row of the result.
    pub fn sql(&self, statement: &str) -> Vec<i64> {
        self.scalars(statement)
    }

    /// Runs a statement on the site's database. Returns the text in each row of the result.
    pub fn texts(&self, statement: &str) -> Vec<String> {
        self.scalars(statement)
    }

    fn scalars<T>(&self, statement: &str) -> Vec<T>
    where
        T: Send + Unpin,
        (T,): for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow>,
    {
        let statement = || sqlx::AssertSqlSafe(statement.to_owned());
        let values = wait_for("the database", async {
            match self.variable("HOLDFAST_DATABASE") {
                Some(url) => sqlx::query_scalar(statement()).fetch_all(&mut PgConnection::connect(url).await?).await,
                None => {
                    let url = format!("sqlite://{}", self.path("data/holdfast.db").display());
                    sqlx::query_scalar(statement()).fetch_all(&mut SqliteConnection::connect(&url).await?).await
                }
            }
        });
        values.unwrap()
    }

    /// Returns the number of rows in the table `holdfast_NAME`.
    pub fn rows(&self, name: &str) -> i64 {
        self.sql(&format!("SELECT count(*) FROM holdfast_{name}"))[0]
    }

    /// Returns the names of the threads' folders on the disk.
    pub fn thread_folders(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.folder("data/workspaces/.sessions")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}
