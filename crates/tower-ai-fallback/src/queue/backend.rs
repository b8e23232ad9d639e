//! The service and the settings that a queue and its worker share.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tower_ai_core::kit::Judged;
use tower_ai_core::{Context, Deadline, Error, Outcome, Rejection, Repeat, Scoped, Verdict};

use crate::erased::{DynClassifier, Erased};

pub(super) type GroupOf<Req> = Box<dyn Fn(&Req) -> u64 + Send + Sync>;

pub(super) type BetweenTries<Req> = Box<dyn Fn(&mut Req, &Error) + Send + Sync>;

pub(super) struct Backend<Req, Res> {
    pub(super) service: Box<dyn Erased<Req, Res>>,
    pub(super) classifier: Box<DynClassifier<Req, Res>>,
    pub(super) group_of: GroupOf<Req>,
    pub(super) between_tries: BetweenTries<Req>,
    pub(super) max_age: Duration,
    pub(super) tickets: AtomicU64,
}

impl<Req, Res> Backend<Req, Res> {
    pub(super) async fn run(
        &self,
        mut request: Req,
        mut context: Context,
        deadline: Option<Deadline>,
    ) -> Judged<Res> {
        if let Some(deadline) = deadline {
            self.classifier.set_deadline(&mut request, deadline);
        }
        let mut call = pin!(Scoped::new(deadline, self.service.call(request, context)));
        let result = poll_fn(|cx| context.watch(|| call.as_mut().poll(cx))).await;
        let unready = || Error::rejected("service".into(), Rejection::QueueFull, None);
        context.judge(
            &*self.classifier,
            result.and_then(|reply| reply.ok_or_else(unready)),
        )
    }

    pub(super) fn may_defer(&self, repeat: Repeat, outcome: &Outcome, time_left: Duration) -> bool {
        let is_final = outcome.is_relayed() && outcome.verdict() == Verdict::Rejected;
        may_pass(outcome)
            && !is_final
            && outcome.retry_after() < Some(time_left)
            && repeat.allows_retry(outcome)
    }
}

/// Whether this is a failure that time may cure.
pub(super) fn may_pass(outcome: &Outcome) -> bool {
    matches!(
        outcome.verdict(),
        Verdict::Transient | Verdict::Throttled | Verdict::Rejected
    )
}
