use std::time::Duration;

use tokio::time::advance;
use tower::{Layer, Service, ServiceBuilder};
use tower_ai_fallback::{AnswerLayer, Cache, CacheLayer, Error, Verdict};

use crate::support::{Mock, ask, faults, members, secs};

const HOUR: Duration = secs(3600);

type Answers = Cache<String, &'static str>;

/// Keyed by the whole request, unless that is `private`.
fn cached<S>(
    cache: &Answers,
    inner: S,
) -> impl Service<String, Response = &'static str, Error = Error> + Clone + use<S>
where
    S: Service<String, Response = &'static str, Error: Into<tower::BoxError>> + Clone,
{
    let key = |request: &String| (request != "private").then(|| request.clone());
    CacheLayer::new(cache.clone(), key, |key, answer| key.len() + answer.len())
        .classifier(faults())
        .layer(inner)
}

#[tokio::test(start_paused = true)]
async fn walks_first_member_second_cache_static_answer_and_back() {
    let (a, b) = (Mock::new("a"), Mock::new("b"));
    let chain = members(&[&a, &b]).build().unwrap();
    let service = ServiceBuilder::new()
        .layer(AnswerLayer::new(|_: &String, _: &Error| Some("static")))
        .service(cached(&Cache::new(1 << 20, HOUR).unwrap(), chain));
    let answer = async || ask(&service, "q".to_owned()).await.unwrap();

    assert_eq!(answer().await, "a");
    a.fail(Verdict::Transient);
    assert_eq!(answer().await, "b");
    b.fail(Verdict::Transient);
    assert_eq!(answer().await, "b", "the last good answer");
    advance(HOUR).await;
    assert_eq!(answer().await, "static");
    a.heal();
    assert_eq!(answer().await, "a");
    assert_eq!((a.calls().len(), b.calls().len()), (5, 3));
}

#[tokio::test]
async fn only_the_same_key_is_served_and_never_for_the_callers_own_mistake() {
    let mock = Mock::new("live");
    let service = cached(&Cache::new(1 << 20, HOUR).unwrap(), mock.clone());
    let is_served = async |request: &str| ask(&service, request.to_owned()).await.is_ok();
    assert!(is_served("tenant 1: q").await && is_served("private").await);
    mock.fail(Verdict::Transient);
    assert!(is_served("tenant 1: q").await);
    assert!(!is_served("tenant 2: q").await);
    assert!(!is_served("private").await);
    mock.fail(Verdict::Invalid);
    assert!(!is_served("tenant 1: q").await);
}

#[tokio::test(start_paused = true)]
async fn a_success_renews_an_answer_and_serving_it_does_not() {
    let (mock, cache) = (Mock::new("live"), Cache::new(1 << 20, secs(60)).unwrap());
    let service = cached(&cache, mock.clone());
    let is_served = async || ask(&service, "q".to_owned()).await.is_ok();
    for _ in 0..2 {
        assert!(is_served().await);
        advance(secs(59)).await;
    }
    mock.fail(Verdict::Transient);
    assert!(is_served().await);
    advance(secs(1)).await;
    assert!(!is_served().await);
    assert_eq!(cache.bytes(), 0);
}

#[tokio::test]
async fn long_keys_count_against_the_bytes() {
    let cache = Cache::new(100_000, HOUR).unwrap();
    let service = cached(&cache, Mock::new("short"));
    let requests: Vec<_> = (0..200).map(|n| format!("{n:10000}")).collect();
    for request in &requests {
        ask(&service, request.clone()).await.unwrap();
    }
    let kept = requests.iter().filter_map(|key| cache.get(key)).count();
    assert!((5..10).contains(&kept), "{kept}");
}

#[test]
fn it_stays_within_its_bytes_whatever_the_size_of_an_answer() {
    for size in [0, 1000, 40_000] {
        let cache = Cache::new(100_000, HOUR).unwrap();
        for key in 0..10_000 {
            cache.insert(key, (), size);
            assert!(cache.bytes() <= 100_000);
        }
        let kept = (0..10_000).filter_map(|key| cache.get(&key)).count();
        assert!((1..=100_000 / size.max(64)).contains(&kept), "{kept}");
    }
}

#[test]
fn an_answer_too_large_to_keep_evicts_only_the_one_it_replaces() {
    let cache = Cache::new(10_000, HOUR).unwrap();
    cache.insert("other", 1, 100);
    cache.insert("key", 2, 100);
    cache.insert("key", 3, usize::MAX);
    assert_eq!((cache.get(&"other"), cache.get(&"key")), (Some(1), None));
}
