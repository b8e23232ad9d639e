//! Who is asked, and in what order.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower::{ServiceExt, service_fn};
use tower_ai_fallback::{BoxError, Chain, DynError, Outcome, Rejection, Verdict};

use crate::support::{Dead, Mock, ask, chain, hinted, members, secs};

#[tokio::test(start_paused = true)]
async fn every_failure_but_the_callers_own_moves_on_at_once() {
    let start = Instant::now();
    for fault in [
        Verdict::Transient.into(),
        hinted(Verdict::Throttled, 20),
        Verdict::Unusable.into(),
        Verdict::Unfit.into(),
        hinted(Outcome::rejected(Rejection::CircuitOpen), 30),
        hinted(Outcome::rejected(Rejection::QuotaSpent), 30),
        Outcome::rejected(Rejection::QueueFull),
    ] {
        let (a, b, c) = (Mock::failing("a", fault), Mock::new("b"), Mock::new("c"));
        assert_eq!(ask(&chain(&[&a, &b, &c]), ()).await.unwrap(), "b");
        assert_eq!((a.calls().len(), c.calls().len()), (1, 0), "{fault:?}");
    }
    assert_eq!(start.elapsed(), secs(0));
}

#[tokio::test]
async fn the_first_member_is_used_again_as_soon_as_it_recovers() {
    let (a, b) = (Mock::failing("a", Verdict::Unusable), Mock::new("b"));
    let chain = chain(&[&a, &b]);
    assert_eq!(ask(&chain, ()).await.unwrap(), "b");
    a.heal();
    assert_eq!(ask(&chain, ()).await.unwrap(), "a");
    assert_eq!(b.calls().len(), 1);
}

#[tokio::test]
async fn members_of_different_types_make_a_chain_that_can_be_spawned() {
    let io = service_fn(async |()| Err(io::Error::other("down")));
    let boxed = service_fn(async |()| Err::<_, BoxError>("down".into()));
    let chain = Chain::builder()
        .member("io", io)
        .member("boxed", boxed)
        .member("dead", Dead)
        .member("nested", chain(&[&Mock::new("inner")]))
        .build()
        .unwrap();
    let answer = tokio::spawn(chain.oneshot(())).await.unwrap();
    assert_eq!(answer.unwrap(), "inner");
}

#[tokio::test]
async fn a_reply_that_the_classifier_faults_moves_on() {
    let judge = |result: Result<&&str, &DynError>| match result {
        Ok(&"b") => Verdict::Success,
        _ => Verdict::Transient,
    };
    let chain = members(&[&Mock::new("a"), &Mock::new("b")]).classifier(judge);
    assert_eq!(ask(&chain.build().unwrap(), ()).await.unwrap(), "b");
}

#[tokio::test]
async fn what_one_member_adds_to_a_request_never_reaches_the_next() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let signing = |key: &'static str, result: Result<(), &'static str>| {
        let seen = Arc::clone(&seen);
        service_fn(move |mut request: Vec<&'static str>| {
            request.push(key);
            seen.lock().unwrap().push(request.join(" "));
            std::future::ready(result)
        })
    };
    let chain = Chain::builder()
        .member("a", signing("key-a", Err("down")))
        .member("b", signing("key-b", Ok(())))
        .build()
        .unwrap();
    for request in ["one", "two"] {
        ask(&chain, vec![request]).await.unwrap();
    }
    let expected = ["one key-a", "one key-b", "two key-a", "two key-b"];
    assert_eq!(*seen.lock().unwrap(), expected);
}

#[tokio::test]
async fn a_malformed_request_gets_its_error_and_no_tour() {
    let (a, b) = (Mock::failing("a", Verdict::Invalid), Mock::new("b"));
    let error = ask(&chain(&[&a, &b]), ()).await.unwrap_err();
    assert_eq!(error.verdict(), Verdict::Invalid);
    assert_eq!(error.to_string(), "a broke");
    assert!(b.calls().is_empty());
}

#[tokio::test]
async fn invalid_from_a_later_member_moves_on_and_is_returned_if_nobody_answers() {
    let a = Mock::failing("a", Verdict::Transient);
    let (b, c) = (Mock::failing("b", Verdict::Invalid), Mock::new("c"));
    let chain = chain(&[&a, &b, &c]);
    assert_eq!(ask(&chain, ()).await.unwrap(), "c");
    c.fail(Verdict::Transient);
    let error = ask(&chain, ()).await.unwrap_err();
    assert_eq!(error.verdict(), Verdict::Invalid);
}

/// How many in 100 requests each of `names` answers.
async fn shares<const N: usize>(chain: &Chain<(), &'static str>, names: [&str; N]) -> [u32; N] {
    let mut counts = HashMap::<_, u32>::new();
    for _ in 0..10_000 {
        *counts.entry(ask(chain, ()).await.unwrap()).or_default() += 1;
    }
    names.map(|name| counts.get(name).map_or(0, |count| count.div_ceil(100)))
}

#[tokio::test]
async fn equals_share_traffic_by_weight_and_so_the_traffic_of_one_that_fails() {
    let [a, b, c, last] = ["a", "b", "c", "last"].map(Mock::new);
    let chain = members(&[&a])
        .weight(6)
        .peer("b", b.clone())
        .weight(3)
        .peer("c", c.clone())
        .member("last", last)
        .seed(1)
        .build()
        .unwrap();
    let check = async |expected: [u32; 4]| {
        let shares = shares(&chain, ["a", "b", "c", "last"]).await;
        let mut pairs = shares.into_iter().zip(expected);
        let is_near = pairs.all(|(got, want)| got.abs_diff(want) <= want.min(2));
        assert!(is_near, "{shares:?}");
    };
    check([60, 30, 10, 0]).await;
    a.fail(Verdict::Transient);
    check([0, 75, 25, 0]).await;
    b.fail(Verdict::Transient);
    c.fail(Verdict::Transient);
    check([0, 0, 0, 100]).await;
}

#[tokio::test]
async fn a_seed_repeats_the_choices() {
    let choices = async |seed| {
        let builder = members(&[&Mock::new("a")]).peer("b", Mock::new("b"));
        let chain = builder.seed(seed).build().unwrap();
        let mut choices = String::new();
        for _ in 0..64 {
            choices += ask(&chain, ()).await.unwrap();
        }
        choices
    };
    assert_eq!(choices(1).await, choices(1).await);
    assert_ne!(choices(1).await, choices(2).await);
}
