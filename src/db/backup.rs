//! A copy of a SQLite database as of one instant, taken while servers write to it.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

use super::Location;

const PATIENCE: Duration = Duration::from_secs(5);
const TAKEN: &str = "it exists, and a backup replaces nothing";

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Location {
    /// The file appears whole or not at all, readable by its owner alone. The database is only read, so one of any
    /// version stays as it is.
    pub async fn back_up(&self, to: &Path) -> Result<(), String> {
        match self {
            Self::Sqlite(file) => {
                copy(file, to).await.map_err(|why| format!("cannot back up {self} to {}: {why}", to.display()))
            }
            Self::Postgres(_) => Err(format!(
                "{self} is a PostgreSQL database; back it up with `pg_dump --format=custom --file=FILE URL`, and \
                 restore it with pg_restore. docs/operations.md has the steps"
            )),
        }
    }
}

async fn copy(database: &Path, to: &Path) -> Result<(), Failure> {
    // SQLite would take a relative name that begins with `file:` for a URI.
    let to = std::path::absolute(to)?;
    let folder = to.parent().filter(|_| to.symlink_metadata().is_err()).ok_or(TAKEN)?.to_owned();
    if !database.try_exists()? {
        return Err("there is no such database; pass the server's --data-dir or --database".into());
    }
    let options = SqliteConnectOptions::new().filename(database).read_only(true).busy_timeout(PATIENCE);
    let mut conn = options.disable_statement_logging().connect().await?;
    let ours = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = 'holdfast_migrations'");
    ours.fetch_optional(&mut conn).await?.ok_or("the database holds none of Holdfast's tables")?;

    // SQLite puts a journal beside the draft, which must go too where the copy is cut short.
    let scratch = tempfile::Builder::new().prefix(".holdfast-backup-").tempdir_in(&folder)?;
    let draft = tempfile::NamedTempFile::new_in(&scratch)?.into_temp_path();
    sqlx::query("VACUUM INTO $1").bind(draft.to_str().ok_or("its path is not UTF-8")?).execute(&mut conn).await?;
    conn.close().await?;
    let publish = move || {
        File::open(&draft)?.sync_all()?;
        draft.persist_noclobber(to)?;
        File::open(folder)?.sync_all()
    };
    Ok(tokio::task::spawn_blocking(publish).await??)
}
