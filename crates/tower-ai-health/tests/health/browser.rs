//! The page in a real browser.

use std::time::Duration;

use serde_json::json;
use tower::{Layer, ServiceExt};
use tower_ai_breaker::{Breaker, BreakerLayer};
use tower_ai_health::{Health, HealthLayer};

use crate::chromium::{dom, probed, seen};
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
    let failing = format!(
        "Calls are failing; {} is down",
        text(r#"<img src=x onerror…">&amp;'\"#)
    );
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
async fn a_card_or_an_incident_that_moves_keeps_the_selection_and_the_readers_place() {
    let health = Health::new();
    let providers = ["a", "b", "c", "d"].map(|name| health.provider(name));
    let [a, .., d] = &providers;
    feed(a, 5, 0, ok).await;
    feed(d, 5, 0, || fail("request 1 failed")).await;
    let sick = health.page();
    feed(d, 40, 0, ok).await;
    let well = health.page();
    for (before, after, selected) in [
        (&sick, &well, "#open samp"),
        (&sick, &well, "#sick samp"),
        (&well, &sick, "#well samp"),
    ] {
        let select = format!(
            "getSelection().selectAllChildren($('{selected}')); $('{selected}').scrollIntoView({{block: 'center'}}); scrollBy(0, 150); const was = scrollY"
        );
        let look = "{
            selected: String(getSelection()),
            has_changed: document.title.includes('down') !== was_down,
            has_jumped: Math.abs(scrollY - was) > 1000 || scrollY < 100,
        }";
        let page = probed(
            before,
            &format!("{select}; const was_down = document.title.includes('down')"),
            look,
        );
        let expected =
            json!({"selected": "request 1 failed", "has_changed": true, "has_jumped": false});
        assert_eq!(seen(&[Ok(&page), Ok(after)]).await, expected, "{selected}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "needs chromium on PATH"]
async fn a_reload_keeps_the_range_and_an_open_request_stays_open() {
    let health = Health::new();
    health.record_request(crate::requests::failed("first", "acme"));
    let before = health.page();
    (0..100).for_each(|_| health.record_request(crate::requests::failed("later", "acme")));
    let choose = "setTimeout(() => { $('#day').click(); location.reload() }, 100)";
    let look = "[$('#day').checked, $('details[open]').dataset.key]";
    let pages = [
        probed(&before, choose, "0"),
        probed(&before, "$('summary').click()", look),
        health.page(),
    ];
    assert_eq!(
        seen(&pages.each_ref().map(|it| Ok(&**it))).await,
        json!([true, "first"])
    );
}
