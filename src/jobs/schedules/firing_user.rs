//! Works out the groups and the trusted context with which a schedule fires. A firing has no key and no token, so a
//! schedule remembers what its user had, and each firing holds that against what is known of the user now.

use std::time::{Duration, Instant};

use hashlink::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config::ScheduleOptions;
use crate::core::protocol::{ErrorCode, Owner, RequestError, UserAttributes, UserRole};
use crate::db::{Db, DbError};

/// How many users a node remembers to have compared with the database.
const MAX_NOTED_USERS: usize = 10_000;
/// A user is compared again after this time, since another node may have stored other attributes.
const NOTE_LIFETIME: Duration = Duration::from_secs(60);

/// What a schedule's user had when its request was last changed. This type is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RememberedAttributes {
    OfKey(UserAttributes),
    /// A token or a service stated them.
    Stated(UserAttributes),
}

impl RememberedAttributes {
    pub(super) fn of(owner: &Owner) -> Self {
        match owner.stated_attributes() {
            Some(stated) => Self::Stated(stated.clone()),
            None => Self::OfKey(owner.attributes().clone()),
        }
    }
}

/// Returns the user as whom a schedule fires, as yet without groups or trusted context.
///
/// That user is never an admin, because a firing has no key to prove a role with, and the key that made the schedule may
/// have been removed.
pub(super) fn firing_owner(owner: &str) -> Result<Owner, RequestError> {
    if owner.is_empty() {
        Ok(Owner::keyless())
    } else {
        Owner::named(owner, UserRole::User).map_err(RequestError::invalid)
    }
}

/// Returns the user as whom a schedule fires now.
pub(super) async fn current_firing_owner(
    db: &Db,
    options: &ScheduleOptions,
    user: &str,
    remembered: Option<RememberedAttributes>,
) -> Result<Owner, RequestError> {
    let keys = options.users_with_keys.get(user).map(Vec::as_slice).unwrap_or_default();
    let owner = firing_owner(user)?.with_trusted_names(options.trusted_names.clone());
    Ok(match remembered {
        Some(RememberedAttributes::OfKey(then)) if keys.contains(&then) => owner.with_attributes(then),
        Some(RememberedAttributes::OfKey(_)) | None => owner.with_attributes(UserAttributes::common_to(keys)),
        Some(RememberedAttributes::Stated(then)) => {
            let latest = db.read().await?.conn().stated_attributes(user).await?;
            owner.with_stated_attributes(narrowed(then, &latest.unwrap_or_default())?)
        }
    })
}

/// A later statement only takes away. One with another tenant, say, must not move the schedule's work to that tenant.
fn narrowed(then: UserAttributes, latest: &UserAttributes) -> Result<UserAttributes, RequestError> {
    if let Some((name, _)) = then.context().iter().find(|(name, value)| latest.context().get(*name) != Some(*value)) {
        let detail = format!(
            "its user was last seen without the trusted context.{name:.100} that it was made with; set its input again \
             to have it use the new value"
        );
        return Err(RequestError::new(ErrorCode::Forbidden, detail));
    }
    Ok(then.intersection(latest))
}

/// Keeps the database's record of what was last stated about each user up to date, with few queries.
pub(super) struct StatedAttributeNotes(Mutex<LruCache<String, AttributeNote>>);

struct AttributeNote {
    digest: blake3::Hash,
    taken_at: Instant,
}

impl StatedAttributeNotes {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_NOTED_USERS)))
    }

    /// Stores the attributes if the database has other ones for the user.
    pub async fn note(&self, db: &Db, user: &str, stated: &UserAttributes) -> Result<(), DbError> {
        let digest = blake3::hash(&serde_json::to_vec(stated)?);
        let is_current = |note: &AttributeNote| note.digest == digest && note.taken_at.elapsed() < NOTE_LIFETIME;
        let is_noted = self.0.lock().get(user).is_some_and(is_current);
        if is_noted {
            return Ok(());
        }
        let stored = db.read().await?.conn().stated_attributes(user).await?;
        if stored.is_some_and(|stored| stored != *stated) {
            let mut transaction = db.begin().await?;
            transaction.conn().put_stated_attributes(user, stated).await?;
            transaction.commit().await?;
        }
        self.0.lock().insert(user.to_owned(), AttributeNote { digest, taken_at: Instant::now() });
        Ok(())
    }
}
