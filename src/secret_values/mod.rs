//! The values of secrets while they are in use, and the masks that hide them in what comes back.
//!
//! No type here shows a value through `Debug`, and none can be serialised.

mod mask;
mod user_secrets;
mod value;

pub use mask::{SecretMask, StreamMasker};
pub use user_secrets::UserSecrets;
pub use value::{SecretValue, decode_base64};
