//! The allowance of extra attempts that all of a policy's users share.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;
use tower_ai_core::kit::lock;

/// The balance is kept in millionths of a retry.
const RETRY: u64 = 1_000_000;

/// The reserve regains one retry for each stretch this long in which none was asked for. Refilling
/// only in quiet keeps an outage of any length within the ratio plus the reserve.
const REFILL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(crate) struct Budget {
    balance: AtomicU64,
    per_request: u64,
    reserve: u64,
    cap: u64,
    last_asked: Mutex<Option<Instant>>,
}

impl Budget {
    pub(crate) fn new(ratio: f64, reserve: u32) -> Self {
        let per_request = (ratio * RETRY as f64).round() as u64;
        let reserve = u64::from(reserve) * RETRY;
        // However small the reserve, a credit must fit on top of the change from the last retry.
        let cap = reserve.max(RETRY - 1 + per_request);
        Self {
            balance: reserve.into(),
            per_request,
            reserve,
            cap,
            last_asked: Mutex::new(None),
        }
    }

    /// Credits one request. A full budget is only read, so healthy traffic never contends here.
    #[inline]
    pub(crate) fn deposit(&self) {
        self.add(self.per_request, self.cap);
    }

    #[inline]
    fn add(&self, amount: u64, up_to: u64) {
        let raise =
            |balance: u64| (balance < up_to).then(|| balance.saturating_add(amount).min(up_to));
        let _ = self.balance.fetch_update(Relaxed, Relaxed, raise);
    }

    pub(crate) fn withdraw(&self, now: Instant) -> bool {
        if let Some(last) = lock(&self.last_asked).replace(now) {
            let regained = (now - last).as_secs() / REFILL.as_secs();
            self.add(regained.saturating_mul(RETRY), self.reserve);
        }
        self.balance
            .fetch_update(Relaxed, Relaxed, |balance| balance.checked_sub(RETRY))
            .is_ok()
    }
}
