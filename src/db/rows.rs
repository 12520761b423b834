//! The rows that a statement returns, and the types that their columns can be read as.

use std::any::type_name;

use rusqlite::types::Value;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Decode, Postgres, Row, Sqlite, Type};

use super::error::DbError;

/// All that a statement returned.
#[derive(Default)]
pub(super) struct StatementOutput {
    pub rows: Vec<DbRow>,
    pub rows_affected: u64,
}

/// A row from any kind of connection.
pub(super) enum DbRow {
    SqliteReader(SqliteRow),
    SqliteWriter(Vec<Value>),
    Postgres(PgRow),
}

impl DbRow {
    pub fn get<'r, T>(&'r self, column: usize) -> Result<T, DbError>
    where
        T: FromSqliteValue<'r> + Decode<'r, Sqlite> + Type<Sqlite> + Decode<'r, Postgres> + Type<Postgres>,
    {
        match self {
            Self::SqliteReader(row) => Ok(row.try_get(column)?),
            Self::SqliteWriter(values) => values
                .get(column)
                .and_then(T::from_value)
                .ok_or_else(|| DbError::Unreadable(format!("column {column} is no {}", type_name::<T>()))),
            Self::Postgres(row) => Ok(row.try_get(column)?),
        }
    }
}

/// Like rusqlite's `FromSql`, but the result can borrow from the row.
pub(super) trait FromSqliteValue<'r>: Sized {
    /// Returns `None` if the value has another type.
    fn from_value(value: &'r Value) -> Option<Self>;
}

impl FromSqliteValue<'_> for i64 {
    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Integer(number) = value { Some(*number) } else { None }
    }
}

impl FromSqliteValue<'_> for bool {
    fn from_value(value: &Value) -> Option<Self> {
        i64::from_value(value).map(|number| number != 0)
    }
}

impl<'r> FromSqliteValue<'r> for &'r str {
    fn from_value(value: &'r Value) -> Option<Self> {
        if let Value::Text(text) = value { Some(text) } else { None }
    }
}

impl FromSqliteValue<'_> for String {
    fn from_value(value: &Value) -> Option<Self> {
        <&str>::from_value(value).map(str::to_owned)
    }
}

impl<'r> FromSqliteValue<'r> for &'r [u8] {
    fn from_value(value: &'r Value) -> Option<Self> {
        if let Value::Blob(bytes) = value { Some(bytes) } else { None }
    }
}

impl FromSqliteValue<'_> for Vec<u8> {
    fn from_value(value: &Value) -> Option<Self> {
        <&[u8]>::from_value(value).map(<[u8]>::to_vec)
    }
}

impl<'r, T: FromSqliteValue<'r>> FromSqliteValue<'r> for Option<T> {
    fn from_value(value: &'r Value) -> Option<Self> {
        if *value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}
