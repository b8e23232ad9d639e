//! Keeps a breaker in step with the fleet's circuit. The breaker itself never waits for this.
//!
//! Left alone, each replica would find an outage by failing its own callers, and all would probe at
//! once. So a replica reports each opening and closing, and in each round asks `circuit.lua` what the
//! fleet's circuit is doing and whether it is this replica's turn to probe.
//!
//! Say A opens for 30 s. B and C follow within a round. After 30 s one of them may probe, and the
//! others are held open. If it has no callers to probe with, another may 7.5 s later. The first to
//! close its circuit closes them all.
//!
//! A turn is a quarter of the open time, and from 2 s to 10 s. A replica whose probe failed lets
//! another go first next time, so a fault of its own does not keep the fleet open. An outage's age
//! runs from its first opening in any replica.

use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Duration;

use redis::Script;
use tokio::time::Instant;
use tower_ai_breaker::{Breaker, State, Transition};
use tower_ai_core::kit::{after, lock};

use crate::link::{IS_WORKER, Link, LiveLink, ROUND_GAP};
use crate::meter::micros;

/// A replica that waits for its turn to probe is held open this long at a time, so that it is soon
/// on its own if Redis goes down.
const HOLD: Duration = Duration::from_secs(1);

/// One more replica may probe after each turn: a quarter of the open time, within these bounds.
const SHORTEST_TURN: Duration = Duration::from_secs(2);
const LONGEST_TURN: Duration = Duration::from_secs(10);

static SYNC: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/circuit.lua")));

pub(crate) struct SharedCircuit {
    key: String,
    breaker: Box<dyn Fn() -> Option<Breaker> + Send + Sync>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// What happened here that the fleet has not been told.
    news: Option<CircuitNews>,
    /// The fleet's opening that this replica is following.
    round: Option<Opening>,
}

#[derive(Clone, Copy)]
enum CircuitNews {
    Opened { until: Instant },
    Closed,
}

#[derive(Clone, Copy)]
struct Opening {
    id: u64,
    until: Instant,
    may_probe: bool,
}

pub(crate) fn share(
    live: Arc<LiveLink>,
    circuits: &Mutex<Vec<Weak<SharedCircuit>>>,
    breaker: &Breaker,
) {
    let circuit = Arc::new(SharedCircuit {
        key: live.link.settings.key("circuit", breaker.name()),
        breaker: Box::new(breaker.downgrade()),
        known: Mutex::default(),
    });
    let status = breaker.status();
    let is_local = status.history.last().is_some_and(|it| it.may_be_local);
    if let Some(time) = status.open_for.filter(|_| !is_local) {
        let until = after(Instant::now(), time);
        lock(&circuit.known).news = Some(CircuitNews::Opened { until });
    }
    lock(circuits).push(Arc::downgrade(&circuit));
    live.link.news.notify_one();
    breaker.on_transition(move |transition| {
        // What the worker does to a breaker came from the fleet, and must not echo back.
        if let Some(news) = CircuitNews::of(transition).filter(|_| !IS_WORKER.get()) {
            lock(&circuit.known).news = Some(news);
            live.link.news.notify_one();
        }
    });
}

impl CircuitNews {
    fn of(transition: &Transition) -> Option<Self> {
        match transition.to {
            State::Open if transition.may_be_local => None,
            State::Open => transition.open_for.map(|time| Self::Opened {
                until: after(transition.at, time),
            }),
            State::Closed => Some(Self::Closed),
            State::HalfOpen => None,
        }
    }
}

impl SharedCircuit {
    /// Tells the fleet any news, and has the breaker follow its answer.
    pub(crate) async fn sync(&self, link: &Link) {
        let (news, round) = {
            let mut known = lock(&self.known);
            (known.news.take(), known.round)
        };
        let now = Instant::now();
        let (event, time) = match news {
            Some(CircuitNews::Opened { until }) if until > now => ("opened", until - now),
            Some(CircuitNews::Closed) => ("closed", Duration::ZERO),
            _ => ("", Duration::ZERO),
        };
        let mut script = SYNC.key(&self.key);
        script
            .arg(&link.id)
            .arg(event)
            .arg(micros(time))
            .arg(micros((time / 4).clamp(SHORTEST_TURN, LONGEST_TURN)))
            .arg(round.map_or(0, |round| round.id))
            .arg(round.is_some_and(|round| round.may_probe))
            .arg(link.replicas() == Some(1));
        let reply = link.run::<(String, u64, u64, bool, u64)>(&script).await;

        let mut known = lock(&self.known);
        let Ok((state, id, left, may_probe, gap)) = reply else {
            known.news = known.news.or(news);
            return;
        };
        let [left, gap] = [left, gap].map(Duration::from_micros);
        known.round = (state == "open").then(|| Opening {
            id,
            until: after(Instant::now(), left),
            may_probe,
        });
        if known.news.is_some() {
            // The breaker has moved on, so this answer is stale.
            return;
        }
        if state == "unknown" {
            // If Redis lost an opening that still holds, tell it again.
            known.news = round.map(|Opening { until, .. }| CircuitNews::Opened { until });
        }
        drop(known);

        let Some(breaker) = (self.breaker)() else {
            return;
        };
        match state.as_str() {
            "open" if !may_probe => breaker.follow_opening(left.max(HOLD), gap),
            // The clocks differ by a round trip, which must not cut off a probe that has just left.
            "open" if left > ROUND_GAP || breaker.state() == State::Closed => {
                breaker.follow_opening(left, gap)
            }
            "closed" if round.is_some() => breaker.follow_closing(),
            _ => {}
        }
    }
}
