//! A request's steps. Each is added as it ends, and they are put in order when the request has.
//!
//! The layers know nothing of this. What they do shows from outside: a call that is refused before it
//! is sent was skipped, one sent while another runs is a rival, and time in which nobody is asked after a
//! failure is a wait for the next attempt.

use std::time::Duration;

use tower_ai_core::Verdict;
use tower_ai_health::{Reason, Step, StepKind};

/// Anything shorter may be only our own work, on a busy machine.
const LEAST_WAIT: Duration = Duration::from_millis(20);

pub(super) fn is_news(
    steps: &[Step],
    kind: StepKind,
    provider: Option<&str>,
    length: Duration,
) -> bool {
    match kind {
        StepKind::Wait { .. } => length >= LEAST_WAIT,
        // A request that waits out an outage is turned away each second.
        StepKind::Skip { .. } => (steps.iter().rev())
            .take_while(|it| !matches!(it.kind, StepKind::Call { .. }))
            .all(|it| (it.kind, it.provider.as_deref()) != (kind, provider)),
        _ => true,
    }
}

/// `unanswered_after` is how long the request took, if it may have ended in a wait.
pub(super) fn in_order(mut steps: Vec<Step>, unanswered_after: Option<Duration>) -> Vec<Step> {
    steps.sort_by_key(|step| step.start);
    let (mut at, mut busy_until, mut calling_until) = (0, Duration::ZERO, Duration::ZERO);
    while let Some(step) = steps.get_mut(at) {
        let end = step.start + step.length;
        let is_setback = !matches!(
            step.kind,
            StepKind::Wait { .. }
                | StepKind::Call {
                    verdict: Some(Verdict::Success),
                    ..
                }
        );
        if let StepKind::Call { is_rival, .. } = &mut step.kind {
            *is_rival = step.start + LEAST_WAIT <= calling_until;
            calling_until = calling_until.max(end);
        }
        (at, busy_until) = (at + 1, busy_until.max(end));
        let next = steps.get(at).map(|it| it.start).or(unanswered_after);
        let gap = next.unwrap_or_default().saturating_sub(busy_until);
        if is_setback && gap >= LEAST_WAIT {
            let (reason, provider) = match &steps[at - 1] {
                Step {
                    kind:
                        StepKind::Skip {
                            reason: reason @ (Reason::CircuitOpen | Reason::Quota),
                        },
                    provider,
                    ..
                } => (*reason, provider.as_deref()),
                _ => (Reason::Retry, None),
            };
            steps.insert(
                at,
                Step::new(StepKind::Wait { reason }, provider, busy_until, gap),
            );
        }
    }
    steps
}
