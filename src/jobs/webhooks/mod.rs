//! Sends the webhooks that the engine has put in the outbox, and lets an admin see and repeat them.

mod admin;
mod post;
mod sender;

pub use admin::{DeliveryFilter, WebhookAdmin};
pub use sender::WebhookSender;
