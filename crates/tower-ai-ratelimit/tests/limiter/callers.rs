//! A server's own callers: who they are, and what they are told.

use std::convert::Infallible;
use std::net::SocketAddr;

use http::{HeaderValue, Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_ai_ratelimit::http::Http;
use tower_ai_ratelimit::server::{Caller, CallerLimitLayer, Callers, CallersBuilder};
use tower_ai_ratelimit::{Allowance, Limits, Quota};

use crate::secs;

fn by_address() -> CallersBuilder {
    Callers::builder().peer(SocketAddr::ip)
}

fn request(peer: &str, headers: &[(&'static str, &[u8])]) -> Request<()> {
    let mut request = Request::new(());
    request
        .extensions_mut()
        .insert(SocketAddr::new(peer.parse().unwrap(), 4000));
    for (name, value) in headers {
        request
            .headers_mut()
            .append(*name, HeaderValue::from_bytes(value).unwrap());
    }
    request
}

#[test]
fn addresses_are_grouped_by_their_prefix() {
    for (bits, peer, expected) in [
        (64, "203.0.113.7", "203.0.113.7/32"),
        (64, "::ffff:203.0.113.7", "203.0.113.7/32"),
        (64, "2001:db8:1:2ff:a:b:c:d", "2001:db8:1:2ff::/64"),
        (56, "2001:db8:1:2ff:a:b:c:d", "2001:db8:1:200::/56"),
    ] {
        let callers = by_address().ipv6_prefix(bits).build().unwrap();
        assert_eq!(callers.of(&request(peer, &[])).to_string(), expected);
        assert_eq!(callers.of(&Request::new(())), Caller::UNKNOWN);
    }
}

#[test]
fn only_what_trusted_proxies_wrote_is_believed() {
    let (list, standard) = ("x-forwarded-for", "forwarded");
    let cases: [(_, _, &[&[u8]], _); 10] = [
        (list, "198.51.100.1", &[b"203.0.113.7"], "198.51.100.1"),
        (list, "10.0.0.1", &[], "10.0.0.1"),
        (
            list,
            "10.0.0.1",
            &[b"192.0.2.1, 203.0.113.7,10.0.0.2"],
            "203.0.113.7",
        ),
        (
            list,
            "::1",
            &[b"192.0.2.1", b"203.0.113.7:80", b"10.0.0.2"],
            "203.0.113.7",
        ),
        (
            list,
            "::ffff:10.0.0.1",
            &[b"\xff, ::ffff:203.0.113.7"],
            "203.0.113.7",
        ),
        (
            list,
            "10.0.0.1",
            &[b"192.0.2.1, unknown, 10.0.0.2"],
            "10.0.0.2",
        ),
        (list, "10.0.0.1", &[b"2001:db8::7"], "2001:db8::"),
        (
            standard,
            "10.0.0.1",
            &[b"for=192.0.2.1, proto=https; For=203.0.113.7"],
            "203.0.113.7",
        ),
        (
            standard,
            "10.0.0.1",
            &[b"for=\", for=\"[2001:db8::7]:80\""],
            "2001:db8::",
        ),
        (
            standard,
            "10.0.0.1",
            &[b"for=\"[2001:db8::7]\""],
            "2001:db8::",
        ),
    ];
    for (header, peer, lines, expected) in cases {
        let callers = by_address().trusted_proxies(header, ["10.0.0.0/8", "::1"]);
        let mut headers = Vec::from_iter(lines.iter().map(|line| (header, *line)));
        headers.push(("x-real-ip", b"192.0.2.2"));
        let caller = callers.build().unwrap().of(&request(peer, &headers));
        assert_eq!(caller.address(), expected.parse().ok(), "{lines:?}");
    }
}

#[test]
fn one_key_is_one_caller_and_is_never_shown() {
    let callers = by_address().key_header("Authorization").build().unwrap();
    let of = |value: &str| callers.of(&request("::1", &[("authorization", value.as_bytes())]));
    for spelling in ["abc", "Bearer abc", "bearer \t abc "] {
        assert_eq!(of(spelling), Caller::key("abc"));
    }
    assert_ne!(of("Bearer ABC"), Caller::key("abc"));
    assert!(of(" ").address().is_some());
    // Replicas name their stores by this, so it must never change.
    assert_eq!(
        format!("{:?}", of("abc")),
        "Caller(key/ba7816bf8f01cfea414140de5dae2223)"
    );
}

#[test]
fn a_mistake_is_named() {
    for (builder, setting) in [
        (Callers::builder(), "key_header"),
        (by_address().key_header("api key"), "key_header"),
        (by_address().ipv6_prefix(129), "ipv6_prefix"),
        (
            by_address().trusted_proxies("forwarded", ["10.0.0.0/33"]),
            "trusted_proxies",
        ),
        (
            Callers::builder().trusted_proxies("forwarded", ["::1"]),
            "trusted_proxies",
        ),
    ] {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
}

async fn send(layer: &CallerLimitLayer, peer: &str) -> Response<String> {
    let greet = service_fn(async |request: Request<()>| {
        let caller: &Caller = request.extensions().get().unwrap();
        Ok::<_, Infallible>(Response::new(caller.to_string()))
    });
    layer
        .layer(greet)
        .oneshot(request(peer, &[]))
        .await
        .unwrap()
}

fn field(response: &Response<String>, name: &str) -> String {
    let lines = response.headers().get_all(name).iter();
    Vec::from_iter(lines.map(|line| line.to_str().unwrap())).join(", ")
}

#[tokio::test(start_paused = true)]
async fn each_caller_has_a_quota_and_is_told_what_is_left() {
    let limits = Limits::from(Quota::per_minute(2)).requests(Quota::new(1, secs(100)).burst(5));
    let plain = CallerLimitLayer::new(by_address().build().unwrap(), limits).unwrap();
    let layer = plain.clone().headers();

    let first = send(&layer, "2001:db8::1").await;
    assert_eq!(first.body(), "2001:db8::/64");
    let policy = r#""2-in-60s";q=2;w=60, "5-in-500s";q=5;w=500"#;
    assert_eq!(field(&first, "ratelimit-policy"), policy);
    assert_eq!(
        field(&first, "ratelimit"),
        r#""2-in-60s";r=1;t=61, "5-in-500s";r=4;t=100"#
    );
    let read_back = Http::outcome(first.status(), first.headers()).allowances();
    assert_eq!(read_back.requests, Some(Allowance::new(1, secs(61))));

    tokio::time::sleep(secs(20)).await;
    assert_eq!(field(&send(&plain, "2001:db8::2").await, "ratelimit"), "");
    let refused = send(&layer, "2001:db8::3").await;
    assert_eq!(
        (refused.status().as_u16(), &*field(&refused, "retry-after")),
        (429, "41")
    );
    assert_eq!(
        field(&refused, "ratelimit"),
        r#""2-in-60s";r=0;t=41, "5-in-500s";r=3;t=80"#
    );
    assert_eq!(send(&layer, "203.0.113.7").await.status(), 200);

    tokio::time::sleep(secs(41)).await;
    assert_eq!(send(&layer, "2001:db8::4").await.status(), 200);
}
