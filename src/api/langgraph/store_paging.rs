//! Pages through the store by offset, as LangGraph's clients do, on top of the engine's paging by cursor.

use super::listing::OffsetPaging;
use crate::core::protocol::{Owner, PageRequest, RequestError, StoreItem};
use crate::engine::Engine;
use crate::engine::queries::{NamespaceQuery, StoreSearch};

/// The most pages of the store that one search reads. The engine bounds the work for each page.
const MAX_PAGES: usize = 32;
const MAX_PAGE_ITEMS: usize = 1000;

fn search_too_wide() -> RequestError {
    RequestError::invalid(
        "the search would read too much of the store; give a longer prefix, or page by cursor under /api/v1",
    )
}

/// Returns the wanted part of a search's matches. The result is short only at the end of the list.
pub async fn search_items(
    engine: &Engine,
    owner: &Owner,
    mut search: StoreSearch,
    paging: OffsetPaging,
) -> Result<Vec<StoreItem>, RequestError> {
    let mut items = Vec::new();
    let mut items_read = 0;
    for _ in 0..MAX_PAGES {
        search.limit = Some((paging.end() - items_read).min(MAX_PAGE_ITEMS) as i64);
        let page = engine.store().search(owner, search.clone(), PageRequest::default()).await?;
        let to_skip = paging.offset.saturating_sub(items_read);
        items_read += page.items.len();
        items.extend(page.items.into_iter().skip(to_skip));
        search.cursor = page.next;
        if items_read == paging.end() || search.cursor.is_none() {
            return Ok(items);
        }
    }
    Err(search_too_wide())
}

/// Returns the wanted part of the namespaces that end in `suffix`. The suffix is matched before `max_depth` shortens them.
pub async fn list_namespaces(
    engine: &Engine,
    owner: &Owner,
    mut query: NamespaceQuery,
    suffix: &[String],
    paging: OffsetPaging,
) -> Result<Vec<Vec<String>>, RequestError> {
    let depth = query.max_depth.unwrap_or(usize::MAX);
    // A suffix needs whole namespaces. A depth of 0 is still passed on, so that the engine refuses it.
    if !suffix.is_empty() && depth != 0 {
        query.max_depth = None;
    }
    let page_items = if suffix.is_empty() { paging.end().min(MAX_PAGE_ITEMS) } else { MAX_PAGE_ITEMS };
    query.limit = Some(page_items as i64);
    let mut namespaces = Vec::new();
    for _ in 0..MAX_PAGES {
        let page = engine.store().namespaces(owner, query.clone(), PageRequest::default()).await?;
        let matches = page.items.into_iter().filter(|namespace| namespace.0.ends_with(suffix));
        namespaces.extend(matches.map(|namespace| Vec::from_iter(namespace.0.into_iter().take(depth))));
        namespaces.dedup();
        query.cursor = page.next;
        if namespaces.len() >= paging.end() || query.cursor.is_none() {
            return Ok(namespaces.into_iter().skip(paging.offset).take(paging.limit).collect());
        }
    }
    Err(search_too_wide())
}
