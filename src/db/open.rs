//! Finding, opening and migrating a database.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Url;
use sqlx::migrate::MigrateError;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, PgPool, SqliteConnection, SqlitePool};

use super::migrations;
use super::pooler::SharedSessions;
use super::shelf::Shelf;
use super::silence::Watchdog;
use super::{Db, PATIENCE, Pools, group, pooler};

const SQLITE_READERS: u32 = 4;
const POSTGRES_CONNECTIONS: u32 = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("cannot use the database {location}: {cause}")]
pub struct OpenError {
    location: String,
    cause: String,
}

/// Where a database is. Its `Display` holds no password.
#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>),
}

impl Location {
    /// A relative file starts at `base`. The error does not repeat the URL, which may hold a password.
    pub fn parse(url: &str, base: &Path) -> Result<Self, String> {
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => postgres_options(url).map(|options| Self::Postgres(Box::new(options))),
            "sqlite" => {
                if rest.contains(":memory:") || rest.contains("mode=memory") {
                    return Err("a database in memory would lose everything at a restart; name a file".into());
                }
                let options: SqliteConnectOptions = format!("sqlite:{rest}").parse().map_err(|e| format!("{e}"))?;
                if options.get_filename().file_name().is_none() {
                    return Err("the URL must name a file, as in sqlite://holdfast.db".into());
                }
                std::path::absolute(base.join(options.get_filename()))
                    .map(Self::Sqlite)
                    .map_err(|error| error.to_string())
            }
            _ => Err("expected a URL that begins with sqlite:// or postgres://".into()),
        }
    }
}

fn postgres_options(url: &str) -> Result<PgConnectOptions, String> {
    let options: PgConnectOptions = url.parse().map_err(|error: sqlx::Error| error.to_string())?;
    // PgBouncer refuses a start-up parameter that it does not know, and no query here has a float.
    let options = options.extra_float_digits(None);
    let parsed = Url::parse(url).map_err(|error| error.to_string())?;
    let setting = |name: &str, variable: &str| {
        let given = parsed.query_pairs().filter(|(key, _)| key == name).last();
        given.map(|(_, value)| value.into_owned()).or_else(|| std::env::var(variable).ok())
    };
    if setting("sslrootcert", "PGSSLROOTCERT").as_deref() != Some("system") {
        return Ok(options);
    }
    // As in libpq: any public authority would certify an attacker's own host, so the host's name must be checked.
    if setting("sslmode", "PGSSLMODE").is_some_and(|mode| !mode.eq_ignore_ascii_case("verify-full")) {
        return Err("sslrootcert=system needs sslmode=verify-full, which is its default; remove the sslmode".into());
    }
    let certificates = rustls_native_certs::load_native_certs().certs;
    if certificates.is_empty() {
        return Err("sslrootcert=system: this system has no root certificates; install ca-certificates".into());
    }
    let as_pem = |der: &[u8]| {
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der))
    };
    let pem: String = certificates.iter().map(|certificate| as_pem(certificate)).collect();
    Ok(options.ssl_mode(PgSslMode::VerifyFull).ssl_root_cert_from_pem(pem.into_bytes()))
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(file) => write!(formatter, "sqlite://{}", file.display()),
            Self::Postgres(options) => {
                let user = options.get_username();
                let host = options.get_host();
                let port = options.get_port();
                write!(formatter, "postgres://{user}@{host}:{port}/{}", options.get_database().unwrap_or(user))
            }
        }
    }
}

/// A pool of the embedding program's. Its settings stay as they are.
pub enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

impl Pool {
    pub async fn location(&self) -> Result<Location, String> {
        match self {
            Self::Postgres(pool) => Ok(Location::Postgres(Box::new((*pool.connect_options()).clone()))),
            Self::Sqlite(pool) => file_of(pool).await.map(Location::Sqlite),
        }
    }
}

async fn file_of(pool: &SqlitePool) -> Result<PathBuf, String> {
    let file = sqlx::query_scalar("SELECT file FROM pragma_database_list WHERE name = 'main'");
    let file: String = file.fetch_one(pool).await.map_err(|error| format!("cannot use the pool: {error}"))?;
    if file.is_empty() {
        return Err("the pool's database is in memory; give it a file, or call `in_memory` instead".into());
    }
    Ok(file.into())
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Db {
    /// Creates and migrates it as needed. Any number of processes may do so at once.
    pub async fn open(location: &Location, lease: Duration) -> Result<Self, OpenError> {
        let pools = match location {
            Location::Sqlite(file) => open_sqlite(file).await,
            Location::Postgres(options) => open_postgres(options, lease).await,
        };
        pools.map(Self).map_err(|cause| OpenError { location: location.to_string(), cause: cause.to_string() })
    }

    /// Migrates the database of `pool`, which is at `location`.
    pub async fn adopt(pool: Pool, location: &Location, lease: Duration) -> Result<Self, OpenError> {
        let pools = match pool {
            Pool::Sqlite(pool) => adopt_sqlite(pool).await,
            Pool::Postgres(pool) => adopt_postgres(pool, lease).await,
        };
        pools.map(Self).map_err(|cause| OpenError { location: location.to_string(), cause: cause.to_string() })
    }
}

async fn adopt_sqlite(readers: SqlitePool) -> Result<Pools, Failure> {
    let file = file_of(&readers).await?;
    let _alone = tokio::task::spawn_blocking(move || lock_beside(&file)).await??;
    // These hold for this connection alone.
    let options = (*readers.connect_options()).clone().synchronous(SqliteSynchronous::Full).foreign_keys(true);
    let writer = start_writer(options.disable_statement_logging().connect().await?).await?;
    Ok(Pools::Sqlite { readers: Shelf::shared(readers), writer })
}

async fn adopt_postgres(pool: PgPool, lease: Duration) -> Result<Pools, Failure> {
    let shared_sessions = prepare_postgres(&pool.connect_options(), lease).await?;
    let watchdog = Watchdog { options: pool.connect_options(), period: lease };
    Ok(Pools::Postgres { shelf: Shelf::shared(pool), watchdog, shared_sessions })
}

async fn start_writer(mut conn: SqliteConnection) -> Result<group::Writer, Failure> {
    migrations::for_sqlite().run(&mut conn).await.map_err(explain)?;
    Ok(group::Writer::start(conn))
}

/// Migrates the database, on a connection of its own, so that no setting or lock of that goes back to a pool.
async fn prepare_postgres(options: &PgConnectOptions, lease: Duration) -> Result<Option<SharedSessions>, Failure> {
    let options = options.clone().disable_statement_logging().statement_cache_capacity(0);
    let connecting = async { tokio::try_join!(options.connect(), pooler::shares_sessions(&options)) };
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
    let (mut conn, shares_sessions) = connected.map_err(|_| "it did not answer in time")??;
    let mut migrator = migrations::for_postgres();
    if shares_sessions {
        // One transaction keeps one session, and its lock ends with it.
        let mut transaction = conn.begin().await?;
        transaction.execute("SET LOCAL client_min_messages = warning").await?;
        transaction.execute("SELECT pg_advisory_xact_lock(hashtext('holdfast_migrations'))").await?;
        check_encoding(&mut transaction).await?;
        migrator.set_locking(false).run(&mut *transaction).await.map_err(explain)?;
        transaction.commit().await?;
    } else {
        conn.execute("SET client_min_messages = warning").await?;
        check_encoding(&mut conn).await?;
        migrator.run(&mut conn).await.map_err(explain)?;
    }
    conn.close().await?;
    let begin = format!("BEGIN; SET LOCAL idle_in_transaction_session_timeout = {}", idle_limit_ms(lease));
    Ok(shares_sessions.then(|| SharedSessions { begin: begin.into() }))
}

async fn check_encoding(conn: &mut PgConnection) -> Result<(), Failure> {
    let encoding: String = sqlx::query_scalar("SHOW server_encoding").fetch_one(conn).await?;
    if !["UTF8", "SQL_ASCII"].contains(&encoding.as_str()) {
        return Err(format!("its encoding is {encoding}, which cannot hold all text; create it with UTF8").into());
    }
    Ok(())
}

/// A node that freezes inside a transaction must lose its row locks before its leases run out.
fn idle_limit_ms(lease: Duration) -> u128 {
    lease.as_millis() * 3 / 4
}

async fn open_sqlite(file: &Path) -> Result<Pools, Failure> {
    let path = file.to_owned();
    let _alone = tokio::task::spawn_blocking(move || lock_beside(&path)).await??;
    let options = SqliteConnectOptions::new().filename(file).busy_timeout(PATIENCE).disable_statement_logging();
    let conn =
        options.clone().journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full).connect().await?;
    let writer = start_writer(conn).await?;
    let readers = SqlitePoolOptions::new()
        .max_connections(SQLITE_READERS)
        .acquire_timeout(PATIENCE)
        .test_before_acquire(false)
        .connect_lazy_with(options.pragma("query_only", "ON"));
    Ok(Pools::Sqlite { readers: Shelf::own(readers, SQLITE_READERS), writer })
}

/// sqlx does not lock a SQLite database while it migrates. This also creates the file, readable by its owner alone.
fn lock_beside(file: &Path) -> std::io::Result<File> {
    let open = |path: &Path| OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path);
    let lock = open(&file.with_added_extension("lock"))?;
    lock.lock()?;
    // Closing a descriptor drops this process's SQLite locks on that file, so an existing one is left alone.
    if !file.exists() {
        open(file)?;
    }
    Ok(lock)
}

async fn open_postgres(options: &PgConnectOptions, lease: Duration) -> Result<Pools, Failure> {
    let shared_sessions = prepare_postgres(options, lease).await?;
    let mut pool = PgPoolOptions::new().max_connections(POSTGRES_CONNECTIONS).acquire_timeout(PATIENCE);
    if shared_sessions.is_none() {
        pool = pool.after_connect(move |conn, _| {
            let limit = sqlx::query("SELECT set_config('idle_in_transaction_session_timeout', $1, false)");
            let limit = limit.bind(idle_limit_ms(lease).to_string());
            Box::pin(async move { limit.execute(conn).await.map(drop) })
        });
    }
    let pool = pool.connect_lazy_with(options.clone().disable_statement_logging());
    let watchdog = Watchdog { options: pool.connect_options(), period: lease };
    // One is left for signals.
    Ok(Pools::Postgres { shelf: Shelf::own(pool, POSTGRES_CONNECTIONS - 1), watchdog, shared_sessions })
}

fn explain(error: MigrateError) -> Failure {
    match error {
        MigrateError::VersionMissing(version) => {
            format!("a newer Holdfast has migrated it (to version {version}); upgrade this one").into()
        }
        other => other.into(),
    }
}
