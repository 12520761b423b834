//! Opens and migrates a database.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sqlx::error::BoxDynError;
use sqlx::migrate::MigrateError;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Executor, PgConnection, PgPool, Postgres, Row, SqlSafeStr, SqlitePool,
};

use super::connection::{Db, DbBackend};
use super::connection_cache::ConnectionCache;
use super::error::DB_TIMEOUT;
use super::group_commit::GroupCommitQueue;
use super::postgres::PostgresDb;
use super::sqlite::SqliteDb;
use super::sqlite_writer::SqliteWriteConnection;
use super::watchdog::ConnectionWatchdog;
use super::{migrations, pooler};
use crate::config::{DatabaseLocation, DatabasePool, sqlite_pool_file};

const SQLITE_READERS: u32 = 4;
const POSTGRES_CONNECTIONS: u32 = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a database could not be opened or migrated.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the database {location}: {cause}")]
pub struct DbOpenError {
    location: String,
    cause: String,
}

impl Db {
    /// Opens the database, and creates and migrates it as needed. Any number of processes may do so at once.
    pub async fn open(location: &DatabaseLocation, lease: Duration) -> Result<Self, DbOpenError> {
        let backend = match location {
            DatabaseLocation::Sqlite(file) => open_sqlite(file).await,
            DatabaseLocation::Postgres(options) => open_postgres(options, lease).await,
        };
        backend.map(Self).map_err(|cause| DbOpenError { location: location.to_string(), cause: cause.to_string() })
    }

    /// Migrates the database of the embedding program's `pool`, which is at `location`, and uses that pool.
    pub async fn from_pool(
        pool: DatabasePool,
        location: &DatabaseLocation,
        lease: Duration,
    ) -> Result<Self, DbOpenError> {
        let backend = match pool {
            DatabasePool::Sqlite(pool) => adopt_sqlite(pool).await,
            DatabasePool::Postgres(pool) => adopt_postgres(pool, lease).await,
        };
        backend.map(Self).map_err(|cause| DbOpenError { location: location.to_string(), cause: cause.to_string() })
    }
}

async fn adopt_sqlite(readers: SqlitePool) -> Result<DbBackend, BoxDynError> {
    let file = sqlite_pool_file(&readers).await?;
    // These settings apply to the migration's connection alone, and not to the pool.
    let options = (*readers.connect_options()).clone().synchronous(SqliteSynchronous::Full).foreign_keys(true);
    let writer = migrate_and_start_writer(&file, options.disable_statement_logging()).await?;
    Ok(DbBackend::Sqlite(SqliteDb { readers: ConnectionCache::for_shared_pool(readers), writer }))
}

async fn adopt_postgres(pool: PgPool, lease: Duration) -> Result<DbBackend, BoxDynError> {
    let shares_sessions = migrate_postgres(&pool.connect_options()).await?;
    Ok(postgres_backend(ConnectionCache::for_shared_pool(pool), shares_sessions, PoolOwner::Program, lease))
}

/// Who made a pool of connections, and so chose the settings of its sessions.
#[derive(PartialEq)]
enum PoolOwner {
    Holdfast,
    Program,
}

fn postgres_backend(
    cache: Arc<ConnectionCache<Postgres>>,
    shares_sessions: bool,
    owner: PoolOwner,
    lease: Duration,
) -> DbBackend {
    let watchdog = ConnectionWatchdog { options: cache.pool.connect_options(), check_interval: lease };
    // A session that is not Holdfast's own gets the time-out for one transaction at a time.
    let begin_statement = if shares_sessions || owner == PoolOwner::Program {
        let timeout = idle_transaction_timeout_ms(lease);
        let begin = format!("BEGIN; SET LOCAL idle_in_transaction_session_timeout = {timeout}");
        AssertSqlSafe(Arc::<str>::from(begin)).into_sql_str()
    } else {
        "BEGIN".into_sql_str()
    };
    DbBackend::Postgres(Arc::new(PostgresDb { cache, watchdog, begin_statement, shares_sessions }))
}

async fn migrate_and_start_writer(file: &Path, options: SqliteConnectOptions) -> Result<GroupCommitQueue, BoxDynError> {
    let path = file.to_owned();
    let _migration_lock = tokio::task::spawn_blocking(move || lock_for_migration(&path)).await??;
    let mut conn = options.connect().await?;
    migrations::for_sqlite().run(&mut conn).await.map_err(explain_migration_error)?;
    // The writer opens first, because closing the last connection would take the time to empty the write-ahead log.
    let path = file.to_owned();
    let writer = tokio::task::spawn_blocking(move || SqliteWriteConnection::open(&path)).await??;
    conn.close().await?;
    Ok(GroupCommitQueue::start(writer)?)
}

/// Migrates the database, and returns whether a pooler shares its sessions. The migration has a connection of its own,
/// so that none of its settings or locks end up in a pool.
async fn migrate_postgres(options: &PgConnectOptions) -> Result<bool, BoxDynError> {
    let options = options.clone().disable_statement_logging().statement_cache_capacity(0);
    let connecting = async { tokio::try_join!(options.connect(), pooler::shares_sessions(&options)) };
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
    let (mut conn, shares_sessions) = connected.map_err(|_| "it did not answer in time")??;
    let mut migrator = migrations::for_postgres();
    if shares_sessions {
        migrator.set_locking(false);
        // Each migration has its own transaction. One that held the locks of several would deadlock with running nodes.
        let last_version = migrations::last_version();
        let mut version = 1;
        loop {
            // A transaction stays on one session, and this kind of lock ends with the transaction.
            let mut transaction = conn.begin().await?;
            transaction.execute("SET LOCAL client_min_messages = warning").await?;
            transaction.execute("SELECT pg_advisory_xact_lock(hashtext('holdfast_migrations'))").await?;
            check_encoding(&mut transaction).await?;
            migrator.run_to(version, &mut *transaction).await.map_err(explain_migration_error)?;
            let applied: i64 =
                transaction.fetch_one("SELECT max(version) FROM holdfast_migrations").await?.try_get(0)?;
            transaction.commit().await?;
            if version == last_version {
                break;
            }
            version = last_version.min(version.max(applied) + 1);
        }
    } else {
        conn.execute("SET client_min_messages = warning").await?;
        check_encoding(&mut conn).await?;
        migrator.run(&mut conn).await.map_err(explain_migration_error)?;
    }
    conn.close().await?;
    Ok(shares_sessions)
}

async fn check_encoding(conn: &mut PgConnection) -> Result<(), BoxDynError> {
    let encoding: String = sqlx::query_scalar("SHOW server_encoding").fetch_one(conn).await?;
    if !["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
        return Err(format!("its encoding is {encoding}, which cannot hold all text; create it with UTF8").into());
    }
    Ok(())
}

/// A node that freezes inside a transaction must lose its row locks before its leases run out.
fn idle_transaction_timeout_ms(lease: Duration) -> u128 {
    lease.as_millis() * 3 / 4
}

async fn open_sqlite(file: &Path) -> Result<DbBackend, BoxDynError> {
    let options = SqliteConnectOptions::new().filename(file).busy_timeout(DB_TIMEOUT).disable_statement_logging();
    let for_migration = options.clone().journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
    let writer = migrate_and_start_writer(file, for_migration).await?;
    let readers = SqlitePoolOptions::new()
        .max_connections(SQLITE_READERS)
        .acquire_timeout(DB_TIMEOUT)
        .test_before_acquire(false)
        .connect_lazy_with(options.pragma("query_only", "ON"));
    Ok(DbBackend::Sqlite(SqliteDb { readers: ConnectionCache::for_own_pool(readers, SQLITE_READERS), writer }))
}

/// Locks a file beside the database, because sqlx does not lock a SQLite database while it migrates. Also creates the
/// database file, which only its owner can read.
fn lock_for_migration(file: &Path) -> std::io::Result<File> {
    let open = |path: &Path| OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path);
    let lock = open(&file.with_added_extension("lock"))?;
    lock.lock()?;
    // Closing a descriptor drops this process's SQLite locks on that file, so an existing file is not opened.
    if !file.exists() {
        open(file)?;
    }
    Ok(lock)
}

async fn open_postgres(options: &PgConnectOptions, lease: Duration) -> Result<DbBackend, BoxDynError> {
    let shares_sessions = migrate_postgres(options).await?;
    let mut pool_options = PgPoolOptions::new().max_connections(POSTGRES_CONNECTIONS).acquire_timeout(DB_TIMEOUT);
    if !shares_sessions {
        pool_options = pool_options.after_connect(move |conn, _| {
            let set_timeout = sqlx::query("SELECT set_config('idle_in_transaction_session_timeout', $1, false)")
                .bind(idle_transaction_timeout_ms(lease).to_string());
            Box::pin(async move {
                set_timeout.execute(conn).await?;
                Ok(())
            })
        });
    }
    let pool = pool_options.connect_lazy_with(options.clone().disable_statement_logging());
    // One connection is left in the pool for sending notifications.
    let cache = ConnectionCache::for_own_pool(pool, POSTGRES_CONNECTIONS - 1);
    Ok(postgres_backend(cache, shares_sessions, PoolOwner::Holdfast, lease))
}

fn explain_migration_error(error: MigrateError) -> BoxDynError {
    match error {
        MigrateError::VersionMissing(version) => {
            format!("a newer Holdfast has migrated it (to version {version}); upgrade this one").into()
        }
        other => other.into(),
    }
}
