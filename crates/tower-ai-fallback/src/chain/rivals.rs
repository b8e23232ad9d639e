//! When an overdue call gets a rival, and how many rivals are worth their price.
//!
//! Cutting a slow call throws away work that may be nearly done, and waiting for a hung one wastes the
//! caller's time. A rival does neither: the next member is asked too, and the first good answer wins.
//! But every rival may be billed, and a call can be slow only because its work is large. Send 500
//! long jobs at once to a model that has seen only short ones, and all 500 look overdue together.
//!
//! So one call gets a rival, as a trial, and the rest follow once it has won by more than luck: it took
//! no longer than the member usually does, or the member had its chances and answered nobody meanwhile.
//! In a real hang that takes one answer's time. With the 500 long jobs, the trial is
//! as slow as the call that it races, and none follows it.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::Deadline;
use tower_ai_core::kit::{Signs, after, lock, scale};
use tower_ai_core::latency::Latency;

/// How long a win lets other rivals follow, once the member is answering again.
const PROOF_LASTS: Duration = Duration::from_secs(10);

/// No fixed time makes a call overdue before it has taken this much longer than nearly all others.
const BEYOND_USUAL: f64 = 1.25;

/// Has a [`Chain`](crate::Chain) race a member's overdue calls, in place of cutting them.
///
/// A call is overdue in any of these cases, unless its service has shown that it is working on it:
///
/// - The member is [silent](Latency::silence).
/// - It is a breaker's probe, and has taken longer than nine answers in ten.
/// - It has used half of the time left to its deadline, and another member is untried.
/// - It has taken the time set with [`after`](Self::after).
///
/// The last two wait until it has also taken a quarter longer than 99 answers in 100.
///
/// A request has one rival at a time, and only if it is safe to repeat. The loser is cancelled and
/// listed among the attempts. One overdue call gets a rival, and the others follow once it has won.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tower_ai_fallback::BoxError> {
/// use std::{future::pending, io, time::Duration};
/// use tower::{Layer, ServiceExt, service_fn};
/// use tower_ai_fallback::latency::{Latency, LatencyLayer};
/// use tower_ai_fallback::{Chain, Rivals};
///
/// let hangs = service_fn(|()| pending::<io::Result<&str>>());
/// let latency = Latency::new();
/// let chain = Chain::builder()
///     .member("primary", LatencyLayer::new(latency.clone()).layer(hangs))
///     .rivals(Rivals::new(latency).after(Duration::from_secs(2)))
///     .member("replica", service_fn(async |()| io::Result::Ok("from the replica")))
///     .build()?;
/// assert_eq!(chain.oneshot(()).await?, "from the replica");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Rivals {
    pub(super) latency: Latency,
    after: Option<Duration>,
    share_of_deadline: f64,
    evidence: Arc<Mutex<Evidence>>,
}

tower_ai_core::opaque_debug!(Rivals);

/// Why a call is overdue, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Overdue {
    HalfOfDeadline,
    Probe,
    TooLong,
    Silent,
}

/// Whether a member's overdue calls have been worth racing.
#[derive(Default)]
struct Evidence {
    /// When the latest trial began, for as long as it runs.
    trial: Weak<Instant>,
    /// When a rival last showed the member to be at fault, and in which kind of work.
    proof: Option<(Instant, Latency)>,
    /// From the end of a race that proved nothing, for as long again as it took. The calls that were
    /// already running are likely to be long work too, so meanwhile they get no trial.
    rest: Option<Range<Instant>>,
}

/// Leave to send a rival. Dropping a trial's lets the next one go.
pub(super) type RivalPermit = Arc<Instant>;

impl Rivals {
    /// Goes by `latency`, which a [`LatencyLayer`](crate::latency::LatencyLayer) in the member feeds.
    pub fn new(latency: Latency) -> Self {
        Self {
            latency,
            after: None,
            share_of_deadline: 0.0,
            evidence: Arc::default(),
        }
    }

    /// The same for another kind of work at the same member. They share one trial and its proof.
    pub fn for_latency(&self, latency: Latency) -> Self {
        Self {
            latency,
            ..self.clone()
        }
    }

    /// Also takes a call as overdue after this long, which needs no deadline and nothing learned.
    pub fn after(mut self, time: Duration) -> Self {
        self.after = Some(time);
        self
    }

    /// Stretches [`after`](Self::after) to this share of a deadline that was set, if that is longer.
    pub fn or_share_of_deadline(mut self, share: f64) -> Self {
        self.share_of_deadline = share;
        self
    }

    /// Why a call is overdue, or else the time at which it will be if nothing changes.
    pub(super) fn judge(
        &self,
        signs: &Signs,
        half_of_deadline: Option<Instant>,
        deadline: Option<Deadline>,
    ) -> Result<Overdue, Option<Instant>> {
        let now = Instant::now();
        if signs.is_alive {
            return Err(None);
        }
        let Some(sent) = signs.sent else {
            return match half_of_deadline {
                Some(half) if half <= now => Ok(Overdue::HalfOfDeadline),
                half => Err(half),
            };
        };
        let learned = |share, factor| {
            let time = self.latency.quantile(share)?;
            Some(after(sent, scale(time, factor)))
        };
        let postponed = |due: Instant| match due <= now {
            true => learned(0.99, BEYOND_USUAL).map_or(due, |usual| usual.max(due)),
            false => due,
        };
        let stretched = (deadline.filter(|it| !it.is_default()))
            .map_or(Duration::ZERO, |deadline| {
                scale(deadline.length(), self.share_of_deadline)
            });
        let too_long = self.after.map(|time| after(sent, time.max(stretched)));
        // A call sent into a known silence gets the usual time, or no probe could ever end one.
        let silent = self.latency.silence().and_then(|silence| {
            let was_waiting = sent <= silence.found;
            was_waiting.then_some(now).or_else(|| learned(0.9, 1.0))
        });
        let probe = signs.is_probe.then(|| learned(0.9, 1.0)).flatten();
        let triggers = [
            (silent, Overdue::Silent),
            (too_long.map(postponed), Overdue::TooLong),
            (probe, Overdue::Probe),
            (half_of_deadline.map(postponed), Overdue::HalfOfDeadline),
        ];
        match triggers
            .iter()
            .find(|it| it.0.is_some_and(|due| due <= now))
        {
            Some(&(_, reason)) => Ok(reason),
            None => Err(triggers.iter().filter_map(|it| it.0).min()),
        }
    }

    /// Allows a rival if there is proof against the member, or else as the one trial.
    pub(super) fn permit(&self, call_began: Instant) -> Option<RivalPermit> {
        let (evidence, now) = (&mut *lock(&self.evidence), Instant::now());
        let stands = |(at, latency): &(Instant, Latency)| {
            now - *at < PROOF_LASTS || latency.last_answered() < Some(*at)
        };
        if evidence.proof.as_ref().is_some_and(stands) {
            return Some(Arc::new(now));
        }
        // A trial that has hung too, while later calls are answered, must not hold up the rest.
        let usual = self.latency.quantile(0.99).unwrap_or_default();
        let has_hung = |began: Arc<Instant>| {
            now - *began > scale(usual, BEYOND_USUAL).max(PROOF_LASTS)
                && self.latency.last_answered() > Some(*began)
        };
        let is_due =
            (evidence.rest.as_ref()).is_none_or(|it| it.end <= now || it.start < call_began);
        (is_due && evidence.trial.upgrade().is_none_or(has_hung)).then(|| {
            let permit = Arc::new(now);
            evidence.trial = Arc::downgrade(&permit);
            permit
        })
    }

    /// Takes in a race that was won, by either call, after its rival had run since `began`.
    pub(super) fn note_race(&self, began: Instant, is_proof: bool) {
        let (evidence, now) = (&mut *lock(&self.evidence), Instant::now());
        match is_proof {
            true => evidence.proof = Some((now, self.latency.clone())),
            false => evidence.rest = Some(now..after(now, now - began)),
        }
    }
}
