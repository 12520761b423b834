//! Works through a queue of jobs on all spare cores. Small work stays on the calling thread.

use std::io;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime::Handle;

use crate::task::run_on_spare_cores;

/// One thread's share of the work.
pub(super) trait JobWorker: Send {
    type Job: Send;

    /// Does a job, and adds to `next` the jobs that follow from it.
    fn run(&mut self, job: Self::Job, next: &mut Vec<Self::Job>) -> io::Result<()>;

    /// Returns whether there is enough work to be worth starting other threads.
    fn wants_help(&self) -> bool;
}

struct JobQueue<J> {
    /// The last job is taken first.
    waiting: Vec<J>,
    running: usize,
    error: Option<io::Error>,
}

/// Runs the jobs in order, as far as several threads allow, and stops at the first error. Returns each thread's worker.
pub(super) fn run_jobs<W: JobWorker>(mut jobs: Vec<W::Job>, new_worker: impl Fn() -> W + Sync) -> io::Result<Vec<W>> {
    jobs.reverse();
    let mut first = new_worker();
    while !first.wants_help() || jobs.len() < 2 {
        let Some(job) = jobs.pop() else { return Ok(vec![first]) };
        first.run(job, &mut jobs)?;
    }
    let queue = Mutex::new(JobQueue { waiting: jobs, running: 0, error: None });
    let changed = Condvar::new();
    // Sinks and sources may need the runtime of the calling thread.
    let runtime = Handle::try_current().ok();
    let mut workers = run_on_spare_cores(|| {
        let _in_runtime = runtime.as_ref().map(Handle::enter);
        let mut worker = new_worker();
        work_through(&queue, &changed, &mut worker);
        worker
    });
    workers.push(first);
    queue.into_inner().error.map_or(Ok(workers), Err)
}

fn work_through<W: JobWorker>(queue: &Mutex<JobQueue<W::Job>>, changed: &Condvar, worker: &mut W) {
    let mut next = Vec::new();
    // This is dropped after the lock is, so that even after a panic no other thread waits for ever.
    let _wake_others = WakeOnDrop(changed);
    let mut queue = queue.lock();
    while queue.error.is_none() {
        let Some(job) = queue.waiting.pop() else {
            if queue.running == 0 {
                return;
            }
            changed.wait(&mut queue);
            continue;
        };
        queue.running += 1;
        let run = std::panic::AssertUnwindSafe(|| worker.run(job, &mut next));
        let outcome = MutexGuard::unlocked(&mut queue, || std::panic::catch_unwind(run));
        queue.running -= 1;
        match outcome {
            Ok(Ok(())) => queue.waiting.append(&mut next),
            Ok(Err(error)) => _ = queue.error.get_or_insert(error),
            Err(panic) => std::panic::resume_unwind(panic),
        }
        changed.notify_all();
    }
}

struct WakeOnDrop<'a>(&'a Condvar);

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        self.0.notify_all();
    }
}
