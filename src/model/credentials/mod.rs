//! Credentials that expire and are fetched again: a key from a command, an AWS role, or Google's default credentials.
//!
//! These credentials are kept only in memory.

pub mod aws;
mod aws_profile;
mod cache;
mod command;
mod credential;
pub mod google;
mod token_service;

pub use cache::{CredentialCache, RenewableSource};
pub use credential::ProviderCredential;
