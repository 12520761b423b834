//! Encrypts values on their way into the database, and decrypts them on their way out.

use std::sync::Arc;

use crate::config::{SECRET_KEY_VARIABLE, SealedValue, SecretKeys};
use crate::core::protocol::{ErrorCode, RequestError};
use crate::db::{Db, DbConnection, DbError, SecretId, SecretRevision, SecretRow};

/// The encrypted values of all users. Clones share the same store.
#[derive(Clone)]
pub struct SecretStore {
    pub(super) db: Arc<Db>,
    pub(super) keys: SecretKeys,
}

/// A decrypted value. It has no `Debug`, so that it cannot reach the log.
pub struct OpenedSecret {
    pub value: Vec<u8>,
    pub revision: SecretRevision,
}

/// No message holds a value or a key, so a user may see each of them.
#[derive(Debug, thiserror::Error)]
pub enum SecretStoreError {
    #[error("this server cannot keep or read users' secrets, because its operator has not set {SECRET_KEY_VARIABLE}")]
    NoKey,
    #[error(
        "users' secrets were encrypted under a key that is not in this server's {SECRET_KEY_VARIABLE}; they are \
         unchanged, and its operator can add that key"
    )]
    WrongKey,
    #[error("the stored secret `{0}` is damaged; set it again")]
    Damaged(String),
    #[error(transparent)]
    Db(#[from] DbError),
}

impl From<SecretStoreError> for RequestError {
    fn from(error: SecretStoreError) -> Self {
        match error {
            SecretStoreError::Db(error) => error.into(),
            other => Self::new(ErrorCode::ConfigurationError, other.to_string()),
        }
    }
}

impl SecretStore {
    pub fn new(db: Arc<Db>, keys: SecretKeys) -> Self {
        Self { db, keys }
    }

    pub fn has_key(&self) -> bool {
        !self.keys.is_empty()
    }

    /// Returns the value, or `None` if there is none.
    pub async fn get(&self, id: SecretId<'_>) -> Result<Option<OpenedSecret>, SecretStoreError> {
        let rows = self.db.read().await?.conn().secrets(id.owner, id.kind, &[id.name]).await?;
        rows.first().map(|row| self.open(row)).transpose()
    }

    /// Stores `value` if the stored value has the `expected` revision, or if there is none and `expected` is `None`.
    /// Returns the new revision, or `None` if another writer came first.
    pub async fn replace(
        &self,
        id: SecretId<'_>,
        expected: Option<SecretRevision>,
        value: &[u8],
    ) -> Result<Option<SecretRevision>, SecretStoreError> {
        let sealed = self.seal(id, value)?;
        let revision = new_revision();
        let mut transaction = self.db.begin().await?;
        let mut conn = transaction.conn();
        self.check_keys(&mut conn).await?;
        let is_stored = match expected {
            Some(_) => conn.update_secret(id, expected, revision, &sealed).await?,
            None => conn.insert_secret(id, revision, &sealed).await?,
        };
        transaction.commit().await?;
        Ok(is_stored.then_some(revision))
    }

    /// Stores `value` in place of any other, within the caller's transaction.
    pub(super) async fn put_in(
        &self,
        conn: &mut DbConnection<'_>,
        id: SecretId<'_>,
        value: &[u8],
    ) -> Result<SecretRevision, SecretStoreError> {
        let sealed = self.seal(id, value)?;
        let revision = new_revision();
        self.check_keys(conn).await?;
        // On PostgreSQL, another writer may insert or delete the row between the two statements.
        loop {
            if conn.update_secret(id, None, revision, &sealed).await?
                || conn.insert_secret(id, revision, &sealed).await?
            {
                return Ok(revision);
            }
        }
    }

    /// Deletes the value if it has the `expected` revision, or whatever it is if that is `None`. Returns whether it did.
    /// This needs no key.
    pub async fn delete(&self, id: SecretId<'_>, expected: Option<SecretRevision>) -> Result<bool, DbError> {
        let mut transaction = self.db.begin().await?;
        let is_deleted = transaction.conn().delete_secret(id, expected).await?;
        transaction.commit().await?;
        Ok(is_deleted)
    }

    pub(super) fn seal(&self, id: SecretId<'_>, value: &[u8]) -> Result<SealedValue, SecretStoreError> {
        self.keys.seal(&binding(id), value).ok_or(SecretStoreError::NoKey)
    }

    pub(super) fn open(&self, row: &SecretRow) -> Result<OpenedSecret, SecretStoreError> {
        match self.keys.open(&binding(row.id()), &row.sealed) {
            Some(value) => Ok(OpenedSecret { value, revision: row.revision }),
            None if !self.has_key() => Err(SecretStoreError::NoKey),
            None if self.keys.ids().any(|id| id == row.sealed.key_id) => {
                Err(SecretStoreError::Damaged(row.name.clone()))
            }
            None => Err(SecretStoreError::WrongKey),
        }
    }

    /// Refuses keys that open nothing of what is stored. A value that was written under a mistaken key would be lost
    /// when the mistake is put right.
    async fn check_keys(&self, conn: &mut DbConnection<'_>) -> Result<(), SecretStoreError> {
        let key_ids: Vec<&str> = self.keys.ids().collect();
        if conn.has_only_secrets_of_other_keys(&key_ids).await? { Err(SecretStoreError::WrongKey) } else { Ok(()) }
    }
}

/// Returns the associated data of a value's encryption. JSON keeps the three parts apart, whatever they hold.
fn binding(id: SecretId<'_>) -> Vec<u8> {
    serde_json::json!([id.owner, id.kind, id.name]).to_string().into_bytes()
}

fn new_revision() -> SecretRevision {
    SecretRevision(fastrand::i64(..))
}
