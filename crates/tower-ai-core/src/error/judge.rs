//! How the classifiers of several layers share one error.
//!
//! Each layer judges the service's error as it passes. Layers do not see each other, so one that was
//! given no classifier cannot be caught when the stack is built. It shows here instead: such a layer
//! follows a classifier further in, and is reported when one further out contradicts it.

use std::sync::Once;

use super::repr::{Error, ErrorCause, ErrorInner, JudgedBy};
use super::{adopted, chain, shortage};
use crate::kit::find_cause;
use crate::{DynError, Outcome, TimedOut};

impl Error {
    /// Lets `classify` decide what the services' own errors mean.
    pub(crate) fn classify(&mut self, judge: JudgedBy, classify: &dyn Fn(&DynError) -> Outcome) {
        let ErrorInner {
            outcome,
            cause,
            report,
            judged_by,
        } = &mut *self.0;
        match cause {
            ErrorCause::Leaf(error) if judge >= *judged_by => {
                let judged = classify(adopted::own(&**error));
                if *judged_by == JudgedBy::Default && !judged.is_fault() {
                    warn_of_missing_classifier(&judged);
                }
                // A chain takes its members' attempts, so an earlier classifier's word stands for them.
                let had_attempts = report.attempts.len() > 1 || *judged_by == JudgedBy::Chosen;
                *judged_by = judge;
                let judged = match find_cause::<TimedOut>(&**error) {
                    Some(_) => outcome.timeout_judged_as(judged),
                    None => shortage::excuse(judged, &**error),
                };
                // Earlier attempts may have been sent, and a layer may know of a longer wait.
                let sent_before = had_attempts && outcome.was_sent();
                *outcome = judged
                    .with_retry_after(judged.retry_after().max(outcome.retry_after()))
                    .with_sent(judged.was_sent() || sent_before);
            }
            ErrorCause::Chain(members) => {
                let mut changed = false;
                for member in members.iter_mut() {
                    let before = member.error.outcome();
                    member.error.classify(judge, classify);
                    changed |= before != member.error.outcome();
                }
                if changed {
                    *outcome = chain::outcome(members);
                }
            }
            ErrorCause::Leaf(_) | ErrorCause::Fixed(_) | ErrorCause::Rejected(..) => {}
        }
    }
}

/// Once is enough to find the mistake, and such errors can be most of a service's traffic.
fn warn_of_missing_classifier(judged: &Outcome) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            verdict = %judged.verdict(),
            "a layer with no classifier counted as a failure what a layer above it does not; \
             give every layer the same classifier, or use a `Shield`"
        );
    });
}
