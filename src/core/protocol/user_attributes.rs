//! What a key, a token or a service states about a user besides the name: groups and trusted context.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::json::check_metadata;
use super::resource::Metadata;
use super::tenant::Tenant;

const MAX_GROUPS: usize = 1000;
const MAX_GROUP_BYTES: usize = 256;

/// The names of the context values that a server trusts for any of its users. No request can set such a value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TrustedNames {
    all: Arc<BTreeSet<String>>,
    of_tenant: Arc<BTreeSet<String>>,
}

impl TrustedNames {
    /// `of_tenant` has the names whose values make up a user's [`Tenant`]. Its default is `tenant` if that name is trusted.
    /// Otherwise nothing says which name stands for a customer, so all of them count.
    pub fn new(all: BTreeSet<String>, of_tenant: Option<BTreeSet<String>>) -> Result<Self, String> {
        let default = || if all.contains("tenant") { BTreeSet::from(["tenant".to_owned()]) } else { all.clone() };
        let of_tenant = of_tenant.unwrap_or_else(default);
        if !of_tenant.is_subset(&all) {
            return Err(
                "each name must be a trusted one: in a key's context, jwt_context_claims or trusted_context".into()
            );
        }
        Ok(Self { all: Arc::new(all), of_tenant: Arc::new(of_tenant) })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.all.contains(name)
    }

    pub(super) fn tenant_in(&self, context: &Metadata) -> Tenant {
        self.of_tenant.iter().filter_map(|name| Some((name.clone(), context.get(name)?.clone()))).collect()
    }
}

/// A user's groups and trusted context. Both have been checked. This type is stored, so it may only gain optional fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserAttributes {
    groups: Vec<String>,
    context: Metadata,
}

impl UserAttributes {
    /// Sorts the groups, and drops repeated ones. A null in the context counts as absent. No error quotes a value.
    pub fn new(mut groups: Vec<String>, mut context: Metadata) -> Result<Self, String> {
        groups.sort_unstable();
        groups.dedup();
        if groups.len() > MAX_GROUPS {
            return Err(format!("a user is in at most {MAX_GROUPS} groups"));
        }
        groups.iter().try_for_each(|group| check_group_name(group))?;
        context.retain(|_, value| !value.is_null());
        context.keys().try_for_each(|name| check_trusted_name(name))?;
        check_metadata("the trusted context", &context).map_err(|error| error.detail)?;
        Ok(Self { groups, context })
    }

    pub fn groups(&self) -> &[String] {
        &self.groups
    }

    pub fn context(&self) -> &Metadata {
        &self.context
    }

    /// Returns the groups and the values that both have.
    pub fn intersection(mut self, other: &Self) -> Self {
        self.groups.retain(|group| other.groups.binary_search(group).is_ok());
        self.context.retain(|name, value| other.context.get(name) == Some(&*value));
        self
    }

    /// Returns the groups and the values that all have, which are none if the list is empty.
    pub fn common_to<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = all.into_iter();
        let first = all.next().cloned().unwrap_or_default();
        all.fold(first, Self::intersection)
    }
}

/// Checks a group's name. Like a user's name, it is compared exactly.
pub fn check_group_name(name: &str) -> Result<(), String> {
    if !(1..=MAX_GROUP_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        return Err(format!("a group's name is 1 to {MAX_GROUP_BYTES} bytes, with no control character"));
    }
    Ok(())
}

/// Checks the name of a value of the trusted context.
pub fn check_trusted_name(name: &str) -> Result<(), String> {
    match name {
        "" => Err("a value of the trusted context needs a name".into()),
        "user_id" => Err("the trusted context cannot set user_id, which is always the user's name".into()),
        _ => Ok(()),
    }
}
