//! A request's running bill.
//!
//! Everything that can still add to it holds a clone: the request's future, each call in flight, and
//! a stream. The record is made when the last of them lets go. So it is made once, and is whole,
//! whether the request ends, is dropped halfway or is never polled.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use tokio::time::Instant;
use tower_ai_core::kit::lock;
use tower_ai_core::{Error, Outcome, Usage, Verdict};
use tower_ai_health::Health;

use super::admission::TenantPermit;
use super::operation::Operation;
use super::record::{Record, RecordedAttempt, check_labels};
use super::reply::Metered;

pub(super) type Hook = Arc<dyn Fn(&Record) + Send + Sync>;

/// Where the meter leaves a call's cost, for the cap and the budget above it.
#[derive(Clone, Default)]
pub(super) struct Bill(Arc<Mutex<(Usage, bool)>>);

impl Bill {
    pub(super) fn set(&self, usage: Usage, is_waived: bool) {
        *lock(&self.0) = (usage, is_waived);
    }

    /// A call that never reached the meter, or that the provider refused, cost nothing.
    pub(super) fn total(&self) -> Usage {
        let (mut usage, _) = *lock(&self.0);
        usage.cost.get_or_insert(0.0);
        usage
    }

    pub(super) fn tenants_part(&self) -> Usage {
        let is_waived = lock(&self.0).1;
        let mut usage = self.total();
        usage.cost = if is_waived { Some(0.0) } else { usage.cost };
        usage
    }
}

/// Who is told of each record.
pub(super) struct Books {
    pub(super) health: Health,
    pub(super) hook: Option<Hook>,
}

#[derive(Clone)]
pub(super) struct Tab(Arc<OpenTab>);

struct OpenTab {
    books: Arc<Books>,
    began: Instant,
    entries: Mutex<TabEntries>,
}

struct TabEntries {
    record: Record,
    admission: Option<TenantPermit>,
    winner: Option<Winner>,
}

/// The call that answered the request.
#[derive(Clone, Copy)]
pub(super) struct Winner {
    pub(super) sent: Instant,
    pub(super) answered: Instant,
    pub(super) output_tokens: u64,
}

impl Tab {
    pub(super) fn open<R: Operation>(
        books: &Arc<Books>,
        request: &R,
        model: Option<String>,
    ) -> Self {
        let options = request.options();
        let labels = Some(options).filter(|it| check_labels(it).is_ok());
        let record = Record {
            id: labels
                .and_then(|it| it.id.clone())
                .unwrap_or_else(Record::new_id),
            at: SystemTime::UNIX_EPOCH,
            tenant: options.tenant.clone(),
            tags: labels.map(|it| it.tags.clone()).unwrap_or_default(),
            operation: R::NAME.to_owned(),
            model,
            verdict: None,
            source: None,
            request_id: None,
            elapsed: Default::default(),
            usage: Usage::default(),
            waived: 0.0,
            attempts: Vec::new(),
        };
        let (admission, winner) = (None, None);
        Self(Arc::new(OpenTab {
            books: Arc::clone(books),
            began: Instant::now(),
            entries: Mutex::new(TabEntries {
                record,
                admission,
                winner,
            }),
        }))
    }

    /// Has the tenant's quota settled to what the request uses in all.
    pub(super) fn settle_later(&self, admission: Option<TenantPermit>) {
        lock(&self.0.entries).admission = admission;
    }

    pub(super) fn add(&self, attempt: RecordedAttempt, is_waived: bool) {
        let record = &mut lock(&self.0.entries).record;
        record.waived += attempt.usage.cost.filter(|_| is_waived).unwrap_or(0.0);
        record.attempts.push(attempt);
    }

    pub(super) fn note_winner(&self, winner: Winner) {
        lock(&self.0.entries).winner = Some(winner);
    }

    pub(super) fn winner(&self) -> Option<Winner> {
        lock(&self.0.entries).winner
    }

    pub(super) fn end(&self, verdict: Option<Verdict>) {
        lock(&self.0.entries).record.verdict = verdict;
    }

    /// Notes what the caller gets.
    pub(super) fn conclude(self, result: &Result<impl Metered, Error>) {
        let reply = match result {
            Ok(reply) => reply,
            Err(error) => return self.end(Some(error.verdict())),
        };
        let mut entries = lock(&self.0.entries);
        entries.record.source = Some(
            reply
                .report()
                .source
                .as_ref()
                .map_or("static", |it| it.as_str())
                .to_owned(),
        );
        // A stored answer has the id of the call that it came from.
        let is_live = !reply.report().is_degraded();
        entries.record.request_id = reply.request_id().filter(|_| is_live).map(String::from);
        drop(entries);
        match reply.completion() {
            Some(stream) => stream.on_end(move |outcome| self.end(outcome.map(Outcome::verdict))),
            None => self.end(Some(Verdict::Success)),
        }
    }
}

impl Drop for OpenTab {
    fn drop(&mut self) {
        let entries = self
            .entries
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        let record = &mut entries.record;
        (record.at, record.elapsed) = (SystemTime::now(), self.began.elapsed());
        record.usage = record.attempts.iter().map(|it| it.usage).sum();
        if record.usage.total_tokens() == 0 {
            record.usage.cost.get_or_insert(0.0);
        }
        if record.request_id.is_none() {
            record.request_id = record
                .attempts
                .iter()
                .rev()
                .find_map(|it| it.request_id.clone());
        }
        if let Some(admission) = entries.admission.take() {
            admission.settle(record);
        }
        if let Some(last) = record.attempts.last() {
            let answered =
                (record.attempts.iter()).rfind(|it| Some(&it.provider) == record.source.as_ref());
            let model = record
                .model
                .as_ref()
                .unwrap_or(&answered.unwrap_or(last).model);
            let (tenant, usage) = (record.tenant.as_deref(), record.usage);
            self.books.health.record_spend(model, tenant, usage);
        }
        // A panic here could come while another unwinds, which would end the process.
        if let Some(hook) = &self.books.hook
            && catch_unwind(AssertUnwindSafe(|| hook(record))).is_err()
        {
            tracing::error!("the `on_record` hook panicked");
        }
    }
}
