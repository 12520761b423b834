//! Users' encrypted values. Nothing here sees a key or a plain value.

use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{SqlParam, params, sql};
use crate::config::SealedValue;
use crate::core::protocol::Timestamp;

/// Names one stored value. The value is encrypted for all three parts, so it opens under no other id.
#[derive(Clone, Copy, Debug)]
pub struct SecretId<'a> {
    /// The user's name as it is stored.
    pub owner: &'a str,
    /// What the value is for.
    pub kind: &'a str,
    pub name: &'a str,
}

/// Tells one value from those that had the same id before and after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SecretRevision(pub i64);

pub struct SecretRow {
    pub owner: String,
    pub kind: String,
    pub name: String,
    pub revision: SecretRevision,
    pub sealed: SealedValue,
}

impl SecretRow {
    pub fn id(&self) -> SecretId<'_> {
        SecretId { owner: &self.owner, kind: &self.kind, name: &self.name }
    }

    fn read(row: &DbRow) -> Result<Self, DbError> {
        Ok(Self {
            owner: row.get(0)?,
            kind: row.get(1)?,
            name: row.get(2)?,
            revision: SecretRevision(row.get(3)?),
            sealed: SealedValue { key_id: row.get(4)?, bytes: row.get(5)? },
        })
    }
}

/// What a user may know of a stored value.
pub struct SecretNameRow {
    pub name: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

macro_rules! select_secrets {
    () => {
        "SELECT owner, kind, name, revision, key_id, sealed FROM holdfast_secrets"
    };
}

impl DbConnection<'_> {
    /// Returns those of the named values that exist.
    pub async fn secrets(&mut self, owner: &str, kind: &str, names: &[&str]) -> Result<Vec<SecretRow>, DbError> {
        let select = sql!((select_secrets!) " WHERE owner = $1 AND kind = $2 AND name IN " (TEXTS "$3"));
        let names = SqlParam::list(names.iter().copied());
        self.fetch_all(select, params![owner, kind, names], SecretRow::read).await
    }

    /// Stores a value, unless its id has one. Returns whether it was stored.
    pub async fn insert_secret(
        &mut self,
        id: SecretId<'_>,
        revision: SecretRevision,
        sealed: &SealedValue,
    ) -> Result<bool, DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_secrets (owner, kind, name, revision, key_id, sealed, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $7) ON CONFLICT DO NOTHING"
        );
        let now = Timestamp::now().0;
        let values = params![id.owner, id.kind, id.name, revision.0, &*sealed.key_id, &sealed.bytes[..], now];
        Ok(self.execute(insert, values).await? == 1)
    }

    /// Replaces a value that has the `expected` revision, or any revision if that is `None`. Returns whether it did.
    pub async fn update_secret(
        &mut self,
        id: SecretId<'_>,
        expected: Option<SecretRevision>,
        revision: SecretRevision,
        sealed: &SealedValue,
    ) -> Result<bool, DbError> {
        let update = sql!(
            "UPDATE holdfast_secrets SET revision = $4, key_id = $5, sealed = $6, updated_at = $7
             WHERE owner = $1 AND kind = $2 AND name = $3 AND revision = coalesce($8, revision)"
        );
        let now = Timestamp::now().0;
        let expected = expected.map(|revision| revision.0);
        let values = params![id.owner, id.kind, id.name, revision.0, &*sealed.key_id, &sealed.bytes[..], now, expected];
        Ok(self.execute(update, values).await? == 1)
    }

    /// Deletes a value that has the `expected` revision, or any revision if that is `None`. Returns whether it did.
    pub async fn delete_secret(&mut self, id: SecretId<'_>, expected: Option<SecretRevision>) -> Result<bool, DbError> {
        let delete = sql!(
            "DELETE FROM holdfast_secrets
             WHERE owner = $1 AND kind = $2 AND name = $3 AND revision = coalesce($4, revision)"
        );
        let expected = expected.map(|revision| revision.0);
        Ok(self.execute(delete, params![id.owner, id.kind, id.name, expected]).await? == 1)
    }

    /// Returns the names of a user's values of one kind.
    pub async fn secret_names(&mut self, owner: &str, kind: &str) -> Result<Vec<SecretNameRow>, DbError> {
        let select = sql!("SELECT name, created_at, updated_at FROM holdfast_secrets WHERE owner = $1 AND kind = $2");
        let read_row = |row: &DbRow| {
            Ok(SecretNameRow {
                name: row.get(0)?,
                created_at: Timestamp(row.get(1)?),
                updated_at: Timestamp(row.get(2)?),
            })
        };
        self.fetch_all(select, params![owner, kind], read_row).await
    }

    /// Locks a user's values of one kind, so that writers who count them take turns.
    pub async fn lock_secrets(&mut self, owner: &str, kind: &str) -> Result<(), DbError> {
        let select = sql!("SELECT 1 FROM holdfast_secrets WHERE owner = $1 AND kind = $2 ORDER BY name" LOCK);
        self.exists(select, params![owner, kind]).await.map(drop)
    }

    /// Returns and locks the values of the user of a server without keys.
    pub async fn lock_keyless_secrets(&mut self) -> Result<Vec<SecretRow>, DbError> {
        let select = sql!((select_secrets!) " WHERE owner = '' ORDER BY kind, name" LOCK);
        self.fetch_all(select, params![], SecretRow::read).await
    }

    /// Returns and locks the next values after `after` that are not encrypted under this key.
    pub async fn lock_secrets_of_other_keys(
        &mut self,
        key_id: &str,
        after: SecretId<'_>,
        limit: i64,
    ) -> Result<Vec<SecretRow>, DbError> {
        let select = sql!(
            (select_secrets!) " WHERE key_id <> $1 AND (owner, kind, name) > ($2, $3, $4)
            ORDER BY owner, kind, name LIMIT $5" LOCK
        );
        self.fetch_all(select, params![key_id, after.owner, after.kind, after.name, limit], SecretRow::read).await
    }

    /// Stores the same value of a locked row under another key. Its revision and its times stay.
    pub async fn reseal_secret(&mut self, id: SecretId<'_>, sealed: &SealedValue) -> Result<(), DbError> {
        let update =
            sql!("UPDATE holdfast_secrets SET key_id = $4, sealed = $5 WHERE owner = $1 AND kind = $2 AND name = $3");
        self.execute(update, params![id.owner, id.kind, id.name, &*sealed.key_id, &sealed.bytes[..]]).await.map(drop)
    }

    /// Returns each key's id with the number of values that are encrypted under it.
    pub async fn count_secrets_by_key(&mut self) -> Result<Vec<(String, i64)>, DbError> {
        let select = sql!("SELECT key_id, count(*) FROM holdfast_secrets GROUP BY key_id");
        self.fetch_all(select, params![], |row| Ok((row.get(0)?, row.get(1)?))).await
    }

    /// Whether there are values, and none of them is encrypted under one of these keys.
    pub async fn has_only_secrets_of_other_keys(&mut self, key_ids: &[&str]) -> Result<bool, DbError> {
        let select = sql!(
            "SELECT 1 WHERE EXISTS (SELECT 1 FROM holdfast_secrets)
             AND NOT EXISTS (SELECT 1 FROM holdfast_secrets WHERE key_id IN " (TEXTS "$1") ")"
        );
        let key_ids = SqlParam::list(key_ids.iter().copied());
        self.exists(select, params![key_ids]).await
    }
}
