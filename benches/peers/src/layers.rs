//! seatbelt on its coarse clock, with no logs or metrics. It is timed through its own `Service` trait,
//! which boxes nothing, and through tower's. It has no limiter, so its stack does less than ours.

use std::hint::black_box;
use std::io;
use std::sync::Arc;

use benches::compare::layers::{contending, succeeding};
use benches::compare::timing::{Subject, runtime, two_workers};
use benches::layers::{Leaf, Stack, work};
use layered::{Execute, Service};
use seatbelt::breaker::{Breaker, BreakerLayer};
use seatbelt::fallback::{Fallback, FallbackLayer};
use seatbelt::retry::{Retry, RetryLayer};
use seatbelt::{RecoveryInfo, ResilienceContext};
use tick::Clock;
use tower::Layer;

type Out = io::Result<u64>;

fn context() -> ResilienceContext<u64, Out> {
    // A healthy call sets no timer, so the clock needs its runtime only to be made.
    let clock = runtime().block_on(async { Clock::new_tokio() });
    ResilienceContext::new(clock.with_fast_instant(true))
}

fn recovery(result: &Out) -> RecoveryInfo {
    match result {
        Ok(_) => RecoveryInfo::never(),
        Err(_) => RecoveryInfo::retry(),
    }
}

fn breaker_layer() -> BreakerLayer<u64, Out> {
    Breaker::layer("bench", &context())
        .recovery_with(|result, _| recovery(result))
        .rejected_input_error(|_, _| io::Error::other("open"))
}

fn retry_layer() -> RetryLayer<u64, Out> {
    Retry::layer("bench", &context())
        .clone_input()
        .recovery_with(|result, _| recovery(result))
}

fn fallback_layer() -> FallbackLayer<u64, Out> {
    Fallback::layer("bench", &context())
        .should_fallback(Result::is_err)
        .fallback(|_, _| work(0))
}

fn leaf() -> impl Service<u64, Out = Out> + Clone + 'static {
    Execute::new(|request| std::future::ready(work(request)))
}

fn subjects(
    threads: u8,
    own: impl Service<u64, Out = Out> + 'static,
    as_tower: impl Stack,
) -> Vec<Subject> {
    if threads == 1 {
        let call = async move |request| assert!(black_box(own.execute(request).await).is_ok());
        return vec![
            Subject::new("seatbelt", call),
            succeeding("seatbelt-tower", as_tower),
        ];
    }
    let own = Arc::new(own);
    let calls = move |calls| {
        let own = Arc::clone(&own);
        async move {
            for request in 0..calls {
                assert!(black_box(own.execute(request).await).is_ok());
            }
        }
    };
    vec![
        Subject::on_two_threads(two_workers(), "seatbelt", calls),
        contending("seatbelt-tower", as_tower),
    ]
}

pub(crate) fn breaker(threads: u8) -> Vec<Subject> {
    subjects(
        threads,
        breaker_layer().layer(leaf()),
        breaker_layer().layer(Leaf),
    )
}

pub(crate) fn retry() -> Vec<Subject> {
    subjects(1, retry_layer().layer(leaf()), retry_layer().layer(Leaf))
}

pub(crate) fn stack(threads: u8) -> Vec<Subject> {
    let layers = || (fallback_layer(), retry_layer(), breaker_layer());
    subjects(threads, layers().layer(leaf()), layers().layer(Leaf))
}
