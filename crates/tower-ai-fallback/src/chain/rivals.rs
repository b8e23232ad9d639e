//! When an overdue call gets a rival, and how many rivals are worth their price.
//!
//! Cutting a slow call throws away work that may be nearly done, and waiting for a hung one wastes the
//! caller's time. A rival does neither: the next member is asked too, and the first good answer wins.
//! But every rival may be billed, and a call can be slow only because its work is large. Send 500
//! long jobs at once to a model that has seen only short ones, and all 500 look overdue together.
//!
//! So rivals have to earn their keep. A member has an allowance of 20. A rival spends one, and gives
//! it back if it wins. If it also shows that the member is at fault, it earns three more: it took no
//! longer than the member usually does, or the member had its chances and answered nobody. In a real
//! hang, 20 rivals become 80 and then 320 within seconds. With the 500 long jobs, the first 20 are as
//! slow as the calls that they race, and few follow them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::Deadline;
use tower_ai_core::kit::{Signs, after, lock, scale};
use tower_ai_core::latency::Latency;

/// The allowance at rest. It regains one in each period, and loses any surplus after a period with
/// no win.
const ALLOWANCE: f64 = 20.0;
const PERIOD: Duration = Duration::from_secs(10);

/// No fixed time makes a call overdue before it has taken this much longer than nearly all others.
const BEYOND_USUAL: f64 = 1.25;

type Pay = Arc<dyn Fn() -> bool + Send + Sync>;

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
/// listed among the attempts. Rivals stop while they are not winning.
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
    pay: Option<Pay>,
    allowance: Arc<Mutex<RivalAllowance>>,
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

/// What a rival earns for the allowance.
#[derive(Clone, Copy)]
pub(super) enum Earning {
    /// It won, or was never sent, so it only gets back what it cost.
    ItsPrice = 1,
    /// It showed that the member is at fault.
    Proof = 4,
}

struct RivalAllowance {
    left: f64,
    updated: Option<Instant>,
    last_earning: Option<Instant>,
}

impl Rivals {
    /// Goes by `latency`, which a [`LatencyLayer`](crate::latency::LatencyLayer) in the member feeds.
    pub fn new(latency: Latency) -> Self {
        let allowance = RivalAllowance {
            left: ALLOWANCE,
            updated: None,
            last_earning: None,
        };
        Self {
            latency,
            after: None,
            share_of_deadline: 0.0,
            pay: None,
            allowance: Arc::new(Mutex::new(allowance)),
        }
    }

    /// Also takes a call as overdue after this long, which needs no deadline and nothing learned.
    pub fn after(mut self, time: Duration) -> Self {
        self.after = Some(time);
        self
    }

    /// Stretches [`after`](Self::after) to this share of a request's deadline, if that is longer.
    #[doc(hidden)]
    pub fn or_share_of_deadline(mut self, share: f64) -> Self {
        self.share_of_deadline = share;
        self
    }

    /// Lets a member that has had the request be a rival too, if `pay` allows a further attempt.
    #[doc(hidden)]
    pub fn repeat_if(mut self, pay: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.pay = Some(Arc::new(pay));
        self
    }

    pub(super) fn pay_for_repeat(&self) -> bool {
        self.pay.as_ref().is_some_and(|pay| pay())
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
        let stretched = deadline.map_or(Duration::ZERO, |deadline| {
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

    /// Takes one rival from the allowance, if it has one.
    pub(super) fn afford(&self) -> bool {
        let (allowance, now) = (&mut *lock(&self.allowance), Instant::now());
        let idle = now - allowance.updated.replace(now).unwrap_or(now);
        let is_winning = allowance.last_earning.is_some_and(|at| now - at < PERIOD);
        if allowance.left < ALLOWANCE || !is_winning {
            allowance.left = (allowance.left + idle.div_duration_f64(PERIOD)).min(ALLOWANCE);
        }
        let has_one = allowance.left >= 1.0;
        allowance.left -= f64::from(u8::from(has_one));
        has_one
    }

    pub(super) fn earn(&self, earning: Earning) {
        let mut allowance = lock(&self.allowance);
        allowance.left += f64::from(earning as u8);
        if let Earning::Proof = earning {
            allowance.last_earning = Some(Instant::now());
        }
    }
}
