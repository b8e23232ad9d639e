//! Keeps a breaker in step with the fleet's circuit. The breaker itself never waits for this.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use redis::Script;
use tokio::time::Instant;
use tower_ai_breaker::{Breaker, State, Transition};
use tower_ai_core::kit::{after, lock};

use crate::link::Link;
use crate::meter::micros;
use crate::worker::{self, TICK, Worker};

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
    news: Option<News>,
    /// The fleet's opening that this replica is following.
    round: Option<Round>,
}

#[derive(Clone, Copy)]
enum News {
    Opened { until: Instant },
    Closed,
}

#[derive(Clone, Copy)]
struct Round {
    id: u64,
    until: Instant,
    may_probe: bool,
}

pub(crate) fn share(worker: Arc<Worker>, breaker: &Breaker) {
    let circuit = Arc::new(SharedCircuit {
        key: worker.link.settings.key("circuit", breaker.name()),
        breaker: Box::new(breaker.downgrade()),
        known: Mutex::default(),
    });
    let status = breaker.status();
    let is_local = status.history.last().is_some_and(|it| it.may_be_local);
    if let Some(time) = status.open_for.filter(|_| !is_local) {
        let until = after(Instant::now(), time);
        lock(&circuit.known).news = Some(News::Opened { until });
    }
    lock(&worker.link.circuits).push(Arc::downgrade(&circuit));
    worker.link.news.notify_one();
    breaker.on_transition(move |transition| {
        // What the worker does to a breaker came from the fleet, and must not echo back.
        if let Some(news) = News::of(transition).filter(|_| !worker::is_current_thread()) {
            lock(&circuit.known).news = Some(news);
            worker.link.news.notify_one();
        }
    });
}

impl News {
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
            Some(News::Opened { until }) if until > now => ("opened", until - now),
            Some(News::Closed) => ("closed", Duration::ZERO),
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
        known.round = (state == "open").then(|| Round {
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
            known.news = round.map(|Round { until, .. }| News::Opened { until });
        }
        drop(known);

        let Some(breaker) = (self.breaker)() else {
            return;
        };
        match state.as_str() {
            "open" if !may_probe => breaker.follow_opening(left.max(HOLD), gap),
            // The clocks differ by a round trip, which must not cut off a probe that has just left.
            "open" if left > TICK || breaker.state() == State::Closed => {
                breaker.follow_opening(left, gap)
            }
            "closed" if round.is_some() => breaker.follow_closing(),
            _ => {}
        }
    }
}
