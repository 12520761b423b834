//! Spreads blocking work over the machine's cores.
//!
//! The calling thread always does the work, and other threads only help. So one large job never makes another wait, and
//! the process never has more helpers than cores.

use std::num::NonZero;
use std::sync::LazyLock;
use std::thread;

use tokio::sync::Semaphore;

/// File systems gain little from more threads than this on one job.
const MAX_HELPERS_PER_JOB: usize = 7;

static SPARE_CORES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(thread::available_parallelism().map_or(1, NonZero::get) - 1));

/// Calls `work` on this thread, and at the same time on a new thread for each core that is spare. Each call should take
/// jobs from a shared queue until the queue is empty. Returns the result of each call.
///
/// A thread takes some tens of microseconds to start, so do small work without this function.
pub fn run_on_spare_cores<T: Send>(work: impl Fn() -> T + Sync) -> Vec<T> {
    let span = tracing::Span::current();
    thread::scope(|scope| {
        let mut helpers = Vec::new();
        while helpers.len() < MAX_HELPERS_PER_JOB
            && let Ok(permit) = SPARE_CORES.try_acquire()
        {
            let help = || {
                let _permit = permit;
                span.in_scope(&work)
            };
            let Ok(helper) = thread::Builder::new().name("helper".into()).spawn_scoped(scope, help) else { break };
            helpers.push(helper);
        }
        let mut results = vec![work()];
        for helper in helpers {
            results.push(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    })
}
