//! Reads, changes, lists and removes the records of a user's sign-ins.

use std::sync::Arc;

use super::record::SignInRecord;
use crate::core::protocol::{SIGN_IN_CALLBACK_PATH, SignIn};
use crate::db::Db;
use crate::secrets::{SecretId, SecretRevision, SecretStore, SecretStoreError};

/// The kind of the records in the secret store.
const KIND: &str = "mcp_sign_in";

/// The sign-ins of all users. Clones share the same store.
#[derive(Clone)]
pub struct SignInStore {
    db: Arc<Db>,
    secrets: SecretStore,
    /// The address at which a browser reaches this server, without a slash at the end.
    public_url: Option<String>,
}

/// The sign-ins of one user.
#[derive(Clone)]
pub struct UserSignIns {
    store: SignInStore,
    /// The user's name as it is stored.
    pub(super) owner: String,
}

pub(super) struct StoredSignIn {
    pub record: SignInRecord,
    pub revision: SecretRevision,
}

impl SignInStore {
    pub fn new(db: Arc<Db>, secrets: SecretStore, public_url: Option<String>) -> Self {
        Self { db, secrets, public_url }
    }

    pub fn of(&self, owner: &str) -> UserSignIns {
        UserSignIns { store: self.clone(), owner: owner.into() }
    }
}

impl UserSignIns {
    /// Returns where browsers are sent back to. The error says why no sign-in can begin on this node.
    pub(super) fn redirect_uri(&self) -> Result<String, String> {
        if !self.store.secrets.has_key() {
            return Err(SecretStoreError::NoKey.to_string());
        }
        let public_url =
            self.store.public_url.as_ref().ok_or("Holdfast has no `public_url` for a browser to come back to")?;
        Ok(format!("{public_url}{SIGN_IN_CALLBACK_PATH}"))
    }

    fn secret_id<'a>(&'a self, id: &'a str) -> SecretId<'a> {
        SecretId { owner: &self.owner, kind: KIND, name: id }
    }

    pub(super) async fn read(&self, id: &str) -> Result<Option<StoredSignIn>, SecretStoreError> {
        let Some(opened) = self.store.secrets.get(self.secret_id(id)).await? else { return Ok(None) };
        let record = serde_json::from_slice(&opened.value).map_err(|_| SecretStoreError::Damaged(id.into()))?;
        Ok(Some(StoredSignIn { record, revision: opened.revision }))
    }

    /// Stores the record if the stored one still has the `expected` revision. Returns whether it did.
    pub(super) async fn replace(
        &self,
        id: &str,
        expected: Option<SecretRevision>,
        record: &SignInRecord,
    ) -> Result<bool, SecretStoreError> {
        let value = serde_json::json!(record).to_string();
        Ok(self.store.secrets.replace(self.secret_id(id), expected, value.as_bytes()).await?.is_some())
    }

    /// Applies `change` to the latest record, and returns what was stored. Nothing is stored if there is no record, or if
    /// `change` returns false.
    pub(super) async fn update(
        &self,
        id: &str,
        change: impl Fn(&mut SignInRecord) -> bool,
    ) -> Result<Option<SignInRecord>, SecretStoreError> {
        while let Some(StoredSignIn { mut record, revision }) = self.read(id).await? {
            if !change(&mut record) {
                break;
            }
            if self.replace(id, Some(revision), &record).await? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    pub async fn list(&self) -> Result<Vec<SignIn>, SecretStoreError> {
        let ids = self.store.db.read().await?.conn().sign_in_ids(&self.owner, KIND).await?;
        let mut sign_ins = Vec::new();
        for id in ids {
            sign_ins.extend(self.read(&id).await?.map(|stored| stored.record.describe(id)));
        }
        Ok(sign_ins)
    }

    /// Deletes the tokens and the client, and then has the tokens revoked. Returns whether there was such a sign-in.
    pub async fn remove(&self, id: &str) -> Result<bool, SecretStoreError> {
        // A record that cannot be opened can still be deleted.
        let stored = self.read(id).await.ok().flatten();
        let was_stored = self.store.secrets.delete(self.secret_id(id), None).await?;
        if let Some(SignInRecord { server, grant: Some(grant), .. }) = stored.map(|stored| stored.record)
            && let Err(cause) = grant.registration.revoke(&grant.tokens).await
        {
            tracing::warn!(server, cause, "the tokens of a removed sign-in could not be revoked");
        }
        Ok(was_stored)
    }
}
