//! What an operator does with the values of all kinds: counts them by key, changes the key, and hands them to a user.

use super::store::{SecretStore, SecretStoreError};
use crate::config::SECRET_KEY_VARIABLE;
use crate::core::protocol::Owner;
use crate::db::{DbError, SecretId, SecretRow};

/// How many values one transaction encrypts again. Their owners' writes wait for it.
const REKEY_BATCH: i64 = 200;

/// How many values are encrypted under which of this process's keys.
#[derive(Default)]
pub struct SecretKeyUsage {
    pub under_first_key: i64,
    pub under_other_keys: i64,
    pub under_unknown_keys: i64,
}

#[derive(Default)]
pub struct RekeyCounts {
    pub encrypted_again: u64,
    /// The values that none of the keys opens.
    pub unreadable: u64,
}

#[derive(Default)]
pub struct AdoptedSecretCounts {
    pub adopted: u64,
    /// How many stayed behind, because the user has others of the same names, or because no key opens them.
    pub skipped: u64,
}

impl SecretKeyUsage {
    /// Says what to do about the values that cannot be read, if there are any.
    pub fn problem(&self) -> Option<String> {
        (self.under_unknown_keys > 0).then(|| {
            format!(
                "{} of the users' secrets cannot be read, because their key is not in {SECRET_KEY_VARIABLE}; add it \
                 there, or if it is lost, run `holdfast secrets rekey --delete-unreadable`",
                self.under_unknown_keys
            )
        })
    }
}

impl SecretStore {
    pub async fn key_usage(&self) -> Result<SecretKeyUsage, DbError> {
        let counts = self.db.read().await?.conn().count_secrets_by_key().await?;
        let mut usage = SecretKeyUsage::default();
        for (key_id, count) in counts {
            match self.keys.ids().position(|id| id == key_id) {
                Some(0) => usage.under_first_key += count,
                Some(_) => usage.under_other_keys += count,
                None => usage.under_unknown_keys += count,
            }
        }
        Ok(usage)
    }

    /// Encrypts every value under the first key. Nodes may run meanwhile, and the work can be broken off at any point.
    pub async fn rekey(&self, deletes_unreadable: bool) -> Result<RekeyCounts, SecretStoreError> {
        let first_key = self.keys.ids().next().ok_or(SecretStoreError::NoKey)?;
        let mut counts = RekeyCounts::default();
        let mut last: Option<SecretRow> = None;
        loop {
            let after = last.as_ref().map_or(SecretId { owner: "", kind: "", name: "" }, SecretRow::id);
            let mut transaction = self.db.begin().await?;
            let mut conn = transaction.conn();
            let mut rows = conn.lock_secrets_of_other_keys(first_key, after, REKEY_BATCH).await?;
            for row in &rows {
                if let Ok(opened) = self.open(row) {
                    conn.reseal_secret(row.id(), &self.seal(row.id(), &opened.value)?).await?;
                    counts.encrypted_again += 1;
                    continue;
                }
                counts.unreadable += 1;
                if deletes_unreadable {
                    conn.delete_secret(row.id(), None).await?;
                }
            }
            transaction.commit().await?;
            last = rows.pop();
            if last.is_none() {
                return Ok(counts);
            }
        }
    }

    /// Gives `owner` the values from the time when the server had no API keys. Each is encrypted again, because a value
    /// is bound to its user.
    pub async fn adopt_keyless(&self, owner: &Owner) -> Result<AdoptedSecretCounts, SecretStoreError> {
        let mut counts = AdoptedSecretCounts::default();
        let mut transaction = self.db.begin().await?;
        let mut conn = transaction.conn();
        for row in conn.lock_keyless_secrets().await? {
            let id = SecretId { owner: owner.as_str(), ..row.id() };
            let sealed = self.open(&row).and_then(|opened| self.seal(id, &opened.value)).ok();
            if let Some(sealed) = sealed
                && conn.insert_secret(id, row.revision, &sealed).await?
            {
                conn.delete_secret(row.id(), None).await?;
                counts.adopted += 1;
            } else {
                counts.skipped += 1;
            }
        }
        transaction.commit().await?;
        Ok(counts)
    }
}
