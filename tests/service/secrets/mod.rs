//! Secrets that commands use and never read: those of `sandbox.secrets`, and the password of the server's own proxy. Every
//! request is for a server that its test has started on loopback.

mod answers;
mod echo_host;
mod fixture;
mod of_users;
mod requests;
mod server_proxy;
mod settings;
