//! The page in a real browser.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::Html;
use tokio::task::spawn_blocking;
use tower::{Layer, ServiceExt};
use tower_ai_breaker::{Breaker, BreakerLayer};
use tower_ai_core::Completion;
use tower_ai_health::{Health, HealthLayer};
use tower_ai_ratelimit::{Limiter, Quota, RateLimitLayer};

use crate::support::*;

/// Serves `pages`, one a request with the last repeated and `None` as a 502, and runs Chromium there.
async fn chromium(pages: &[Option<&str>], args: &[&str]) -> String {
    let pages: VecDeque<_> = pages.iter().map(|page| page.map(String::from)).collect();
    let pages = Arc::new(Mutex::new(pages));
    let next = move || async move {
        let mut pages = pages.lock().unwrap();
        let page = if pages.len() > 1 {
            pages.pop_front()
        } else {
            pages.front().cloned()
        };
        page.flatten().map(Html).ok_or(StatusCode::BAD_GATEWAY)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let app = axum::Router::new().route("/", axum::routing::get(next));
    let server = tokio::spawn(axum::serve(listener, app).into_future());

    let profile =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("chromium-{}", address.port()));
    let is_root = Command::new("id")
        .arg("-u")
        .output()
        .is_ok_and(|id| id.stdout == b"0\n");
    let mut command = Command::new("chromium");
    command
        .args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--hide-scrollbars",
        ])
        .args([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ])
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.display()))
        .args(args)
        .arg(format!("http://{address}/"));
    let output = spawn_blocking(move || command.output())
        .await
        .unwrap()
        .expect("chromium is on PATH");
    server.abort();
    std::fs::remove_dir_all(profile).ok();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The DOM after the page has had time to refresh itself through all of `pages`.
async fn dom(pages: &[Option<&str>]) -> String {
    chromium(pages, &["--virtual-time-budget=4500", "--dump-dom"]).await
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn the_page_follows_an_outage_and_recovery_and_markup_stays_text() {
    let health = Health::new();
    let (monitor, breaker) = (health.provider(MARKUP_NAME), Breaker::new(MARKUP_NAME));
    monitor.watch_breaker(&breaker);
    let service = BreakerLayer::new(breaker).layer(scripted(HealthLayer::new(monitor)));
    let mut pages = Vec::new();
    for (seconds, healthy) in [(10, true), (70, false), (50, true)] {
        for _ in 0..seconds * 5 {
            let result = if healthy { ok() } else { fail(MARKUP_ERROR) };
            drop(service.clone().oneshot((100, result)).await);
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        pages.push(health.page());
    }
    let [up, down, recovered] = [0, 1, 2].map(|at| Some(pages[at].as_str()));

    // How a browser writes out a text node. An element would keep its brackets.
    let text = |text: &str| {
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
    };
    for (pages, headline, alerts, offline) in [
        (&[down][..], "The provider is down", true, false),
        (&[up, down, None], "The provider is down", true, true),
        (
            &[up, down, None, recovered],
            "Calls are succeeding",
            false,
            false,
        ),
    ] {
        let dom = dom(pages).await;
        assert!(dom.contains(&format!("<title>{headline}</title>")), "{dom}");
        assert!(dom.contains(&format!(">{headline}</h1>")));
        assert!(dom.contains(&format!("<h2>{}</h2>", text(MARKUP_NAME))));
        assert!(dom.contains(&format!("<samp>{}</samp>", text(MARKUP_ERROR))));
        assert_eq!(
            ["<img", "<script", "<h1"].map(|tag| dom.matches(tag).count()),
            [0, 1, 1]
        );
        assert!(dom.contains(r#"<rect class="outage""#));
        assert_eq!(dom.contains(r#"<p class="alert">"#), alerts);
        let (_, notice) = dom.split_once(r#"id="offline""#).unwrap();
        assert_eq!(
            !notice.split_once('>').unwrap().0.contains("hidden"),
            offline
        );
    }
}

/// A simulated minute of streams over three providers. The first goes down, then the second throttles.
async fn simulate_an_outage(health: &Health) {
    let providers = [
        ("openai", 380, 2.0),
        ("anthropic", 560, 3.0),
        ("gemini", 300, 0.3),
    ];
    let providers = providers.map(|(name, first_token, price)| {
        let breaker = Breaker::builder(name)
            .open_for(Duration::from_secs(7))
            .build()
            .unwrap();
        let monitor = health.provider(name);
        monitor.watch_breaker(&breaker);
        let limiter = Limiter::builder(name, Quota::per_minute(1000));
        let limiter = limiter.ignore_hints().build().unwrap();
        monitor.watch_limiter(&limiter);
        let service = RateLimitLayer::new(limiter).layer(scripted(HealthLayer::new(monitor)));
        (
            BreakerLayer::new(breaker)
                .classifier(AsMarked)
                .layer(service),
            first_token,
            price,
        )
    });
    let overall = HealthLayer::new(health.overall()).classifier(AsMarked);
    let mut random = fastrand::Rng::with_seed(7);
    for tick in 0..600 {
        let (providers, mut random) = (providers.clone(), random.fork());
        let preferred = [0, 0, 0, 0, 0, 0, 0, 1, 1, 2][random.usize(..10)];
        let chain = tower::service_fn(move |()| {
            let (providers, mut random) = (providers.clone(), random.clone());
            async move {
                for (at, (service, usual, price)) in
                    providers.into_iter().enumerate().skip(preferred)
                {
                    let strain = if at == 0 && (120..180).contains(&tick) {
                        (tick - 120) * 20
                    } else {
                        0
                    };
                    let first_token = usual + strain + random.u64(..250);
                    let (completer, completion) = Completion::channel();
                    let script = match (at, tick) {
                        (0, 180..370) => (
                            250,
                            fail("503 Service Unavailable: the server is overloaded"),
                        ),
                        (1, 280..330) if random.bool() => (60, throttled()),
                        _ => (first_token, stream(completion)),
                    };
                    if let Ok(reply) = service.oneshot(script).await {
                        let (input, output) = (random.u64(300..1500), random.u64(40..160));
                        tokio::spawn(async move {
                            tokio::time::sleep(Duration::from_millis(output * 8)).await;
                            let cost = (input + 4 * output) as f64 * price / 1e6;
                            completer.complete(used(input, output, Some(cost)));
                        });
                        return Ok(reply);
                    }
                }
                fail("no provider answered")
            }
        });
        tokio::spawn(overall.layer(chain).oneshot(()));
        tokio::time::sleep(Duration::from_millis(103)).await;
    }
}

fn throttled() -> Result<Reply, tower_ai_core::Error> {
    let verdict = tower_ai_core::Verdict::Throttled;
    Err(tower_ai_core::Error::new(
        verdict,
        "429 Too Many Requests: rate limit reached",
    ))
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn screenshots() {
    let health = Health::new();
    simulate_an_outage(&health).await;
    assert_eq!(health.status().overall.calls.failed, 0);
    let page = health.page();
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(directory.join("status-page.html"), &page).unwrap();
    for (name, size, scheme) in [("page", "1240,1150", 1), ("page-dark", "1240,1150", 0)] {
        let file = directory.join(format!("status-{name}.png"));
        std::fs::remove_file(&file).ok();
        let args = [
            format!("--screenshot={}", file.display()),
            format!("--window-size={size}"),
            format!("--blink-settings=preferredColorScheme={scheme}"),
        ];
        chromium(&[Some(&page)], &args.each_ref().map(String::as_str)).await;
        assert!(std::fs::read(file).unwrap().starts_with(b"\x89PNG"));
    }
}
