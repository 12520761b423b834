//! Encrypts the users' secrets under a new key, beside the nodes that are running.

use std::sync::Arc;

use crate::config::{NodeOptions, SECRET_KEY_VARIABLE};
use crate::db::Db;
use crate::secrets::{RekeyCounts, SecretStore};

/// Opens the database, and encrypts each value under the first key. The error is for the operator.
pub async fn rekey_secrets(options: &NodeOptions, deletes_unreadable: bool) -> Result<RekeyCounts, String> {
    if options.secret_keys.is_empty() {
        return Err(format!("{SECRET_KEY_VARIABLE} is not set; set it to NEW,OLD, as on the servers"));
    }
    let db = Db::open(&options.database, options.lease).await.map_err(|error| error.to_string())?;
    let secrets = SecretStore::new(Arc::new(db), options.secret_keys.clone());
    secrets.rekey(deletes_unreadable).await.map_err(|error| error.to_string())
}
