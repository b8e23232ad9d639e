use tower_ai_breaker::Breaker;

use crate::support::*;

/// The plots of the page's last card, by range.
fn plot<'a>(page: &'a str, range: &str) -> &'a str {
    let (_, rest) = page
        .rsplit_once(&format!(r#"class="plot {range}""#))
        .unwrap();
    rest.split_once("</figure>").unwrap().0
}

#[test]
fn no_data_is_shown_as_no_data() {
    let page = watched().0.page();
    let (_, body) = page.split_once("<body>").unwrap();
    assert!(body.contains("No data yet") && plot(body, "minute").contains("no data"));
    for invented in ["%", " ms", "$0", "NaN"] {
        assert!(!body.contains(invented), "{invented}");
    }
}

#[tokio::test(start_paused = true)]
async fn names_and_errors_are_escaped() {
    let (health, _) = watched();
    let (monitor, breaker) = (health.provider(MARKUP_NAME), Breaker::new("<img circuit>"));
    monitor.watch_breaker(&breaker);
    calls(&monitor, 20, 0, || fail(MARKUP_ERROR)).await;
    breaker.force_open();
    wait(61).await;
    let page = health.page();
    assert!(page.contains("&lt;img src=x") && page.contains("&lt;h1&gt;502"));
    assert_eq!(
        ["<img", "<script", "<h1"].map(|tag| page.matches(tag).count()),
        [0, 1, 1]
    );
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_marked_where_it_was_in_each_range_that_reaches_it() {
    let (health, a) = watched();
    let breaker = Breaker::new("a");
    a.watch_breaker(&breaker);
    wait(5).await;
    breaker.force_open();
    wait(8).await;
    breaker.reset();
    calls(&a, 6, 1000, ok).await;
    assert!(plot(&health.page(), "minute").contains(r#"class="outage" x="50" width="80""#));

    for (later, marked) in [
        (600, [false, true, true]),
        (7200, [false, false, true]),
        (86_400, [false; 3]),
    ] {
        wait(later).await;
        let page = health.page();
        assert_eq!(
            ["minute", "hour", "day"].map(|range| plot(&page, range).contains("outage")),
            marked
        );
    }
}
