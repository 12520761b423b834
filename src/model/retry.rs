//! The retry settings of one model, and whether its server has ever responded to this process.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::agent::ModelConfig;

/// Whether each server has ever responded to this process. The key is the provider and the URL, so agents that use the
/// same server share what they learn.
static SERVER_HAS_RESPONDED: LazyLock<Mutex<HashMap<String, Arc<AtomicBool>>>> = LazyLock::new(Mutex::default);

/// How often and for how long one model is retried.
pub(super) struct RetryPolicy {
    pub max_retries: Option<u32>,
    pub retry_for: Duration,
    has_responded: Arc<AtomicBool>,
}

impl RetryPolicy {
    pub fn new(config: &ModelConfig) -> Self {
        let server = format!("{} {}", config.provider.as_str(), config.base_url.as_deref().unwrap_or_default());
        let has_responded = SERVER_HAS_RESPONDED.lock().entry(server).or_default().clone();
        Self { max_retries: config.max_retries, retry_for: config.retry_for, has_responded }
    }

    /// Records that the model's server has responded, which shows that its URL is right.
    pub fn record_response(&self) {
        self.has_responded.store(true, Ordering::Relaxed);
    }

    pub fn server_has_responded(&self) -> bool {
        self.has_responded.load(Ordering::Relaxed)
    }
}
