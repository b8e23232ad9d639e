use tower_ai_core::kit::Judged;
use tower_ai_core::{Classify, Error};

/// Swaps a failed reply for an error that says the same.
///
/// A reply may hold a connection or a permit that the next attempt is waiting for.
pub(crate) fn release_reply<Req, Res>(
    classifier: &impl Classify<Req, Res>,
    failed: &mut Judged<Res>,
) {
    if let Ok(reply) = &failed.result {
        let mut error = Error::new(failed.outcome, classifier.to_error(reply));
        let attempts = failed.take_attempts(classifier);
        if let Some(report) = failed.report(classifier) {
            *error.report_mut() = std::mem::take(report);
        }
        error.report_mut().attempts = attempts;
        failed.result = Err(error);
    }
}
