//! A limiter's quotas in Redis, and what stands in for them while it is down.
//!
//! A call takes all of its quotas or none in one script, on the server's clock. That costs a round
//! trip, which the calls that came during the one before it share. A busy key waits about 5 ms at
//! most to gather them: 256 callers on two replicas made 33 admissions a round trip.
//!
//! A replica refreshes 64 quotas every 250 ms or sooner. For 3 s after Redis is back it stays within
//! its local share, since the others may not have reported yet.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Duration;

use redis::Script;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tower_ai_core::Allowance;
use tower_ai_core::kit::lock;
use tower_ai_ratelimit::Limits;
use tower_ai_ratelimit::store::{Claim, Refusal, Reservation, Reserving, Store, Tokens};

use crate::WhenDown;
use crate::ledger::{Grant, QuotaLedger, ScriptStep, duration};
use crate::link::{Link, LinkPhase, LiveLink, ROUND_GAP};
use crate::meter::{Micros, QuotaCharge, micros};

static QUOTA: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/quota.lua")));

/// A key is busy when this many calls came during one round trip. Quieter ones never wait.
const BUSY: usize = 4;

/// A batch stops gathering at this many calls. Most of Redis's work is for the script and not for each
/// call in it, and by then that part is spread thin.
const GOOD_BATCH: usize = 48;
const LONGEST_GATHERING: Duration = Duration::from_millis(5);

pub(crate) struct FleetStore {
    quota: Arc<SharedQuota>,
    _live: Arc<LiveLink>,
}

pub(crate) type QuotasByKey = Mutex<BTreeMap<String, Weak<SharedQuota>>>;

/// One name's quotas. Stores of the same name use the same one, and so have one local share.
pub(crate) struct SharedQuota {
    link: Arc<Link>,
    /// Where it is listed, under `key`, until it is dropped.
    listed_in: Arc<QuotasByKey>,
    key: String,
    /// The zero of the ledger's clock.
    opened: Instant,
    ledger: Mutex<QuotaLedger>,
    /// Held for an exchange with Redis, so that a refund arrives before the next reservation.
    exchanging: tokio::sync::Mutex<()>,
    sync_is_due: AtomicBool,
    /// The calls that came during an exchange. The next one takes them all.
    waiting: Mutex<Vec<Ask>>,
    last_batch: AtomicUsize,
}

struct Ask {
    claim: Claim,
    charges: Vec<QuotaCharge>,
    answer: oneshot::Sender<Result<FleetReservation, Refusal>>,
}

impl FleetStore {
    pub(crate) fn new(live: Arc<LiveLink>, listed_in: &Arc<QuotasByKey>, name: &str) -> Self {
        let key = live.link.settings.key("quota", name);
        let mut quotas = lock(listed_in);
        let quota = quotas.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let quota = Arc::new(SharedQuota {
                link: Arc::clone(&live.link),
                listed_in: Arc::clone(listed_in),
                key: key.clone(),
                opened: Instant::now(),
                ledger: Mutex::default(),
                exchanging: tokio::sync::Mutex::default(),
                sync_is_due: AtomicBool::new(false),
                waiting: Mutex::default(),
                last_batch: AtomicUsize::new(0),
            });
            quotas.insert(key, Arc::downgrade(&quota));
            quota
        });
        drop(quotas);
        Self { quota, _live: live }
    }
}

impl Store for FleetStore {
    fn claim<'a>(&'a self, limits: &'a Limits, claim: Claim) -> Reserving<'a> {
        Box::pin(async move {
            let link = &self.quota.link;
            if link.phase() == LinkPhase::Starting {
                let mut phase = link.phase.subscribe();
                let _ = phase.wait_for(|&phase| phase != LinkPhase::Starting).await;
            }
            let charges = QuotaCharge::all(limits, claim.tokens);
            let mut reservation = if link.is_connected() {
                // The exchange runs to its end even if this caller leaves, and the share that
                // nobody claims then gives itself back.
                let (answer, answered) = oneshot::channel();
                self.quota.ask_soon(Ask {
                    claim,
                    charges,
                    answer,
                });
                answered.await.unwrap_or(Err(Refusal::Unavailable))?
            } else {
                self.quota.reserve_alone(charges, claim)?
            };
            reservation.is_kept = true;
            Ok(Box::new(reservation) as Box<dyn Reservation>)
        })
    }

    fn pause(&self, time: Duration) {
        self.quota
            .update(|ledger, now| ledger.pause(now, micros(time)));
        self.quota.sync_soon();
    }

    fn resume(&self) {
        self.quota.update(|ledger, _| ledger.resume());
        self.quota.sync_soon();
    }

    fn has_resumed(&self) -> bool {
        self.quota
            .update(|ledger, now| ledger.check_pause(now).is_ok())
    }

    fn request_allowances(&self, limits: &Limits) -> Vec<Allowance> {
        let charges = QuotaCharge::all(limits, Tokens::default());
        let requests = charges.iter().take(limits.request_quotas().len());
        self.quota.update(|ledger, now| {
            requests
                .map(|charge| ledger.allowance(now, charge))
                .collect()
        })
    }
}

impl SharedQuota {
    fn update<T>(&self, change: impl FnOnce(&mut QuotaLedger, Micros) -> T) -> T {
        let mut ledger = lock(&self.ledger);
        change(&mut ledger, micros(self.opened.elapsed()))
    }

    fn ask_soon(self: &Arc<Self>, ask: Ask) {
        let mut waiting = lock(&self.waiting);
        waiting.push(ask);
        let is_first = waiting.len() == 1;
        drop(waiting);
        if is_first {
            self.link.spawn(Arc::clone(self).answer_waiting());
        }
    }

    /// Waits a moment for a busy key's calls, for as long as they keep coming.
    async fn gather(&self) {
        if self.last_batch.load(SeqCst) < BUSY {
            return;
        }
        let (start, mut before) = (Instant::now(), 0);
        loop {
            let waiting = lock(&self.waiting).len();
            if waiting == before || waiting >= GOOD_BATCH || start.elapsed() >= LONGEST_GATHERING {
                return;
            }
            before = waiting;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    async fn answer_waiting(self: Arc<Self>) {
        let _exchanging = self.exchanging.lock().await;
        self.gather().await;
        let (link, mut asks) = (&self.link, std::mem::take(&mut *lock(&self.waiting)));
        self.last_batch.store(asks.len(), SeqCst);
        // What looks free just after an outage may be the share of a replica that is not yet back.
        let keeps_to_share =
            link.phase() != LinkPhase::Up && link.settings.when_down == WhenDown::LocalShare;
        let (at, steps, over_share) = self.update(|ledger, now| {
            let is_over_share = |ask: &mut Ask| {
                keeps_to_share
                    && (ledger.take_local_share(now, &ask.charges, link.replicas())).is_err()
            };
            let over_share: Vec<_> = asks.extract_if(.., is_over_share).collect();
            let steps = asks
                .iter()
                .flat_map(|ask| ledger.call_steps(now, ask.claim, &ask.charges));
            (now, steps.collect(), over_share)
        });
        for ask in over_share {
            // The local share binds only until rejoining ends, so the caller should soon ask again.
            drop(ask.answer.send(Err(Refusal::Spent(ROUND_GAP))));
        }
        if asks.is_empty() {
            return;
        }
        let mut answers = self.exchange(steps).await.into_iter();
        for Ask {
            claim,
            charges,
            answer: caller,
        } in asks
        {
            let answer = answers.next();
            if keeps_to_share && !matches!(answer, Some(Ok(_))) {
                self.update(|ledger, now| {
                    for charge in &charges {
                        ledger.refund_local_share(now, at, charge, charge.amount);
                    }
                });
            }
            drop(caller.send(match answer {
                Some(answer) => answer.map(|time| {
                    self.reservation(
                        charges,
                        Grant {
                            at,
                            by_server: Some(time),
                        },
                    )
                }),
                None => self.reserve_alone(charges, claim),
            }));
        }
    }

    fn reserve_alone(
        self: &Arc<Self>,
        charges: Vec<QuotaCharge>,
        claim: Claim,
    ) -> Result<FleetReservation, Refusal> {
        let (policy, replicas) = (self.link.settings.when_down, self.link.replicas());
        let at = self.update(|ledger, now| {
            ledger.check_claim(now, claim)?;
            match policy {
                WhenDown::LocalShare => ledger.take_local_share(now, &charges, replicas)?,
                WhenDown::Allow => {}
                WhenDown::Reject => return Err(Refusal::Unavailable),
            }
            for charge in &charges {
                ledger.outbox.spend(now, charge, charge.amount, replicas);
            }
            Ok(now)
        })?;
        let by_server = None;
        Ok(self.reservation(charges, Grant { at, by_server }))
    }

    fn reservation(self: &Arc<Self>, charges: Vec<QuotaCharge>, grant: Grant) -> FleetReservation {
        FleetReservation {
            quota: Arc::clone(self),
            charges,
            grant,
            is_kept: false,
        }
    }

    fn has_news(&self) -> bool {
        !lock(&self.ledger).outbox.is_empty()
    }

    /// Whether it may know of something that Redis has missed or lost.
    pub(crate) fn may_know_more(&self) -> bool {
        self.has_news() || self.update(|ledger, now| ledger.has_seen_lately(now))
    }

    fn sync_soon(self: &Arc<Self>) {
        if self.has_news() && self.link.is_connected() && !self.sync_is_due.swap(true, SeqCst) {
            let quota = Arc::clone(self);
            self.link.spawn(async move { quota.sync().await });
        }
    }

    /// Sends the outbox, and learns what the fleet has spent.
    pub(crate) async fn sync(&self) {
        let _exchanging = self.exchanging.lock().await;
        self.sync_is_due.store(false, SeqCst);
        self.exchange(Vec::new()).await;
    }

    /// Sends the outbox and `calls`. Gives the server's time for each that was granted, and nothing
    /// if Redis did not say.
    async fn exchange(&self, calls: Vec<ScriptStep>) -> Vec<Result<Micros, Refusal>> {
        if !self.link.is_attached() {
            return Vec::new();
        }
        let (outbox, steps, version) = self.update(|ledger, now| {
            let mut outbox = ledger.take_outbox();
            let steps = [outbox.steps(now), calls].concat();
            (outbox, steps, ledger.version_seen())
        });
        let mut reply = self.run(&version, &steps).await;
        if reply.as_ref().is_some_and(|(answer, ..)| answer == "lost") {
            let restoration = lock(&self.ledger).restoration();
            reply = self.run("", &[restoration, steps].concat()).await;
        }
        self.update(|ledger, now| {
            let Some((_, waits, server_now, hash)) = reply else {
                ledger.outbox.put_back(now, outbox);
                return Vec::new();
            };
            ledger.see(now, hash, server_now - now);
            if self.link.phase() == LinkPhase::Up {
                ledger.end_local_share();
            }
            let answer = |wait| match wait {
                0 => Ok(server_now),
                ..0 => Err(Refusal::Paused(duration(-wait))),
                _ => Err(Refusal::Spent(duration(wait))),
            };
            waits.into_iter().map(answer).collect()
        })
    }

    async fn run(&self, version: &str, steps: &[ScriptStep]) -> Option<QuotaReply> {
        let mut script = QUOTA.key(&self.key);
        script.arg(version).arg(steps.as_flattened());
        self.link.run(&script).await.ok()
    }
}

/// What `quota.lua` returns: its answer, each call's wait, the time and the hash.
type QuotaReply = (String, Vec<Micros>, Micros, HashMap<String, String>);

impl Drop for SharedQuota {
    fn drop(&mut self) {
        let mut quotas = lock(&self.listed_in);
        // A new store may have taken the name already.
        if quotas
            .get(&self.key)
            .is_some_and(|quota| quota.strong_count() == 0)
        {
            quotas.remove(&self.key);
        }
    }
}

struct FleetReservation {
    quota: Arc<SharedQuota>,
    charges: Vec<QuotaCharge>,
    grant: Grant,
    /// Set once a caller has it. Until then, and after a cancel, dropping it refunds the charge.
    is_kept: bool,
}

impl FleetReservation {
    fn change(&self, used: impl Fn(&QuotaCharge) -> u64) {
        let replicas = self.quota.link.replicas();
        self.quota.update(|ledger, now| {
            for charge in &self.charges {
                ledger.settle(now, self.grant, charge, used(charge), replicas);
            }
        });
        self.quota.sync_soon();
    }
}

impl Reservation for FleetReservation {
    fn settle(self: Box<Self>, tokens: Tokens) {
        self.change(|charge| (charge.amount_of)(tokens));
    }

    fn cancel(mut self: Box<Self>) {
        self.is_kept = false;
    }
}

impl Drop for FleetReservation {
    fn drop(&mut self) {
        if !self.is_kept {
            self.change(|_| 0);
        }
    }
}
