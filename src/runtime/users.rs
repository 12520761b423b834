//! What keeps users apart where they share something: the store, and the contexts that lead mounts into it.
//!
//! Threads, executions and idempotency keys need no rule here, since every query for one names its owner.

use super::{Prepared, Runtime};
use crate::agent::{Backing, Definition, Namespace, USER_ID};
use crate::core::protocol::{Error, ErrorCode, Metadata, Owner};
use crate::db::{Adopted, DbError, ThreadRow};

/// The first segment of each user's own part of the store.
const USERS: &str = "users";

fn is_own(owner: &Owner, namespace: &[String]) -> bool {
    matches!(namespace, [first, second, ..] if first == USERS && second == owner.as_str())
}

pub(super) fn admit_admin(owner: &Owner, deed: &str) -> Result<(), Error> {
    owner.is_admin().then_some(()).ok_or_else(|| Error::new(ErrorCode::Forbidden, format!("only an admin may {deed}")))
}

/// For the store's routes.
pub(super) fn admit_prefix(owner: &Owner, prefix: &[String]) -> Result<(), Error> {
    if owner.is_admin() || is_own(owner, prefix) {
        return Ok(());
    }
    let own = serde_json::json!([USERS, owner.as_str()]);
    Err(Error::new(ErrorCode::Forbidden, format!("only an admin reaches namespaces that do not begin with {own}")))
}

/// Whatever the caller said, `user_id` is the user.
pub(super) fn stamp(owner: &Owner, mut context: Metadata) -> Metadata {
    context.extend(owner.name().map(|name| (USER_ID.to_owned(), name.into())));
    context
}

/// The context that an execution runs with, if the agent can take it and the user may.
pub(super) fn admit_context(owner: &Owner, agent: &Definition, mut given: Metadata) -> Result<Metadata, Error> {
    let checked = match (&agent.context_schema, owner.name()) {
        (None, _) => Ok(given),
        (Some(schema), None) => schema.check(given),
        (Some(schema), Some(_)) => {
            given.shift_remove(USER_ID);
            schema.without(USER_ID).check(given)
        }
    };
    let context = stamp(owner, checked.map_err(Error::invalid)?);
    admit_mounts(owner, agent, &context).map(|()| context)
}

/// For a context that has been stamped.
pub(super) fn admit_mounts(owner: &Owner, agent: &Definition, context: &Metadata) -> Result<(), Error> {
    match barred_mount(owner, agent, context) {
        None => Ok(()),
        Some(at) => {
            let detail = format!(
                "the context could lead {at} to another user's part of the store, so only an admin may use this mount; \
                 have its namespace begin with [{USERS}, \"{{context.{USER_ID}}}\"]"
            );
            Err(Error::new(ErrorCode::Forbidden, detail))
        }
    }
}

/// A store mount that this context would take where the user may not go.
fn barred_mount<'a>(owner: &Owner, agent: &'a Definition, context: &Metadata) -> Option<&'a str> {
    let is_barred = |namespace: &Namespace| match namespace.resolve(context) {
        // One that is written out is the operator's gift to all.
        _ if owner.is_admin() || namespace.names().next().is_none() => false,
        Ok(place) if place.first().is_some_and(|first| first == USERS) => !is_own(owner, &place),
        Ok(_) => !namespace.is_per_user() && namespace.names().any(|name| name != USER_ID),
        Err(_) => false,
    };
    agent.mounts.iter().find_map(|(at, mount)| match &mount.backing {
        Backing::Store(namespace) if is_barred(namespace) => Some(at.as_str()),
        _ => None,
    })
}

impl Runtime {
    /// A thread's context may be from before it had this owner, or its owner this role, or its agent these mounts. So
    /// it is judged again before it leads to any file.
    pub(super) fn confine(&self, owner: &Owner, mut row: ThreadRow) -> ThreadRow {
        row.context = stamp(owner, row.context);
        // As the files API chooses it, which gives a thread with no agent the only one.
        let agent = self.choose_agent(row.thread.agent.as_deref());
        if agent.is_ok_and(|agent| barred_mount(owner, &agent.definition, &row.context).is_some()) {
            row.context.clear();
        }
        row
    }
}

impl Prepared {
    /// Gives a user the threads that were made while the server had no keys.
    pub async fn adopt_keyless_threads(&self, owner: &Owner) -> Result<Adopted, DbError> {
        let mut transaction = self.parts.db.begin().await?;
        let adopted = transaction.conn().adopt_keyless_threads(owner).await?;
        transaction.commit().await?;
        Ok(adopted)
    }
}
