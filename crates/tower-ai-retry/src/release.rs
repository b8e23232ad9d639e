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
        error.report_mut().attempts = failed.take_attempts(classifier);
        failed.result = Err(error);
    }
}
