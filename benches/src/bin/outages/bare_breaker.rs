//! A breaker by itself, before a service with 400 calls in flight and quick errors.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use benches::report::Bound::AtMost;
use benches::report::Report;
use benches::simulation::{Latency, minutes};
use fastrand::Rng;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep, sleep_until};
use tower_ai::Verdict;
use tower_ai::breaker::{Breaker, State};

/// With answers that take 4.8 s on average, this keeps 400 in flight at 30% errors.
const PER_SECOND: f64 = 120.0;

pub(crate) fn report(seed: u64) -> Result<Report> {
    let mut report = Report::new("bare-breaker");
    let by_rate = Breaker::builder("by rate").failure_rate(0.5);
    for (subject, builder) in [
        ("default", Breaker::builder("default")),
        ("failure_rate", by_rate),
    ] {
        for (metric, errors) in [("rejected_10", 0.1), ("rejected_30", 0.3)] {
            let (rejected, to_open) = run(&builder.clone().build()?, errors, seed);
            report.add(subject, metric, rejected);
            report.expect(format!("{subject}, {metric}"), rejected, AtMost(0.01));
            if subject == "default" {
                let what =
                    format!("failures from the last success to opening, after {errors} errors");
                report.expect(what, to_open, AtMost(50.0));
            }
        }
    }
    Ok(report)
}

/// Five healthy minutes, ten with errors, and then death. Gives the share rejected in the ten, and
/// how many failures followed the last success before the circuit opened.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run(breaker: &Breaker, errors: f64, seed: u64) -> (f64, f64) {
    let (start, mut rng) = (Instant::now(), Rng::with_seed(seed));
    let (mut at, mut requests, mut rejected) = (Duration::ZERO, 0.0, 0.0);
    let since_success = Rc::new(Cell::new(0.0));
    let traffic = async {
        while at < minutes(15) || at < minutes(20) && breaker.state() == State::Closed {
            at += Duration::from_secs_f64(-(1.0 - rng.f64()).ln() / PER_SECOND);
            sleep_until(start + at).await;
            let share = [0.0, errors, errors, 1.0][(at.as_secs() / 300).min(3) as usize];
            let counts = f64::from(u8::from(share == errors));
            requests += counts;
            let Ok(permit) = breaker.try_acquire() else {
                rejected += counts;
                continue;
            };
            let (fails, latency) = (rng.f64() < share, Latency::TYPICAL.draw(&mut rng));
            let since_success = Rc::clone(&since_success);
            spawn_local(async move {
                sleep(if fails {
                    Duration::from_millis(50)
                } else {
                    latency
                })
                .await;
                since_success.set(if fails {
                    since_success.get() + 1.0
                } else {
                    0.0
                });
                permit.record(if fails {
                    Verdict::Transient
                } else {
                    Verdict::Success
                });
            });
        }
    };
    LocalSet::new().run_until(traffic).await;
    (rejected / requests, since_success.get())
}
