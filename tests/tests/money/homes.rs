//! Where a long budget is kept.

use std::fs;

use tower_ai::{Client, Config, Period, Tenant};
use tower_ai_testkit::{MockProvider, Reply};

use crate::{DAY, Log, budgeted, from, priced, spent};

fn plain() -> tower_ai::ClientBuilder {
    let mock = MockProvider::new(Reply::echo().usage(0, 1000));
    Client::builder().provider(priced(tower_ai::Api::OpenAi, "a", &mock))
}

#[test]
fn a_budget_of_over_an_hour_needs_a_home_however_it_is_set() {
    let long = || budgeted("t", 1.0);
    let hourly = || plain().tenant(Tenant::new("t").budget(1.0, DAY / 24));
    let ai = hourly().build().unwrap();
    for refused in [
        plain().tenant(long()).build().map(drop),
        plain().default_tenant(long()).build().map(drop),
        plain().budget(1.0, Period::Month).build().map(drop),
        ai.reload(plain().tenant(long())),
        ai.set_tenant(long()),
    ] {
        let error = refused.unwrap_err().to_string();
        let choices = ["spend_file", "Redis", "spend_in_memory"];
        assert!(choices.iter().all(|it| error.contains(it)), "{error}");
    }
    assert_eq!(ai.budget("t").unwrap().status().period, DAY / 24);
}

#[tokio::test(start_paused = true)]
async fn every_budget_outlives_its_client_and_restored_records_count_once() {
    let folder = tempfile::tempdir().unwrap();
    let settings = || {
        (plain().spend_file(folder.path().join("spend")))
            .budget(9.0, 30 * DAY)
            .tenant(budgeted("listed", 1.0))
            .default_tenant(budgeted("", 1.0))
    };
    let mut records = Vec::new();
    for round in [1.0, 2.0, 3.0] {
        let (ai, log) = Log::of(settings());
        (records.iter().filter(|_| round == 3.0)).for_each(|it| ai.restore(it));
        for tenant in ["listed", "other"] {
            ai.chat(from(tenant)).await.unwrap();
            ai.reload(settings()).unwrap();
            assert_eq!(spent(&ai, tenant), round / 100.0);
        }
        assert_eq!(ai.overall_budget().unwrap().status().spent, round / 50.0);
        records.extend(log.take());
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_is_opened_by_the_first_long_budget_and_keeps_what_was_spent_before() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("spend");
    let settings = || plain().spend_file(&path);
    let hourly = Tenant::new("t").budget(1.0, DAY / 24);
    let ai = settings().tenant(hourly).build().unwrap();
    ai.chat(from("t")).await.unwrap();
    assert!(!path.exists());

    ai.set_tenant(budgeted("t", 1.0)).unwrap();
    ai.reload(plain().tenant(budgeted("t", 2.0))).unwrap();
    ai.chat(from("t")).await.unwrap();
    for moved in [plain().spend_in_memory(), plain().spend_file("elsewhere")] {
        assert_eq!(ai.reload(moved).unwrap_err().setting(), "spend_file");
    }
    drop(ai);
    let ai = settings().tenant(budgeted("t", 1.0)).build().unwrap();
    assert_eq!(spent(&ai, "t"), 0.02);
}

#[test]
fn a_config_keeps_budgets_beside_itself_unless_it_says_otherwise() {
    let rest = "budget = { dollars = 5, per = 'month' }
        provider = [{ name = 'a', base_url = 'http://127.0.0.1/v1', model = 'm', price = { input = 1, output = 2 } }]";
    for (keys, made) in [
        ("", "ai.toml ai.toml.spend ai.toml.spend.lock"),
        ("spend_file = 'state/spend'", "ai.toml state"),
        ("spend_in_memory = true", "ai.toml"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ai.toml");
        fs::write(&path, format!("{keys}\n{rest}")).unwrap();
        let ai = Config::load(&path).unwrap().build().unwrap();
        let again = Config::load(&path).unwrap();
        ai.reload(again.builder().unwrap()).unwrap();
        assert_eq!(again.build().is_ok(), keys.contains("memory"));

        let files = fs::read_dir(&folder).unwrap();
        let mut files: Vec<_> = files.map(|it| it.unwrap().file_name()).collect();
        files.sort();
        assert_eq!(files.join(" ".as_ref()), made);
    }
}
