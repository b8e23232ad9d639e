use std::time::Duration;

use tower_ai_fallback::{Cache, Chain, Verdict};

use crate::queue::{builder, defer, start};
use crate::support::{Mock, ask, members, secs};

#[test]
fn a_bad_setting_is_named_and_no_runtime_is_needed() {
    let a = Mock::new("a");
    let chain = || members::<()>(&[&a]);
    let cache = Cache::<u8, u8>::new;
    for (error, setting) in [
        (Chain::<(), ()>::builder().build().err(), "member"),
        (chain().peer("a", a.clone()).build().err(), "a.name"),
        (cache(0, secs(1)).err(), "max_bytes"),
        (cache(1, secs(0)).err(), "max_age"),
        (builder(&a).capacity(0).build().err(), "capacity"),
        (builder(&a).concurrency(0).build().err(), "concurrency"),
        (builder(&a).max_age(secs(0)).build().err(), "max_age"),
    ] {
        assert_eq!(error.unwrap().setting(), setting);
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_and_smallest_settings_work() {
    let a = Mock::failing("a", Verdict::Transient);
    let chain = members(&[&a]).weight(u32::MAX);
    let chain = chain.peer("b", Mock::new("b")).weight(u32::MAX);
    assert_eq!(ask(&chain.build().unwrap(), ()).await.unwrap(), "b");

    for (max_bytes, kept) in [(u64::MAX, Some(2)), (1, None)] {
        let cache = Cache::new(max_bytes, Duration::MAX).unwrap();
        cache.insert(1, 2, 3);
        assert_eq!(cache.get(&1), kept);
    }

    let queue = builder(&a).capacity(usize::MAX).concurrency(usize::MAX);
    let ticket = defer(&start(queue.max_age(Duration::MAX)), 1).await;
    a.heal();
    assert_eq!(ticket.await.unwrap(), "a");
}
