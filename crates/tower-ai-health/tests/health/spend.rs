use metrics_exporter_prometheus::PrometheusBuilder;
use tower_ai_core::Usage;
use tower_ai_health::Health;

use crate::support::*;

fn costing(cost: Option<f64>) -> Usage {
    used(3, 4, cost).usage().unwrap()
}

#[test]
fn spend_is_summed_by_model_and_tenant_and_marks_what_is_not_known() {
    let health = Health::new();
    health.record_spend("fast", Some(MARKUP_NAME), costing(Some(0.25)));
    health.record_spend("fast", None, costing(None));
    health.record_spend("fast", None, costing(Some(f64::NAN)));
    let mut estimate = costing(Some(2.0));
    estimate.is_estimate = true;
    health.record_spend("smart", Some(MARKUP_NAME), estimate);
    let status = health.status();
    let rows: Vec<_> = (status.models.iter().chain(&status.tenants))
        .map(|it| (&*it.name, it.requests, it.cost, it.estimated, it.unpriced))
        .collect();
    let expected = [
        ("smart", 1, Some(2.0), 1, 0),
        ("fast", 3, Some(0.25), 0, 2),
        (MARKUP_NAME, 2, Some(2.25), 1, 0),
    ];
    assert_eq!(rows, expected);
    let page = health.page();
    for shown in [
        "By tenant <small>in the ",
        "$2.25",
        "1 estimated",
        "2 unpriced",
    ] {
        assert!(page.contains(shown), "{shown}");
    }
    assert!(!page.contains("<img"));
}

#[test]
fn labels_are_bounded_and_totals_stay_exact() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let health = Health::new();
    for tenant in ["x".repeat(1000)]
        .into_iter()
        .chain((1..5000).map(|n| n.to_string()))
    {
        health.record_spend("fast", Some(&tenant), costing(Some(0.5)));
    }
    let tenants = health.status().tenants;
    assert_eq!((tenants.len(), &*tenants[0].name), (100, "(other)"));
    assert_eq!(tenants.iter().filter_map(|it| it.cost).sum::<f64>(), 2500.0);

    let text = recorder.handle().render();
    let costs = text
        .lines()
        .filter(|it| it.starts_with("tower_ai_tenant_cost"));
    let costs: Vec<u64> = costs
        .map(|it| it.rsplit(' ').next().unwrap().parse().unwrap())
        .collect();
    assert_eq!((costs.len(), costs.iter().sum()), (100, 2_500_000_000u64));
    assert!(health.page().contains("90 more"));
}
