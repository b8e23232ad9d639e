//! Memory and work, measured by what is allocated.

use std::iter::{once, repeat, repeat_n};

use ai_http_service::{Api, ChatRequest, EmbeddingRequest, InspectLayer, SizeLimits};
use allocation_counter::AllocationInfo;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use serde_json::json;
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_core::{Error, Verdict};

use crate::support::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

pub(crate) fn measure(work: impl Future<Output = ()>) -> AllocationInfo {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    allocation_counter::measure(|| runtime.block_on(work))
}

fn small_limits() -> SizeLimits {
    let mut limits = SizeLimits::default();
    [
        limits.reply,
        limits.embeddings,
        limits.error_body,
        limits.event,
        limits.held,
    ] = [64 * KIB; 5];
    limits
}

fn endless(status: u16, start: &str, filler: &str) -> Script {
    let filler = send(filler.repeat(KIB.div_ceil(filler.len())));
    Script::new(status, once(send(start.to_owned())).chain(repeat(filler)))
}

fn assert_refused(error: &Error, setting: &str) {
    assert!(error.to_string().contains(setting), "{error}");
    assert_eq!(
        (error.verdict(), error.outcome().is_retryable()),
        (Verdict::Transient, false)
    );
}

#[test]
fn an_endless_stream_stops_at_its_limit() {
    let begun = text("a");
    for (start, filler, setting) in [
        ("data: ", "x", "size_limits.event"),
        ("", "data: one more line of an event\n", "size_limits.event"),
        (":\n{", "x\n\n", "size_limits.event"),
        (&*format!("{begun}data: "), "x", "size_limits.event"),
        ("", PING, "size_limits.held"),
        ("", "data: {\"choices\":[]}\n\n", "size_limits.held"),
        (&*begun, PING, "size_limits.held"),
    ] {
        let script = endless(200, start, filler);
        let used = measure(async {
            let error =
                match open(script.behind(builder(Api::OpenAi).size_limits(small_limits()))).await {
                    Ok(mut stream) => drain(&mut stream).await.1.unwrap(),
                    Err(error) => error,
                };
            assert_refused(&error, setting);
            let layer = InspectLayer::new().size_limits(small_limits());
            let inspected = script
                .inspect_with(layer, http::Request::post("/"))
                .await
                .unwrap();
            assert_refused(&inspected.error.unwrap(), setting);
        });
        assert!(used.bytes_max < MIB as u64, "{filler:?}: {used:?}");
        assert_eq!(script.open_bodies(), 0);
    }
}

#[test]
fn an_endless_reply_or_error_stops_at_its_limit() {
    let used = measure(async {
        let endpoint =
            |script: Script| script.behind(builder(Api::OpenAi).size_limits(small_limits()));
        assert_refused(
            &chat(endpoint(endless(200, "", " "))).await.unwrap_err(),
            "size_limits.reply",
        );
        let embed = endpoint(endless(200, "[", "1,")).oneshot(EmbeddingRequest::from("a"));
        assert_refused(&embed.await.unwrap_err(), "size_limits.embeddings");
        let layer = InspectLayer::new().size_limits(small_limits());
        let inspected = endless(200, "", " ")
            .inspect_with(layer, http::Request::post("/"))
            .await;
        assert_refused(&inspected.unwrap_err(), "size_limits.reply");

        let error = chat(endpoint(endless(429, "", "x"))).await.unwrap_err();
        assert_eq!(error.verdict(), Verdict::Throttled);
        assert!(error.to_string().contains("size_limits.error_body"));
    });
    assert!(used.bytes_max < MIB as u64, "{used:?}");
}

#[tokio::test]
async fn a_body_at_its_limit_is_read_and_a_long_error_passes_whole() {
    let body = format!("{OK}{}", " ".repeat(64 * KIB - OK.len()));
    let limited = || builder(Api::OpenAi).size_limits(small_limits());
    assert!(
        chat(Script::reply(200, &body).behind(limited()))
            .await
            .is_ok()
    );
    assert!(
        chat(Script::reply(200, body + " ").behind(limited()))
            .await
            .is_err()
    );

    let long = Script::new(503, repeat_n(send("x".repeat(MIB)), 3));
    assert_eq!(long.inspect().await.unwrap().bytes.len(), 3 * MIB);
}

#[test]
fn a_reply_of_tiny_values_does_not_multiply_in_memory() {
    let script = Script::reply(200, format!("{{\"choices\":[{}{{}}]}}", "{},".repeat(MIB)));
    let used = measure(async {
        assert_eq!(
            script.chat().await.unwrap_err().verdict(),
            Verdict::Transient
        )
    });
    assert!(used.bytes_max < 32 * MIB as u64, "{used:?}");
}

/// About `megabytes` of 4 kB events, in frames that end in the middle of one.
fn long_stream(megabytes: usize) -> (Script, usize) {
    let block = bytes::Bytes::from(text(&"x".repeat(4000)).repeat(10));
    let frames = [send(block.slice(..15_000)), send(block.slice(15_000..))];
    let blocks = megabytes * 25;
    (
        Script::sse(
            frames
                .into_iter()
                .cycle()
                .take(2 * blocks)
                .chain([send(DONE)]),
        ),
        blocks * 40_000,
    )
}

fn read_long_stream(megabytes: usize) -> AllocationInfo {
    let (script, expected) = long_stream(megabytes);
    measure(async {
        let stream = script
            .stream()
            .await
            .unwrap()
            .on_complete(64 * KIB, |_| panic!("it does not fit"));
        let length = stream.fold(0, async |sum, delta| {
            sum + delta.unwrap().text().unwrap().len()
        });
        assert_eq!(length.await, expected);
    })
}

#[test]
fn a_100_mb_stream_takes_constant_memory_and_linear_work() {
    let (short, long) = (read_long_stream(1), read_long_stream(100));
    println!("1 MB: {short:?}\n100 MB: {long:?}");
    assert!(long.bytes_max <= short.bytes_max && long.bytes_max < 256 * KIB as u64);
    assert!(
        long.count_total <= 100 * short.count_total && long.bytes_total <= 100 * short.bytes_total
    );
}

#[test]
fn a_100_mb_stream_passes_the_layer_in_constant_memory() {
    let (script, expected) = long_stream(100);
    let used = measure(async {
        let inner = service_fn(|_| std::future::ready(Ok::<_, Error>(script.response())));
        let response = InspectLayer::new()
            .layer(inner)
            .oneshot(http::Request::new(()))
            .await
            .unwrap();
        let length = response
            .into_data_stream()
            .fold(0, async |sum, data| sum + data.unwrap().len());
        assert!(length.await > expected);
    });
    println!("{used:?}");
    assert!(used.bytes_max < 256 * KIB as u64, "{used:?}");
}

#[test]
fn one_long_event_in_small_frames_is_not_copied_again_for_each() {
    let bytes = bytes::Bytes::from(text(&"x".repeat(4 * MIB)) + DONE);
    let frames: Vec<_> = bytes
        .chunks(64)
        .map(|frame| send(bytes.slice_ref(frame)))
        .collect();
    let script = Script::sse(frames);
    let used = measure(async {
        assert_eq!(
            drain(&mut script.stream().await.unwrap()).await.0.len(),
            4 * MIB
        )
    });
    assert!(used.bytes_total < 16 * bytes.len() as u64, "{used:?}");
}

#[test]
fn a_long_prompt_is_copied_once_in_every_dialect() {
    let request = ChatRequest::from("a line of text\n".repeat(MIB / 15));
    for api in [Api::OpenAi, Api::Anthropic, Api::Gemini] {
        let endpoint = Script::reply(200, OK).endpoint(api);
        let used = measure(async {
            let request = request.clone().system("Be brief.").tool("t", "", json!({}));
            endpoint.oneshot(request).await.unwrap();
        });
        assert!(used.bytes_total < (MIB + MIB / 4) as u64, "{api}: {used:?}");
    }
}

/// The most memory that reading `body` and sending it in each dialect takes, and whether it was read.
fn peak_for(body: &str) -> (usize, Result<(), String>) {
    let endpoints = [Api::OpenAi, Api::Anthropic, Api::Gemini, Api::Responses].map(|api| {
        let reply =
            service_fn(|_| std::future::ready(Ok::<_, Error>(http::Response::new(OK.to_owned()))));
        builder(api).transport(reply).build().unwrap()
    });
    let mut read = Ok(());
    let used = measure(async {
        match serde_json::from_str::<ChatRequest>(body) {
            Ok(request) => {
                for endpoint in endpoints {
                    endpoint.oneshot(request.clone()).await.unwrap();
                }
            }
            Err(error) => read = Err(error.to_string()),
        }
    });
    (used.bytes_max as usize, read)
}

#[test]
fn a_request_takes_the_same_memory_however_deeply_it_nests() {
    for depth in [1, 100] {
        let zeros = format!(
            "{}{}0{}",
            "[".repeat(depth),
            "0,".repeat(150_000),
            "]".repeat(depth)
        );
        let tool = format!(
            r#"{{"type":"function","function":{{"name":"t","parameters":{{"enum":{zeros}}}}}}}"#
        );
        let body = format!(r#"{{"messages":[{{"role":"user","content":"hi"}}],"tools":[{tool}]}}"#);
        let (peak, read) = peak_for(&body);
        assert_eq!(read, Ok(()));
        assert!(peak < 4 * body.len(), "{peak} at depth {depth}");
    }
}

#[test]
fn a_request_of_tiny_values_is_refused_before_it_is_parsed() {
    for (value, limit) in [
        ("0,", "200000 JSON values"),
        (r#"{"a":0},"#, "50000 JSON objects"),
    ] {
        for field in ["messages", "x_new"] {
            let body = format!(
                r#"{{"{field}":[{}0]}}"#,
                value.repeat(4 * MIB / value.len())
            );
            let (peak, read) = peak_for(&body);
            assert!(read.unwrap_err().contains(limit));
            assert!(peak < MIB, "{peak}");
        }
    }
}
