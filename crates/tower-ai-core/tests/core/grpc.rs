use http::{Request, Response};
use tower_ai_core::grpc::Grpc;
use tower_ai_core::{Classify, Outcome, Report, Source, Verdict};

#[test]
fn a_stand_in_for_a_call_that_was_only_rejected_is_unsent() {
    for (verdict, sent) in [(Verdict::Rejected, false), (Verdict::Transient, true)] {
        let mut report = Report::default();
        report.source = Some(Source::Static);
        report.attempts.push((&Outcome::new(verdict)).into());
        let response = Response::builder().header("content-type", "application/grpc");
        let response = response.extension(report).body(()).unwrap();
        let outcome = Classify::<Request<()>, _>::response(&Grpc::new(), &response);
        assert_eq!((outcome.is_success(), outcome.was_sent()), (true, sent));
    }
}
