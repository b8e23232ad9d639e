use std::time::Duration;

use tower_ai_retry::{
    Backoff, DeadlineLayer, HedgeDelay, HedgeLayer, Jitter, RetryPolicy, TimeoutLayer,
};

use crate::script::{DOWN, OK, Script, throttled};
use crate::{MS, retry, secs};

#[test]
fn a_bad_setting_is_named() {
    let b = RetryPolicy::builder;
    let exponential = |base, cap| b().backoff(Backoff::exponential(secs(base), secs(cap)));
    for (builder, setting) in [
        (b().max_attempts(0), "max_attempts"),
        (exponential(0, 1), "base_delay"),
        (exponential(2, 1), "max_delay"),
        (b().budget(-0.1, 1), "budget"),
        (b().budget(f64::NAN, 1), "budget"),
        (b().budget(f64::INFINITY, 1), "budget"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
    for percentile in [0.0, 1.0, 95.0, -0.5, f64::NAN] {
        let error = HedgeDelay::percentile(percentile, secs(1)).unwrap_err();
        assert_eq!(error.setting(), "percentile");
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_limits_never_fire() {
    let builder = RetryPolicy::builder()
        .max_attempts(u32::MAX)
        .backoff(Backoff::exponential(secs(1), Duration::MAX))
        .max_wait(Duration::MAX)
        .budget(1000.0, u32::MAX);
    let layers = (
        DeadlineLayer::new(Duration::MAX),
        retry(builder),
        HedgeLayer::new(Duration::MAX),
        TimeoutLayer::new(Duration::MAX),
    );
    let script = Script::new([DOWN, throttled(secs(86_400)), OK.after(secs(86_400))]);
    assert_eq!(script.through(layers).await.unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_largest_waits_neither_panic_nor_wrap_around() {
    for wait in [secs(1 << 62), secs(1 << 63), Duration::MAX] {
        for jitter in [Jitter::None, Jitter::Proportional, Jitter::Full] {
            for (step, backoff) in [
                (throttled(wait), Backoff::constant(MS)),
                (DOWN, Backoff::constant(wait)),
                (DOWN, Backoff::exponential(wait, wait)),
            ] {
                let builder = RetryPolicy::builder().backoff(backoff).jitter(jitter);
                let layer = retry(builder.max_wait(Duration::MAX).seed(1));
                let script = Script::new([step, OK]);
                let call = tokio::time::timeout(secs(86_400), script.through(layer));
                assert!(call.await.is_err(), "{wait:?}, {jitter:?}");
            }
        }
    }
}
