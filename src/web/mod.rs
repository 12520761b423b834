//! The clients behind `web_fetch` and `web_search`.
//!
//! A model chooses what is fetched, so `download` passes every host, also that of a redirect, through the rules in
//! `net::egress`. Only an operator chooses the address of a search provider.

mod body;
mod content;
mod download;
mod page_cache;
mod search;

pub use self::content::{WebContent, WebPage, fetch};
pub use self::download::checked_url;
pub use self::page_cache::{PAGE_CACHE, PageKey};
pub use self::search::SearchClient;
