use tower::{Layer, ServiceExt, service_fn};
use tower_ai_breaker::{Breaker, BreakerLayer, Breakers, State, Verdict};

use crate::secs;

fn breakers(max_keys: usize) -> Breakers<u32> {
    Breakers::new(max_keys, |key: &u32| Breaker::new(key.to_string())).unwrap()
}

fn keys(breakers: &Breakers<u32>) -> Vec<u32> {
    let mut keys: Vec<_> = breakers.entries().into_iter().map(|(key, _)| key).collect();
    keys.sort_unstable();
    keys
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_circuit_and_settings() {
    let make = |key: &u32| {
        Breaker::builder("t")
            .consecutive_failures(*key)
            .build()
            .unwrap()
    };
    let layer = BreakerLayer::keyed(Breakers::new(10, make).unwrap(), |key: &u32| *key);
    let service = layer.layer(service_fn(|_: u32| async { Err::<(), _>("down") }));
    let mut rejected = Vec::new();
    for key in [1, 2, 1, 2, 2] {
        let error = service.clone().oneshot(key).await.unwrap_err();
        rejected.push(error.verdict() == Verdict::Rejected);
    }
    assert_eq!(rejected, [false, false, true, false, true]);
}

#[tokio::test(start_paused = true)]
async fn an_open_or_busy_circuit_outlives_any_number_of_idle_ones() {
    let breakers = breakers(8);
    breakers.get(&0).trip(secs(30));
    let in_flight = breakers.get(&1).try_acquire().unwrap();
    (2..5_000).for_each(|key| drop(breakers.get(&key)));
    assert_eq!(keys(&breakers).len(), 8);
    assert_eq!(breakers.get(&0).state(), State::Open);
    in_flight.record(Verdict::Transient);
    assert_eq!(breakers.get(&1).status().failed, 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_in_use_is_spared_for_one_that_is_not() {
    let breakers = breakers(2);
    [1, 2, 1, 3].iter().for_each(|key| drop(breakers.get(key)));
    assert_eq!(keys(&breakers), [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_table_of_open_circuits_still_serves_and_frees_up_once_they_go_unused() {
    let breakers = breakers(1);
    breakers.get(&0).trip(secs(10));
    for (wait, kept) in [(0, 0), (39, 0), (1, 1)] {
        tokio::time::advance(secs(wait)).await;
        assert!(breakers.get(&1).try_acquire().is_ok());
        assert_eq!(keys(&breakers), [kept]);
    }
}
