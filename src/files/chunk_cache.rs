//! Keeps what was decoded from chunks in memory. A chunk's id is the hash of its bytes, so nothing goes out of date.

use hashlink::LruCache;
use parking_lot::Mutex;

use crate::core::journal::ChunkId;

/// Holds up to a number of bytes, and forgets first what was used least recently.
pub struct ChunkCache<T> {
    max_bytes: usize,
    state: Mutex<CachedChunks<T>>,
}

struct CachedChunks<T> {
    by_id: LruCache<ChunkId, (T, usize)>,
    total_bytes: usize,
}

impl<T: Clone> ChunkCache<T> {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, state: Mutex::new(CachedChunks { by_id: LruCache::new_unbounded(), total_bytes: 0 }) }
    }

    pub fn get(&self, id: ChunkId) -> Option<T> {
        self.state.lock().by_id.get(&id).map(|(value, _)| value.clone())
    }

    /// Adds a value that takes up `bytes` of memory.
    pub fn insert(&self, id: ChunkId, value: T, bytes: usize) {
        let mut state = self.state.lock();
        state.total_bytes += bytes;
        state.total_bytes -= state.by_id.insert(id, (value, bytes)).map_or(0, |(_, replaced)| replaced);
        while state.total_bytes > self.max_bytes
            && let Some((_, (_, freed))) = state.by_id.remove_lru()
        {
            state.total_bytes -= freed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_that_was_used_least_recently_goes_first() {
        let cache = ChunkCache::new(25);
        let id = |number| ChunkId([number; 32]);
        for number in [1, 2, 2] {
            cache.insert(id(number), number, 10);
        }
        cache.get(id(1));
        cache.insert(id(3), 3, 10);
        assert_eq!([1, 2, 3].map(|number| cache.get(id(number))), [Some(1), None, Some(3)]);
    }
}
