//! One provider's turn at a request, or the request's admission: some waits, and then a call or a refusal.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower_ai_budget::OverCap;
use tower_ai_core::kit::{Loss, lock};
use tower_ai_core::{Error, Rejection, Verdict};
use tower_ai_health::{Reason, StepKind};

use super::open_record::OpenRecord;

/// Dropping it adds its last step to the record.
pub(crate) struct Turn {
    record: OpenRecord,
    provider: Option<Arc<str>>,
    step: Mutex<OpenStep>,
}

struct OpenStep {
    kind: StepKind,
    began: Instant,
    message: Option<String>,
}

impl Turn {
    pub(crate) fn new(record: &OpenRecord, provider: Option<&Arc<str>>, kind: StepKind) -> Self {
        let (began, message) = (Instant::now(), None);
        Self {
            record: record.clone(),
            provider: provider.cloned(),
            step: Mutex::new(OpenStep {
                kind,
                began,
                message,
            }),
        }
    }

    /// Ends the present step, and begins the next.
    fn begin(&self, kind: StepKind) {
        let step = &mut *lock(&self.step);
        (step.began, step.kind) = (self.end(step), kind);
    }

    fn end(&self, step: &mut OpenStep) -> Instant {
        let (provider, now) = (self.provider.as_deref(), Instant::now());
        (self.record).add_step(step.kind, provider, step.began..now, step.message.take());
        now
    }

    pub(crate) fn wait_for(&self, reason: Reason) {
        self.begin(StepKind::Wait { reason });
    }

    pub(crate) fn send(&self) {
        self.begin(StepKind::Call {
            verdict: None,
            first_token: None,
            is_rival: false,
            lost_to_rival: false,
        });
    }

    pub(crate) fn begin_stream(&self) {
        let step = &mut *lock(&self.step);
        if let StepKind::Call { first_token, .. } = &mut step.kind {
            *first_token = Some(step.began.elapsed());
        }
    }

    pub(crate) fn end_call(&self, ending: Option<Verdict>, message: Option<String>) {
        let step = &mut *lock(&self.step);
        if let StepKind::Call { verdict, .. } = &mut step.kind {
            (*verdict, step.message) = (ending, message);
        }
    }

    /// Takes the error with which the provider's layers end the turn. They may have refused an answer.
    pub(crate) fn fail(&self, error: &Error) {
        let waiting_for = match lock(&self.step).kind {
            StepKind::Wait { reason } => Some(reason),
            _ => None,
        };
        let is_unfit = error.verdict() == Verdict::Unfit && !error.outcome().was_sent();
        let refused_for = match error.rejection() {
            Some(Rejection::CircuitOpen) => Some(Reason::CircuitOpen),
            Some(_) => waiting_for,
            None if error.downcast_ref::<OverCap>().is_some() => Some(Reason::CostCap),
            None => is_unfit.then_some(waiting_for.unwrap_or(Reason::Unfit)),
        };
        let is_lost = error.downcast_ref::<Loss>().is_some();
        let says_more = refused_for != Some(Reason::CircuitOpen) && !is_lost;
        let message = says_more.then(|| error.to_string());
        let Some(reason) = refused_for else {
            if let StepKind::Call { lost_to_rival, .. } = &mut lock(&self.step).kind {
                *lost_to_rival = is_lost;
            }
            return self.end_call(Some(error.verdict()), message);
        };
        let kind = StepKind::Skip { reason };
        waiting_for.inspect(|_| self.begin(kind));
        let step = &mut *lock(&self.step);
        (step.kind, step.message) = (kind, message);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.end(&mut lock(&self.step));
    }
}
