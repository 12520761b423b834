//! The user that a request acts for, and what that user's role allows.

use strum::EnumString;

use super::error::{ErrorCode, RequestError};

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
}

impl Owner {
    /// Returns the only user of a server without keys. Its name is empty, which no named user's can be.
    pub fn keyless() -> Self {
        Self { name: String::new(), role: UserRole::Admin }
    }

    /// Checks a user's name. A name is compared exactly and never normalised, so that two people never become one user.
    pub fn named(name: &str, role: UserRole) -> Result<Self, String> {
        if !(1..=MAX_USER_BYTES).contains(&name.len()) || name.contains(char::is_control) {
            return Err(format!("a user's name is 1 to {MAX_USER_BYTES} bytes, with no control character"));
        }
        Ok(Self { name: name.to_owned(), role })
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
