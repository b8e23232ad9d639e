//! What the status page says in each of the `outages` benchmark's cases.

#[path = "../src/bin/outages/cases.rs"]
#[expect(dead_code, reason = "the targets are the benchmark's business")]
mod cases;
#[path = "../../crates/tower-ai-health/tests/health/chromium.rs"]
#[expect(dead_code, reason = "these pages need no probe")]
mod chromium;

use std::cell::Cell;
use std::time::Duration;

use benches::simulation::{Fault, Latency, Scenario, minutes, seconds, watch};
use tower_ai::health::Condition;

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

#[test]
#[ignore = "needs chromium on PATH"]
fn the_page_is_green_and_no_alert_fires_through_an_hour_of_each_healthy_case() {
    let healthy = ["busy", "crowd", "healthy-pair", "longer-work", "thinking"];
    let cases = cases::all()
        .into_iter()
        .filter(|it| healthy.contains(&it.name));
    let mut cases = Vec::from_iter(cases.map(|it| (it.name, it.scenario)));
    assert_eq!(cases.len(), healthy.len());
    let slow = |per_second, streams, latency| Scenario {
        per_second,
        streams,
        latencies: vec![latency],
        ..Scenario::default()
    };
    cases.extend([
        ("3 to 12 s", slow(5.0, false, Latency::Between(3.0, 12.0))),
        (
            "3 to 12 s, streamed",
            slow(2.0, true, Latency::Between(3.0, 12.0)),
        ),
        (
            "3 to 12 s, seldom",
            slow(1.0 / 15.0, false, Latency::Between(3.0, 12.0)),
        ),
        (
            "one in twenty is long",
            slow(2.0, false, Latency::Mixed(2.0, 0.3, 0.05, 10.0)),
        ),
    ]);
    let wrong = std::thread::scope(|scope| {
        let start = |(name, scenario)| (name, scope.spawn(|| complaint_in_an_hour(scenario)));
        let runs = Vec::from_iter(cases.into_iter().map(start)).into_iter();
        Vec::from_iter(runs.filter_map(|(name, run)| Some((name, run.join().unwrap()?))))
    });
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Looks at the status each second, and at the page as it refreshes itself through three moments.
fn complaint_in_an_hour(mut scenario: Scenario) -> Option<String> {
    (scenario.length, scenario.span.end) = (minutes(60), minutes(60));
    let (times, looks) = (Vec::from_iter((1..3600).map(seconds)), Cell::new(0));
    let seen = watch(&scenario, 1, &times, |health| {
        let (status, second) = (health.status(), looks.replace(looks.get() + 1) + 1);
        let mut all = status.providers.iter().chain([&status.overall]);
        let is_amiss = |it: Condition| matches!(it, Condition::Degraded | Condition::Down);
        let is_quiet = all.all(|it| it.alerts.is_empty() && !is_amiss(it.condition))
            && !is_amiss(status.headline.condition)
            && status.incidents.is_empty();
        let complaint = (!is_quiet).then(|| format!("at {second} s: {}", status.headline.text));
        (complaint, (second % 1190 == 0).then(|| health.page()))
    });
    let (complaints, pages): (Vec<_>, Vec<_>) = seen.unwrap().into_iter().unzip();
    let complaints = Vec::from_iter(complaints.into_iter().flatten());
    if let Some(first) = complaints.first() {
        return Some(format!("{first}, and {} in all", complaints.len()));
    }
    let pages = Vec::from_iter(pages.iter().flatten().map(|page| Ok(&**page)));
    let dom = tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(chromium::dom(&pages));
    let is_green = dom.contains(r#"<h1 class="up">Calls are succeeding</h1>"#)
        && !dom.contains(r#"class="incident"#);
    (!is_green).then(|| "the last page is not green".into())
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
