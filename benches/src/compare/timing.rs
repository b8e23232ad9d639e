//! Times subjects in short rounds that take turns, so that noise falls on all of them alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{fmt, hint};

use crate::allocations;
use crate::report::Report;
use tokio::runtime::{Builder, Runtime};
use tokio::time::Instant;

const ROUND: Duration = Duration::from_millis(4);

#[derive(Clone, Copy)]
struct Round {
    time: Duration,
    allocations: usize,
}

/// One crate's way of making the call that a case times.
pub struct Subject {
    pub(super) name: &'static str,
    /// How many of the units that figures are given for make up one call.
    units: u32,
    run: Box<dyn FnMut(u64) -> Round>,
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// A runtime on the calling thread.
pub fn runtime() -> Runtime {
    Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("a runtime")
}

/// A runtime with two threads of its own.
pub fn two_workers() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(2)
        .enable_all()
        .build()
        .expect("a runtime")
}

fn round(runtime: &Runtime, calls: u64, call: &mut impl AsyncFnMut(u64)) -> Round {
    let (allocations, time) = allocations::count(|| {
        runtime.block_on(async {
            let start = Instant::now();
            for number in 0..calls {
                call(number).await;
            }
            start.elapsed()
        })
    });
    Round { time, allocations }
}

impl Subject {
    /// Calls made one after another.
    pub fn new(name: &'static str, call: impl AsyncFnMut(u64) + 'static) -> Self {
        Self::on(runtime(), name, call)
    }

    /// The same, on a runtime that may also be running their server.
    pub fn on(
        runtime: Runtime,
        name: &'static str,
        mut call: impl AsyncFnMut(u64) + 'static,
    ) -> Self {
        let run = Box::new(move |calls| round(&runtime, calls, &mut call));
        Self {
            name,
            units: 1,
            run,
        }
    }

    /// Two tasks that start together on tokio's two workers. A round is the mean of theirs.
    ///
    /// `calls` makes as many calls as it is asked for, on state that the tasks share.
    pub fn on_two_threads<F>(
        runtime: Runtime,
        name: &'static str,
        calls: impl Fn(u64) -> F + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let run = Box::new(move |count| {
            let waiting = Arc::new(AtomicUsize::new(2));
            let tasks = [calls(count), calls(count)].map(|calls| {
                let waiting = Arc::clone(&waiting);
                runtime.spawn(async move {
                    // Spinning keeps this worker busy, so the other task must start on the other.
                    waiting.fetch_sub(1, SeqCst);
                    while waiting.load(SeqCst) > 0 {
                        hint::spin_loop();
                    }
                    let start = Instant::now();
                    let allocations = allocations::count_async(calls).await;
                    Round {
                        time: start.elapsed(),
                        allocations,
                    }
                })
            });
            let [a, b] = tasks.map(|task| runtime.block_on(task).expect("no panic"));
            Round {
                time: (a.time + b.time) / 2,
                allocations: a.allocations.max(b.allocations),
            }
        });
        Self {
            name,
            units: 1,
            run,
        }
    }

    pub(crate) fn per(self, units: u32) -> Self {
        Self { units, ..self }
    }

    /// Warms up, and finds how many calls fill a round.
    fn calibrate(&mut self) -> u64 {
        let mut calls = 1;
        while (0..3).any(|_| (self.run)(calls).time < ROUND) {
            calls *= 2;
        }
        calls
    }
}

/// Reports each subject's median round.
pub(crate) fn measure(mut subjects: Vec<Subject>, rounds: u32, report: &mut Report) {
    let mut logs: Vec<_> = subjects
        .iter_mut()
        .map(|it| (it.calibrate(), Vec::new()))
        .collect();
    for _ in 0..rounds {
        for (subject, (calls, log)) in subjects.iter_mut().zip(&mut logs) {
            log.push((subject.run)(*calls));
        }
    }
    for (subject, (calls, mut log)) in subjects.iter().zip(logs) {
        log.sort_unstable_by_key(|round| round.time);
        let (median, units) = (log[log.len() / 2], calls as f64 * f64::from(subject.units));
        let allocations: usize = log.iter().map(|round| round.allocations).sum();
        report.add(subject.name, "ns", median.time.as_nanos() as f64 / units);
        report.add(
            subject.name,
            "allocs",
            allocations as f64 / f64::from(rounds) / units,
        );
    }
}
