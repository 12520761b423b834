//! The user that a request acts for, and what that user's role allows.

use std::sync::Arc;

use strum::EnumString;

use super::error::{ErrorCode, RequestError};
use super::resource::Metadata;
use super::tenant::Tenant;
use super::user_attributes::{TrustedNames, UserAttributes};

/// This limit leaves room for more segments in a namespace that contains the user's name.
const MAX_USER_BYTES: usize = 256;

/// What a user may do besides running agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString)]
#[strum(ascii_case_insensitive)]
pub enum UserRole {
    User,
    /// An application's back end. It runs worker tools, makes agents, and acts for its own users.
    Service,
    /// An operator. An admin can reach the whole store and the server's metrics, but not other users' threads.
    Admin,
}

/// The user that a request acts for, and that its threads belong to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    name: String,
    role: UserRole,
    attributes: Arc<UserAttributes>,
    /// Whether a token or a service stated the attributes, so that the server's settings do not have them.
    are_attributes_stated: bool,
    trusted_names: TrustedNames,
}

impl Owner {
    /// Returns the only user of a server without keys. Its name is empty, which no named user's can be.
    pub fn keyless() -> Self {
        Self::new("", UserRole::Admin)
    }

    fn new(name: &str, role: UserRole) -> Self {
        Self {
            name: name.to_owned(),
            role,
            attributes: Arc::default(),
            are_attributes_stated: false,
            trusted_names: TrustedNames::default(),
        }
    }

    /// Checks a user's name. A name is compared exactly and never normalised, so that two people never become one user.
    pub fn named(name: &str, role: UserRole) -> Result<Self, String> {
        if !(1..=MAX_USER_BYTES).contains(&name.len()) || name.contains(char::is_control) {
            return Err(format!("a user's name is 1 to {MAX_USER_BYTES} bytes, with no control character"));
        }
        Ok(Self::new(name, role))
    }

    /// Gives the user the groups and the trusted context that the server's settings have for a key.
    pub fn with_attributes(self, attributes: UserAttributes) -> Self {
        Self { attributes: Arc::new(attributes), are_attributes_stated: false, ..self }
    }

    /// Gives the user the groups and the trusted context that a token or a service states.
    pub fn with_stated_attributes(self, attributes: UserAttributes) -> Self {
        Self { attributes: Arc::new(attributes), are_attributes_stated: true, ..self }
    }

    /// Keeps the user's requests from setting the context values of these names.
    pub fn with_trusted_names(self, trusted_names: TrustedNames) -> Self {
        Self { trusted_names, ..self }
    }

    pub fn attributes(&self) -> &UserAttributes {
        &self.attributes
    }

    /// Returns the attributes if a token or a service has stated them.
    pub fn stated_attributes(&self) -> Option<&UserAttributes> {
        self.are_attributes_stated.then_some(&*self.attributes)
    }

    /// Whether the user has groups or trusted context that come from the server's settings.
    pub fn has_attributes_of_key(&self) -> bool {
        !self.are_attributes_stated && *self.attributes != UserAttributes::default()
    }

    /// Whether only a credential can set the context value of this name. The user may have no such value. The nameless
    /// user is the operator, who may set any value.
    pub fn is_trusted_name(&self, name: &str) -> bool {
        self.name().is_some() && (self.trusted_names.contains(name) || self.trusted_context().contains_key(name))
    }

    /// Returns the user's groups, sorted.
    pub fn groups(&self) -> &[String] {
        self.attributes.groups()
    }

    /// Whether the user is a member of one of the groups. No role counts as a membership.
    pub fn is_in_any(&self, groups: &[String]) -> bool {
        groups.iter().any(|group| self.groups().binary_search(group).is_ok())
    }

    /// Returns the context values that the user's credential states, which beat those of a request.
    pub fn trusted_context(&self) -> &Metadata {
        self.attributes.context()
    }

    pub fn tenant(&self) -> Tenant {
        self.trusted_names.tenant_in(self.trusted_context())
    }

    /// Whether the user's tenant allows reviews for a user of `tenant`. It does unless both have a tenant, and the two differ.
    pub fn may_review_for(&self, tenant: &Tenant) -> bool {
        let own = self.tenant();
        own.is_empty() || tenant.is_empty() || own == *tenant
    }

    /// Returns the name as it is stored, which is empty on a server without keys.
    pub fn as_str(&self) -> &str {
        &self.name
    }

    /// Returns the user's name, or `None` on a server without keys.
    pub fn name(&self) -> Option<&str> {
        if self.name.is_empty() { None } else { Some(&self.name) }
    }

    pub fn role(&self) -> UserRole {
        self.role
    }

    /// Returns the ordinary user whom a service acts for. The nameless user is the operator, and so may do the same.
    pub fn acting_for(&self, user: &str) -> Result<Self, RequestError> {
        if self.role != UserRole::Service && self.name().is_some() {
            return Err(RequestError::new(ErrorCode::Forbidden, "only the role `service` may act for another user"));
        }
        Self::named(user, UserRole::User).map_err(RequestError::invalid)
    }

    pub fn is_admin(&self) -> bool {
        self.role == UserRole::Admin
    }

    /// Refuses a user who is not an admin. `action` completes "only an admin may ...".
    pub fn require_admin(&self, action: &str) -> Result<(), RequestError> {
        if self.is_admin() {
            return Ok(());
        }
        Err(RequestError::new(ErrorCode::Forbidden, format!("only an admin may {action}")))
    }

    /// Refuses an ordinary user. `action` completes "only the roles `service` and `admin` may ...".
    pub fn require_service_or_admin(&self, action: &str) -> Result<(), RequestError> {
        if self.role != UserRole::User {
            return Ok(());
        }
        Err(RequestError::new(ErrorCode::Forbidden, format!("only the roles `service` and `admin` may {action}")))
    }
}
