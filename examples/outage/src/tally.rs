use std::collections::BTreeMap;
use std::time::Duration;

use tower_ai::{ChatReply, Error};

/// What the callers on one side saw.
#[derive(Default)]
pub(crate) struct Tally {
    /// How long each call took to end, answered or not.
    latencies: Vec<Duration>,
    answered: usize,
    pub(crate) sent_while_sick: usize,
}

impl Tally {
    /// Counts some calls, and says who answered them.
    pub(crate) fn add(&mut self, calls: Vec<(Duration, Result<ChatReply, Error>)>) -> String {
        let mut by_source = BTreeMap::<_, usize>::new();
        for (latency, result) in &calls {
            self.latencies.push(*latency);
            self.answered += usize::from(result.is_ok());
            let source = result
                .as_ref()
                .map_or("FAILED", |reply| reply.source().as_str());
            *by_source.entry(source).or_default() += 1;
        }
        let counts = by_source
            .iter()
            .rev()
            .map(|(source, count)| format!("{source} {count}"));
        counts.collect::<Vec<_>>().join(", ")
    }
}

pub(crate) fn print_table(names: [&str; 2], with: Tally, without: Tally) {
    println!(
        "\n{:<16}{:>16}{:>10}{:>30}",
        "", "answered", "p95", "calls to the sick provider"
    );
    for (name, mut tally) in names.into_iter().zip([with, without]) {
        tally.latencies.sort_unstable();
        let calls = tally.latencies.len();
        let p95 = tally
            .latencies
            .get(calls * 95 / 100)
            .copied()
            .unwrap_or_default();
        let answered = format!("{} of {calls}", tally.answered);
        println!(
            "{name:<16}{answered:>16}{:>7} ms{:>30}",
            p95.as_millis(),
            tally.sent_while_sick
        );
    }
    println!();
}
