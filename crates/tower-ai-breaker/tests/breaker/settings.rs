use std::time::Duration;

use tower_ai_breaker::{Breaker, Breakers, State, Verdict, Window};

use crate::{record, secs};

#[test]
fn a_bad_setting_is_named() {
    let b = || Breaker::builder("t");
    for (builder, setting) in [
        (b().consecutive_failures(0), "consecutive_failures"),
        (b().failure_rate(f64::NAN), "failure_rate"),
        (b().failure_rate(0.0), "failure_rate"),
        (b().slow_call_rate(50.0, secs(1)), "slow_call_rate"),
        (b().slow_call_rate(0.5, secs(0)), "slow_after"),
        (b().window(Window::Calls(u32::MAX)), "window"),
        (b().window(Window::Time(secs(0))), "window"),
        (b().min_calls(101), "min_calls"),
        (b().open_for(secs(0)), "open_for"),
        (b().max_open_for(secs(1)), "max_open_for"),
        (b().probes(0), "probes"),
        (b().probe_timeout(secs(0)), "probe_timeout"),
        (b().successes_to_close(0), "successes_to_close"),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
    assert_eq!(
        Breakers::new(0, |_: &u8| Breaker::new("t"))
            .unwrap_err()
            .setting(),
        "max_keys"
    );
}

#[test]
fn the_largest_settings_do_not_panic_and_no_runtime_is_needed() {
    let breaker = Breaker::builder("t")
        .consecutive_failures(u32::MAX)
        .slow_call_rate(1.0, Duration::MAX)
        .window(Window::Time(Duration::MAX))
        .min_calls(u32::MAX)
        .open_for(Duration::MAX)
        .max_open_for(Duration::MAX)
        .probes(u32::MAX)
        .probe_timeout(Duration::MAX)
        .successes_to_close(u32::MAX)
        .build()
        .unwrap();
    record(&breaker, 3, Verdict::Transient);
    breaker.trip(Duration::ZERO);
    record(&breaker, 1, Verdict::Transient);
    breaker.trip(Duration::MAX);
    assert_eq!(breaker.state(), State::Open);
}
