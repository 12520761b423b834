//! Database errors, classed by whether a retry can help.

use std::time::Duration;

use sqlx::error::DatabaseError;
use sqlx::postgres::PgDatabaseError;

use crate::core::protocol::{ErrorCode, RequestError};

/// How long to wait for a connection, for a ping, or for another process's write to a SQLite file. After that, the
/// database counts as unavailable.
pub(super) const DB_TIMEOUT: Duration = Duration::from_secs(5);

/// Data exceptions, constraints, triggers and routines, missing objects or rights, and program limits.
const PERMANENT_POSTGRES_CLASSES: [&str; 11] = ["09", "22", "23", "27", "2F", "38", "39", "42", "44", "54", "P0"];
/// A corrupt file, a value that is too big, a constraint or a trigger, and a mismatch of types.
const PERMANENT_SQLITE_CODES: [i32; 4] = [11, 18, 19, 20];
/// SQLite has no code of its own for a missing table, column or function.
const PERMANENT_SQLITE_MESSAGES: [&str; 3] = ["no such table", "no such column", "no such function"];

/// An error from the database, or from the bucket that holds the contents of files.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DbError {
    /// A transient error of the database. A retry may help.
    #[error("the database is not available: {0}")]
    Unavailable(String),
    /// A permanent error, such as a trigger or a constraint that rejects the write.
    #[error("the database refused a statement: {0}")]
    Refused(String),
    /// A stored value cannot be decoded.
    #[error("the database holds what this version of Holdfast cannot read: {0}")]
    Unreadable(String),
    /// A transient error of the bucket. A retry may help.
    #[error("the bucket is not available: {0}")]
    BucketUnavailable(String),
    /// The contents of a file are not where the database says they are.
    #[error("{0}")]
    ContentsLost(String),
}

impl DbError {
    /// Returns the error for a database that did not answer in time.
    pub fn no_answer() -> Self {
        Self::Unavailable("it does not answer".into())
    }

    pub(super) fn closed() -> Self {
        Self::Unavailable("the database is closed".into())
    }
}

impl From<sqlx::Error> for DbError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_) => Self::Unreadable(error.to_string()),
            sqlx::Error::Database(ref cause) if is_permanent(cause.as_ref()) => Self::Refused(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for DbError {
    fn from(error: rusqlite::Error) -> Self {
        let message = error.to_string();
        match error {
            rusqlite::Error::SqliteFailure(cause, _) | rusqlite::Error::SqlInputError { error: cause, .. } => {
                if is_permanent_on_sqlite(cause.extended_code, &message) {
                    Self::Refused(message)
                } else {
                    Self::Unavailable(message)
                }
            }
            rusqlite::Error::Utf8Error(..) => Self::Unreadable(message),
            // The other errors are about a statement's parameters or columns.
            _ => Self::Refused(message),
        }
    }
}

impl From<serde_json::Error> for DbError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<DbError> for RequestError {
    fn from(error: DbError) -> Self {
        match error {
            DbError::Unavailable(_) | DbError::BucketUnavailable(_) => {
                tracing::warn!(%error, "a request failed");
                Self::new(ErrorCode::Unavailable, format!("{error}; try again"))
            }
            DbError::Refused(_) | DbError::Unreadable(_) | DbError::ContentsLost(_) => Self::internal(error),
        }
    }
}

/// Only errors that blame the statement or its data are permanent. An unknown error counts as transient, because
/// waiting loses no work.
fn is_permanent(error: &(dyn DatabaseError + 'static)) -> bool {
    if let Some(error) = error.try_downcast_ref::<PgDatabaseError>() {
        return PERMANENT_POSTGRES_CLASSES.iter().any(|class| error.code().starts_with(class));
    }
    error.code().and_then(|code| code.parse().ok()).is_some_and(|code| is_permanent_on_sqlite(code, error.message()))
}

/// The low byte of SQLite's extended code is the primary code.
fn is_permanent_on_sqlite(extended_code: i32, message: &str) -> bool {
    PERMANENT_SQLITE_CODES.contains(&(extended_code & 0xff))
        || PERMANENT_SQLITE_MESSAGES.iter().any(|start| message.starts_with(start))
}

/// Returns whether SQLite gave up waiting for another process's lock.
pub(super) fn is_sqlite_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseBusy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_of_the_sqlite_writer_are_classed_by_their_cause() {
        let conn = rusqlite::Connection::open_in_memory().unwrap();
        conn.execute_batch("CREATE TABLE t (a NOT NULL); PRAGMA max_page_count = 2").unwrap();
        let error_of =
            |text| DbError::from(conn.query_row(text, [], |row| row.get::<_, rusqlite::types::Value>(0)).unwrap_err());
        for refused in ["INSERT INTO t VALUES (NULL)", "SELECT a FROM missing", "SELECT missing FROM t"] {
            assert!(matches!(error_of(refused), DbError::Refused(_)), "{refused}");
        }
        assert!(matches!(error_of("INSERT INTO t VALUES (zeroblob(100000))"), DbError::Unavailable(_)));
        assert!(matches!(error_of("SELECT CAST(x'ff' AS TEXT)"), DbError::Unreadable(_)));
    }
}
