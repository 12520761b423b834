//! The groups and the trusted context that a token or a service last stated about a user. Only a user who has made a
//! schedule has a row.

use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use crate::core::protocol::UserAttributes;

fn read_attributes(row: &DbRow) -> Result<UserAttributes, DbError> {
    Ok(serde_json::from_str(row.get(0)?)?)
}

impl DbConnection<'_> {
    pub async fn stated_attributes(&mut self, user: &str) -> Result<Option<UserAttributes>, DbError> {
        let select = sql!("SELECT attributes FROM holdfast_stated_attributes WHERE user_name = $1");
        self.fetch_optional(select, params![user], read_attributes).await
    }

    pub async fn put_stated_attributes(&mut self, user: &str, attributes: &UserAttributes) -> Result<(), DbError> {
        let upsert = sql!(
            "INSERT INTO holdfast_stated_attributes (user_name, attributes) VALUES ($1, $2)
             ON CONFLICT (user_name) DO UPDATE SET attributes = excluded.attributes"
        );
        let json = serde_json::to_string(attributes)?;
        self.execute(upsert, params![user, &*json]).await?;
        Ok(())
    }
}
