use std::io;

use http::StatusCode;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, Service, ServiceBuilder, service_fn};
use tower_ai_core::{Error, Verdict};
use tower_ai_testkit::{Chaos, ChaosLayer, Fault, HttpChaosLayer, Injected, Reply};

use super::*;

async fn call(chaos: &Chaos) -> Result<(), Error> {
    let leaf = service_fn(|()| async { Ok::<_, tower::BoxError>(()) });
    let mut service = ChaosLayer::new(chaos.clone()).layer(leaf);
    tokio::spawn(async move { service.ready().await?.call(()).await })
        .await
        .unwrap()
}

/// The faults that a number of calls meet, a second apart.
async fn faults(chaos: &Chaos, calls: usize) -> Vec<Option<Fault>> {
    let mut faults = Vec::new();
    for _ in 0..calls {
        let error = call(chaos).await.err();
        faults.push(error.map(|error| error.downcast_ref::<Injected>().unwrap().fault()));
        sleep(secs(1)).await;
    }
    faults
}

async fn pattern(chaos: &Chaos, calls: usize) -> String {
    let faults = faults(chaos, calls).await;
    faults
        .iter()
        .map(|fault| fault.map_or('.', |_| 'x'))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn rates_hold_and_a_seed_repeats_its_run() {
    let plan = |seed| {
        Chaos::builder(seed)
            .rate(0.5, Fault::Error)
            .rate(0.3, Fault::Garble)
    };
    let run = faults(&plan(1).build().unwrap(), 2000).await;
    let count = |fault| run.iter().filter(|met| **met == Some(fault)).count();
    assert!((930..1070).contains(&count(Fault::Error)));
    assert!((530..670).contains(&count(Fault::Garble)));
    assert_eq!(run, faults(&plan(1).build().unwrap(), 2000).await);
    assert_ne!(run, faults(&plan(2).build().unwrap(), 2000).await);
}

#[tokio::test(start_paused = true)]
async fn schedules_go_by_time_or_by_count() {
    let outage = Chaos::builder(0).during(secs(1)..secs(3), 1.0, Fault::Error);
    assert_eq!(
        pattern(&outage.clone().build().unwrap(), 8).await,
        ".xx....."
    );
    let flapping = outage.repeat_every(secs(4)).build().unwrap();
    assert_eq!(pattern(&flapping, 8).await, ".xx..xx.");
    let counted = Chaos::builder(0).calls(2..3, Fault::Error).build().unwrap();
    assert_eq!(pattern(&counted, 4).await, "..x.");
}

#[tokio::test(start_paused = true)]
async fn it_can_be_switched_while_running() {
    let chaos = Chaos::builder(0).calls(0..5, Fault::Error).build().unwrap();
    chaos.pause();
    assert_eq!(pattern(&chaos, 3).await, "...");
    chaos.resume();
    assert_eq!(pattern(&chaos, 3).await, "xx.");
    chaos.force(Fault::Error);
    assert_eq!(pattern(&chaos, 2).await, "xx");
    assert_eq!((chaos.status().calls, chaos.status().injected), (8, 4));
}

#[tokio::test(start_paused = true)]
async fn each_fault_has_its_effect_on_any_service() {
    let chaos = Chaos::new();
    for (fault, verdict, hint) in [
        (Fault::Error, Verdict::Transient, None),
        (Fault::Cut(1), Verdict::Transient, None),
        (Fault::Throttle(secs(9)), Verdict::Throttled, Some(secs(9))),
        (
            Fault::Status(StatusCode::BAD_REQUEST),
            Verdict::Invalid,
            None,
        ),
        (Fault::Status(StatusCode::OK), Verdict::Transient, None),
    ] {
        chaos.force(fault);
        let error = call(&chaos).await.unwrap_err();
        assert_eq!((error.verdict(), error.retry_after()), (verdict, hint));
    }
    chaos.force(Fault::Latency(secs(7)));
    let start = Instant::now();
    call(&chaos).await.unwrap();
    assert_eq!(start.elapsed(), secs(7));
    chaos.force(Fault::Hang);
    assert!(timeout(secs(3600), call(&chaos)).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_stopped_call_gives_back_what_it_reserved() {
    let mut first = ServiceBuilder::new()
        .layer(ChaosLayer::new(
            Chaos::builder(0).calls(0..1, Fault::Error).build().unwrap(),
        ))
        .concurrency_limit(1)
        .service_fn(|()| async { Err::<(), _>(io::Error::other("the service's own")) });
    let second = first.clone();
    first.ready().await.unwrap().call(()).await.unwrap_err();
    let error = timeout(secs(1), second.oneshot(()))
        .await
        .unwrap()
        .unwrap_err();
    assert!(error.downcast::<io::Error>().is_ok());
}

#[tokio::test(start_paused = true)]
async fn http_faults_are_statuses_and_damaged_bodies() {
    let mock = MockProvider::new(
        Reply::chunks(["abc", "def"], Ending::Clean).header("content-length", "6"),
    );
    let chaos = Chaos::new();
    let service = HttpChaosLayer::new(chaos.clone()).layer(mock.clone());
    let call = || service.clone().oneshot(post(CHAT, &chat("")));
    assert_eq!(
        drain(call().await.unwrap()).await,
        ("abcdef".into(), Ending::Clean)
    );

    chaos.force(Fault::Throttle(secs(9)));
    let response = call().await.unwrap();
    assert!(response.status() == 429 && response.headers()["retry-after"] == "9");
    chaos.force(Fault::Status(StatusCode::BAD_GATEWAY));
    assert_eq!(call().await.unwrap().status(), 502);
    chaos.force(Fault::Error);
    assert_eq!(call().await.unwrap_err().verdict(), Verdict::Transient);
    assert_eq!(mock.calls(), 1);

    chaos.force(Fault::Garble);
    let response = call().await.unwrap();
    assert!(response.status() == 200 && !response.headers().contains_key("content-length"));
    assert!(drain(response).await.0.starts_with("<garbled"));
    for (bytes, delivered) in [(0, ""), (3, "abc"), (4, "abcd"), (99, "abcdef")] {
        chaos.force(Fault::Cut(bytes));
        assert_eq!(
            drain(call().await.unwrap()).await,
            (delivered.into(), Ending::Cut)
        );
    }
}

#[test]
fn a_plan_that_cannot_work_names_its_setting() {
    let plan = || Chaos::builder(0);
    let late = plan().during(secs(5)..secs(6), 1.0, Fault::Error);
    for (plan, setting) in [
        (plan().rate(f64::NAN, Fault::Error), "rate"),
        (plan().rate(10.0, Fault::Error), "rate"),
        (plan().calls(3..3, Fault::Error), "calls"),
        (plan().repeat_every(secs(0)), "repeat_every"),
        (late.repeat_every(secs(5)), "during"),
    ] {
        assert_eq!(plan.build().unwrap_err().setting(), setting);
    }
}
