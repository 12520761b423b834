//! One query text for both databases, and the parameters and rows of a statement.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::PgRow;
use sqlx::query::Query;
use sqlx::sqlite::SqliteRow;
use sqlx::{Database, Decode, Encode, Postgres, QueryBuilder, Row, Sqlite, Type};

use super::error::DbError;

/// The text of one statement in each database's dialect.
#[derive(Clone, Copy)]
pub(super) struct DialectSql {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

/// Joins string literals into a [`DialectSql`]. These words may stand between the literals:
///
/// - `NOW` is the database's clock, in milliseconds.
/// - `BYTEWISE` follows a text in `ORDER BY`, so that the order does not depend on a locale.
/// - `LOCK` and `LOCK_OR_SKIP` lock the selected rows. On SQLite they are empty, since there is only one writer.
/// - `(NUMBERS "$n")`, `(TEXTS "$n")` and `(BLOBS "$n")` are subqueries for the members of a [`SqlParam::list`]. Blobs
///   are given in hex.
/// - `(name!)` is the text of the macro `name`.
macro_rules! sql {
    ($($piece:tt)+) => {
        $crate::db::sql::DialectSql {
            sqlite: concat!($($crate::db::sql::sql_piece!(sqlite $piece)),+),
            postgres: concat!($($crate::db::sql::sql_piece!(postgres $piece)),+),
        }
    };
}

macro_rules! sql_piece {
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

/// Makes the slice of parameters for a statement.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::db::sql::SqlParam::from($value)),*] };
}

pub(super) use {params, sql, sql_piece};

/// A parameter that can be bound on either database. `None` is NULL.
#[derive(Clone)]
pub(super) enum SqlParam<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
    /// A JSON array.
    List(String),
}

impl SqlParam<'_> {
    /// Makes one parameter of a list, so that the text of a statement does not depend on the length of the list.
    pub fn list<T: Into<serde_json::Value>>(members: impl IntoIterator<Item = T>) -> Self {
        Self::List(serde_json::Value::from_iter(members).to_string())
    }
}

impl From<i64> for SqlParam<'_> {
    fn from(value: i64) -> Self {
        Self::Int(Some(value))
    }
}

impl From<Option<i64>> for SqlParam<'_> {
    fn from(value: Option<i64>) -> Self {
        Self::Int(value)
    }
}

impl<'a> From<&'a str> for SqlParam<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(Some(value))
    }
}

impl<'a> From<Option<&'a str>> for SqlParam<'a> {
    fn from(value: Option<&'a str>) -> Self {
        Self::Text(value)
    }
}

impl<'a> From<&'a [u8]> for SqlParam<'a> {
    fn from(value: &'a [u8]) -> Self {
        Self::Bytes(Some(value))
    }
}

/// sqlx only falls back on this type. [`Encode::produces`] names the real type of each parameter.
impl<DB: Database> Type<DB> for SqlParam<'_>
where
    str: Type<DB>,
{
    fn type_info() -> DB::TypeInfo {
        <str>::type_info()
    }
}

impl<'q, DB: Database> Encode<'q, DB> for SqlParam<'q>
where
    Option<i64>: Encode<'q, DB> + Type<DB>,
    Option<&'q str>: Encode<'q, DB> + Type<DB>,
    Option<&'q [u8]>: Encode<'q, DB> + Type<DB>,
    String: Encode<'q, DB>,
{
    fn encode_by_ref(&self, buffer: &mut DB::ArgumentBuffer) -> Result<IsNull, BoxDynError> {
        match self {
            Self::Int(value) => value.encode_by_ref(buffer),
            Self::Text(value) => value.encode_by_ref(buffer),
            Self::Bytes(value) => value.encode_by_ref(buffer),
            Self::List(json) => json.encode_by_ref(buffer),
        }
    }

    fn produces(&self) -> Option<DB::TypeInfo> {
        Some(match self {
            Self::Int(_) => <Option<i64>>::type_info(),
            Self::Text(_) | Self::List(_) => <Option<&'q str>>::type_info(),
            Self::Bytes(_) => <Option<&'q [u8]>>::type_info(),
        })
    }
}

/// A statement with its parameters, ready to run on the database `DB`.
pub(super) type BoundQuery<'q, DB> = Query<'q, DB, <DB as Database>::Arguments>;

pub(super) fn build_query<'q, DB: Database>(text: &'static str, params: &'q [SqlParam<'q>]) -> BoundQuery<'q, DB>
where
    SqlParam<'q>: Encode<'q, DB> + Type<DB>,
{
    params.iter().fold(sqlx::query(text), |query, param| query.bind(param))
}

/// Builds one `INSERT` for all the rows, of which there must be at least one.
pub(super) fn build_insert<'q, DB: Database, const COLUMNS: usize>(
    into: &'static str,
    rows: &'q [[SqlParam<'q>; COLUMNS]],
    on_conflict: &'static str,
) -> QueryBuilder<DB>
where
    SqlParam<'q>: Encode<'q, DB> + Type<DB>,
{
    let mut insert = QueryBuilder::new(format!("INSERT INTO {into} "));
    insert.push_values(rows, |mut values, row| {
        for param in row {
            values.push_bind(param);
        }
    });
    insert.push(" ").push(on_conflict);
    insert
}

/// All that a statement returned.
#[derive(Default)]
pub(super) struct StatementOutput {
    pub rows: Vec<DbRow>,
    pub rows_affected: u64,
}

/// A row from either database.
pub(super) enum DbRow {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl DbRow {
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
