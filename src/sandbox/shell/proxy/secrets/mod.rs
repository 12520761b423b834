//! Secrets that a command can use and never read.
//!
//! A command holds only a placeholder. The proxy puts the `secret`'s value in its place, and has a mask hide the value in
//! each `response`. To read TLS it has an `authority`, which commands find among their `trusted_roots`.

mod authority;
mod environment;
mod java_trust_store;
mod response;
mod secret;
mod text_masker;
mod trusted_roots;

pub(super) use self::authority::CertificateAuthority;
pub(in crate::sandbox::shell) use self::environment::ShellSecrets;
pub(super) use self::response::{ask_for_readable_answer, mask_response};
pub(super) use self::secret::Secret;
pub use self::text_masker::SecretTextMasker;
