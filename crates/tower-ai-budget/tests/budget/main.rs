//! Budgets and caps over a plain service, on paused time.

mod budgets;
mod calls;
#[cfg(feature = "file")]
mod files;
mod flushing;
mod waiting;

use std::io;
use std::time::Duration;

use tower::util::BoxCloneService;
use tower::{Layer, service_fn};
use tower_ai_budget::{Charge, Error, Outcome, SpendLayer, Usage, Verdict, on_result};

const DAY: Duration = Duration::from_secs(24 * 3600);
const SECOND: Duration = Duration::from_secs(1);

/// A call that may cost `worst`, and ends in `outcome` after `takes`.
#[derive(Clone, Copy)]
struct Job {
    worst: f64,
    takes: Duration,
    outcome: Outcome,
}

fn job(worst: f64, cost: f64) -> Job {
    let mut usage = Usage::default();
    usage.cost = Some(cost);
    Job {
        worst,
        takes: SECOND,
        outcome: Outcome::new(Verdict::Success).with_usage(usage),
    }
}

fn paying(
    charge: impl Fn(f64) -> Charge + Clone + Send + 'static,
) -> BoxCloneService<Job, Outcome, Error> {
    let service = service_fn(|job: Job| async move {
        tokio::time::sleep(job.takes).await;
        Ok::<_, io::Error>(job.outcome)
    });
    let layer = SpendLayer::new(move |job: &Job| Some(charge(job.worst)))
        .classifier(on_result(|result: Result<&Outcome, _>| *result.unwrap()));
    BoxCloneService::new(layer.layer(service))
}
