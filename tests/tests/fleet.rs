//! Clients that share through a real Redis. `REDIS_SERVER` names another program to start.

use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use tower_ai::breaker::State;
use tower_ai::budget::BudgetSpent;
use tower_ai::http::Http;
use tower_ai::ratelimit::server::{Caller, CallerLimitLayer, Callers};
use tower_ai::ratelimit::{Limiter, Limiters, Quota};
use tower_ai::redis::Fleet;
use tower_ai::{ChatRequest, Client, Config, Error, Verdict};
use tower_ai_core::Rejection;
use tower_ai_testkit::{MockProvider, Reply};

const HOUR: Duration = Duration::from_secs(3600);

fn start_redis() -> (Child, u16) {
    let free = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
    let port = free.unwrap().port();
    let server = Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".into()))
        .args(["--bind", "127.0.0.1", "--save", "", "--appendonly", "no"])
        .args(["--port", &port.to_string()])
        .current_dir(env!("CARGO_TARGET_TMPDIR"))
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn();
    (server.expect("redis-server should be on PATH"), port)
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(60), wait).await.expect(what);
}

/// Asks again while Redis is out of reach, as it is at the start.
async fn chat(ai: &Client) -> Result<(), Error> {
    let mut result = Ok(());
    until("Redis should answer", async || {
        result = ai.chat("hello").await.map(drop);
        result.as_ref().err().and_then(Error::rejection) != Some(Rejection::QueueFull)
    })
    .await;
    result
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_clients_from_one_config_share_a_quota_and_a_circuit() {
    let (_redis, port) = start_redis();
    let mock = MockProvider::new(Reply::echo());
    let provider = mock.listen().await.unwrap();
    let config = format!(
        "redis = 'redis://127.0.0.1:{port}'
        redis_when_down = 'reject'
        deadline = '10s'
        retry = {{ max_attempts = 1 }}

        [[provider]]
        name = 'api'
        base_url = '{}'
        model = 'm'
        requests_per_minute = 10
        breaker = {{ failures = 1, open_for = '1h' }}",
        provider.url()
    );
    let [a, b] = [(); 2].map(|()| config.parse::<Config>().unwrap().build().unwrap());
    let state = |ai: &Client| ai.breaker("api").unwrap().state();

    for _ in 0..3 {
        chat(&a).await.unwrap();
    }
    mock.push(Reply::status(503));
    assert_eq!(chat(&a).await.unwrap_err().verdict(), Verdict::Transient);
    until("the other should open", async || state(&b) == State::Open).await;
    let refusal = chat(&b).await.unwrap_err();
    assert_eq!(refusal.rejection(), Some(Rejection::CircuitOpen));
    assert_eq!(mock.calls(), 4);

    b.breaker("api").unwrap().reset();
    until("both should close", async || state(&a) == State::Closed).await;
    for _ in 0..6 {
        chat(&b).await.unwrap();
    }
    for ai in [&a, &b] {
        let refusal = chat(ai).await.unwrap_err();
        assert_eq!(refusal.rejection(), Some(Rejection::QuotaSpent));
    }
    assert_eq!(mock.calls(), 10);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_reload_keeps_the_shared_quota_that_was_spent() {
    let (_redis, port) = start_redis();
    let mock = MockProvider::new(Reply::echo());
    let provider = mock.listen().await.unwrap();
    let config = |port: u16, quota: u32| {
        let config = format!(
            "redis = 'redis://127.0.0.1:{port}'
            redis_when_down = 'reject'
            deadline = '10s'
            provider = [{{ name = 'api', base_url = '{}', model = 'm', requests_per_minute = {quota} }}]",
            provider.url()
        );
        config.parse::<Config>().unwrap().builder().unwrap()
    };
    let [a, b] = [(); 2].map(|()| config(port, 3).build().unwrap());
    for _ in 0..3 {
        chat(&a).await.unwrap();
    }

    b.reload(config(port, 5)).unwrap();
    for _ in 0..2 {
        chat(&b).await.unwrap();
    }
    let refusal = chat(&b).await.unwrap_err();
    assert_eq!(refusal.rejection(), Some(Rejection::QuotaSpent));
    assert_eq!(mock.calls(), 5);

    let moved = b.reload(config(port - 1, 5)).unwrap_err();
    assert!(moved.to_string().contains("without a restart"), "{moved}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_tenant_s_budget_outlives_the_client_that_spent_it() {
    let (_redis, port) = start_redis();
    let mock = MockProvider::new(Reply::echo().usage(0, 1000));
    let provider = mock.listen().await.unwrap();
    let config = format!(
        "redis = 'redis://127.0.0.1:{port}'
        redis_when_down = 'reject'
        tenant = [{{ name = 'search', budget = {{ dollars = 3, per = '30d' }} }}]

        [[provider]]
        name = 'api'
        base_url = '{}'
        model = 'm'
        price = {{ input = 0, output = 1000 }}",
        provider.url()
    );
    let start = || config.parse::<Config>().unwrap().build().unwrap();
    let request = || ChatRequest::from("hello").tenant("search");
    for _ in 0..3 {
        let ai = start();
        until("it is paid for", async || ai.chat(request()).await.is_ok()).await;
    }
    let ai = start();
    until("the budget is spent", async || {
        let error = ai.chat(request()).await.unwrap_err();
        error.downcast_ref::<BudgetSpent>().is_some()
    })
    .await;
    assert_eq!(mock.calls(), 3);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_callers_headers_count_the_calls_of_every_replica() {
    let (_redis, port) = start_redis();
    for quota in [Quota::new(5, HOUR), Quota::new(1, HOUR).burst(5)] {
        let mut replicas = Vec::new();
        for _ in 0..2 {
            replicas.push(replica(port, quota).await);
        }
        let mut told = Vec::new();
        for replica in replicas.iter().cycle().take(7) {
            let request = http::Request::get("/").header("x-api-key", "secret");
            let response = replica
                .clone()
                .oneshot(request.body(String::new()).unwrap())
                .await
                .unwrap();
            let (status, headers) = (response.status(), response.headers());
            let left = Http::outcome(status, headers)
                .allowances()
                .requests
                .unwrap();
            assert!(
                (HOUR / 2..HOUR + HOUR / 50).contains(&left.reset),
                "{left:?}"
            );
            told.push((status.as_u16(), left.remaining));
        }
        let refused = (429, 0);
        assert_eq!(
            told,
            [
                (200, 4),
                (200, 3),
                (200, 2),
                (200, 1),
                (200, 0),
                refused,
                refused
            ]
        );
    }
}

/// A server that holds each API key to `quota`, once it has reached Redis.
async fn replica(port: u16, quota: Quota) -> axum::Router {
    let fleet = Fleet::builder(format!("redis://127.0.0.1:{port}")).replicas(1);
    let fleet = fleet.timeout(Duration::from_secs(10)).build().unwrap();
    until("Redis should answer", async || fleet.status().connected).await;
    let limiters = Limiters::new(10, move |caller: &Caller| {
        let limiter = Limiter::builder("callers", quota).max_wait(Duration::ZERO);
        limiter
            .store(fleet.store(&caller.to_string()))
            .build()
            .unwrap()
    });
    let callers = Callers::builder().key_header("x-api-key").build().unwrap();
    let layer = CallerLimitLayer::with_limiters(callers, limiters.unwrap()).headers();
    axum::Router::new()
        .route("/", axum::routing::get("Hello"))
        .layer(layer)
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn names_that_reloads_have_dropped_leave_redis_alone() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    let (_redis, port) = start_redis();
    let settings = |name: &str| {
        let config = format!(
            "redis = 'redis://127.0.0.1:{port}'
            account = [{{ name = 'kept', base_url = 'http://127.0.0.1:1/v1' }}]
            provider = [
                {{ name = '{name}', model = 'm', base_url = 'http://127.0.0.1:1/v1' }},
                {{ name = '{name}-too', model = 'm', account = 'kept' }},
            ]"
        );
        config.parse::<Config>().unwrap().builder().unwrap()
    };
    let ai = settings("old").build().unwrap();
    for name in ["old-1", "old-2", "new"] {
        ai.reload(settings(name)).unwrap();
    }

    let connect = || tokio::net::TcpStream::connect(("127.0.0.1", port));
    until("it listens", async || connect().await.is_ok()).await;
    let mut monitor = connect().await.unwrap();
    monitor.write_all(b"MONITOR\r\n").await.unwrap();
    let (mut commands, mut rounds) = (BufReader::new(monitor).lines(), 0);
    while rounds < 4 {
        let command = commands.next_line().await.unwrap().unwrap();
        rounds += u32::from(command.contains("EVALSHA") && command.contains(":quota:kept"));
        assert!(rounds < 2 || !command.contains(":old"), "{command}");
    }
}
