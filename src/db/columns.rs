//! Converts the values that several tables store to and from their columns.

use std::time::Duration;

use uuid::Uuid;

use super::error::DbError;
use super::rows::DbRow;
use super::sql::SqlParam;
use crate::config::ThreadRunner;
use crate::core::journal::{ChunkId, JournalFact, LATEST_JOURNAL_FORMAT};
use crate::core::protocol::{CallId, ExecutionId, ThreadId, Timestamp};

impl DbRow {
    pub fn thread_id(&self, column: usize) -> Result<ThreadId, DbError> {
        ThreadId::try_from(self.get::<String>(column)?).map_err(|why| DbError::Unreadable(why.into()))
    }

    pub fn execution_id(&self, column: usize) -> Result<ExecutionId, DbError> {
        Uuid::from_slice(self.get(column)?).map(ExecutionId).map_err(|error| DbError::Unreadable(error.to_string()))
    }

    pub fn call_id(&self, column: usize) -> Result<CallId, DbError> {
        Uuid::from_slice(self.get(column)?).map(CallId).map_err(|error| DbError::Unreadable(error.to_string()))
    }

    pub fn optional_execution_id(&self, column: usize) -> Result<Option<ExecutionId>, DbError> {
        match self.get::<Option<&[u8]>>(column)? {
            Some(_) => self.execution_id(column).map(Some),
            None => Ok(None),
        }
    }

    pub fn optional_timestamp(&self, column: usize) -> Result<Option<Timestamp>, DbError> {
        Ok(self.get::<Option<i64>>(column)?.map(Timestamp))
    }

    pub fn chunk_id(&self, column: usize) -> Result<ChunkId, DbError> {
        self.get::<&[u8]>(column)?.try_into().map(ChunkId).map_err(|_| DbError::Unreadable("a chunk's id".into()))
    }
}

impl<'a> From<&'a ExecutionId> for SqlParam<'a> {
    fn from(id: &'a ExecutionId) -> Self {
        Self::Bytes(Some(id.0.as_bytes()))
    }
}

impl<'a> From<Option<&'a ExecutionId>> for SqlParam<'a> {
    fn from(id: Option<&'a ExecutionId>) -> Self {
        id.map_or(Self::Bytes(None), Self::from)
    }
}

impl<'a> From<&'a CallId> for SqlParam<'a> {
    fn from(id: &'a CallId) -> Self {
        Self::Bytes(Some(id.0.as_bytes()))
    }
}

/// Decodes the body of a journal entry.
pub(super) fn decode_fact(format: i64, body: &str) -> Result<JournalFact, DbError> {
    match format {
        1..=LATEST_JOURNAL_FORMAT => Ok(serde_json::from_str(body)?),
        _ => Err(DbError::Unreadable(format!("a journal entry has format {format}"))),
    }
}

/// Makes the parameter for a `(BLOBS "$n")` list of chunks.
pub(super) fn chunk_id_list(chunks: &[ChunkId]) -> SqlParam<'static> {
    SqlParam::list(chunks.iter().map(|id| String::from(*id)))
}

/// Makes the parameter for an `(IS_AMONG_BLOBS "$n")` list of calls.
pub(super) fn call_id_list(calls: &[CallId]) -> SqlParam<'static> {
    SqlParam::list(calls.iter().map(|id| id.0.simple().to_string()))
}

pub(super) fn milliseconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// Returns the value of a thread's `runner` column, which is empty for a thread that any server may run.
pub(super) fn runner_column(runner: &ThreadRunner) -> &str {
    match runner {
        ThreadRunner::Server => "",
        ThreadRunner::Terminal { id, .. } => id,
    }
}
