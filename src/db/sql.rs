//! One query text over the native connections of both databases.

use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Decode, Postgres, Row as _, Sqlite, Type};

use super::DbError;

/// A statement in both dialects.
#[derive(Clone, Copy)]
pub(super) struct Sql {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

/// Joins string literals into a [`Sql`]. Between them may stand:
///
/// - `NOW`: the database's clock, in milliseconds.
/// - `BYTEWISE`: after a text that is sorted by, so that no locale has a say.
/// - `LOCK`, `LOCK_OR_SKIP`: locks the selected rows. SQLite's one writer holds everything already.
/// - `(NUMBERS "$n")`, `(TEXTS "$n")`, `(BLOBS "$n")` from hex: the members of a parameter made by [`Param::list`], as a subquery.
macro_rules! sql {
    ($($piece:tt)+) => {
        $crate::db::sql::Sql {
            sqlite: concat!($($crate::db::sql::piece!(sqlite $piece)),+),
            postgres: concat!($($crate::db::sql::piece!(postgres $piece)),+),
        }
    };
}

macro_rules! piece {
    (sqlite NOW) => {
        "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
    };
    (postgres NOW) => {
        "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
    };
    (sqlite BYTEWISE) => {
        ""
    };
    (postgres BYTEWISE) => {
        " COLLATE \"C\""
    };
    (sqlite LOCK) => {
        ""
    };
    (postgres LOCK) => {
        " FOR UPDATE"
    };
    (sqlite LOCK_OR_SKIP) => {
        ""
    };
    (postgres LOCK_OR_SKIP) => {
        " FOR UPDATE SKIP LOCKED"
    };
    (sqlite (NUMBERS $n:literal)) => {
        concat!("(SELECT value FROM json_each(", $n, "))")
    };
    (postgres (NUMBERS $n:literal)) => {
        concat!("(SELECT json_array_elements_text(", $n, "::json)::bigint)")
    };
    (sqlite (TEXTS $n:literal)) => {
        concat!("(SELECT value FROM json_each(", $n, "))")
    };
    (postgres (TEXTS $n:literal)) => {
        concat!("(SELECT json_array_elements_text(", $n, "::json))")
    };
    (sqlite (BLOBS $n:literal)) => {
        concat!("(SELECT unhex(value) FROM json_each(", $n, "))")
    };
    (postgres (BLOBS $n:literal)) => {
        concat!("(SELECT decode(json_array_elements_text(", $n, "::json), 'hex'))")
    };
    ($dialect:ident ($name:ident !)) => {
        $name!()
    };
    ($dialect:ident $text:literal) => {
        $text
    };
}

/// The parameters of a statement.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::db::sql::Param::from($value)),*] };
}

pub(super) use {params, piece, sql};

pub(super) enum Param<'a> {
    Int(i64),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
    List(String),
}

impl Param<'_> {
    pub fn list<T: Into<serde_json::Value>>(members: impl IntoIterator<Item = T>) -> Self {
        Self::List(serde_json::Value::from_iter(members).to_string())
    }
}

impl From<i64> for Param<'_> {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(Some(value))
    }
}

impl<'a> From<Option<&'a str>> for Param<'a> {
    fn from(value: Option<&'a str>) -> Self {
        Self::Text(value)
    }
}

impl<'a> From<&'a [u8]> for Param<'a> {
    fn from(value: &'a [u8]) -> Self {
        Self::Bytes(Some(value))
    }
}

pub(super) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn get<'r, T>(&'r self, column: usize) -> Result<T, DbError>
    where
        T: Decode<'r, Sqlite> + Type<Sqlite> + Decode<'r, Postgres> + Type<Postgres>,
    {
        Ok(match self {
            Self::Sqlite(row) => row.try_get(column)?,
            Self::Postgres(row) => row.try_get(column)?,
        })
    }
}
