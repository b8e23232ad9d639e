//! The breaker against a model that keeps everything and recomputes everything.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tower_ai_breaker::{Breaker, Permit, State, Verdict, Window};

use crate::secs;

const OPEN_FOR: u64 = 5;
const PROBE_TIMEOUT: u64 = 4;

#[derive(Clone, Debug)]
enum Step {
    Start,
    /// Ends one of the calls in flight: well, badly, or by dropping it.
    End(prop::sample::Index, Option<bool>),
    Wait(u64),
}

#[derive(Clone, Copy, Debug)]
struct Rules {
    in_a_row: usize,
    window: Option<usize>,
    probes: usize,
    successes: usize,
}

struct Call {
    era: usize,
    started: u64,
    /// Its place among its era's calls.
    place: usize,
}

/// What became of a call, and how many successes there had been by then.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Running,
    Succeeded,
    Failed(usize),
    Dropped(usize),
}

struct Model {
    rules: Rules,
    now: u64,
    /// Each state entered, and when.
    eras: Vec<(State, u64)>,
    /// This era's calls, in the order that they began.
    fates: Vec<Fate>,
    successes: usize,
    calls: Vec<Call>,
}

impl Model {
    fn state(&self) -> State {
        self.eras.last().unwrap().0
    }

    fn enter(&mut self, state: State) {
        self.eras.push((state, self.now));
        self.fates.clear();
    }

    fn wait(&mut self, seconds: u64) {
        self.now += seconds;
        if self.state() == State::Open && self.now >= self.eras.last().unwrap().1 + OPEN_FOR {
            self.enter(State::HalfOpen);
        }
    }

    fn start(&mut self) -> bool {
        let era = self.eras.len();
        let probing = |call: &&Call| call.era == era && self.now < call.started + PROBE_TIMEOUT;
        let admitted = match self.state() {
            State::Closed => true,
            State::Open => false,
            State::HalfOpen => self.calls.iter().filter(probing).count() < self.rules.probes,
        };
        self.calls.extend(admitted.then_some(Call {
            era,
            started: self.now,
            place: self.fates.len(),
        }));
        self.fates.extend(admitted.then_some(Fate::Running));
        admitted
    }

    fn end(&mut self, at: usize, result: Option<bool>) {
        let Call { era, place, .. } = self.calls.remove(at);
        self.successes += usize::from(result == Some(true));
        if era != self.eras.len() {
            return;
        }
        self.fates[place] = match result {
            Some(true) => Fate::Succeeded,
            Some(false) => Fate::Failed(self.successes),
            None => Fate::Dropped(self.successes),
        };
        let good = self.fates.iter().filter(|it| **it == Fate::Succeeded);
        match self.state() {
            State::HalfOpen if result == Some(false) => self.enter(State::Open),
            State::HalfOpen if good.count() == self.rules.successes => self.enter(State::Closed),
            State::Closed if self.has_run() || result.is_some() && self.is_past_rate(place) => {
                self.enter(State::Open);
            }
            _ => {}
        }
    }

    fn has_run(&self) -> bool {
        let (failed, dropped) = (Fate::Failed(self.successes), Fate::Dropped(self.successes));
        let mut runs = self.fates.split(|it| ![failed, dropped].contains(it));
        runs.any(|run| run.iter().filter(|it| **it == failed).count() >= self.rules.in_a_row)
    }

    /// Judges the window that ends with the call at `place`, or with the ended calls just after it.
    fn is_past_rate(&self, place: usize) -> bool {
        let Some(length) = self.rules.window else {
            return false;
        };
        let counts = |fate: &&Fate| !matches!(fate, Fate::Dropped(_));
        let later = self.fates[place + 1..].iter().filter(counts);
        let later = later
            .take_while(|it| **it != Fate::Running)
            .take(length - 1);
        let read: Vec<_> = self.fates[..=place]
            .iter()
            .filter(counts)
            .chain(later)
            .collect();
        let window = &read[read.len().saturating_sub(length)..];
        let ended = window.iter().filter(|it| ***it != Fate::Running).count();
        let failed = window.iter().filter(|it| matches!(it, Fate::Failed(_)));
        ended == length && failed.count() * 2 >= length
    }
}

async fn agree(rules: Rules, steps: Vec<Step>) {
    let mut builder = Breaker::builder("t")
        .consecutive_failures(rules.in_a_row as u32)
        .open_for(secs(OPEN_FOR))
        .probe_timeout(secs(PROBE_TIMEOUT))
        .probes(rules.probes as u32)
        .successes_to_close(rules.successes as u32);
    if let Some(calls) = rules.window {
        builder = builder
            .failure_rate(0.5)
            .window(Window::Calls(calls as u32));
    }
    let breaker = builder.build().unwrap();
    let eras = vec![(State::Closed, 0)];
    let mut model = Model {
        rules,
        now: 0,
        eras,
        fates: Vec::new(),
        successes: 0,
        calls: Vec::new(),
    };
    let mut permits: Vec<Permit> = Vec::new();
    for step in steps {
        match step {
            Step::Start => {
                let permit = breaker.try_acquire().ok();
                assert_eq!(permit.is_some(), model.start());
                permits.extend(permit);
            }
            Step::End(..) if permits.is_empty() => {}
            Step::End(index, result) => {
                let at = index.index(permits.len());
                model.end(at, result);
                match (permits.remove(at), result) {
                    (permit, Some(true)) => permit.record(Verdict::Success),
                    (permit, Some(false)) => permit.record(Verdict::Transient),
                    (permit, None) => drop(permit),
                }
            }
            Step::Wait(seconds) => {
                model.wait(seconds);
                tokio::time::advance(secs(seconds)).await;
            }
        }
        assert_eq!(breaker.state(), model.state());
    }
}

fn step() -> impl Strategy<Value = Step> {
    let result = prop::option::weighted(0.85, prop::bool::weighted(0.6));
    prop_oneof![
        5 => Just(Step::Start),
        4 => (any::<prop::sample::Index>(), result).prop_map(|(at, result)| Step::End(at, result)),
        2 => (1..4u64).prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn agrees_with_the_model(
        in_a_row in 1..5usize,
        window in prop::option::of(2..9usize),
        probes in 1..4usize,
        successes in 1..5usize,
        steps in prop::collection::vec(step(), 0..200),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(agree(Rules { in_a_row, window, probes, successes }, steps));
    }
}
