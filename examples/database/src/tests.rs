use super::*;

#[tokio::test(start_paused = true)]
async fn a_lock_is_retried_and_opens_the_circuit_and_a_duplicate_does_neither() {
    let (folder, mut out) = (tempfile::tempdir().unwrap(), Vec::new());
    run(folder.path(), &mut out).await.unwrap();

    let out = String::from_utf8(out).unwrap();
    let (story, metrics) = out.split_once("\n\n").unwrap();
    assert_eq!(
        Vec::from_iter(story.lines().filter_map(|line| line.split(';').next())),
        [
            "healthy     closed     0 failed  order 1 stored",
            "duplicate   closed     0 failed  order 1 failed: UNIQUE constraint failed: orders.id",
            "brief lock  closed     1 failed  order 2 stored",
            "long lock   closed     4 failed  order 3 failed: database is locked",
            "no retries  closed     5 failed  order 4 failed: database is locked",
            "no retries  open       6 failed  order 5 failed: database is locked",
            "no retries  open       6 failed  order 6 refused: the `orders-db` circuit is open",
            "unlocked    half-open  6 failed  order 7 stored",
            "unlocked    closed     6 failed  order 8 stored",
        ]
    );
    for line in [
        r#"retry_requests_total{name="orders-db"} 9"#,
        r#"retry_events_total{name="orders-db",event="retried"} 3"#,
        r#"retry_events_total{name="orders-db",event="recovered"} 1"#,
        r#"breaker_calls_total{name="orders-db",result="succeeded"} 4"#,
        r#"breaker_calls_total{name="orders-db",result="failed"} 6"#,
        r#"breaker_calls_total{name="orders-db",result="rejected"} 1"#,
        r#"breaker_calls_total{name="orders-db",result="neutral"} 1"#,
        r#"breaker_openings_total{name="orders-db"} 1"#,
        r#"breaker_state{name="orders-db"} 0"#,
        r#"limiter_calls_total{name="orders-db",result="admitted"} 11"#,
    ] {
        assert!(
            metrics.contains(&format!("\ntower_ai_{line}\n")),
            "{line} in {metrics}"
        );
    }

    let db = Connection::open(folder.path().join("orders.db")).unwrap();
    let query = "SELECT group_concat(id ORDER BY id) FROM orders";
    let ids: String = db.query_row(query, [], |row| row.get(0)).unwrap();
    assert_eq!(ids, "1,2,7,8");
}

#[tokio::test(start_paused = true)]
async fn the_peer_does_the_same_job_but_a_reload_closes_its_circuit() {
    let folder = tempfile::tempdir().unwrap();
    let (db, file) = (
        folder.path().join("orders.db"),
        folder.path().join("orders.toml"),
    );
    fs::write(&file, SETTINGS).unwrap();
    let orders = peer::Orders::new(Table::open(&db).unwrap(), &file).unwrap();
    let is_refused = async |id| orders.store(id).await.unwrap_err().is_circuit_open();
    orders.store(1).await.unwrap();
    for _ in 0..9 {
        assert!(!is_refused(1).await);
    }

    let other = Connection::open(&db).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    assert_eq!([is_refused(2).await, is_refused(3).await], [false, true]);
    orders.load(&file).unwrap();
    assert!(!is_refused(4).await);
}
