use std::mem::take;

use tower_ai_core::kit::Judged;
use tower_ai_core::{Classify, Error, Source, Verdict};

/// Replaces a failure with what `stand_in` offers, marked as coming from `source`.
///
/// A success, and the caller's own mistake, are returned as they are.
pub(crate) fn degrade<Req, Res>(
    classifier: &impl Classify<Req, Res>,
    mut judged: Judged<Res>,
    source: Source,
    stand_in: impl FnOnce(&Error) -> Option<Res>,
) -> Result<Res, Error> {
    let verdict = judged.outcome.verdict();
    let stand_in = match &judged.result {
        _ if matches!(verdict, Verdict::Success | Verdict::Invalid) => None,
        Ok(failed) => stand_in(&Error::new(judged.outcome, classifier.describe(failed))),
        Err(error) => stand_in(error),
    };
    let Some(mut response) = stand_in else {
        return judged.result;
    };
    tracing::warn!(%source, %verdict, "serving a degraded answer");
    if let Some(report) = classifier.report(&mut response) {
        let attempts = judged.take_attempts(classifier);
        // The failure's stamp says whether a call that was only rejected ran a function on its way.
        *report = judged.report(classifier).map(take).unwrap_or_default();
        (report.attempts, report.exhausted) = (attempts, false);
        report.source = Some(source);
    }
    Ok(response)
}
