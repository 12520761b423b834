//! What tells one customer's users from another's.

use std::collections::BTreeMap;

use serde_json::Value;

/// Those of a user's trusted values that stand for the customer, by name. It is empty for a user of no tenant.
pub type Tenant = BTreeMap<String, Value>;
