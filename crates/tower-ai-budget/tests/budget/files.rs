use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;
use tokio::time::advance;
use tower_ai_budget::{Budget, Period, SpendFile};

use crate::DAY;

fn place() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("state/spend");
    (folder, path)
}

fn start(path: &Path, per: impl Into<Period>) -> Budget {
    let budget = Budget::new("a \"team\"\n", 100.0, per).unwrap();
    SpendFile::open(path).unwrap().keep(&budget);
    budget
}

async fn pay(budget: &Budget, dollars: f64) {
    let hold = budget.charge(dollars).reserve().await.unwrap();
    hold.settle(dollars);
}

#[tokio::test(start_paused = true)]
async fn a_cost_counts_for_its_period_through_restarts() {
    let (_folder, path) = place();
    for (dollars, before) in [(1.0, 0.0), (2.0, 1.0), (4.0, 3.0), (8.0, 6.0)] {
        let budget = start(&path, 5 * DAY / 2);
        assert_eq!(budget.status().spent, before);
        pay(&budget, dollars).await;
        advance(DAY).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_month_s_costs_end_with_it_through_a_restart() {
    let (_folder, path) = place();
    let budget = start(&path, Period::Month);
    pay(&budget, 100.0).await;
    let left = budget.charge(1.0).reserve().await.unwrap_err();
    drop(budget);
    let minute = Duration::from_secs(60);
    advance(left.retry_after().unwrap().saturating_sub(minute)).await;
    assert_eq!(start(&path, Period::Month).status().spent, 100.0);
    advance(2 * minute).await;
    assert_eq!(start(&path, Period::Month).status().spent, 0.0);
}

#[tokio::test]
async fn a_file_cut_off_anywhere_keeps_its_whole_costs_and_takes_more() {
    let (_folder, path) = place();
    let (budget, mut ends) = (start(&path, DAY), Vec::new());
    for dollars in [0.0, 1.0, 2.0] {
        pay(&budget, dollars).await;
        budget.flush().await.unwrap();
        ends.push(fs::read(&path).unwrap().len());
    }
    drop(budget);
    let whole = fs::read(&path).unwrap();
    for cut in ends[0]..=ends[2] {
        // A power cut may leave zeros where the rest was to go.
        let zeros = vec![0; (whole.len() - cut) * usize::from(!ends.contains(&cut))];
        fs::write(&path, [&whole[..cut], &zeros].concat()).unwrap();
        let held = f64::from(u8::from(cut >= ends[1]) + 2 * u8::from(cut >= ends[2]));
        pay(&start(&path, DAY), 4.0).await;
        assert_eq!(start(&path, DAY).status().spent, held + 4.0, "{cut}");
    }
}

#[tokio::test]
async fn records_that_are_restored_at_each_start_count_once() {
    let (_folder, path) = place();
    let mut records = vec![(SystemTime::now() - 9 * DAY, 16.0)];
    for dollars in [1.0, 2.0, 4.0] {
        let budget = start(&path, 30 * DAY);
        records.reverse();
        (records.iter()).for_each(|&(at, cost)| budget.restore(at, cost));
        pay(&budget, dollars).await;
        records.push((SystemTime::now(), dollars));
        assert_eq!(budget.status().spent, 15.0 + 2.0 * dollars);
    }
    let budget = start(&path, 30 * DAY);
    budget.restore(SystemTime::now() - 20 * DAY, 32.0);
    budget.restore(SystemTime::now() - 31 * DAY, 64.0);
    drop(budget);
    assert_eq!(start(&path, 30 * DAY).status().spent, 55.0);
}

#[tokio::test]
async fn a_longer_period_keeps_its_costs_when_the_file_is_made_smaller() {
    let (_folder, path) = place();
    let budget = start(&path, DAY);
    budget.restore(SystemTime::now() - DAY + Duration::from_secs(60), 3.0);
    budget.set_limit(100.0, 30 * DAY).unwrap();
    drop(budget);
    let text = fs::read_to_string(&path).unwrap();
    let month = (30 * DAY).as_millis().to_string();
    assert!(text.lines().last().unwrap().contains(&month), "{text}");
}

#[test]
fn a_file_in_use_or_of_another_kind_is_refused_and_left_alone() {
    let (_folder, path) = place();
    let first = SpendFile::open(&path).unwrap();
    let error = SpendFile::open(&path).unwrap_err().to_string();
    assert!(error.contains("Redis"), "{error}");
    drop(first);
    SpendFile::open(&path).unwrap();

    for text in ["deadline = '60s'\n", "{\"tower_ai_spend\":2}"] {
        fs::write(&path, text).unwrap();
        let error = SpendFile::open(&path).unwrap_err().to_string();
        assert!(error.contains("not a spend file"), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

/// Users keep such files, so this text must open in every later release.
#[tokio::test]
async fn the_first_format_is_read() {
    let (_folder, path) = place();
    drop(start(&path, DAY));
    let at = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let cost = format!(r#"["a \"team\"\n",86400000,{at},1500000000]"#);
    fs::write(&path, format!("{{\"tower_ai_spend\":1}}\n{cost}\r\n{cost}")).unwrap();
    assert_eq!(start(&path, DAY).status().spent, 3.0);
}
