//! SQLite's writing connection. Its statements block, and run on the thread of the [group commit](super::group_commit).
//!
//! This connection is rusqlite's, because sqlx switches to another thread and back for every statement. Those switches
//! take several times as long as the statements do, and all other writers wait for them.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, OpenFlags, Statement};

use super::error::{DB_TIMEOUT, DbError};
use super::rows::{DbRow, StatementOutput};
use super::sql::SqlParam;

/// This is more than the number of statements that transactions use.
const PREPARED_STATEMENTS: usize = 256;

/// The one connection that writes. Clones share it.
#[derive(Clone)]
pub(super) struct SqliteWriteConnection(Arc<Mutex<Connection>>);

impl SqliteWriteConnection {
    /// Opens a database that has been migrated.
    pub fn open(file: &Path) -> rusqlite::Result<Self> {
        let conn =
            Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        conn.busy_timeout(DB_TIMEOUT)?;
        // A savepoint would otherwise keep the pages that it may have to restore in a temporary file.
        conn.execute_batch("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY")?;
        conn.set_prepared_statement_cache_capacity(PREPARED_STATEMENTS);
        Ok(Self(Arc::new(Mutex::new(conn))))
    }

    /// Runs a statement that begins or ends a transaction or a savepoint.
    pub fn control(&self, text: &str) -> rusqlite::Result<()> {
        self.0.lock().prepare_cached(text)?.raw_execute()?;
        Ok(())
    }

    /// Runs a statement whose parameters are named `$1`, `$2` and so on.
    pub fn run(&self, text: &str, params: &[SqlParam<'_>]) -> Result<StatementOutput, DbError> {
        let conn = self.0.lock();
        require_transaction(&conn)?;
        let mut statement = conn.prepare_cached(text)?;
        bind(&mut statement, params)?;
        let column_count = statement.column_count();
        let mut output = StatementOutput::default();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let values = (0..column_count).map(|column| row.get(column));
            output.rows.push(DbRow::SqliteWriter(values.collect::<Result<_, _>>()?));
        }
        output.rows_affected = conn.changes();
        Ok(output)
    }

    /// Runs a statement that returns nothing once for each of the `rows` of parameters.
    pub fn run_for_each<'p>(&self, text: &str, rows: impl Iterator<Item = &'p [SqlParam<'p>]>) -> Result<(), DbError> {
        let conn = self.0.lock();
        require_transaction(&conn)?;
        let mut statement = conn.prepare_cached(text)?;
        for params in rows {
            bind(&mut statement, params)?;
            statement.raw_execute()?;
        }
        Ok(())
    }
}

/// After some errors, such as a full disk, SQLite rolls the transaction back by itself. A later statement of that
/// transaction would then be committed alone.
fn require_transaction(conn: &Connection) -> Result<(), DbError> {
    if conn.is_autocommit() { Err(DbError::Unavailable("it has rolled the transaction back".into())) } else { Ok(()) }
}

/// SQLite numbers named parameters in the order of their first use, so each one is looked up by the number in its name.
fn bind(statement: &mut Statement<'_>, params: &[SqlParam<'_>]) -> rusqlite::Result<()> {
    for index in 1..=statement.parameter_count() {
        let name = statement.parameter_name(index).unwrap_or_default();
        let number = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
        let param = number.and_then(|number| params.get(number.checked_sub(1)?));
        let value = match param.ok_or_else(|| rusqlite::Error::InvalidParameterName(name.into()))? {
            SqlParam::Int(Some(number)) => ValueRef::Integer(*number),
            SqlParam::Text(Some(text)) => ValueRef::Text(text.as_bytes()),
            SqlParam::Bytes(Some(bytes)) => ValueRef::Blob(bytes),
            SqlParam::List(json) => ValueRef::Text(json.as_bytes()),
            SqlParam::Int(None) | SqlParam::Text(None) | SqlParam::Bytes(None) => ValueRef::Null,
        };
        statement.raw_bind_parameter(index, ToSqlOutput::Borrowed(value))?;
    }
    Ok(())
}
