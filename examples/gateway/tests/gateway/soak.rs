//! A thousand streams at once over failing providers, watched through `/proc`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hyper::StatusCode;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Signal, getrlimit, setrlimit};
use tokio::net::TcpSocket;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower_ai_testkit::{Chaos, Ending, Fault, HttpChaosLayer, MockProvider, Reply};
use tower_layer::Layer;

use crate::support::*;

const STREAMS: u64 = 1_000;
const ROUND: u64 = 10_000;
const REQUESTS: u64 = 100_000;
const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);

/// For each of the two providers.
const MAX_IDLE: usize = 20;

/// The cache is small enough to be full within the first round.
const SETTINGS: &str = "serve_stale_for = '1h'
cache_bytes = 1_000_000
retry = { base_delay = '50ms', max_delay = '500ms' }";

fn faults(seed: u64, outage: Range<u64>) -> Chaos {
    let (seconds, millis) = (Duration::from_secs, Duration::from_millis);
    Chaos::builder(seed)
        .during(
            seconds(outage.start)..seconds(outage.end),
            1.0,
            Fault::Error,
        )
        .repeat_every(seconds(20))
        .rate(0.02, Fault::Error)
        .rate(0.02, Fault::Status(StatusCode::SERVICE_UNAVAILABLE))
        .rate(0.02, Fault::Garble)
        .rate(0.02, Fault::Cut(100))
        .rate(0.02, Fault::Cut(700))
        .rate(0.02, Fault::Latency(millis(300)))
        .rate(0.001, Fault::Throttle(millis(20)))
        .rate(0.001, Fault::Hang)
        .build()
        .unwrap()
}

/// Serves `mock` under `chaos`, and gives its part of the config.
fn serve(name: &str, mock: &MockProvider, chaos: &Chaos) -> String {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(4096).unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let service = TowerToHyperService::new(HttpChaosLayer::new(chaos.clone()).layer(mock.clone()));
    tokio::spawn(async move {
        loop {
            let (socket, _) = listener.accept().await.unwrap();
            socket.set_nodelay(true).unwrap();
            let socket = TokioIo::new(socket);
            tokio::spawn(http1::Builder::new().serve_connection(socket, service.clone()));
        }
    });
    let keys = format!(
        "max_idle = {MAX_IDLE}
        timeouts = {{ first_token = '5s' }}"
    );
    provider(name, &url) + &keys
}

/// Makes request number `n`, checks what comes back, and says how it ended.
async fn request(http: &reqwest::Client, url: &str, n: u64) -> &'static str {
    let prompt = format!("this is request {n} of a long soak");
    let response = send(http.post(url).json(&ask(&prompt, true))).await;
    let status = response.status().as_u16();
    if status != 200 {
        assert!([429, 502, 503, 504].contains(&status), "{status}");
        let wait = header(&response, "retry-after").map_or(0, |it| it.parse().unwrap());
        refusal(response, status).await;
        // Callers who came straight back would spend the whole soak on one outage's refusals.
        sleep(Duration::from_secs(wait)).await;
        return "refused";
    }
    if n % 50 == 49 {
        return "hung up";
    }
    let stream = Streamed::read(response).await;
    if stream.error.is_some() {
        assert!(prompt.starts_with(&stream.text()));
        return "broken";
    }
    assert_eq!(stream.text(), prompt);
    "whole"
}

/// Makes these requests from `STREAMS` callers, who then disconnect.
async fn round(url: &str, numbers: Range<u64>) -> Vec<&'static str> {
    let (http, next) = (http(), Arc::new(AtomicU64::new(numbers.start)));
    let callers = (0..STREAMS).map(|_| {
        let (http, url, next, end) = (http.clone(), url.to_owned(), next.clone(), numbers.end);
        async move {
            let mut endings = Vec::new();
            let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&n| n < end);
            while let Some(n) = take() {
                endings.push(request(&http, &url, n).await);
            }
            endings
        }
    });
    callers.collect::<JoinSet<_>>().join_all().await.concat()
}

/// Holds `STREAMS` streams open at the same moment, with chaos paused, and hangs up on them all.
async fn surge(url: &str, mock: &MockProvider, plans: &[Chaos]) {
    plans.iter().for_each(Chaos::pause);
    for _ in 0..STREAMS {
        mock.push(Reply::echo().break_after(1, Ending::Silent));
    }
    let http = http();
    let calls = (0..STREAMS).map(|_| send(http.post(url).json(&ask("hold on", true))));
    let open = calls.collect::<JoinSet<_>>().join_all().await;
    assert!(open.iter().all(|response| response.status() == 200));
    assert_eq!(mock.status().in_flight as u64, STREAMS);
    plans.iter().for_each(Chaos::resume);
}

fn descriptors(gateway: &Gateway) -> usize {
    let open = std::fs::read_dir(format!("/proc/{}/fd", gateway.id()));
    open.unwrap().count()
}

fn resident_kib(gateway: &Gateway) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.id())).unwrap();
    let (_, rest) = status.split_once("VmRSS:").unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

async fn soak() {
    let mock = MockProvider::new(Reply::echo().gap(Duration::from_millis(20)));
    // The outages overlap for a second, when nobody can answer.
    let plans = [faults(1, 5..8), faults(2, 7..9)];
    let providers = serve("a", &mock, &plans[0]) + &serve("b", &mock, &plans[1]);
    let mut gateway = Gateway::start(&format!("{SETTINGS}{providers}"), &[]).await;
    let url = gateway.url(CHAT);
    gateway.status().await;
    let at_rest = descriptors(&gateway) + 2 * MAX_IDLE;
    surge(&url, &mock, &plans).await;

    let (started, mut endings, mut memory) = (Instant::now(), BTreeMap::new(), Vec::new());
    println!("requests  seconds  resident KiB  descriptors");
    for done in (ROUND..=REQUESTS).step_by(ROUND as usize) {
        for ending in round(&url, done - ROUND..done).await {
            *endings.entry(ending).or_insert(0_u64) += 1;
        }
        let is_at_rest = async || mock.status().in_flight == 0 && descriptors(&gateway) <= at_rest;
        until("only idle connections are left", is_at_rest).await;
        let (resident, open) = (resident_kib(&gateway), descriptors(&gateway));
        let seconds = started.elapsed().as_secs();
        println!("{done:8}  {seconds:7}  {resident:12}  {open:11}");
        memory.push(resident);
    }

    let status = gateway.status().await;
    let calls = &status["overall"]["calls"];
    let injected: u64 = plans.iter().map(|plan| plan.status().injected).sum();
    println!("{endings:?}\n{injected} faults\nthe gateway counted {calls}");

    assert!(endings["whole"] > REQUESTS / 2);
    assert_eq!((endings.len(), endings.values().sum()), (4, REQUESTS));
    // Both ends agree, but for the hang-ups, whose streams may have ended first.
    assert_eq!(calls["total"], STREAMS + REQUESTS);
    let counted = |name: &str, seen: u64| {
        let count = calls[name].as_u64().unwrap();
        assert!(
            (seen..=seen + endings["hung up"]).contains(&count),
            "{name}"
        );
    };
    counted("succeeded", endings["whole"]);
    counted("failed", endings["broken"] + endings["refused"]);
    for provider in status["providers"].as_array().unwrap() {
        let quota = &provider["quota"];
        assert!(quota["in_flight"] == 0 && quota["queued"] == 0, "{quota}");
    }
    let (first, last) = (memory[0], memory[memory.len() - 1]);
    assert!(last <= first + first / 10, "memory grew: {memory:?}");

    gateway.signal(Signal::TERM);
    assert_eq!(gateway.exit_code().await, Some(0));
    assert!(!gateway.log().contains("panicked"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes"]
async fn a_soak_ends_every_request_once_and_leaks_nothing() {
    // The gateway inherits this. Each process has two sockets for a stream.
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    timeout(TIME_LIMIT, soak()).await.expect("it should end");
}
