//! Copies a SQLite database as of one instant, while servers write to it.

use std::fs::File;
use std::path::Path;

use sqlx::error::BoxDynError;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

use super::error::DB_TIMEOUT;
use crate::config::DatabaseLocation;

const TARGET_EXISTS: &str = "it exists, and a backup replaces nothing";

impl DatabaseLocation {
    /// Copies the database to a new file, which appears whole or not at all, and which only its owner can read. The
    /// database is only read, so it is not migrated, whatever its version.
    pub async fn back_up(&self, to: &Path) -> Result<(), String> {
        match self {
            Self::Sqlite(file) => copy_sqlite_file(file, to)
                .await
                .map_err(|why| format!("cannot back up {self} to {}: {why}", to.display())),
            Self::Postgres(_) => Err(format!(
                "{self} is a PostgreSQL database; back it up with `pg_dump --format=custom --file=FILE URL`, and \
                 restore it with pg_restore. docs/operations.md has the steps"
            )),
        }
    }
}

async fn copy_sqlite_file(database: &Path, to: &Path) -> Result<(), BoxDynError> {
    // SQLite would take a relative name that begins with `file:` for a URI.
    let to = std::path::absolute(to)?;
    if to.symlink_metadata().is_ok() {
        return Err(TARGET_EXISTS.into());
    }
    let folder = to.parent().ok_or(TARGET_EXISTS)?.to_owned();
    if !database.try_exists()? {
        return Err("there is no such database; pass the server's --data-dir or --database".into());
    }
    let options = SqliteConnectOptions::new().filename(database).read_only(true).busy_timeout(DB_TIMEOUT);
    let mut conn = options.disable_statement_logging().connect().await?;
    let find_migrations = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = 'holdfast_migrations'");
    find_migrations.fetch_optional(&mut conn).await?.ok_or("the database holds none of Holdfast's tables")?;

    // SQLite puts a journal beside the copy. A folder of its own removes both if the backup is interrupted.
    let scratch = tempfile::Builder::new().prefix(".holdfast-backup-").tempdir_in(&folder)?;
    let unfinished = tempfile::NamedTempFile::new_in(&scratch)?.into_temp_path();
    sqlx::query("VACUUM INTO $1").bind(unfinished.to_str().ok_or("its path is not UTF-8")?).execute(&mut conn).await?;
    conn.close().await?;
    let publish = move || {
        File::open(&unfinished)?.sync_all()?;
        unfinished.persist_noclobber(to)?;
        File::open(folder)?.sync_all()
    };
    Ok(tokio::task::spawn_blocking(publish).await??)
}
