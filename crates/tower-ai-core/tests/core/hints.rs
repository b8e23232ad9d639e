use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName};
use tower_ai_core::http::hints;
use tower_ai_core::{Allowance, Allowances, Outcome, Verdict};

use crate::secs;

/// 1,773,144,000 s after the epoch.
const DATE: &str = "date: Tue, 10 Mar 2026 12:00:00 GMT";

fn headers(lines: &[&str]) -> HeaderMap {
    let header = |line: &&str| {
        let (name, value) = line.split_once(": ").unwrap();
        (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())
    };
    lines.iter().chain(&[DATE]).map(header).collect()
}

fn outcome(verdict: Verdict, lines: &[&str]) -> Outcome {
    hints::outcome(verdict, &headers(lines), None)
}

fn wait_ms(lines: &[&str]) -> Option<u128> {
    let wait = outcome(Verdict::Throttled, lines).retry_after();
    wait.map(|wait| wait.as_millis())
}

#[test]
fn a_stated_wait_is_read_in_every_form_and_rounded_up() {
    for (line, millis) in [
        ("retry-after-ms: 250", 250),
        ("retry-after-ms: 20.1", 21),
        ("retry-after: 0", 0),
        ("retry-after: 86400", 86_400_000),
        ("retry-after: 1.1", 1100),
        ("retry-after: 0.0001", 1),
        ("retry-after: Tue, 10 Mar 2026 12:00:45 GMT", 45_000),
        ("retry-after: Tuesday, 10-Mar-26 12:00:45 GMT", 45_000),
        ("retry-after: Tue Mar 10 12:00:45 2026", 45_000),
        ("retry-after: Tue, 10 Mar 2026 11:00:00 GMT", 0),
        ("retry-after: 1e999", u64::MAX.into()),
    ] {
        assert_eq!(wait_ms(&[line]), Some(millis), "{line}");
    }
}

#[test]
fn an_unusable_value_is_skipped() {
    for value in ["", "-1", "NaN", "inf", "soon", "1.2.3", "5 s"] {
        assert_eq!(wait_ms(&[&format!("retry-after: {value}")]), None);
        let first = format!("retry-after-ms: {value}");
        assert_eq!(wait_ms(&[&first, "retry-after: 2"]), Some(2000));
    }
}

#[test]
fn a_date_is_measured_from_the_local_clock_if_the_reply_has_none() {
    let at = httpdate::fmt_http_date(SystemTime::now() + secs(7200));
    let mut headers = headers(&[&format!("retry-after: {at}")]);
    headers.remove("date");
    let wait = hints::retry_after(&headers).unwrap();
    assert!(secs(3600) < wait && wait <= secs(7200), "{wait:?}");
}

#[test]
fn durations_are_read_as_go_and_gemini_write_them() {
    for (text, millis) in [
        ("20ms", 20),
        ("6m0s", 360_000),
        ("1h2m3.5s", 3_723_500),
        ("23s", 23_000),
        ("4.250000001s", 4251),
        ("1500µs", 2),
        ("1ns", 1),
        ("12", 12_000),
    ] {
        let expected = Some(Duration::from_millis(millis));
        assert_eq!(hints::parse_duration(text), expected, "{text}");
    }
    for text in ["", "-1", "-1s", "s", "1m30", "3d", "1..2s"] {
        assert_eq!(hints::parse_duration(text), None, "{text}");
    }
}

#[test]
fn a_reset_is_told_apart_by_its_size_under_every_name() {
    for limit in [
        "",
        "-requests",
        "-tokens",
        "-requests-day",
        "-tokens-minute",
    ] {
        for reset in ["1773144030000", "1773144030", "30", "30s"] {
            let left = format!("x-ratelimit-remaining{limit}: 0");
            let reset = format!("x-ratelimit-reset{limit}: {reset}");
            assert_eq!(wait_ms(&[&left, &reset]), Some(30_000), "{reset}");
        }
    }
}

#[test]
fn the_longest_reset_among_spent_limits_is_the_wait() {
    let openai = |tokens_left: &str, tokens_reset: &str| {
        wait_ms(&[
            "x-ratelimit-remaining-requests: 0",
            "x-ratelimit-reset-requests: 2s",
            &format!("x-ratelimit-remaining-tokens: {tokens_left}"),
            &format!("x-ratelimit-reset-tokens: {tokens_reset}"),
        ])
    };
    assert_eq!(openai("0", "6m0s"), Some(360_000));
    assert_eq!(openai("5", "6m0s"), Some(2000));
    assert_eq!(openai("-1", "6m0s"), Some(2000));
    assert_eq!(openai("0", "-1"), Some(2000));

    let list = r#"ratelimit: "second";r=0;t=1, "minute";r=0;t=8, "day";r=9;t=500"#;
    assert_eq!(wait_ms(&[list]), Some(8000));
}

#[test]
fn each_of_anthropics_limits_is_read() {
    for limit in ["requests", "tokens", "input-tokens", "output-tokens"] {
        let left = format!("anthropic-ratelimit-{limit}-remaining: 0");
        let reset = format!("anthropic-ratelimit-{limit}-reset: 2026-03-10T13:00:07.5+01:00");
        assert_eq!(wait_ms(&[&left, &reset]), Some(7500), "{limit}");
    }
}

#[test]
fn the_first_usable_source_wins() {
    let sources: [&[&str]; 6] = [
        &["retry-after-ms: 1000"],
        &["retry-after: 2"],
        &[
            "x-ratelimit-remaining-tokens: 0",
            "x-ratelimit-reset-tokens: 3s",
        ],
        &[
            "anthropic-ratelimit-tokens-remaining: 0",
            "anthropic-ratelimit-tokens-reset: 2026-03-10T12:00:04Z",
        ],
        &["x-ratelimit-remaining: 0", "x-ratelimit-reset: 5"],
        &[r#"ratelimit: "a";r=0;t=6"#],
    ];
    for (first, seconds) in (0..sources.len()).zip(1..) {
        let headers = headers(&sources[first..].concat());
        let wait = |body| hints::outcome(Verdict::Throttled, &headers, body).retry_after();
        assert_eq!(wait(None), Some(secs(seconds)));
        let with_body = if first < 2 { seconds } else { 99 };
        assert_eq!(wait(Some(secs(99))), Some(secs(with_body)));
    }
}

#[test]
fn resets_are_only_for_throttling_and_waits_only_for_what_may_pass() {
    let wait = |verdict, line| outcome(verdict, &[line]).retry_after();
    assert_eq!(wait(Verdict::Transient, "retry-after: 2"), Some(secs(2)));
    assert_eq!(wait(Verdict::Transient, "ratelimit: a;r=0;t=8"), None);
    for verdict in [Verdict::Success, Verdict::Invalid, Verdict::Unusable] {
        assert_eq!(wait(verdict, "retry-after: 2"), None);
    }
}

#[test]
fn a_success_says_what_is_left_of_the_tightest_limits() {
    let lines = [
        "ratelimit: a;r=50;t=9, b;r=4;t=1",
        "x-ratelimit-remaining-tokens: 900",
        "x-ratelimit-reset-tokens: 6s",
    ];
    let (requests, tokens) = (Allowance::new(4, secs(1)), Allowance::new(900, secs(6)));
    let expected = Allowances::new(Some(requests), Some(tokens));
    assert_eq!(outcome(Verdict::Success, &lines).allowances(), expected);
}

#[test]
fn x_should_retry_can_forbid_a_retry_but_not_demand_one() {
    let forbidden = outcome(Verdict::Transient, &["x-should-retry: false"]);
    assert!(forbidden.is_fault() && !forbidden.is_retryable());
    assert!(!outcome(Verdict::Invalid, &["x-should-retry: true"]).is_retryable());
}

#[test]
fn input_and_output_limits_are_kept_apart() {
    let left = |remaining| Some(Allowance::new(remaining, secs(4)));
    for (all, expected) in [(916_000, left(916_000)), (16_000, None)] {
        let limits = [("input-", 900_000), ("output-", 16_000), ("", all)];
        let lines = limits.map(|(kind, remaining)| {
            [
                format!("anthropic-ratelimit-{kind}tokens-remaining: {remaining}"),
                format!("anthropic-ratelimit-{kind}tokens-reset: 2026-03-10T12:00:04Z"),
            ]
        });
        let lines: Vec<_> = lines.as_flattened().iter().map(String::as_str).collect();
        assert_eq!(
            outcome(Verdict::Success, &lines).allowances(),
            Allowances::new(None, expected).split(left(900_000), left(16_000))
        );
    }
}

#[test]
fn a_count_with_no_reset_lasts_for_its_window_and_is_no_hint() {
    let lines = [
        "x-ratelimit-remaining-req-minute: 0",
        "x-ratelimit-remaining-tokens: 900",
    ];
    let (requests, tokens) = (Allowance::new(0, secs(60)), Allowance::new(900, secs(10)));
    let read = outcome(Verdict::Throttled, &lines);
    assert_eq!(
        read.allowances(),
        Allowances::new(Some(requests), Some(tokens))
    );
    assert_eq!(read.retry_after(), None);
}
