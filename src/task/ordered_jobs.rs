//! Runs a tree of blocking jobs on the spare cores, and hands over their outputs in the order in which one thread would
//! have made them. So the result never depends on the number of threads, or on their timing.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::run_on_spare_cores;

/// Work that ends within this time is not worth starting a thread for.
const TIME_WITHOUT_HELPERS: Duration = Duration::from_micros(500);
/// How far past the first unfinished job a job may start. This bounds the outputs that wait for their turn, and the work
/// that is wasted if the consumer stops.
const MAX_JOBS_AHEAD: usize = 64;

/// What a job has made.
pub struct FinishedJob<Job, Output> {
    pub output: Output,
    /// New jobs, whose outputs come directly after this output.
    pub next_jobs: Vec<Job>,
}

/// Runs `jobs` and all the jobs that they lead to. Each thread gets a worker of its own from `new_worker`.
///
/// `consume` gets one output at a time. It can stop the work, or return a job whose output is to come next.
pub fn run_jobs_in_order<Job: Send, Output: Send, Worker: FnMut(Job) -> FinishedJob<Job, Output>>(
    jobs: Vec<Job>,
    new_worker: impl Fn() -> Worker + Sync,
    consume: impl FnMut(Output) -> ControlFlow<(), Option<Job>> + Send,
) {
    let slots = jobs.into_iter().rev().map(JobSlot::Waiting).collect();
    let queue =
        SharedJobQueue { stack: Mutex::new(JobStack { slots, started_jobs: 0, consume }), moved: Condvar::new() };
    queue.work(new_worker(), Some(Instant::now() + TIME_WITHOUT_HELPERS));
    if queue.stack.lock().slots.is_empty() {
        return;
    }
    run_on_spare_cores(|| {
        let _stop = StopOnDrop(&queue);
        queue.work(new_worker(), None);
    });
}

enum JobSlot<Job, Output> {
    Waiting(Job),
    /// The number tells this job from the others that are running.
    Running(u64),
    Finished(Output),
}

struct JobStack<Job, Output, Consume> {
    /// The slot whose output is due next comes last. The work is over when there is no slot.
    slots: Vec<JobSlot<Job, Output>>,
    started_jobs: u64,
    consume: Consume,
}

impl<Job, Output, Consume: FnMut(Output) -> ControlFlow<(), Option<Job>>> JobStack<Job, Output, Consume> {
    /// Takes the first job that may start, and returns it with its number.
    fn start_job(&mut self) -> Option<(u64, Job)> {
        let mut in_reach = self.slots.iter_mut().rev().take(MAX_JOBS_AHEAD);
        let slot = in_reach.find(|slot| matches!(slot, JobSlot::Waiting(_)))?;
        self.started_jobs += 1;
        let JobSlot::Waiting(job) = std::mem::replace(slot, JobSlot::Running(self.started_jobs)) else { return None };
        Some((self.started_jobs, job))
    }

    /// Records what a job has made, and consumes every output whose turn has come.
    fn finish_job(&mut self, number: u64, finished: FinishedJob<Job, Output>) {
        let is_own = |slot: &JobSlot<Job, Output>| matches!(slot, JobSlot::Running(running) if *running == number);
        // The slot is gone if the work was stopped meanwhile.
        let Some(position) = self.slots.iter().rposition(is_own) else { return };
        self.slots[position] = JobSlot::Finished(finished.output);
        self.slots.splice(position..position, finished.next_jobs.into_iter().rev().map(JobSlot::Waiting));
        while let Some(JobSlot::Finished(output)) = self.slots.pop_if(|slot| matches!(slot, JobSlot::Finished(_))) {
            match (self.consume)(output) {
                ControlFlow::Continue(job) => self.slots.extend(job.map(JobSlot::Waiting)),
                ControlFlow::Break(()) => self.slots.clear(),
            }
        }
    }
}

struct SharedJobQueue<Job, Output, Consume> {
    stack: Mutex<JobStack<Job, Output, Consume>>,
    /// Wakes the threads that found no job to start.
    moved: Condvar,
}

impl<Job, Output, Consume: FnMut(Output) -> ControlFlow<(), Option<Job>>> SharedJobQueue<Job, Output, Consume> {
    /// Runs jobs until the work is over, or the time `until` has passed.
    fn work(&self, mut worker: impl FnMut(Job) -> FinishedJob<Job, Output>, until: Option<Instant>) {
        let mut stack = self.stack.lock();
        while !stack.slots.is_empty() && until.is_none_or(|until| Instant::now() < until) {
            let Some((number, job)) = stack.start_job() else {
                self.moved.wait(&mut stack);
                continue;
            };
            let finished = MutexGuard::unlocked(&mut stack, || worker(job));
            stack.finish_job(number, finished);
            self.moved.notify_all();
        }
    }
}

/// Ends the work when a thread leaves it. Otherwise the other threads would wait for ever for a job that has panicked.
struct StopOnDrop<'a, Job, Output, Consume>(&'a SharedJobQueue<Job, Output, Consume>);

impl<Job, Output, Consume> Drop for StopOnDrop<'_, Job, Output, Consume> {
    fn drop(&mut self) {
        self.0.stack.lock().slots.clear();
        self.0.moved.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    /// A job is a name, and leads to the five names that are one digit longer. The first job outlasts the time without
    /// helpers, and the others take uneven times.
    fn expand(name: String) -> FinishedJob<String, String> {
        if name.is_empty() || name.ends_with("13") {
            std::thread::sleep(TIME_WITHOUT_HELPERS);
        }
        let digits = if name.len() < 4 { 0..5 } else { 0..0 };
        FinishedJob { next_jobs: digits.map(|digit| format!("{name}{digit}")).collect(), output: name }
    }

    #[test]
    fn outputs_come_in_the_order_of_one_thread() {
        let mut names = Vec::new();
        let consume = |name: String| {
            let inserted = (name == "2222").then(|| "22220".to_owned());
            names.push(name);
            ControlFlow::Continue(inserted)
        };
        run_jobs_in_order(vec![String::new()], || expand, consume);
        assert_eq!(names.len(), 1 + 5 + 25 + 125 + 625 + 1);
        assert!(names.is_sorted());
    }

    #[test]
    fn few_jobs_run_past_the_output_that_stops_the_work() {
        let started = AtomicUsize::new(0);
        let worker = |number: usize| {
            started.fetch_add(1, Ordering::Relaxed);
            if number <= 1 {
                std::thread::sleep(20 * TIME_WITHOUT_HELPERS);
            }
            FinishedJob { output: number, next_jobs: Vec::new() }
        };
        let mut consumed = Vec::new();
        let consume = |number| {
            consumed.push(number);
            if number == 1 { ControlFlow::Break(()) } else { ControlFlow::Continue(None) }
        };
        run_jobs_in_order((0..10_000).collect(), || worker, consume);
        assert_eq!(consumed, [0, 1]);
        assert!(started.into_inner() <= 1 + MAX_JOBS_AHEAD);
    }

    #[test]
    #[should_panic(expected = "a bug in a job")]
    fn a_panic_in_a_job_reaches_the_caller() {
        let worker = |name: String| if name == "11" { panic!("a bug in a job") } else { expand(name) };
        run_jobs_in_order(vec![String::new()], || worker, |_| ControlFlow::Continue(None));
    }
}
