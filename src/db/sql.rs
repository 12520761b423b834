//! One query text for both databases, and the parameters of a statement.

use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::query::Query;
use sqlx::{Database, Encode, Postgres, QueryBuilder, Type};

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
/// - `(IS_AMONG_BLOBS "$n")` follows a column that has an index. Given `IN`, PostgreSQL would expect a long list, and
///   scan a table of many thousand rows.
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
    (sqlite (IS_AMONG_BLOBS $n:literal)) => {
        concat!(" IN (SELECT unhex(value) FROM json_each(", $n, "))")
    };
    (postgres (IS_AMONG_BLOBS $n:literal)) => {
        concat!(" = ANY (ARRAY(SELECT decode(json_array_elements_text(", $n, "::json), 'hex')))")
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
pub(super) fn build_insert<'q>(
    into: &'static str,
    rows: impl Iterator<Item = &'q [SqlParam<'q>]>,
    on_conflict: &'static str,
) -> QueryBuilder<Postgres> {
    let mut insert = QueryBuilder::new(format!("INSERT INTO {into} "));
    insert.push_values(rows, |mut values, row| {
        for param in row {
            values.push_bind(param);
        }
    });
    insert.push(" ").push(on_conflict);
    insert
}

/// A copy of a [`SqlParam`] that can move to another thread.
pub(super) enum OwnedSqlParam {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

impl From<&SqlParam<'_>> for OwnedSqlParam {
    fn from(param: &SqlParam<'_>) -> Self {
        match param {
            SqlParam::Int(number) => Self::Int(*number),
            SqlParam::Text(text) => Self::Text(text.map(str::to_owned)),
            SqlParam::Bytes(bytes) => Self::Bytes(bytes.map(<[u8]>::to_vec)),
            SqlParam::List(json) => Self::Text(Some(json.clone())),
        }
    }
}

impl<'a> From<&'a OwnedSqlParam> for SqlParam<'a> {
    fn from(param: &'a OwnedSqlParam) -> Self {
        match param {
            OwnedSqlParam::Int(number) => Self::Int(*number),
            OwnedSqlParam::Text(text) => Self::Text(text.as_deref()),
            OwnedSqlParam::Bytes(bytes) => Self::Bytes(bytes.as_deref()),
        }
    }
}
