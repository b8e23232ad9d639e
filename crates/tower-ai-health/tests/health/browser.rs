//! The page in a real browser.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tower::{Layer, ServiceExt};
use tower_ai_breaker::{Breaker, BreakerLayer};
use tower_ai_core::Completion;
use tower_ai_health::{Health, HealthLayer};
use tower_ai_ratelimit::{Limiter, Quota, RateLimitLayer};

use crate::chromium::{Served, chromium, dom};
use crate::support::*;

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
    let [up, down, recovered] = [0, 1, 2].map(|at| Ok(pages[at].as_str()));

    // How a browser writes out a text node. An element would keep its brackets.
    let text = |text: &str| {
        text.replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;")
    };
    let failing = format!("Calls are failing; {} is down", text(MARKUP_NAME));
    for (pages, headline, alerts, offline) in [
        (&[down][..], &*failing, true, false),
        (&[up, down, Err(502)], &failing, true, true),
        (
            &[up, down, Err(502), recovered],
            "Calls are succeeding",
            false,
            false,
        ),
    ] {
        let dom = dom(pages).await;
        assert!(dom.contains(&format!("{headline}</title>")), "{dom}");
        assert_eq!(dom.contains("<title>Stale"), offline);
        assert!(dom.contains(&format!(">{headline}</h1>")));
        assert!(dom.contains(&format!("<h2>{}</h2>", text(MARKUP_NAME))));
        assert!(dom.contains(&format!("<samp>{}</samp>", text(MARKUP_ERROR))));
        assert_eq!(
            ["<img", "<script", "<h1"].map(|tag| dom.matches(tag).count()),
            [0, 1, 1]
        );
        assert!(dom.contains(r#"<rect class="outage""#));
        assert_eq!(dom.contains(r#"<div class="incident down""#), alerts);
        let (_, notice) = dom.split_once(r#"id="offline""#).unwrap();
        assert_eq!(
            !notice.split_once('>').unwrap().0.contains("hidden"),
            offline
        );
    }
}

/// `page`, with a script that runs `at_first`, and after 3.5 s writes the value of `at_last` out.
fn probed(page: &str, at_first: &str, at_last: &str) -> String {
    let script = format!(
        "<script>const $ = (it) => document.querySelector(it); {at_first};
        setTimeout(() => top.document.body.dataset.seen = JSON.stringify({at_last}), 3500)
        </script></body>"
    );
    page.replace("</body>", &script)
}

async fn seen(pages: &[Served<'_>]) -> Value {
    let dom = dom(pages).await;
    let (_, seen) = dom.split_once(r#"data-seen=""#).expect(&dom);
    let seen = seen.split_once('"').unwrap().0;
    serde_json::from_str(&seen.replace("&quot;", "\"")).unwrap()
}

/// A window cannot be as narrow as a phone, but a frame can.
fn framed(page: &str, width: u32, height: u32) -> String {
    let page = page.replace('&', "&amp;").replace('"', "&quot;");
    format!(
        r#"<body style="margin:0"><iframe style="border:0" width={width} height={height} srcdoc="{page}"></iframe>"#
    )
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn a_selection_outlives_updates_and_staleness_shows_wherever_it_is_scrolled() {
    let health = Health::new();
    let [a, b] = ["a", "b"].map(|name| health.provider(name));
    feed(&a, 5, 0, ok).await;
    feed(&b, 5, 0, || fail("request 1 failed")).await;
    let before = health.page();
    // The selected error changes, and another incident appears.
    feed(&b, 1, 0, || fail("request 2 failed")).await;
    feed(&a, 5, 0, || fail("no")).await;
    let after = health.page();

    let select = "getSelection().selectAllChildren($('#open samp')); scrollTo(0, 400)";
    let look = "{
        selected: String(getSelection()),
        headline: $('h1').textContent,
        notice: $('#offline').textContent.split('. ')[1] ?? null,
        in_view: $('#offline').getBoundingClientRect().bottom > 0,
        scrolled: scrollY > 200,
        title: document.title.slice(0, 5),
    }";
    let before = probed(&before, select, look);
    for (last, notice) in [
        (Ok(&*after), None),
        (
            Err(502),
            Some("The server answered 502 with no status page."),
        ),
        (
            Err(401),
            Some("The server refused this page's credentials (401)"),
        ),
    ] {
        let expected = json!({
            "selected": "request 1 failed",
            "headline": "Calls are failing; a and b are down",
            "notice": notice,
            "in_view": notice.is_some(),
            "scrolled": true,
            "title": if notice.is_some() { "Stale" } else { "Calls" },
        });
        assert_eq!(seen(&[Ok(&before), Ok(&after), last]).await, expected);
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn a_small_phone_shows_the_cause_at_once_and_nothing_spills() {
    let health = Health::new();
    for number in 0..12 {
        call(&health.provider(format!("spare {number}")), 888, ok()).await;
    }
    simulate_an_outage(&health).await;
    let look = "{
        cause_in_view: $('#open samp').getBoundingClientRect().bottom < innerHeight,
        first_card: $('article h2').textContent,
        spills: [...document.querySelectorAll('html, article, td, .box')].some((it) => it.scrollWidth > it.clientWidth),
    }";
    let page = framed(&probed(&health.page(), "", look), 320, 568);
    let expected = json!({"cause_in_view": true, "first_card": "openai", "spills": false});
    assert_eq!(seen(&[Ok(&page)]).await, expected);
}

/// A simulated minute of streams over three providers. The second throttles for a while, then the
/// first slows and goes down.
async fn simulate_an_outage(health: &Health) {
    let providers = [
        ("openai", 380, 2.0),
        ("anthropic", 560, 3.0),
        ("gemini", 300, 0.3),
    ];
    let providers = providers.map(|(name, first_token, price)| {
        let breaker = Breaker::builder(name).probe_early(Duration::from_secs(30));
        let (monitor, breaker) = (health.provider(name), breaker.build().unwrap());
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
        let (providers, health, mut random) = (providers.clone(), health.clone(), random.fork());
        let preferred = [0, 0, 0, 0, 0, 0, 1, 1, 1, 2][random.usize(..10)];
        let chain = tower::service_fn(move |()| {
            let (providers, health, mut random) =
                (providers.clone(), health.clone(), random.clone());
            async move {
                for (at, (service, usual, price)) in
                    providers.into_iter().enumerate().skip(preferred)
                {
                    let strain = if at == 0 { tick.max(300) - 300 } else { 0 };
                    let first_token = usual + strain * 15 + random.u64(..250);
                    let (completer, completion) = Completion::channel();
                    let script = match (at, tick) {
                        (0, 370..) => (
                            250,
                            fail("503 Service Unavailable: the server is overloaded"),
                        ),
                        (1, 60..160) if random.bool() => (60, throttled()),
                        _ => (first_token, stream(completion)),
                    };
                    if let Ok(reply) = service.oneshot(script).await {
                        let (input, output) = (random.u64(300..1500), random.u64(40..160));
                        let tenant = ["search", "search", "support", "batch"][random.usize(..4)];
                        let model = ["smart", "smart", "fast"][preferred];
                        tokio::spawn(async move {
                            tokio::time::sleep(Duration::from_millis(output * 8)).await;
                            let cost = (input + 4 * output) as f64 * price / 1e6;
                            let outcome = used(input, output, Some(cost));
                            health.record_spend(model, Some(tenant), outcome.usage().unwrap());
                            completer.complete(outcome);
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
    let phone = framed(&page, 320, 1500);
    for (name, page, size, scheme) in [
        ("page", &page, "1240,1040", 1),
        ("page-dark", &page, "1240,1900", 0),
        ("page-phone", &phone, "500,1500", 1),
    ] {
        let file = directory.join(format!("status-{name}.png"));
        std::fs::remove_file(&file).ok();
        let args = [
            format!("--screenshot={}", file.display()),
            format!("--window-size={size}"),
            format!("--blink-settings=preferredColorScheme={scheme}"),
        ];
        chromium(&[Ok(page)], &args.each_ref().map(String::as_str)).await;
        assert!(std::fs::read(file).unwrap().starts_with(b"\x89PNG"));
    }
}
