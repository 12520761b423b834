//! The migrations of both databases, which are built into the binary.

use include_dir::{Dir, File, include_dir};
use sqlx::SqlSafeStr;
use sqlx::migrate::{Migration, MigrationType, Migrator};

static SQLITE: Dir = include_dir!("$CARGO_MANIFEST_DIR/migrations/sqlite");
static POSTGRES: Dir = include_dir!("$CARGO_MANIFEST_DIR/migrations/postgres");

pub(super) fn for_sqlite() -> Migrator {
    migrator(&SQLITE)
}

pub(super) fn for_postgres() -> Migrator {
    migrator(&POSTGRES)
}

/// Returns the version of this release's last migration, which is the same for both databases.
pub(super) fn last_version() -> i64 {
    for_sqlite().iter().map(|migration| migration.version).max().unwrap_or_default()
}

fn migrator(folder: &'static Dir) -> Migrator {
    let mut migrator = Migrator::with_migrations(folder.files().filter_map(read_migration).collect());
    // Another sqlx application may use the same database, with its own table of migrations.
    migrator.dangerous_set_table_name("holdfast_migrations");
    migrator
}

/// Reads a file with a name like `0001_journal.sql`. Returns `None` for any other file, such as an editor's backup.
fn read_migration(file: &'static File) -> Option<Migration> {
    let (version, description) = file.path().to_str()?.strip_suffix(".sql")?.split_once('_')?;
    let description = description.replace('_', " ").into();
    let sql = file.contents_utf8()?.into_sql_str();
    Some(Migration::new(version.parse().ok()?, description, MigrationType::Simple, sql, false))
}
