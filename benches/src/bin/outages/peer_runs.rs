//! One scenario through tower-resilience, with every set of its settings.

use std::cmp::Reverse;
use std::thread;

use anyhow::{Context, Result};
use benches::simulation::{PeerSettings, Run, Scenario, Subject, simulate};

pub(crate) struct PeerRuns {
    /// The run that answers most, to a tenth of a point, and of those the one with the lowest p99.
    pub(crate) best: (Subject, Run),
    /// A line for each set.
    pub(crate) summaries: Vec<String>,
}

impl PeerRuns {
    pub(crate) fn simulate(scenario: &Scenario, seed: u64) -> Result<Self> {
        let runs = thread::scope(|scope| {
            let run = move |it| Ok((it, simulate(scenario, Subject::Resilience(it), seed)?));
            let threads = PeerSettings::all().map(|it| scope.spawn(move || run(it)));
            let threads = Vec::from_iter(threads).into_iter();
            let runs = threads.map(|thread| thread.join().expect("no panic"));
            runs.collect::<Result<Vec<_>>>()
        })?;
        let summaries = runs.iter().map(|(settings, run)| {
            let (answered, p99) = (run.answered(), run.percentile_ms(99));
            format!("{settings:?}: answered {answered:.3}, p99 {p99} ms")
        });
        let summaries = summaries.collect();
        let best = runs.into_iter().max_by_key(|(_, run)| merit(run));
        let (settings, run) = best.context("the peer has no settings")?;
        let best = (Subject::Resilience(settings), run);
        Ok(Self { best, summaries })
    }
}

fn merit(run: &Run) -> impl Ord + use<> {
    let answered = (run.answered() * 1e3).round() as u64;
    // Where nothing can be answered, the fewest calls win.
    let calls = (run.calls_per_request() * 1e3) as u64;
    (answered, Reverse((run.percentile_ms(99) as u64, calls)))
}
