//! The list of requests.

use std::time::Duration;

use tower_ai_core::Verdict;
use tower_ai_health::{Concern, Health, Reason, Request, Step, StepKind};

use crate::support::*;

pub(crate) fn failed(id: impl Into<String>, tenant: &str) -> Request {
    let (reason, second) = (Reason::Retry, Duration::from_secs(1));
    let mut step = Step::new(StepKind::Wait { reason }, Some("a"), Duration::ZERO, second);
    step.message = Some(MARKUP_ERROR.into());
    let mut request = Request::new(id);
    (request.tenant, request.verdict) = (Some(tenant.into()), Some(Verdict::Transient));
    (request.steps, request.message) = (vec![step], Some("private words".into()));
    request
}

fn ids(health: &Health) -> Vec<String> {
    health
        .status()
        .requests
        .into_iter()
        .map(|it| it.id)
        .collect()
}

#[test]
fn a_noisy_tenant_pushes_out_only_its_own_and_fine_requests_push_out_none() {
    let health = Health::new();
    for quiet in ["b", "c"] {
        health.record_request(failed(quiet, quiet));
    }
    for number in 0..2000 {
        health.record_request(failed(format!("failed {number}"), "noisy"));
        let mut fine = Request::new(format!("fine {number}"));
        fine.verdict = Some(Verdict::Success);
        health.record_request(fine);
    }
    let listed = ids(&health);
    assert_eq!(
        (listed.len(), &*listed[0], &listed[28..]),
        (30, "failed 1999", &["c".to_owned(), "b".into()][..])
    );
    for (id, is_kept) in [
        ("failed 1502", true),
        ("failed 1501", false),
        (" fine 1500\n", true),
        ("fine 1499", false),
    ] {
        assert_eq!(ids(&health.finding(id)).len(), usize::from(is_kept), "{id}");
    }
}

#[test]
fn any_number_of_tenants_share_the_same_places() {
    let health = Health::new();
    for number in 0..2000 {
        health.record_request(failed("same", &number.to_string()));
    }
    let is_kept = |tenant| !health.status_for(tenant).requests.is_empty();
    assert_eq!(["1499", "1500", "1999"].map(is_kept), [false, true, true]);
}

#[test]
fn a_tenant_finds_only_its_own_and_no_errors_text() {
    let health = Health::new();
    health.record_request(failed("one", "acme"));
    health.record_request(failed("two", "zeta"));
    assert_eq!(health.finding("two").status_for("acme").requests, []);
    let (own, all) = (health.finding("one").status_for("acme"), health.status());
    assert_eq!(own.requests[0].concern, Some(Concern::Failed));
    let hidden = [
        serde_json::to_string(&own).unwrap(),
        health.page_for("acme"),
        format!("{:?}", all.requests[1]),
    ];
    for text in hidden {
        let has = |words| text.contains(words);
        assert_eq!(
            ["private words", "body.remove", "zeta"].map(has),
            [false; 3],
            "{text}"
        );
    }
    assert!(health.page().contains("private words"));
}

#[test]
fn a_long_story_keeps_its_two_ends_and_markup_stays_text() {
    let health = Health::new();
    let mut request = failed(MARKUP_NAME, MARKUP_NAME);
    request.steps = vec![request.steps[0].clone(); 1000];
    request.steps[999].provider = Some("last".into());
    request.message = Some("x".repeat(1 << 20));
    health.record_request(request);
    let kept = health.status().requests.remove(0);
    assert_eq!((kept.steps.len(), kept.steps_left_out), (40, 960));
    assert_eq!(kept.steps[39].provider.as_deref(), Some("last"));
    assert!(kept.message.unwrap().len() < 400);
    let page = health.finding(MARKUP_NAME).page();
    assert!(page.contains("960 more steps"));
    assert_eq!(
        ["<img", "<script"].map(|tag| page.matches(tag).count()),
        [0, 1]
    );
}
