//! A quick part of the `outages` sweeps: `Client` with no settings is never far behind no library.

use benches::simulation::sweep::{self, Trial};
use benches::simulation::{Fault, Scenario};
use fastrand::Rng;

/// Small scenarios, of those drawn with this seed.
fn trials(
    draw: fn(&mut Rng, u32) -> Scenario,
    count: usize,
    is_wanted: fn(&Scenario) -> bool,
) -> Vec<Trial> {
    let mut rng = Rng::with_seed(7);
    let is_small = |it: &Scenario| it.per_second * it.length.as_secs_f64() < 2000.0;
    let scenarios = std::iter::repeat_with(|| draw(&mut rng, 600));
    let scenarios = scenarios
        .filter(|it| is_small(it) && is_wanted(it))
        .take(count);
    scenarios.map(|it| Trial::run(it, 7).unwrap()).collect()
}

#[test]
fn errors_in_up_to_70_percent_of_calls_cost_no_more_than_with_no_library() {
    let is_wanted = |it: &Scenario| match it.fault {
        Fault::Errors(share, _) | Fault::Bursts(share, ..) => share <= 0.7,
        _ => false,
    };
    for trial in trials(sweep::errors, 8, is_wanted) {
        assert!(trial.lead_over_none >= -0.01, "{trial:?}");
    }
}

#[test]
fn long_work_is_answered_and_costs_few_extra_calls() {
    let is_well = |it: &Scenario| it.strikes_all || it.fault == Fault::None;
    for trial in trials(sweep::slowness, 8, is_well) {
        assert!(
            trial.lead_over_none >= -0.03 && trial.calls < 1.2,
            "{trial:?}"
        );
    }
}
