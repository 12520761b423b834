//! Sets and deletes a user's own secrets. An execution that is running keeps the values that it has.

use crate::core::protocol::{Owner, RequestError};
use crate::engine::commands::{Command, CommandContext};

/// Sets a secret, in place of any that has the same name.
pub struct PutSecret {
    pub owner: Owner,
    pub name: String,
    pub value: String,
}

impl Command for PutSecret {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        context.secrets.set_user_secret(&self.owner, &self.name, &self.value).await
    }
}

pub struct DeleteSecret {
    pub owner: Owner,
    pub name: String,
}

impl Command for DeleteSecret {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        context.secrets.delete_user_secret(&self.owner, &self.name).await
    }
}
