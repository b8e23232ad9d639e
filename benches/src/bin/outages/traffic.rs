//! Cases whose time and price follow from tokens, with `Client` held to the simpler subjects.

use anyhow::Result;
use benches::report::Bound::{self, AtLeast, AtMost};
use benches::report::Report;
use benches::simulation::sweep::Trial;
use benches::simulation::{Crowd, Fault, Latency, Scenario, Work, minutes, seconds};

/// A name, a scenario, and the most that an answer may cost against the better simple subject's.
pub(crate) type TrafficCase = (&'static str, Scenario, Option<f64>);

const NEVER_BEHIND: Bound = AtLeast(-0.01);
const NO_DEARER: Option<f64> = Some(1.15);

fn chat(providers: usize, fault: Fault) -> Scenario {
    Scenario {
        per_second: 2.0,
        work: Work::Chat,
        latencies: vec![Latency::FIRST_TOKEN; providers],
        fault,
        patience: seconds(120),
        ..Scenario::default()
    }
}

/// Callers wait ten minutes, as the providers' own SDKs do.
fn patient(work: Work, providers: usize, fault: Fault) -> Scenario {
    Scenario {
        work,
        patience: minutes(10),
        ..chat(providers, fault)
    }
}

fn crowd(size: usize, every: u64, labels_before: usize, scenario: Scenario) -> Scenario {
    let crowd = Crowd {
        size,
        every: seconds(every),
        is_poison: false,
        labels_before,
    };
    Scenario {
        per_second: 0.0,
        crowd: Some(crowd),
        ..scenario
    }
}

pub(crate) fn all() -> Vec<TrafficCase> {
    let down = |length, period| Fault::Bursts(1.0, 503, seconds(length), seconds(period));
    let agents = |providers, fault| Scenario {
        per_second: 0.2,
        steps: 30,
        ..chat(providers, fault)
    };
    let short_lived = |scenario| Scenario {
        per_second: 0.2,
        is_short_lived: true,
        ..scenario
    };
    let shared_key = Scenario {
        per_second: 0.6,
        ..chat(1, Fault::SharedKey(120, 2.0))
    };
    let dear_backup = Scenario {
        backup_price: 10.0,
        ..chat(2, Fault::Errors(0.2, 500))
    };
    let many_in_flight = Scenario {
        per_second: 20.0,
        length: minutes(3),
        span: minutes(0)..minutes(3),
        ..patient(Work::Essays, 1, Fault::None)
    };
    let essays = |providers| patient(Work::Essays, providers, Fault::None);
    let own_server = patient(Work::Chat, 1, Fault::Workers(32));
    vec![
        ("hinted-429", chat(1, Fault::Hinted(0.05, 20)), NO_DEARER),
        ("shared-key", shared_key, None),
        ("recovery", chat(1, down(400, 600)), NO_DEARER),
        ("own-server", crowd(1200, 600, 0, own_server), NO_DEARER),
        ("errors-50", chat(1, Fault::Errors(0.5, 529)), NO_DEARER),
        ("phases", crowd(8, 180, 100, essays(2)), NO_DEARER),
        (
            "mixed",
            patient(Work::Mixed(0.05), 2, Fault::None),
            NO_DEARER,
        ),
        ("many-in-flight", many_in_flight, NO_DEARER),
        ("dear-backup", dear_backup, Some(0.7)),
        ("agents-blips", agents(1, down(8, 200)), NO_DEARER),
        (
            "agents-errors",
            agents(2, Fault::Errors(0.1, 529)),
            NO_DEARER,
        ),
        ("short-lived", short_lived(essays(1)), NO_DEARER),
        (
            "short-lived-blips",
            short_lived(chat(1, down(8, 60))),
            NO_DEARER,
        ),
    ]
}

pub(crate) fn report((name, scenario, dearest): TrafficCase, seed: u64) -> Result<Report> {
    let (trial, mut report) = (Trial::run(scenario, seed)?, Report::new(name));
    for (subject, figures) in &trial.figures {
        for &(metric, value) in figures {
            report.add(subject.name(), metric, value);
        }
    }
    report.expect(
        "answered, less the better of the others",
        trial.lead,
        NEVER_BEHIND,
    );
    if let Some(dearest) = dearest {
        report.expect(
            "an answer's price against that one's",
            trial.price,
            AtMost(dearest),
        );
    }
    Ok(report)
}
