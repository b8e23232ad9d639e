//! What the status page says in each of the `outages` benchmark's cases.

#[path = "../src/bin/outages/cases.rs"]
#[expect(dead_code, reason = "the targets are the benchmark's business")]
mod cases;
#[path = "../../crates/tower-ai-health/tests/health/chromium.rs"]
mod chromium;

use std::time::Duration;

use benches::simulation::{Fault, Scenario, seconds, watch};

/// Time enough to learn the providers' latency.
const BEFORE_FAULT: Duration = seconds(40);

const SERVED: &[&str] = &["Calls are succeeding", "Most calls are succeeding"];
const REFUSED: &[&str] = &["Calls are being refused", "Some calls are being refused"];
const WAITING: &[&str] = &["Callers are waiting for answers"];
/// Around a tenth of callers fail, so either is right.
const SHAKY: &[&str] = &[
    "Some calls are failing",
    "Most calls are succeeding",
    "Calls are succeeding",
];

/// How the headline may begin ten seconds into a case's fault, and what it must say of providers.
/// The first provider is called `0`. `None` is for faults so slight that they come and go.
fn expected(case: &str) -> (&'static [&'static str], Option<&'static str>) {
    match case {
        "outage" | "flapping" | "out-of-credit" => (SERVED, Some("0 is down")),
        "hang" | "silent" | "silent-impatient" | "slowdown" => (SERVED, Some("0 is silent")),
        "brownout" | "errors-30" | "bare-429" => (SERVED, Some("0 is failing some calls")),
        // An outage's first ten seconds are waited out.
        "blackout" => (WAITING, Some("0, 1 and 2 are down, and 1 more in trouble")),
        "lone-blackout" | "fading" => (WAITING, Some("0 is down")),
        "cut-streams" => (&["Some calls are failing"], Some("0 is down")),
        "lone-hang" => (WAITING, Some("0 is silent")),
        // Its queue has overflowed by then.
        "overload" => (REFUSED, Some("0 is at its limit")),
        "overload-untold" => (REFUSED, Some("0 is paused")),
        "thinking" => (WAITING, None),
        "broken-streams" | "capacity" | "poison" | "poison-pair" => (SHAKY, None),
        "errors-10" | "errors-10-crowd" | "blips" | "long-crowd" | "absurd-hint" => (SERVED, None),
        "busy" | "crowd" | "stray-404" | "healthy-pair" | "longer-work" => (SERVED, Some("")),
        new => panic!("say what the headline should be in {new}"),
    }
}

#[test]
#[ignore = "needs chromium on PATH"]
fn the_headline_is_right_ten_seconds_into_each_kind_of_trouble() {
    let lone_hang = Scenario {
        fault: Fault::Hangs(1.0),
        ..Scenario::default()
    };
    let cases = cases::all().into_iter().map(|it| (it.name, it.scenario));
    let browser = tokio::runtime::Runtime::new().unwrap();
    let mut wrong = Vec::new();
    for (name, scenario) in cases.chain([("lone-hang", lone_hang)]) {
        let times = [Duration::ZERO, BEFORE_FAULT + seconds(10)];
        let seen = watch(&shortened(scenario), 1, &times, |it| {
            (it.status(), it.page())
        })
        .unwrap();
        // The browser opens the page at the start, and must come by the news itself.
        let dom = browser.block_on(chromium::dom(&[Ok(&seen[0].1), Ok(&seen[1].1)]));
        let headline = &seen[1].0.headline.text;
        assert!(dom.contains(&format!(">{headline}</h1>")), "{name}: {dom}");
        assert!(
            dom.contains(&format!("<title>{headline}</title>")),
            "{name}"
        );

        let (callers, providers) = headline.split_once("; ").unwrap_or((headline, ""));
        let (beginnings, culprit) = expected(name);
        let is_right = beginnings.iter().any(|it| callers.starts_with(it))
            && culprit.is_none_or(|it| it == providers);
        let incidents = &seen[1].0.incidents;
        let has_incident = incidents
            .iter()
            .any(|it| it.provider.as_deref() == Some("0"));
        let needs_incident = ["down", "silent"]
            .iter()
            .any(|it| culprit.unwrap_or("").contains(it));
        println!("{name}: {headline}");
        if !is_right
            || (needs_incident && !has_incident)
            || (culprit == Some("") && !incidents.is_empty())
        {
            wrong.push(name);
        }
    }
    assert!(wrong.is_empty(), "{wrong:?}");
}

/// The same scenario, with little time before the fault.
fn shortened(scenario: Scenario) -> Scenario {
    let (start, span) = (BEFORE_FAULT, scenario.span.clone());
    Scenario {
        length: start + (scenario.length - span.start).min(seconds(60)),
        span: start..start + (span.end - span.start),
        ..scenario
    }
}
