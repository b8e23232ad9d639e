//! The named cases, and the targets that `Client` is held to in each.

use benches::report::Bound::{self, AtLeast, AtMost, Under};
use benches::simulation::{Crowd, Fault, Latency, Scenario, minutes, seconds};

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) scenario: Scenario,
    pub(crate) targets: Vec<(&'static str, Bound)>,
}

fn case(name: &'static str, scenario: Scenario, targets: &[(&'static str, Bound)]) -> Case {
    let targets = targets.to_vec();
    Case {
        name,
        scenario,
        targets,
    }
}

const fn answered(share: f64) -> (&'static str, Bound) {
    ("answered", AtLeast(share))
}

const fn calls(most: f64) -> (&'static str, Bound) {
    ("calls", AtMost(most))
}

const DOWN: Fault = Fault::Errors(1.0, 503);

pub(crate) fn all() -> Vec<Case> {
    [with_backups(), alone(), slow()]
        .into_iter()
        .flatten()
        .collect()
}

/// An hour of traffic to four quick providers, with a fault all through it.
fn hour(fault: Fault) -> Scenario {
    let means_and_p95s = [
        (1.247, 2.156),
        (1.523, 2.847),
        (0.487, 0.892),
        (0.038, 0.067),
    ];
    Scenario {
        length: minutes(60),
        span: minutes(0)..minutes(60),
        latencies: means_and_p95s
            .map(|(mean, p95)| Latency::with_mean_and_p95(mean, p95))
            .into(),
        refusal: seconds(1) / 10,
        fault,
        ..Scenario::default()
    }
}

/// The same, with the fault for ten minutes in the middle.
pub(crate) fn ten_minutes(fault: Fault) -> Scenario {
    Scenario {
        span: minutes(20)..minutes(30),
        ..hour(fault)
    }
}

fn with_backups() -> Vec<Case> {
    let all = [answered(0.999)];
    // The longest that one of our circuits stays open.
    let recovery = ("recovery_s", AtMost(30.0));
    let flapping = Fault::Bursts(1.0, 503, seconds(20), seconds(70));
    let blackout = Scenario {
        strikes_all: true,
        ..ten_minutes(DOWN)
    };
    // A fifth of the traffic.
    let overload = |is_told| {
        let mut scenario = hour(Fault::Quota(120, is_told));
        scenario.latencies.truncate(1);
        scenario
    };
    let fills_quota = [("quota_used", AtLeast(0.95)), ("throttled", Under(0.01))];
    let streamed = |scenario| Scenario {
        streams: true,
        ..scenario
    };
    let honest = [
        ("false_successes", AtMost(0.0)),
        ("left_empty", AtMost(0.0)),
    ];
    vec![
        case("outage", ten_minutes(DOWN), &[all[0], recovery]),
        case("flapping", hour(flapping), &all),
        case("hang", ten_minutes(Fault::Hangs(1.0)), &all),
        case("brownout", hour(Fault::Errors(0.3, 503)), &all),
        case("out-of-credit", ten_minutes(Fault::OutOfCredit), &all),
        case("blackout", blackout, &[("amplification", AtMost(0.15))]),
        case("overload", overload(true), &fills_quota),
        case(
            "overload-untold",
            overload(false),
            &[fills_quota[0], fills_quota[1], ("p99_ms", Under(10e3))],
        ),
        case(
            "broken-streams",
            streamed(hour(Fault::BrokenStreams(0.2))),
            &honest,
        ),
        case(
            "cut-streams",
            streamed(ten_minutes(Fault::CutStreams)),
            &[answered(0.95)],
        ),
    ]
}

fn lone(fault: Fault) -> Scenario {
    Scenario {
        fault,
        ..Scenario::default()
    }
}

fn pair(fault: Fault) -> Scenario {
    Scenario {
        latencies: vec![Latency::TYPICAL; 2],
        ..lone(fault)
    }
}

fn crowded(size: usize, every: u64, is_poison: bool, scenario: Scenario) -> Scenario {
    let every = seconds(every);
    let crowd = Some(Crowd {
        size,
        every,
        is_poison,
        labels_before: 0,
    });
    Scenario { crowd, ..scenario }
}

/// No backup stands behind these.
fn alone() -> Vec<Case> {
    let at_once = |size, fault| Scenario {
        per_second: 0.0,
        ..crowded(size, 60, false, lone(fault))
    };
    let busy = Scenario {
        per_second: 60.0,
        ..lone(Fault::None)
    };
    let blackout = Scenario {
        strikes_all: true,
        ..lone(DOWN)
    };
    let blips = Fault::Bursts(1.0, 503, seconds(2), seconds(97));
    let (a_tenth, poisoned) = (Fault::Errors(0.1, 503), |it| crowded(12, 20, true, it));
    vec![
        case("busy", busy, &[answered(0.999)]),
        case("crowd", at_once(500, Fault::None), &[answered(0.999)]),
        case("errors-10", lone(a_tenth), &[answered(0.995)]),
        case("errors-10-crowd", at_once(90, a_tenth), &[answered(0.995)]),
        case(
            "errors-30",
            lone(Fault::Errors(0.3, 503)),
            &[answered(0.95)],
        ),
        case("fading", lone(Fault::Fading), &[answered(0.72)]),
        case("capacity", lone(Fault::Capacity(40)), &[answered(0.77)]),
        case("blips", lone(blips), &[answered(0.995)]),
        case(
            "stray-404",
            lone(Fault::Errors(0.002, 404)),
            &[answered(0.995)],
        ),
        case("bare-429", lone(Fault::Errors(0.2, 429)), &[answered(0.97)]),
        case("absurd-hint", lone(Fault::AbsurdHint), &[answered(0.99)]),
        case("poison", poisoned(lone(Fault::None)), &[answered(0.999)]),
        case(
            "poison-pair",
            poisoned(pair(Fault::None)),
            &[answered(0.999)],
        ),
        case(
            "lone-blackout",
            blackout,
            &[calls(0.15), ("refused_p90_s", AtMost(4.2))],
        ),
    ]
}

/// Hangs that need a rival, and long work that must not get one.
fn slow() -> Vec<Case> {
    let impatient = Scenario {
        patience: seconds(30),
        ..pair(Fault::Hangs(1.0))
    };
    let longer = |times| Scenario {
        strikes_all: true,
        ..pair(Fault::Slower(times))
    };
    let thinking = Scenario {
        per_second: 1.0,
        span: minutes(0)..minutes(15),
        latencies: vec![Latency::Between(70.0, 100.0); 2],
        ..Scenario::default()
    };
    // The ordinary traffic stops as the crowd comes.
    let long_crowd = Scenario {
        length: minutes(5),
        span: minutes(5)..minutes(6),
        ..crowded(500, 60, false, longer(10.0))
    };
    let (p50, p99) = (|ms| ("p50_ms", Under(ms)), |ms| ("p99_ms", Under(ms)));
    vec![
        case(
            "silent",
            pair(Fault::Hangs(1.0)),
            &[answered(1.0), p99(22e3)],
        ),
        case("silent-impatient", impatient, &[answered(0.99)]),
        case(
            "slowdown",
            pair(Fault::Slower(10.0)),
            &[p50(5e3), p99(24e3)],
        ),
        case("healthy-pair", pair(Fault::None), &[calls(1.005)]),
        case("longer-work", longer(2.0), &[calls(1.03)]),
        case("thinking", thinking, &[answered(0.999), calls(1.05)]),
        case("long-crowd", long_crowd, &[("calls", Under(1.2))]),
    ]
}
