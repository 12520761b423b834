//! Writes and deletes items of the store.

use std::time::Duration;

use serde::Deserialize;
use utoipa::ToSchema;

use super::{Command, CommandContext};
use crate::core::protocol::{ErrorCode, MAX_JSON_DEPTH, Metadata, Owner, RequestError, StoreEtag, nests_within};
use crate::db::{DbConnection, ExpectedStoreItem, SerializedStoreValue, StoreExpiry, Transaction, store_item_owner};
use crate::engine::authorization::authorize_store_item;
use crate::engine::user_quota::StorageReservation;
use crate::task::run_blocking;

const MAX_VALUE_BYTES: usize = 16 << 20;
const SHORTEST_TTL: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewStoreItem {
    pub namespace: Vec<String>,
    pub key: String,
    #[schema(value_type = Object)]
    pub value: Metadata,
    /// How long it lives from this write. Without it, the item stays until it is deleted.
    pub ttl_seconds: Option<f64>,
}

/// What a caller requires of an item before changing it.
#[derive(Clone, Debug, PartialEq)]
pub enum StorePrecondition {
    None,
    Absent,
    Present,
    /// The item must have one of these etags.
    OneOf(Vec<StoreEtag>),
}

impl StorePrecondition {
    /// Returns the condition for the database to check as it writes, or `None` if the item fails the precondition already.
    async fn write_condition(
        &self,
        conn: &mut DbConnection<'_>,
        namespace: &[String],
        key: &str,
    ) -> Result<Option<ExpectedStoreItem<'_>>, RequestError> {
        Ok(match self {
            Self::None => Some(ExpectedStoreItem::Anything),
            Self::Absent => Some(ExpectedStoreItem::Absent),
            Self::Present => conn.lock_store_item(namespace, key).await?.map(|_| ExpectedStoreItem::Anything),
            Self::OneOf(etags) => {
                let current = conn.lock_store_item(namespace, key).await?;
                etags.iter().find(|etag| Some(*etag) == current.as_ref()).map(ExpectedStoreItem::Etag)
            }
        })
    }

    /// Commits the transaction, and then fails unless the precondition was met.
    ///
    /// A refusal is committed too. On SQLite, a refusal may rest on another write of the same group commit, and the
    /// caller's next read must see that write.
    async fn commit_and_report(&self, transaction: Transaction, is_met: bool) -> Result<(), RequestError> {
        transaction.commit().await?;
        if is_met { Ok(()) } else { Err(self.failure()) }
    }

    fn failure(&self) -> RequestError {
        let detail = match self {
            Self::Absent => "the item exists already; read it, and send its ETag to change it",
            _ => "the item has changed or is gone; read it again, and redo the change",
        };
        RequestError::new(ErrorCode::PreconditionFailed, detail)
    }
}

/// Replaces an item whole, its expiry included. Returns the item's new ETag.
pub struct PutStoreItem {
    pub owner: Owner,
    pub item: NewStoreItem,
    pub precondition: StorePrecondition,
}

impl Command for PutStoreItem {
    type Output = StoreEtag;

    async fn execute(self, context: &CommandContext) -> Result<StoreEtag, RequestError> {
        let NewStoreItem { namespace, key, value, ttl_seconds } = self.item;
        authorize_store_item(&context.agents, &self.owner, &namespace, &key)?;
        let expiry = ttl_seconds.map_or(Ok(StoreExpiry::Never), expiry_after)?;
        let text = run_blocking(move || stored_value(&value)).await?;
        let writer = self.owner.as_str();
        let _reservation = admit_item(context, writer, &namespace, &key, text.bytes() as u64).await?;
        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        let is_met = match self.precondition.write_condition(&mut conn, &namespace, &key).await? {
            Some(expect) => conn.put_serialized_store_item(writer, &namespace, &key, &text, expiry, expect).await?,
            None => false,
        };
        self.precondition.commit_and_report(transaction, is_met).await?;
        Ok(text.into_etag())
    }
}

/// Deletes an item. It is no error if the item does not exist, unless the precondition asks for it.
pub struct DeleteStoreItem {
    pub owner: Owner,
    pub namespace: Vec<String>,
    pub key: String,
    pub precondition: StorePrecondition,
}

impl Command for DeleteStoreItem {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let Self { owner, namespace, key, precondition } = self;
        authorize_store_item(&context.agents, &owner, &namespace, &key)?;
        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        let is_met = match precondition.write_condition(&mut conn, &namespace, &key).await? {
            Some(expect) => conn.delete_store_item(&namespace, &key, expect).await?,
            None => false,
        };
        precondition.commit_and_report(transaction, is_met).await
    }
}

/// Refuses a value for which the item's owner has no room. Only growth is refused, so an item can always be made smaller.
async fn admit_item(
    context: &CommandContext,
    writer: &str,
    namespace: &[String],
    key: &str,
    bytes: u64,
) -> Result<Option<StorageReservation>, RequestError> {
    let owner = store_item_owner(namespace, writer);
    match context.user_quota.admit(owner, bytes).await {
        Err(error) if error.code == ErrorCode::QuotaExceeded => {}
        admitted => return admitted.map(Some),
    }
    let replaced = context.db.read().await?.conn().store_item_bytes(owner, namespace, key).await?;
    if bytes <= replaced {
        return Ok(None);
    }
    context.user_quota.admit(owner, bytes - replaced).await.map(Some)
}

fn expiry_after(seconds: f64) -> Result<StoreExpiry, RequestError> {
    if let Ok(lifetime) = Duration::try_from_secs_f64(seconds)
        && (SHORTEST_TTL..=StoreExpiry::LONGEST).contains(&lifetime)
    {
        return Ok(StoreExpiry::After(lifetime));
    }
    let least = SHORTEST_TTL.as_secs_f64();
    let most = StoreExpiry::LONGEST.as_secs();
    Err(RequestError::invalid(format!(
        "ttl_seconds must be from {least} to {most}; leave it out for an item that stays"
    )))
}

/// Checks the depth and the size of a value, and serialises the value. This blocks.
fn stored_value(value: &Metadata) -> Result<SerializedStoreValue, RequestError> {
    if !value.values().all(|field| nests_within(field, MAX_JSON_DEPTH - 1)) {
        return Err(RequestError::invalid(format!("the value is nested more than {MAX_JSON_DEPTH} levels deep")));
    }
    let text = SerializedStoreValue::of(value);
    if text.bytes() > MAX_VALUE_BYTES {
        let detail = format!("the value is larger than {} MiB as JSON; split it over items", MAX_VALUE_BYTES >> 20);
        return Err(RequestError::new(ErrorCode::TooLarge, detail));
    }
    Ok(text)
}
