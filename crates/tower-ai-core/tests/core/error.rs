use std::error::Error as StdError;
use std::{fmt, io};

use tower_ai_core::kit::Judged;
use tower_ai_core::{BoxError, Error, Rejection, Verdict, on_error};

use crate::{rejected, secs};

fn reset() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}

/// Another library's middleware, wrapping the error of the layer beneath it.
#[derive(Debug)]
struct Foreign(BoxError);

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("foreign")
    }
}

impl StdError for Foreign {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.0)
    }
}

#[test]
fn the_leaf_is_one_source_away_however_many_layers_pass_it_on() {
    let error = (0..5).fold(Error::wrap(reset()), |error, _| {
        Error::wrap(BoxError::from(error))
    });
    assert!(error.source().unwrap().is::<io::Error>());
    assert_eq!(error.to_string(), reset().to_string());
}

#[test]
fn foreign_middleware_hides_neither_the_verdict_nor_the_cause() {
    let inner = rejected(Rejection::QuotaSpent, secs(3));
    let error = Error::wrap(Foreign(inner.into()));
    assert_eq!(error.rejection(), Some(Rejection::QuotaSpent));
    assert_eq!(error.retry_after(), Some(secs(3)));

    let error = Error::wrap(Foreign(Error::wrap(reset()).into()));
    assert!(error.downcast_ref::<Foreign>().is_some());
    assert!(error.downcast_ref::<io::Error>().is_some());
}

#[test]
fn a_classifier_judges_a_leaf_and_never_a_fixed_verdict() {
    let classifier = on_error(|_: &io::Error| Verdict::Invalid);
    let judge = |error: BoxError| {
        let judged = Judged::<()>::new::<()>(&classifier, Err(error));
        judged.result.unwrap_err().verdict()
    };
    let fixed = || Error::new(Verdict::Throttled, reset());
    assert_eq!(judge(Error::wrap(reset()).into()), Verdict::Invalid);
    assert_eq!(judge(fixed().into()), Verdict::Throttled);
    assert_eq!(judge(Foreign(fixed().into()).into()), Verdict::Throttled);
}

#[test]
fn a_downcast_to_the_wrong_type_gives_the_error_back_whole() {
    let error = Error::new(Verdict::Unfit, reset());
    let error = error.downcast::<fmt::Error>().unwrap_err();
    assert_eq!(error.verdict(), Verdict::Unfit);
    assert_eq!(
        error.downcast::<io::Error>().unwrap().kind(),
        reset().kind()
    );
}

#[test]
fn the_question_mark_carries_it_into_anyhow() {
    fn call() -> anyhow::Result<()> {
        Err(Error::new(Verdict::Unusable, reset()))?
    }
    let error = call().unwrap_err();
    assert!(error.root_cause().is::<io::Error>());
    let ours = error.downcast_ref::<Error>().unwrap();
    assert_eq!(ours.verdict(), Verdict::Unusable);
}

#[test]
fn a_rejection_says_who_refused_and_for_how_long() {
    let error = rejected(Rejection::CircuitOpen, secs(30));
    let message = "the `api` circuit is open; try again in 30.0s";
    assert_eq!(error.to_string(), message);
    assert!(error.source().is_none() && !error.outcome().was_sent());
}

#[test]
fn an_exhausted_failure_is_not_retryable() {
    let mut error = Error::wrap(reset());
    assert!(error.outcome().is_retryable());
    error.report_mut().exhausted = true;
    assert!(!Error::wrap(error).outcome().is_retryable());
}
