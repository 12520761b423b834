//! Writes that wait to be sent together, since a round trip costs more than a small write does.

use std::fmt::Write;

use sqlx::{AssertSqlSafe, PgConnection, SqliteConnection};

use super::DbError;
use super::sql::Param;

const MAX_STATEMENTS: usize = 8;

/// Statements that each write one table, read no other, and give no rows.
#[derive(Default)]
pub(super) struct Batch {
    /// With their parameters numbered through.
    statements: Vec<String>,
    values: Vec<Value>,
}

enum Value {
    Int(i64),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

macro_rules! bound {
    ($text:expr, $values:expr) => {
        $values.into_iter().fold(sqlx::query(AssertSqlSafe($text)), |query, value| match value {
            Value::Int(value) => query.bind(value),
            Value::Text(value) => query.bind(value),
            Value::Bytes(value) => query.bind(value),
        })
    };
}

fn table(statement: &str) -> Option<&str> {
    statement.split_ascii_whitespace().find(|word| word.starts_with("holdfast_"))
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.statements.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.statements.len() == MAX_STATEMENTS
    }

    /// On PostgreSQL the parts of a batch do not see each other's rows, so it can write each table only once.
    pub fn writes_table_of(&self, statement: &str) -> bool {
        self.statements.iter().any(|earlier| table(earlier) == table(statement))
    }

    pub fn push(&mut self, statement: &str, params: &[Param<'_>]) {
        let mut pieces = statement.split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let rest = piece.trim_start_matches(|it: char| it.is_ascii_digit());
            let number: usize = piece[..piece.len() - rest.len()].parse().expect("a `$` begins a parameter");
            let _ = write!(text, "${}{rest}", number + self.values.len());
        }
        self.statements.push(text);
        self.values.extend(params.iter().map(|param| match param {
            Param::Int(value) => Value::Int(*value),
            Param::Text(value) => Value::Text(value.map(Into::into)),
            Param::Bytes(value) => Value::Bytes(value.map(Into::into)),
            Param::List(json) => Value::Text(Some(json.clone())),
        }));
    }

    /// Runs it between two statements of the caller's, each of which may be empty.
    pub async fn run_on_sqlite(self, conn: &mut SqliteConnection, before: &str, after: &str) -> Result<(), DbError> {
        let all = [before].into_iter().chain(self.statements.iter().map(String::as_str)).chain([after]);
        let text = all.filter(|statement| !statement.is_empty()).collect::<Vec<_>>().join(";");
        if !text.is_empty() {
            bound!(text, self.values).execute(conn).await?;
        }
        Ok(())
    }

    /// Runs it as one statement, which outside a transaction is one by itself.
    pub async fn run_on_postgres(mut self, conn: &mut PgConnection, stays_prepared: bool) -> Result<(), DbError> {
        let text = match self.statements.len() {
            0 => return Ok(()),
            1 => self.statements.remove(0),
            count => {
                let part = |(place, statement)| format!("s{place} AS ({statement} RETURNING 1)");
                let parts: Vec<_> = self.statements.iter().enumerate().map(part).collect();
                // Reading each part runs them in order, and so takes their locks in order.
                let counts: Vec<_> = (0..count).map(|place| format!("(SELECT count(*) FROM s{place})")).collect();
                format!("WITH {} SELECT {}", parts.join(", "), counts.join(" + "))
            }
        };
        bound!(text, self.values).persistent(stays_prepared).execute(conn).await?;
        Ok(())
    }
}
