//! What callers feel when providers fail: seeded simulations, an hour of traffic each.

mod plot;
mod simulation;
mod subjects;
mod world;

use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result};
use benches::OURS;
use benches::report::Bound::{AtLeast, AtMost, Under};
use benches::report::{Report, Selection};
use clap::Parser;

use simulation::simulate;
use subjects::{OPEN_PERIOD, Subject};
use world::Fault;

const CASES: [(&str, Fault); 9] = [
    ("outage", Fault::Outage),
    ("flapping", Fault::Flapping),
    ("hang", Fault::Hang),
    ("brownout", Fault::Brownout),
    ("out-of-credit", Fault::OutOfCredit),
    ("blackout", Fault::Blackout),
    ("overload", Fault::Overload { told: true }),
    ("overload-untold", Fault::Overload { told: false }),
    ("broken-streams", Fault::BrokenStreams),
];

/// Simulates an hour of traffic through failing providers, with and without protection.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Seeds the arrivals, latencies, faults and jitter.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Write a plot of the `outage` case to this SVG file.
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

fn main() -> Result<()> {
    let Args {
        selection,
        seed,
        plot,
    } = Args::parse();
    let cases = selection.choose(&CASES, |case| case.0)?;
    let has_outage = cases.iter().any(|case| case.1 == Fault::Outage);
    anyhow::ensure!(
        plot.is_none() || has_outage,
        "--plot needs the `outage` case"
    );

    // The paced runs mostly sleep, so they go side by side, and before the others take the cores.
    let pace = |&&(_, fault): &_| thread::spawn(move || simulate(fault, Subject::Resilience, seed));
    let paced: Vec<_> = cases.iter().map(pace).collect();
    let paced: Vec<_> = paced
        .into_iter()
        .map(|run| run.join().expect("no panic"))
        .collect();

    for (&(name, fault), paced) in cases.into_iter().zip(paced) {
        let runs = [
            simulate(fault, Subject::None, seed)?,
            paced?,
            simulate(fault, Subject::Ours, seed)?,
        ];
        let mut report = Report::new(name);
        for (subject, run) in Subject::ALL.iter().zip(&runs) {
            for (metric, value) in run.figures() {
                report.add(subject.name(), metric, value);
            }
        }
        set_targets(&mut report, fault, seed)?;
        report.print(&selection)?;
        if let (Fault::Outage, Some(path)) = (fault, &plot) {
            std::fs::write(path, plot::outage(&runs)?)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

fn set_targets(report: &mut Report, fault: Fault, seed: u64) -> Result<()> {
    match fault {
        Fault::Blackout => report.expect_ours("amplification", AtMost(1.1)),
        Fault::Overload { .. } => {
            report.expect_ours("quota_used", AtLeast(0.95));
            report.expect_ours("throttled", Under(0.01));
        }
        Fault::BrokenStreams => {
            report.expect_ours("false_successes", AtMost(0.0));
            report.expect_ours("left_empty", AtMost(0.0));
        }
        _ => report.expect_ours("answered", AtLeast(0.999)),
    }
    if fault == Fault::Outage {
        let alone = simulate(Fault::SecondAlone, Subject::None, seed)?.p99_ms();
        let what = format!("p99 against the second provider's alone, {alone} ms");
        report.expect(what, report.get(OURS, "p99_ms") / alone, AtMost(1.2));
        report.expect_ours("recovery_s", AtMost(OPEN_PERIOD.as_secs_f64()));
    }
    Ok(())
}
