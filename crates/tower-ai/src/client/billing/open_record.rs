//! A request's record, while the request runs.
//!
//! Everything that can still add to it holds a clone: the request's future, each call in flight, and
//! a stream. The record is made when the last of them lets go. So it is made once, and is whole,
//! whether the request ends, is dropped halfway or is never polled.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use tokio::time::Instant;
use tower_ai_core::kit::lock;
use tower_ai_core::{Error, Outcome, Usage, Verdict};
use tower_ai_health::{Health, Reason, Request, Step, StepKind, WaitingRequest};

use super::story;
use super::tenant_permit::TenantPermit;
use crate::client::operation::Operation;
use crate::client::record::{Hook, Record, RecordedAttempt, check_labels};
use crate::client::reply::AnyReply;

/// Who is told of each record.
pub(crate) struct RecordReaders {
    pub(crate) health: Health,
    pub(crate) hook: Option<Hook>,
}

#[derive(Clone)]
pub(crate) struct OpenRecord(Arc<OpenRecordInner>);

struct OpenRecordInner {
    readers: Arc<RecordReaders>,
    began: Instant,
    state: Mutex<RecordState>,
}

struct RecordState {
    record: Record,
    admission: Option<TenantPermit>,
    winner: Option<Winner>,
    /// The error that the caller got, which is for health and not for the record.
    message: Option<String>,
    /// Until it has its answer. A request with no names has no row in health.
    waiting: Option<WaitingRequest>,
}

/// The call that answered the request.
#[derive(Clone, Copy)]
pub(crate) struct Winner {
    pub(crate) sent: Instant,
    pub(crate) answered: Instant,
    pub(crate) output_tokens: u64,
}

impl OpenRecord {
    pub(crate) fn open<R: Operation>(
        readers: &Arc<RecordReaders>,
        request: &R,
        model: Option<String>,
    ) -> Self {
        let options = request.options();
        let labels = Some(options).filter(|it| check_labels(it).is_ok());
        let record = Record {
            id: (labels.and_then(|it| it.id.clone())).unwrap_or_else(Record::new_id),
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
            steps: Vec::new(),
        };
        let (model, tenant) = (record.model.as_deref(), record.tenant.as_deref());
        let waiting = model
            .or(tenant)
            .map(|_| readers.health.begin_request(model, tenant));
        let (admission, winner, message) = (None, None, None);
        Self(Arc::new(OpenRecordInner {
            readers: Arc::clone(readers),
            began: Instant::now(),
            state: Mutex::new(RecordState {
                record,
                admission,
                winner,
                message,
                waiting,
            }),
        }))
    }

    /// Has the tenant's quota settled to what the request uses in all.
    pub(crate) fn settle_later(&self, admission: Option<TenantPermit>) {
        lock(&self.0.state).admission = admission;
    }

    pub(crate) fn add(&self, attempt: RecordedAttempt, is_waived: bool) {
        let record = &mut lock(&self.0.state).record;
        record.waived += attempt.usage.cost.filter(|_| is_waived).unwrap_or(0.0);
        record.attempts.push(attempt);
    }

    pub(crate) fn add_step(
        &self,
        kind: StepKind,
        provider: Option<&str>,
        time: Range<Instant>,
        message: Option<String>,
    ) {
        let (steps, length) = (&mut lock(&self.0.state).record.steps, time.end - time.start);
        if story::is_news(steps, kind, provider, length) {
            let mut step = Step::new(kind, provider, time.start - self.0.began, length);
            step.message = message;
            steps.push(step);
        }
    }

    /// Notes a provider that was passed over without a turn.
    pub(crate) fn skip(&self, provider: &str, reason: Reason) {
        let now = Instant::now();
        self.add_step(StepKind::Skip { reason }, Some(provider), now..now, None);
    }

    pub(crate) fn fail(&self, error: &Error) {
        let state = &mut *lock(&self.0.state);
        (state.record.verdict, state.message) = (Some(error.verdict()), Some(error.to_string()));
    }

    pub(crate) fn note_winner(&self, winner: Winner) {
        lock(&self.0.state).winner = Some(winner);
    }

    pub(crate) fn winner(&self) -> Option<Winner> {
        lock(&self.0.state).winner
    }

    pub(crate) fn end(&self, verdict: Option<Verdict>) {
        lock(&self.0.state).record.verdict = verdict;
    }

    /// Notes what the caller gets.
    pub(crate) fn conclude(self, result: &Result<impl AnyReply, Error>) {
        let reply = match result {
            Ok(reply) => reply,
            Err(error) => return self.fail(error),
        };
        let mut state = lock(&self.0.state);
        state.waiting = None;
        state.record.source = Some(
            reply
                .report()
                .source
                .as_ref()
                .map_or("static", |it| it.as_str())
                .to_owned(),
        );
        // A stored answer has the id of the call that it came from.
        let is_live = !reply.report().is_degraded();
        state.record.request_id = reply.request_id().filter(|_| is_live).map(String::from);
        drop(state);
        match reply.completion() {
            Some(stream) => stream.on_end(move |outcome| self.end(outcome.map(Outcome::verdict))),
            None => self.end(Some(Verdict::Success)),
        }
    }
}

impl Drop for OpenRecordInner {
    fn drop(&mut self) {
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        let record = &mut state.record;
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
        if let Some(admission) = state.admission.take() {
            admission.settle(record);
        }
        let unanswered_after = record.source.is_none().then_some(record.elapsed);
        let steps = story::in_order(std::mem::take(&mut record.steps), unanswered_after);
        if self.readers.hook.is_some() {
            record.steps.clone_from(&steps);
            record.steps.iter_mut().for_each(|step| step.message = None);
        }
        let mut request = for_health(record);
        (request.steps, request.message) = (steps, state.message.take());
        self.readers.health.record_request(request);
        // A panic here could come while another unwinds, which would end the process.
        if let Some(hook) = &self.readers.hook
            && catch_unwind(AssertUnwindSafe(|| hook(record))).is_err()
        {
            tracing::error!("the `on_record` hook panicked");
        }
    }
}

fn for_health(record: &Record) -> Request {
    let answered =
        (record.attempts.iter()).rfind(|it| Some(&it.provider) == record.source.as_ref());
    let model_run = || Some(answered.or(record.attempts.last())?.model.clone());
    let mut request = Request::new(&record.id);
    request.model = record.model.clone().or_else(model_run);
    (request.tenant, request.source) = (record.tenant.clone(), record.source.clone());
    let ids = record
        .attempts
        .iter()
        .filter_map(|it| it.request_id.clone());
    (request.provider_ids, request.verdict) = (ids.collect(), record.verdict);
    (request.elapsed, request.usage) = (record.elapsed, record.usage);
    request
}
