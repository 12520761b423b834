//! Which database a node uses: a location that is parsed from a URL, or the embedding program's own pool.

use std::fmt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Url;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{PgPool, SqlitePool};

/// Where a database is. The `Display` form leaves out the password.
#[derive(Clone)]
pub enum DatabaseLocation {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>),
}

impl DatabaseLocation {
    /// Parses a database's URL. A relative path starts at `base`.
    ///
    /// The error does not repeat the URL, which may hold a password.
    pub fn parse(url: &str, base: &Path) -> Result<Self, String> {
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => postgres_options(url).map(|options| Self::Postgres(Box::new(options))),
            "sqlite" => {
                if rest.contains(":memory:") || rest.contains("mode=memory") {
                    return Err("a database in memory would lose everything at a restart; name a file".into());
                }
                let options: SqliteConnectOptions =
                    format!("sqlite:{rest}").parse().map_err(|error: sqlx::Error| error.to_string())?;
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
    // Any public authority would certify an attacker's own host, so the host's name must be checked, as in libpq.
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

impl fmt::Display for DatabaseLocation {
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

/// A connection pool that belongs to the embedding program. Holdfast changes none of its settings.
pub enum DatabasePool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

impl DatabasePool {
    /// Returns the location of the database that the pool connects to.
    pub async fn location(&self) -> Result<DatabaseLocation, String> {
        match self {
            Self::Postgres(pool) => Ok(DatabaseLocation::Postgres(Box::new((*pool.connect_options()).clone()))),
            Self::Sqlite(pool) => sqlite_pool_file(pool).await.map(DatabaseLocation::Sqlite),
        }
    }
}

/// Returns the file of the database that a SQLite pool connects to.
pub async fn sqlite_pool_file(pool: &SqlitePool) -> Result<PathBuf, String> {
    let file = sqlx::query_scalar("SELECT file FROM pragma_database_list WHERE name = 'main'");
    let file: String = file.fetch_one(pool).await.map_err(|error| format!("cannot use the pool: {error}"))?;
    if file.is_empty() {
        return Err("the pool's database is in memory; give it a file, or call `in_memory` instead".into());
    }
    Ok(file.into())
}
