//! The worst that `Client` does in random scenarios.

use anyhow::Result;
use benches::OURS;
use benches::report::Bound::AtLeast;
use benches::report::Report;
use benches::simulation::Scenario;
use benches::simulation::sweep::{self, Trial};
use fastrand::Rng;

/// Enough that chance alone moves a share by under a point.
const REQUESTS: u32 = 4000;

fn trials(
    draw: fn(&mut Rng, u32) -> Scenario,
    requests: u32,
    count: u32,
    seed: u64,
) -> Result<Vec<Trial>> {
    let mut rng = Rng::with_seed(seed);
    let trial = |_| Trial::run(draw(&mut rng, requests), rng.u64(..));
    (0..count).map(trial).collect()
}

/// Reports the lowest `figure` among `trials`, and the scenario in which it came.
fn lowest<'a>(
    report: &mut Report,
    metric: &'static str,
    trials: impl Iterator<Item = &'a Trial>,
    figure: fn(&Trial) -> f64,
) {
    let trials = trials.filter(|it| figure(it).is_finite());
    show(
        report,
        metric,
        trials.min_by(|a, b| figure(a).total_cmp(&figure(b))),
        figure,
    );
}

/// Reports the highest `figure` likewise.
fn highest<'a>(
    report: &mut Report,
    metric: &'static str,
    trials: impl Iterator<Item = &'a Trial>,
    figure: fn(&Trial) -> f64,
) {
    let trials = trials.filter(|it| figure(it).is_finite());
    show(
        report,
        metric,
        trials.max_by(|a, b| figure(a).total_cmp(&figure(b))),
        figure,
    );
}

fn show(
    report: &mut Report,
    metric: &'static str,
    trial: Option<&Trial>,
    figure: fn(&Trial) -> f64,
) {
    if let Some(trial) = trial {
        report.add(OURS, metric, figure(trial));
        report.note(format!("{metric}: {}", describe(&trial.scenario)));
    }
}

fn describe(scenario: &Scenario) -> String {
    let Scenario {
        per_second,
        latencies,
        fault,
        refusal,
        work,
        ..
    } = scenario;
    let struck = if scenario.strikes_all {
        "all"
    } else {
        "the first"
    };
    let callers = match (scenario.is_short_lived, scenario.steps) {
        (true, _) => "short-lived processes",
        (_, 1) => "a server",
        _ => "agents",
    };
    format!(
        "{work:.2?} from {callers}, {fault:.2?} at {struck} of {}, {per_second:.2} a second, {:.2?}, refusals in {refusal:.0?}",
        latencies.len(),
        latencies[0]
    )
}

pub(crate) fn errors(count: u32, seed: u64) -> Result<Report> {
    let (trials, mut report) = (
        trials(sweep::errors, REQUESTS, count, seed)?,
        Report::new("sweep"),
    );
    let mean = trials.iter().map(|it| it.lead_over_none).sum::<f64>() / f64::from(count);
    report.add(OURS, "mean_lead", mean);
    for (metric, is_over) in [("worst_to_70", false), ("worst_over_70", true)] {
        let some = trials
            .iter()
            .filter(|it| (it.error_share() > 0.7) == is_over);
        lowest(&mut report, metric, some, |it| it.lead_over_none);
    }
    lowest(&mut report, "worst_to_best", trials.iter(), |it| it.lead);
    report.expect_ours("worst_to_70", AtLeast(-0.01));
    Ok(report)
}

pub(crate) fn slowness(count: u32, seed: u64) -> Result<Report> {
    let trials = trials(sweep::slowness, REQUESTS, count, seed)?;
    let mut report = against_the_best("sweep-slow", &trials);
    lowest(&mut report, "worst_lead", trials.iter(), |it| {
        it.lead_over_none
    });
    for (metric, is_healthy) in [("calls_if_well", true), ("calls_if_sick", false)] {
        let some = trials.iter().filter(|it| it.is_healthy() == is_healthy);
        highest(&mut report, metric, some, |it| it.calls);
    }
    Ok(report)
}

pub(crate) fn sized(count: u32, seed: u64) -> Result<Report> {
    // Fewer will do, since each request has the same luck with every subject.
    let trials = trials(sweep::sized, REQUESTS / 3, count, seed)?;
    Ok(against_the_best("sweep-traffic", &trials))
}

fn against_the_best(name: &'static str, trials: &[Trial]) -> Report {
    let mut report = Report::new(name);
    let healthy = || trials.iter().filter(|it| it.is_healthy());
    lowest(&mut report, "worst_to_best", trials.iter(), |it| it.lead);
    highest(&mut report, "dearest_if_well", healthy(), |it| it.price);
    let behind = trials.iter().filter(|it| it.lead < -0.01).count();
    report.add(OURS, "times_behind", behind as f64);
    report.add(
        OURS,
        "times_dearer",
        healthy().filter(|it| it.price > 1.15).count() as f64,
    );
    report
}
