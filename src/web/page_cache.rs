//! Keeps long pages in memory while a model reads on through them, so that their parts fit together and the site is
//! asked once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::Url;

use super::content::WebPage;
use crate::agent::NetworkAllowList;

const MAX_PAGES: usize = 256;
const MAX_BYTES: usize = 64 << 20;
const MAX_AGE: Duration = Duration::from_secs(15 * 60);

pub static PAGE_CACHE: PageCache = PageCache(Mutex::new(VecDeque::new()));

/// The oldest page comes first.
pub struct PageCache(Mutex<VecDeque<CachedPage>>);

/// A page is shared neither between users, nor with a subagent that may not follow the same redirects.
#[derive(PartialEq)]
pub struct PageKey {
    pub execution_id: String,
    pub url: Url,
    pub network: NetworkAllowList,
}

struct CachedPage {
    key: PageKey,
    page: Arc<WebPage>,
    fetched_at: Instant,
}

impl PageCache {
    pub fn get(&self, key: &PageKey) -> Option<Arc<WebPage>> {
        let mut pages = self.0.lock();
        pages.retain(|cached| cached.fetched_at.elapsed() < MAX_AGE);
        pages.iter().find(|cached| cached.key == *key).map(|cached| Arc::clone(&cached.page))
    }

    pub fn insert(&self, key: PageKey, page: Arc<WebPage>) {
        let mut pages = self.0.lock();
        pages.retain(|cached| cached.key != key && cached.fetched_at.elapsed() < MAX_AGE);
        pages.push_back(CachedPage { key, page, fetched_at: Instant::now() });
        while pages.len() > MAX_PAGES || pages.iter().map(|cached| cached.page.text.len()).sum::<usize>() > MAX_BYTES {
            pages.pop_front();
        }
    }
}
