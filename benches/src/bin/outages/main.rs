//! What callers feel when providers fail: seeded simulations on paused time.

mod bare_breaker;
mod cases;
mod database;
mod load;
mod peer_runs;
mod plot;
mod queues;
mod sweeps;
mod traffic;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result};
use benches::OURS;
use benches::report::Bound::AtMost;
use benches::report::{Report, Selection};
use benches::simulation::{Fault, Subject, simulate};
use clap::Parser;
use tower_ai::Preset;

use cases::Case;
use peer_runs::PeerRuns;

/// Simulates traffic through failing providers, with and without protection.
///
/// Fails if any target is missed.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Seeds the arrivals, latencies, faults and jitter.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Stream every request.
    #[arg(long)]
    streams: bool,
    /// Use the `production` preset.
    #[arg(long)]
    production: bool,
    /// Leave out every subject that no target needs. tower-resilience's runs take up to 40 s each.
    #[arg(long)]
    no_peer: bool,
    /// How many random scenarios each sweep has.
    #[arg(long, default_value_t = 200)]
    scenarios: u32,
    /// Write a plot of the `outage` case, or else of the first one chosen, to this SVG file.
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

/// A study that is more than one scenario through each subject.
type Study = (&'static str, fn(&Args) -> Result<Report>);

const STUDIES: &[Study] = &[
    ("bare-breaker", |args| bare_breaker::report(args.seed)),
    ("sweep", |args| sweeps::errors(args.scenarios, args.seed)),
    ("sweep-slow", |args| {
        sweeps::slowness(args.scenarios, args.seed)
    }),
    ("sweep-traffic", |args| {
        sweeps::sized(args.scenarios, args.seed)
    }),
];

fn main() -> Result<ExitCode> {
    let (args, mut cases) = (Args::parse(), cases::all());
    let names = cases.iter().map(|case| case.name);
    let sized = traffic::all();
    let names = names.chain(sized.iter().map(|case| case.0));
    let names = names.chain(queues::CASES.map(|case| case.0));
    let names = names.chain(database::CASES.map(|case| case.0));
    let names: Vec<_> = names.chain(STUDIES.iter().map(|study| study.0)).collect();
    let chosen = args.selection.choose(&names, |name| name)?;
    cases.retain(|case| chosen.contains(&&case.name));
    anyhow::ensure!(
        args.plot.is_none() || !cases.is_empty(),
        "--plot needs a case that is one scenario"
    );
    for Case { scenario, .. } in &mut cases {
        scenario.streams |= args.streams;
        if args.production {
            scenario.preset = Preset::Production;
        }
    }

    // The paced runs mostly sleep, so they go side by side, and before the others take the cores.
    let mut peer_runs = Vec::new();
    for batch in cases.chunks(2).filter(|_| !args.no_peer) {
        thread::scope(|scope| {
            let seed = args.seed;
            let pace = |scenario| scope.spawn(move || PeerRuns::simulate(scenario, seed));
            let runs: Vec<_> = batch.iter().map(|case| &case.scenario).map(pace).collect();
            peer_runs.extend(runs.into_iter().map(|run| run.join().expect("no panic")));
        });
    }
    let mut peer_runs = peer_runs.into_iter();
    let mut misses = Vec::new();
    let mut show = |report: Report| {
        misses.extend(report.misses());
        report.print(&args.selection)
    };
    for (at, case) in cases.iter().enumerate() {
        let plot = args.plot.as_deref().filter(|_| at == 0);
        show(report(case, peer_runs.next().transpose()?, plot, &args)?)?;
    }
    for case in sized.iter().filter(|case| chosen.contains(&&case.0)) {
        show(traffic::report(case.clone(), args.seed)?)?;
    }
    for (name, case) in queues::CASES {
        if chosen.contains(&&name) {
            show(queues::report(name, case, args.seed, !args.no_peer)?)?;
        }
    }
    for (name, fault) in database::CASES {
        if chosen.contains(&&name) {
            show(database::report(name, fault, args.seed)?)?;
        }
    }
    for (_, study) in STUDIES.iter().filter(|study| chosen.contains(&&study.0)) {
        show(study(&args)?)?;
    }
    misses.iter().for_each(|miss| eprintln!("MISSED {miss}"));
    Ok(ExitCode::from(u8::from(!misses.is_empty())))
}

fn report(case: &Case, peer: Option<PeerRuns>, plot: Option<&Path>, args: &Args) -> Result<Report> {
    let run = |subject| anyhow::Ok((subject, simulate(&case.scenario, subject, args.seed)?));
    let (mut runs, mut report) = (Vec::new(), Report::new(case.name));
    if let Some(PeerRuns { best, summaries }) = peer {
        runs.extend([run(Subject::None)?, run(Subject::HandWritten)?, best]);
        summaries.into_iter().for_each(|line| report.note(line));
    }
    runs.push(run(Subject::Ours)?);

    for (subject, run) in &runs {
        for (metric, value) in run.figures() {
            report.add(subject.name(), metric, value);
        }
    }
    for &(metric, bound) in &case.targets {
        report.expect_ours(metric, bound);
    }
    if case.name == "outage" {
        let mut second = cases::ten_minutes(Fault::None);
        second.streams = args.streams;
        second.latencies.remove(0);
        let alone = simulate(&second, Subject::None, args.seed)?.percentile_ms(99);
        let what = format!("p99 against the second provider's alone, {alone} ms");
        report.expect(what, report.get(OURS, "p99_ms") / alone, AtMost(1.2));
    }
    if let Some(path) = plot {
        std::fs::write(path, plot::draw(&runs, &case.scenario)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(report)
}
