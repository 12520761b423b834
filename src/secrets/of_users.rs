//! The secrets that users set themselves, and how an execution gets those that its agent names.

use super::store::{SecretStore, SecretStoreError};
use crate::agent::{SecretNeed, check_secret_name};
use crate::core::protocol::{Owner, RequestError};
use crate::db::{DbConnection, DbError, SecretId, SecretNameRow, SecretRow, retry_until_available};
use crate::secret_values::{SecretValue, UserSecrets};

/// The kind of these values. It is stored, and is part of their encryption.
const KIND: &str = "secret";
const MAX_SECRETS_OF_USER: usize = 256;

impl SecretStore {
    pub async fn set_user_secret(&self, owner: &Owner, name: &str, value: &str) -> Result<(), RequestError> {
        check_secret_name(name).map_err(RequestError::invalid)?;
        let value = SecretValue::new(name, value).map_err(|fault| RequestError::invalid(format!("value {fault}")))?;
        let id = SecretId { owner: owner.as_str(), kind: KIND, name };
        let mut transaction = self.db.begin().await?;
        let mut conn = transaction.conn();
        conn.lock_secrets(id.owner, KIND).await?;
        let existing = conn.secret_names(id.owner, KIND).await?;
        if existing.len() >= MAX_SECRETS_OF_USER && existing.iter().all(|row| row.name != name) {
            let detail = format!("a user may have at most {MAX_SECRETS_OF_USER} secrets; delete one first");
            return Err(RequestError::invalid(detail));
        }
        self.put_in(&mut conn, id, value.expose().as_bytes()).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn delete_user_secret(&self, owner: &Owner, name: &str) -> Result<(), RequestError> {
        check_secret_name(name).map_err(|why| RequestError::not_found(format!("there is no such secret: {why}")))?;
        if self.delete(SecretId { owner: owner.as_str(), kind: KIND, name }, None).await? {
            return Ok(());
        }
        Err(RequestError::not_found(format!("there is no secret {name}")))
    }

    /// This needs no key.
    pub async fn user_secret_names(&self, owner: &Owner) -> Result<Vec<SecretNameRow>, DbError> {
        self.db.read().await?.conn().secret_names(owner.as_str(), KIND).await
    }

    /// Refuses a start if the user lacks a secret that the agent needs, or if one cannot be decrypted.
    pub async fn check_needs(
        &self,
        conn: &mut DbConnection<'_>,
        owner: &Owner,
        needs: &[SecretNeed],
    ) -> Result<(), RequestError> {
        if needs.is_empty() {
            return Ok(());
        }
        let rows = conn.secrets(owner.as_str(), KIND, &names_of(needs)).await?;
        self.open_for_needs(&rows, needs).map(drop)
    }

    /// Returns the user's secrets that the agent names. The errors are those of [`Self::check_needs`].
    pub async fn read_for_needs(&self, owner: &Owner, needs: &[SecretNeed]) -> Result<UserSecrets, RequestError> {
        if needs.is_empty() {
            return Ok(UserSecrets::default());
        }
        let rows = self.db.read().await?.conn().secrets(owner.as_str(), KIND, &names_of(needs)).await?;
        self.open_for_needs(&rows, needs)
    }

    /// Like [`Self::read_for_needs`], but waits for as long as the database is unavailable.
    pub async fn load_for_needs(&self, owner: &str, needs: &[SecretNeed]) -> Result<UserSecrets, RequestError> {
        if needs.is_empty() {
            return Ok(UserSecrets::default());
        }
        let names = &names_of(needs);
        let read = || async move { self.db.read().await?.conn().secrets(owner, KIND, names).await };
        let rows = retry_until_available(read).await?;
        self.open_for_needs(&rows, needs)
    }

    /// A secret that cannot be decrypted is an error even where the server has a value, because the user has asked to act
    /// under their own.
    fn open_for_needs(&self, rows: &[SecretRow], needs: &[SecretNeed]) -> Result<UserSecrets, RequestError> {
        let mut secrets = UserSecrets::default();
        for row in rows {
            let opened = self.open(row)?;
            let value = SecretValue::new(&row.name, &String::from_utf8_lossy(&opened.value))
                .map_err(|_| SecretStoreError::Damaged(row.name.clone()))?;
            secrets.insert(&row.owner, &row.name, opened.revision.0, value);
        }
        let mut missing = names_of(needs.iter().filter(|need| need.is_required()));
        missing.retain(|name| secrets.get(name).is_none());
        let Some((first, others)) = missing.split_first() else { return Ok(secrets) };
        let also = if others.is_empty() { String::new() } else { format!("; the same goes for {}", others.join(", ")) };
        Err(RequestError::invalid(format!("the agent needs a secret: {}{also}", UserSecrets::missing_message(first))))
    }
}

/// Returns the names in order, each once.
fn names_of<'a>(needs: impl IntoIterator<Item = &'a SecretNeed>) -> Vec<&'a str> {
    let mut names: Vec<_> = needs.into_iter().map(|need| need.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    names
}
