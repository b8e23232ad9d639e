//! Random stacks under concurrent callers, on paused time.
//!
//! A seed gives a tree of layers, users' functions and unreliable services, and callers of whom some
//! leave. Every call in the tree is logged, and the log is held against what the manual promises.
//! For each broken promise, the smallest stack that broke it is printed with its seed.
//!
//! ```sh
//! SEED=17 cargo test -p tests --test random_stacks       # one seed
//! SEEDS=20000 cargo test -p tests --test random_stacks   # more of them
//! ```

mod alone;
mod log;
mod plan;
mod promises;
mod stacks;
mod traffic;
mod tree;
mod user;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use plan::Plan;

const SEEDS: u64 = 400;

#[test]
fn one_stack_keeps_its_promises() {
    try_seeds(false);
}

#[test]
fn nested_stacks_keep_their_promises() {
    try_seeds(true);
}

/// Each promise that a seed put to the test, with the first case that broke it.
#[derive(Default)]
struct Findings(BTreeMap<&'static str, Option<String>>);

impl Findings {
    fn check(&mut self, promise: &'static str, holds: bool, case: impl FnOnce() -> String) {
        let broken = self.0.entry(promise).or_default();
        if !holds {
            broken.get_or_insert_with(case);
        }
    }
}

fn try_seeds(has_boundaries: bool) {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().expect(name))
    };
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(SEEDS), |seed| seed..seed + 1);
    let mut promises = BTreeMap::<_, (usize, Vec<_>)>::new();
    for seed in seeds {
        let (plan, mut findings) = (Plan::new(seed, has_boundaries), Findings::default());
        let ran = catch_unwind(AssertUnwindSafe(|| {
            let history = on_paused_time(traffic::run(&plan, &mut findings));
            promises::check(&plan, &history, &mut findings);
            alone::check(&plan, &history, &mut findings);
        }));
        findings.check("nothing panics", ran.is_ok(), String::new);
        for (promise, broken) in findings.0 {
            let (tried, cases) = promises.entry(promise).or_default();
            *tried += 1;
            cases.extend(
                broken.map(|case| (plan.nodes.len(), format!("SEED={seed}\n{plan}{case}"))),
            );
        }
    }
    for (promise, (tried, cases)) in &promises {
        println!("{promise}: broken by {} of {tried} seeds", cases.len());
        if let Some((_, smallest)) = cases.iter().min() {
            println!("{smallest}\n");
        }
    }
    promises.retain(|_, (_, cases)| !cases.is_empty());
    assert!(promises.is_empty(), "broken: {:?}", promises.keys());
}

/// Unconstrained, since a replay polls many calls' futures in one poll of its own.
fn on_paused_time<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    runtime
        .unwrap()
        .block_on(tokio::task::unconstrained(future))
}
