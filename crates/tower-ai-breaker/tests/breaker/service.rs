use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::{Barrier, mpsc};
use tokio_test::{assert_pending, assert_ready_err, assert_ready_ok, task};
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_breaker::{
    Breaker, BreakerLayer, Classify, DynError, Outcome, Rejection, State, Verdict, on_error,
};
use tower_ai_core::Completion;
use tower_test::mock;

use crate::secs;

#[tokio::test(start_paused = true)]
async fn respects_backpressure_when_closed_and_leaves_the_inner_service_alone_when_open() {
    let breaker = Breaker::new("t");
    let (mut service, mut inner) =
        mock::spawn_layer::<(), (), _>(BreakerLayer::new(breaker.clone()));
    inner.allow(0);
    assert_pending!(service.poll_ready());

    breaker.trip(secs(5));
    assert_ready_ok!(service.poll_ready());
    // The inner service was never readied, so even a circuit that closes now must not call it.
    breaker.reset();
    let error = service.call(()).await.unwrap_err();
    assert_eq!(error.rejection(), Some(Rejection::CircuitOpen));
    assert_pending!(inner.poll_request());

    inner.send_error("dead");
    assert_eq!(assert_ready_err!(service.poll_ready()).to_string(), "dead");
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_opens_after_poll_ready_rejects_the_call() {
    let breaker = Breaker::new("t");
    let (mut service, _inner) = mock::spawn_layer::<(), (), _>(BreakerLayer::new(breaker.clone()));
    assert_ready_ok!(service.poll_ready());
    breaker.force_open();
    let error = assert_ready_err!(task::spawn(service.call(())).poll());
    assert_eq!(error.verdict(), Verdict::Rejected);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn exactly_the_probe_cap_gets_through_a_race() {
    for (callers, cap) in [(1000, 3), (50, 1)] {
        let breaker = Breaker::builder("t").probes(cap as u32).build().unwrap();
        breaker.trip(Duration::ZERO);
        let (events, mut seen) = mpsc::unbounded_channel();
        let upstream = events.clone();
        let service = BreakerLayer::new(breaker.clone()).layer(service_fn(move |()| {
            upstream.send("called").unwrap();
            std::future::pending::<io::Result<()>>()
        }));
        let start = Arc::new(Barrier::new(callers));
        let mut tasks = tokio::task::JoinSet::new();
        for _ in 0..callers {
            let (service, start, events) = (service.clone(), start.clone(), events.clone());
            tasks.spawn(async move {
                start.wait().await;
                service.oneshot(()).await.unwrap_err();
                events.send("rejected").unwrap();
            });
        }
        let mut called = 0;
        for _ in 0..callers {
            called += usize::from(seen.recv().await == Some("called"));
        }
        assert_eq!(called, cap);

        tasks.shutdown().await;
        assert!(
            breaker.try_acquire().is_ok(),
            "dropped probes free their slots"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn services_from_one_layer_share_a_circuit() {
    let calls = AtomicUsize::new(0);
    let layer = BreakerLayer::new(Breaker::new("t"));
    for _ in 0..10 {
        let leaf = service_fn(|()| async {
            calls.fetch_add(1, SeqCst);
            Err::<(), _>("down")
        });
        layer.layer(leaf).oneshot(()).await.unwrap_err();
    }
    assert_eq!(calls.load(SeqCst), 5);
}

#[tokio::test(start_paused = true)]
async fn a_closure_decides_what_fails() {
    let breaker = Breaker::builder("t")
        .consecutive_failures(1)
        .build()
        .unwrap();
    let mistakes = on_error(|_: &io::Error| Verdict::Invalid);
    let error = breaker
        .run_with(mistakes, async { Err::<(), _>(io::Error::other("typo")) })
        .await;
    assert_eq!(error.unwrap_err().verdict(), Verdict::Invalid);
    assert_eq!(breaker.state(), State::Closed);

    let by_status = |result: Result<&u16, &DynError>| match result {
        Ok(200) => Verdict::Success,
        _ => Verdict::Transient,
    };
    let layer = BreakerLayer::new(breaker.clone()).classifier(by_status);
    let service = layer.layer(service_fn(|()| async { io::Result::Ok(503) }));
    assert_eq!(service.oneshot(()).await.unwrap(), 503);
    assert_eq!(breaker.state(), State::Open);
}

pub(crate) struct Streams;

impl Classify<(), Completion> for Streams {
    fn response(&self, _: &Completion) -> Outcome {
        Verdict::Success.into()
    }

    fn completion<'a>(&self, response: &'a Completion) -> Option<&'a Completion> {
        Some(response)
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_counts_when_it_ends_and_is_not_slow_for_being_long() {
    let builder = Breaker::builder("t")
        .slow_call_rate(0.1, secs(1))
        .min_calls(1);
    let breaker = builder.build().unwrap();
    for verdict in [Some(Verdict::Success), Some(Verdict::Transient), None] {
        let before = breaker.status().total;
        let (completer, completion) = Completion::channel();
        breaker
            .run_with(Streams, async { io::Result::Ok(completion) })
            .await
            .unwrap();
        tokio::time::advance(secs(60)).await;
        assert_eq!(breaker.status().total, before);
        if let Some(verdict) = verdict {
            completer.complete(verdict);
        }
    }
    let status = breaker.status();
    assert_eq!(
        (status.state, status.total, status.succeeded, status.failed),
        (State::Closed, 3, 2, 1)
    );
}
