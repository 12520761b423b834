//! The limits on each user's running threads and storage.

mod running;
mod storage;

use crate::support::*;
use crate::users::{ANN, with_keys};

#[test]
fn only_a_server_with_keys_has_a_quota_by_default_and_a_bad_limit_is_named() {
    let mut site = Site::new();
    let quota = |server: &Server| server.get("/me").json()["storage"]["quota_bytes"].clone();
    assert_eq!(quota(&site.start()), Value::Null);
    assert_eq!(quota(with_keys(&mut site).start().sign_in(ANN)), 256_u64 << 30);
    assert_eq!(quota(site.env("HOLDFAST_USER_QUOTA_BYTES", "0").start().sign_in(ANN)), Value::Null);
    let refusal = site.env("HOLDFAST_USER_MAX_RUNNING", "-1").refusal();
    assert_contains(&refusal, "HOLDFAST_USER_MAX_RUNNING: expected a whole number");
}
