use std::io;

use ai_http_service::{Ai, InspectLayer, Price};
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::json;
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_core::{BoxError, Classify, Outcome, Repeat, Report, Source, Verdict};

use crate::support::*;

#[tokio::test]
async fn usage_is_priced_early_for_a_reply_and_late_for_a_stream() {
    let response = json!({"object": "response", "status": "completed", "usage": {"input_tokens": 1, "output_tokens": 2}});
    let layer = InspectLayer::new().price(Price::per_million(1e6, 1e6));
    let post = || Request::post("/v1/responses");
    let whole = Script::reply(200, &response)
        .inspect_with(layer, post())
        .await
        .unwrap();
    assert_eq!(
        (whole.early.usage().unwrap().cost, whole.late),
        (Some(3.0), None)
    );

    let events = [
        json!({"type": "response.function_call_arguments.delta", "delta": "{"}),
        json!({"type": "response.completed", "response": response}),
    ];
    let stream = Script::events(events)
        .inspect_with(layer, post())
        .await
        .unwrap();
    assert_eq!(
        (
            stream.early.usage(),
            stream.late.unwrap().usage().unwrap().cost
        ),
        (None, Some(3.0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_mislabelled_stream_is_still_a_stream() {
    let steps = [
        send("\n"),
        send(text("a")),
        wait(25),
        send(text("b")),
        wait(25),
        send(text("c")),
        wait(25),
    ];
    let inspected = Script::new(200, steps)
        .header("content-type", "application/json")
        .inspect()
        .await
        .unwrap();
    assert!(inspected.early.is_success());
    assert_eq!(inspected.late.unwrap().verdict(), Verdict::Transient);
}

#[tokio::test]
async fn other_routes_and_compressed_bodies_go_by_their_status() {
    for (script, path, verdict) in [
        (
            Script::reply(200, "audio"),
            "/v1/audio/speech",
            Verdict::Success,
        ),
        (Script::reply(200, "{}"), "/v1/models", Verdict::Success),
        (
            Script::reply(200, "{}"),
            "/v1beta/models/m:generateContent",
            Verdict::Transient,
        ),
        (Script::reply(404, "{}"), "/v1/files/f", Verdict::Invalid),
        (
            Script::reply(429, json!({"error": {"code": "insufficient_quota"}})),
            "/v1/files",
            Verdict::Unusable,
        ),
        (
            Script::reply(200, "zipped").header("content-encoding", "gzip"),
            "/v1/messages",
            Verdict::Success,
        ),
        (
            Script::reply(200, json!({"data": [{"embedding": [1]}]})),
            "/v1/embeddings",
            Verdict::Success,
        ),
    ] {
        let inspected = script
            .inspect_with(InspectLayer::new(), Request::post(path))
            .await
            .unwrap();
        assert_eq!(
            (inspected.early.verdict(), inspected.bytes.is_empty()),
            (verdict, false),
            "{path}"
        );
    }
}

#[tokio::test]
async fn a_client_that_hangs_up_at_the_marker_has_seen_a_success() {
    let script = Script::sse([send(text("a") + DONE), wait(3600)]);
    let inner = service_fn(move |_| std::future::ready(Ok::<_, BoxError>(script.response())));
    let call = InspectLayer::new().layer(inner).oneshot(Request::new(()));
    let mut response = tokio::spawn(call).await.unwrap().unwrap();
    let late = Late::watch(response.extensions().get().unwrap());
    response.frame().await.unwrap().unwrap();
    drop(response);
    assert_eq!(late.verdict(), Some(Verdict::Success));
}

#[tokio::test]
async fn a_reply_that_is_cut_is_an_error() {
    let script = Script::new(200, [send(OK), Step::Reset]);
    for error in [
        script.inspect().await.unwrap_err(),
        script.chat().await.unwrap_err(),
    ] {
        assert_eq!(error.verdict(), Verdict::Transient);
        assert!(error.downcast_ref::<io::Error>().is_some());
    }
}

#[test]
fn without_inspection_the_classifier_goes_by_status() {
    for (status, verdict) in [
        (200, Verdict::Success),
        (401, Verdict::Unusable),
        (529, Verdict::Transient),
    ] {
        let response = Response::builder().status(status).body(()).unwrap();
        assert_eq!(
            Classify::<Request<()>, _>::response(&Ai, &response).verdict(),
            verdict
        );
    }
    let post = Request::post("/").body(()).unwrap();
    assert_eq!(
        Classify::<_, Response<()>>::repeat(&Ai, &post),
        Repeat::Always
    );
}

#[test]
fn without_inspection_a_failure_is_described_by_its_status() {
    let response = Response::builder().status(502).body(()).unwrap();
    assert_eq!(
        Classify::<Request<()>, _>::describe(&Ai, &response),
        "HTTP 502 Bad Gateway"
    );
}

#[test]
fn a_stand_in_for_a_call_that_was_only_rejected_is_unsent() {
    for (verdict, sent) in [(Verdict::Rejected, false), (Verdict::Transient, true)] {
        let mut report = Report::default();
        report.source = Some(Source::Static);
        report.attempts.push((&Outcome::new(verdict)).into());
        let response = Response::builder().extension(report).body(()).unwrap();
        let outcome = Classify::<Request<()>, _>::response(&Ai, &response);
        assert_eq!((outcome.is_success(), outcome.was_sent()), (true, sent));
    }
}
