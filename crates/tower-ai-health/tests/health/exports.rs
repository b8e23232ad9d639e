//! JSON, metrics and tracing.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::json;
use tower::ServiceExt;
use tower_ai_breaker::Breaker;
use tower_ai_core::{Completion, Source, Verdict};
use tower_ai_health::{Health, HealthLayer};
use tower_ai_ratelimit::{Limiter, Quota};
use tracing_subscriber::fmt::format::FmtSpan;

use crate::support::*;

/// One of everything.
async fn exercise(health: &Health, name: &str) {
    let (monitor, breaker) = (health.provider(name), Breaker::new("chat"));
    monitor.watch_breaker(&breaker);
    monitor.watch_limiter(&Limiter::new(name, Quota::per_minute(60)));
    call(&health.overall(), 0, ok()).await;
    let (completer, completion) = Completion::channel();
    call(&monitor, 250, stream(completion)).await;
    completer.complete(Verdict::Success);
    calls(&monitor, 10, 0, || reply(used(3, 4, Some(0.000_000_3)))).await;
    calls(&monitor, 9, 0, || fail("no")).await;
    breaker.force_open();
    health.status();
}

#[tokio::test(start_paused = true)]
async fn json_has_null_for_no_data_seconds_for_durations_and_dates_for_times() {
    let (health, _) = watched();
    let empty = json!(first(&health));
    for field in [
        "error_rate",
        "success_rate",
        "latency",
        "availability",
        "cost",
        "input_tokens",
        "last_success",
        "quota",
    ] {
        assert_eq!(empty.get(field), Some(&json!(null)), "{field}");
    }
    assert_eq!(empty["condition"], "unknown");

    exercise(&health, "a").await;
    let full = json!(first(&health));
    for (pointer, expected) in [
        ("/first_token/p95", json!(0.25)),
        ("/error_rate", json!(0.45)),
        ("/last_failure/verdict", json!("transient")),
        ("/circuits/0/history/0/to", json!("open")),
        ("/now/failed", json!(9)),
        ("/trouble", json!("failing")),
        ("/quota/requests", json!(60)),
        ("/alerts/0/kind", json!("error_rate")),
    ] {
        assert_eq!(full.pointer(pointer), Some(&expected), "{pointer}");
    }
    humantime::parse_rfc3339(full["last_success"].as_str().unwrap()).unwrap();
}

/// The recorder comes after the monitor, as it may in a real program.
async fn exposition(exporter: PrometheusBuilder, name: &str) -> String {
    let health = Health::new();
    health.provider(name);
    let recorder = exporter.build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    exercise(&health, name).await;
    recorder.handle().render()
}

#[tokio::test(start_paused = true)]
async fn metrics_match_the_calls() {
    let text = exposition(PrometheusBuilder::new(), "a").await;
    for line in [
        r#"tower_ai_overall_calls_total{verdict="success"} 1"#,
        r#"tower_ai_provider_calls_total{provider="a",verdict="success"} 11"#,
        r#"tower_ai_provider_calls_total{provider="a",verdict="transient"} 9"#,
        r#"tower_ai_provider_latency_seconds_count{provider="a"} 11"#,
        r#"tower_ai_provider_first_token_seconds_sum{provider="a"} 0.25"#,
        r#"tower_ai_provider_tokens_total{provider="a",type="output"} 40"#,
        r#"tower_ai_provider_cost_microdollars_total{provider="a"} 3"#,
        r#"tower_ai_provider_circuit_state{provider="a",circuit="chat"} 2"#,
        r#"tower_ai_provider_quota_left{provider="a",quota="requests"} 60"#,
        r#"tower_ai_provider_alert_firing{provider="a",alert="error_rate"} 1"#,
        r#"tower_ai_provider_condition{provider="a",condition="down"} 1"#,
        r#"tower_ai_provider_condition{provider="a",condition="up"} 0"#,
        r#"tower_ai_provider_availability_ratio{provider="a"} 0"#,
    ] {
        assert!(
            text.lines().any(|actual| actual == line),
            "no {line} in {text}"
        );
    }
    assert_eq!(
        text.matches("# HELP").count(),
        text.matches("# TYPE").count()
    );
}

#[tokio::test(start_paused = true)]
#[ignore = "needs promtool on PATH"]
async fn promtool_accepts_the_metrics() {
    let with_buckets = PrometheusBuilder::new().set_buckets(&[0.1, 1.0]).unwrap();
    for exporter in [PrometheusBuilder::new(), with_buckets] {
        let text = exposition(exporter, &format!("{MARKUP_NAME}\n}} 1")).await;
        let mut promtool = Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        promtool
            .stdin
            .take()
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        assert!(promtool.wait().unwrap().success(), "{text}");
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    fn take(&self) -> String {
        String::from_utf8(std::mem::take(&mut self.0.lock().unwrap())).unwrap()
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[track_caller]
fn assert_has(log: &str, parts: &[&str]) {
    for part in parts {
        assert!(log.contains(part), "no {part} in {log}");
    }
}

#[tokio::test(start_paused = true)]
async fn spans_and_events_tell_all_but_the_error_text() {
    // With a single dispatcher, tracing lets other tests' threads cache an event as disabled.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_span_events(FmtSpan::CLOSE)
        .with_writer(move || writer.clone());
    let _installed = tracing::subscriber::set_default(subscriber.finish());
    let health = Health::builder().min_calls(1).build().unwrap();
    let service =
        scripted(HealthLayer::new(health.provider("a")).gen_ai("chat", "openai", "gpt-4.1"));

    let (completer, completion) = Completion::channel();
    service
        .clone()
        .oneshot((500, stream(completion)))
        .await
        .unwrap();
    assert_eq!(log.take(), "", "the span lasts to the end of the stream");
    completer.complete(used(10, 20, None));
    let success = log.take();
    assert_has(
        &success,
        &[
            "otel.name=chat gpt-4.1",
            r#"gen_ai.operation.name="chat" gen_ai.provider.name="openai" gen_ai.request.model="gpt-4.1""#,
            "gen_ai.response.time_to_first_chunk=0.5",
            "gen_ai.usage.input_tokens=10 gen_ai.usage.output_tokens=20",
        ],
    );
    assert!(!success.contains("error.type"));

    service
        .oneshot((0, fail("my secret prompt")))
        .await
        .unwrap_err();
    let failure = log.take();
    assert_has(
        &failure,
        &[
            r#"call failed provider="a" verdict="transient""#,
            r#"error.type="transient""#,
            r#"alert fired provider="a" kind="error_rate""#,
        ],
    );
    assert!(!format!("{failure}{:?}", health.status()).contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn a_removed_provider_leaves_no_open_circuit_in_the_metrics() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let health = Health::new();
    exercise(&health, "a").await;
    health.remove("a");
    let text = recorder.handle().render();
    assert_has(
        &text,
        &[
            r#"circuit_state{provider="a",circuit="chat"} NaN"#,
            r#"quota_left{provider="a",quota="requests"} NaN"#,
            r#"availability_ratio{provider="a"} NaN"#,
            r#"condition{provider="a",condition="maintenance"} 1"#,
        ],
    );
}

#[tokio::test(start_paused = true)]
async fn a_cached_stream_that_is_dropped_is_not_among_the_degraded_successes() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let health = Health::new();
    for is_read in [true, false] {
        let (completer, completion) = Completion::channel();
        let mut cached = stream(completion).unwrap();
        cached.report.source = Some(Source::Cache);
        call(&health.overall(), 0, Ok(cached)).await;
        if is_read {
            completer.complete(Verdict::Success);
        }
    }
    assert_eq!(health.status().overall.calls.degraded, 1);
    let text = recorder.handle().render();
    assert_has(&text, &["tower_ai_overall_degraded_total 1\n"]);
}
