//! The cost of a call, beside other crates that do the same work.

pub mod clients;
pub mod layers;
pub mod server;
pub mod timing;

use crate::report::Bound::{self, AtLeast, AtMost, Over};
use crate::report::{Report, Selection};
use crate::{OURS, RESILIENCE};
use anyhow::Result;
use clap::Parser;

use Target::{NoAllocations, Speed, Time};
use timing::Subject;

enum Target {
    /// This peer's time over ours.
    Speed(&'static str, Bound),
    /// Our time over this peer's.
    Time(&'static str, Bound),
    NoAllocations,
}

struct Case(
    &'static str,
    fn() -> Result<Vec<Subject>>,
    &'static [Target],
);

#[rustfmt::skip]
const CASES: &[Case] = &[
    Case("breaker", layers::breaker, &[
        Speed(RESILIENCE, AtLeast(10.0)), Speed("failsafe", Over(1.0)), Speed("recloser", Over(1.0)), NoAllocations,
    ]),
    Case("breaker-rate", layers::rate_breaker, &[NoAllocations]),
    Case("breaker-blocking", layers::blocking_breaker, &[]),
    Case("breaker-open", layers::open_breaker, &[Speed(RESILIENCE, AtLeast(2.0))]),
    Case("retry", layers::retry, &[Speed(RESILIENCE, AtLeast(2.0)), NoAllocations]),
    Case("limiter", layers::limiter, &[
        Speed(RESILIENCE, AtLeast(2.0)), Time("governor", AtMost(3.0)), NoAllocations,
    ]),
    Case("stack", layers::stack, &[Speed(RESILIENCE, AtLeast(5.0)), NoAllocations]),
    Case("breaker-2t", layers::breaker_on_two_threads, &[
        Speed(RESILIENCE, AtLeast(20.0)), Speed("failsafe", Over(1.0)), Speed("recloser", Over(1.0)), NoAllocations,
    ]),
    Case("stack-2t", layers::stack_on_two_threads, &[Speed(RESILIENCE, AtLeast(20.0)), NoAllocations]),
    Case("client-1kb", || clients::chat(1 << 10), &[Time("reqwest", AtMost(1.15))]),
    Case("client-1mb", || clients::chat(1 << 20), &[Time("reqwest", AtMost(1.15))]),
    Case("client-2t", clients::chat_on_two_threads, &[Time("reqwest", AtMost(1.15))]),
    Case("stream", clients::stream, &[Speed("async-openai", Over(1.0))]),
];

/// Measures the cost of a call, beside other crates that do the same work.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How many rounds of a few milliseconds each subject gets.
    #[arg(long, default_value_t = 201, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// Runs the cases that the arguments name. `more_peers` adds to a case, by its name, those that we should beat.
pub fn run(more_peers: impl Fn(&str) -> Result<Vec<Subject>>) -> Result<()> {
    let Args { selection, rounds } = Args::parse();
    for Case(name, subjects, targets) in selection.choose(CASES, |case| case.0)? {
        let mut report = Report::new(name);
        let (mut subjects, more) = (subjects()?, more_peers(name)?);
        let beat_them = Vec::from_iter(more.iter().map(|it| Speed(it.name, Over(1.0))));
        subjects.extend(more);
        timing::measure(subjects, rounds, &mut report);
        let ours = report.get(OURS, "ns");
        for target in targets.iter().chain(&beat_them) {
            match *target {
                Speed(peer, bound) => {
                    let ratio = report.get(peer, "ns") / ours;
                    report.expect(format!("times as fast as {peer}"), ratio, bound);
                }
                Time(peer, bound) => {
                    let ratio = ours / report.get(peer, "ns");
                    report.expect(format!("times as long as {peer}"), ratio, bound);
                }
                NoAllocations => report.expect_ours("allocs", AtMost(0.0)),
            }
        }
        report.print(&selection)?;
    }
    Ok(())
}
