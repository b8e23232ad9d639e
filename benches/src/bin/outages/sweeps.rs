//! The worst that `Client` does in random scenarios.

use anyhow::Result;
use benches::OURS;
use benches::report::Bound::AtLeast;
use benches::report::Report;
use benches::simulation::sweep::{self, Trial};
use benches::simulation::{Fault, Scenario};
use fastrand::Rng;

/// Enough that chance alone moves a share by under a point.
const REQUESTS: u32 = 4000;

fn trials(draw: fn(&mut Rng, u32) -> Scenario, count: u32, seed: u64) -> Result<Vec<Trial>> {
    let mut rng = Rng::with_seed(seed);
    let trial = |_| Trial::run(draw(&mut rng, REQUESTS), rng.u64(..));
    (0..count).map(trial).collect()
}

/// Reports the lowest `figure` among `trials`, and the scenario in which it came.
fn lowest<'a>(
    report: &mut Report,
    metric: &'static str,
    trials: impl Iterator<Item = &'a Trial>,
    figure: impl Fn(&Trial) -> f64,
) -> Option<&'a Trial> {
    let worst = trials.min_by(|a, b| figure(a).total_cmp(&figure(b)))?;
    report.note(format!("{metric}: {}", describe(&worst.scenario)));
    Some(worst)
}

fn worst_lead<'a>(
    report: &mut Report,
    metric: &'static str,
    trials: impl Iterator<Item = &'a Trial>,
) {
    if let Some(worst) = lowest(report, metric, trials, |it| it.lead) {
        report.add(OURS, metric, worst.lead);
    }
}

fn worst_spend<'a>(
    report: &mut Report,
    metric: &'static str,
    trials: impl Iterator<Item = &'a Trial>,
) {
    if let Some(worst) = lowest(report, metric, trials, |it| -it.calls) {
        report.add(OURS, metric, worst.calls);
    }
}

fn describe(scenario: &Scenario) -> String {
    let Scenario {
        per_second,
        latencies,
        fault,
        refusal,
        ..
    } = scenario;
    let struck = if scenario.strikes_all {
        "all"
    } else {
        "the first"
    };
    format!(
        "{fault:.2?} at {struck} of {}, {per_second:.2} a second, {:.2?}, refusals in {refusal:.0?}",
        latencies.len(),
        latencies[0]
    )
}

pub(crate) fn errors(count: u32, seed: u64) -> Result<Report> {
    let (trials, mut report) = (trials(sweep::errors, count, seed)?, Report::new("sweep"));
    let within_cap = || trials.iter().filter(|it| !it.is_past_cap());
    let mean = trials.iter().map(|it| it.lead).sum::<f64>() / f64::from(count);
    report.add(OURS, "mean_lead", mean);
    worst_lead(
        &mut report,
        "worst_to_70",
        within_cap().filter(|it| it.error_share() <= 0.7),
    );
    worst_lead(
        &mut report,
        "worst_over_70",
        within_cap().filter(|it| it.error_share() > 0.7),
    );
    worst_lead(
        &mut report,
        "worst_past_cap",
        trials.iter().filter(|it| it.is_past_cap()),
    );
    report.expect_ours("worst_to_70", AtLeast(-0.01));
    Ok(report)
}

pub(crate) fn slowness(count: u32, seed: u64) -> Result<Report> {
    let trials = trials(sweep::slowness, count, seed)?;
    let mut report = Report::new("sweep-slow");
    let within_cap = || trials.iter().filter(|it| !it.is_past_cap());
    // Where only the work is long, every extra call is waste.
    let is_well = |it: &&Trial| it.scenario.strikes_all || it.scenario.fault == Fault::None;
    worst_lead(&mut report, "worst_lead", within_cap());
    worst_lead(
        &mut report,
        "worst_past_cap",
        trials.iter().filter(|it| it.is_past_cap()),
    );
    worst_spend(&mut report, "calls_if_well", trials.iter().filter(is_well));
    worst_spend(
        &mut report,
        "calls_if_sick",
        trials.iter().filter(|it| !is_well(it)),
    );
    Ok(report)
}
