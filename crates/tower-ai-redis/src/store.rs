//! A limiter's quotas in Redis, and what stands in for them while it is down.

use std::collections::HashMap;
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
use crate::ledger::{Grant, Ledger, Step, duration};
use crate::link::{Link, Phase};
use crate::meter::{Charge, Micros, micros};
use crate::worker::{TICK, Worker};

static QUOTA: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/quota.lua")));

/// A key is busy when this many calls came during one round trip. Quieter ones never wait.
const BUSY: usize = 4;

/// Redis's work is mostly for each script and not each call, so little is gained past this many.
const GOOD_BATCH: usize = 48;
const LONGEST_GATHERING: Duration = Duration::from_millis(5);

pub(crate) struct FleetStore {
    account: Arc<Account>,
    _worker: Arc<Worker>,
}

/// One name's quotas. Stores of the same name have one account, and so one local share.
pub(crate) struct Account {
    link: Arc<Link>,
    key: String,
    /// The zero of the ledger's clock.
    opened: Instant,
    ledger: Mutex<Ledger>,
    /// Held for an exchange with Redis, so that a refund arrives before the next reservation.
    turn: tokio::sync::Mutex<()>,
    sync_is_due: AtomicBool,
    /// The calls that came during an exchange. The next one takes them all.
    waiting: Mutex<Vec<Ask>>,
    last_batch: AtomicUsize,
}

struct Ask {
    claim: Claim,
    charges: Vec<Charge>,
    answer: oneshot::Sender<Result<Share, Refusal>>,
}

impl FleetStore {
    pub(crate) fn new(worker: Arc<Worker>, name: &str) -> Self {
        let key = worker.link.settings.key("quota", name);
        let mut accounts = lock(&worker.link.accounts);
        let account = accounts
            .get(&key)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let account = Arc::new(Account {
                    link: Arc::clone(&worker.link),
                    key: key.clone(),
                    opened: Instant::now(),
                    ledger: Mutex::default(),
                    turn: tokio::sync::Mutex::default(),
                    sync_is_due: AtomicBool::new(false),
                    waiting: Mutex::default(),
                    last_batch: AtomicUsize::new(0),
                });
                accounts.insert(key, Arc::downgrade(&account));
                account
            });
        drop(accounts);
        Self {
            account,
            _worker: worker,
        }
    }
}

impl Store for FleetStore {
    fn reserve<'a>(&'a self, limits: &'a Limits, tokens: u64) -> Reserving<'a> {
        let mut claim = Claim::default();
        claim.tokens = tokens.into();
        self.claim(limits, claim)
    }

    fn claim<'a>(&'a self, limits: &'a Limits, claim: Claim) -> Reserving<'a> {
        Box::pin(async move {
            let link = &self.account.link;
            if link.phase() == Phase::Starting {
                let mut phase = link.phase.subscribe();
                let _ = phase.wait_for(|&phase| phase != Phase::Starting).await;
            }
            let charges = Charge::all(limits, claim.tokens);
            let mut share = if link.is_connected() {
                // The exchange runs to its end even if this caller leaves, and the share that
                // nobody claims then gives itself back.
                let (answer, answered) = oneshot::channel();
                self.account.ask_soon(Ask {
                    claim,
                    charges,
                    answer,
                });
                answered.await.unwrap_or(Err(Refusal::Unavailable))?
            } else {
                self.account.reserve_alone(charges, claim)?
            };
            share.is_kept = true;
            Ok(Box::new(share) as Box<dyn Reservation>)
        })
    }

    fn pause(&self, time: Duration) {
        self.account
            .update(|ledger, now| ledger.pause(now, micros(time)));
        self.account.sync_soon();
    }

    fn resume(&self) {
        self.account.update(|ledger, _| ledger.resume());
        self.account.sync_soon();
    }

    fn has_resumed(&self) -> bool {
        self.account
            .update(|ledger, now| ledger.check_pause(now).is_ok())
    }

    fn request_allowances(&self, limits: &Limits) -> Vec<Allowance> {
        let charges = Charge::all(limits, Tokens::default());
        let requests = charges.iter().take(limits.request_quotas().len());
        self.account.update(|ledger, now| {
            requests
                .map(|charge| ledger.allowance(now, charge))
                .collect()
        })
    }
}

impl Account {
    fn update<T>(&self, change: impl FnOnce(&mut Ledger, Micros) -> T) -> T {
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
        let _turn = self.turn.lock().await;
        self.gather().await;
        let (link, mut asks) = (&self.link, std::mem::take(&mut *lock(&self.waiting)));
        self.last_batch.store(asks.len(), SeqCst);
        // What looks free just after an outage may be the share of a replica that is not yet back.
        let keeps_to_share =
            link.phase() != Phase::Up && link.settings.when_down == WhenDown::LocalShare;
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
            // The whole quota is about to be on offer again.
            drop(ask.answer.send(Err(Refusal::Spent(TICK))));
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
                    self.share(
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
        charges: Vec<Charge>,
        claim: Claim,
    ) -> Result<Share, Refusal> {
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
        Ok(self.share(charges, Grant { at, by_server }))
    }

    fn share(self: &Arc<Self>, charges: Vec<Charge>, grant: Grant) -> Share {
        Share {
            account: Arc::clone(self),
            charges,
            grant,
            is_kept: false,
        }
    }

    fn sync_soon(self: &Arc<Self>) {
        let has_news = !lock(&self.ledger).outbox.is_empty();
        if has_news && self.link.is_connected() && !self.sync_is_due.swap(true, SeqCst) {
            let account = Arc::clone(self);
            self.link.spawn(async move { account.sync().await });
        }
    }

    /// Sends the outbox, and learns what the fleet has spent.
    pub(crate) async fn sync(&self) {
        let _turn = self.turn.lock().await;
        self.sync_is_due.store(false, SeqCst);
        self.exchange(Vec::new()).await;
    }

    /// Sends the outbox and `calls`. Gives the server's time for each that was granted, and nothing
    /// if Redis did not say.
    async fn exchange(&self, calls: Vec<Step>) -> Vec<Result<Micros, Refusal>> {
        if !self.link.is_attached() {
            return Vec::new();
        }
        let (outbox, steps, epoch) = self.update(|ledger, now| {
            let mut outbox = std::mem::take(&mut ledger.outbox);
            let steps = [outbox.steps(now), calls].concat();
            (outbox, steps, ledger.epoch())
        });
        let mut reply = self.run(&epoch, &steps).await;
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
            if self.link.phase() == Phase::Up {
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

    async fn run(&self, epoch: &str, steps: &[Step]) -> Option<Reply> {
        let mut script = QUOTA.key(&self.key);
        script.arg(epoch).arg(steps.as_flattened());
        self.link.run(&script).await.ok()
    }
}

/// What `quota.lua` returns: its answer, each call's wait, the time and the hash.
type Reply = (String, Vec<Micros>, Micros, HashMap<String, String>);

impl Drop for Account {
    fn drop(&mut self) {
        let mut accounts = lock(&self.link.accounts);
        // A new account may have taken the name already.
        if accounts
            .get(&self.key)
            .is_some_and(|account| account.strong_count() == 0)
        {
            accounts.remove(&self.key);
        }
    }
}

struct Share {
    account: Arc<Account>,
    charges: Vec<Charge>,
    grant: Grant,
    is_kept: bool,
}

impl Share {
    fn change(&self, used: impl Fn(&Charge) -> u64) {
        let replicas = self.account.link.replicas();
        self.account.update(|ledger, now| {
            for charge in &self.charges {
                ledger.settle(now, self.grant, charge, used(charge), replicas);
            }
        });
        self.account.sync_soon();
    }
}

impl Reservation for Share {
    fn settle(self: Box<Self>, tokens: u64) {
        self.settle_each(tokens.into());
    }

    fn settle_each(self: Box<Self>, tokens: Tokens) {
        self.change(|charge| (charge.amount_of)(tokens));
    }

    fn cancel(mut self: Box<Self>) {
        self.is_kept = false;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if !self.is_kept {
            self.change(|_| 0);
        }
    }
}
