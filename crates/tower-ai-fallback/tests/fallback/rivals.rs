//! When a call gets a rival, who that is, and what it costs.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tower::limit::ConcurrencyLimit;
use tower::util::BoxCloneSyncService;
use tower::{ServiceBuilder, ServiceExt};
use tower_ai_core::kit::{Signs, note_alive};
use tower_ai_core::{Classify, Context, Deadline, Repeat};
use tower_ai_fallback::latency::{Latency, LatencyLayer};
use tower_ai_fallback::{Chain, ChainBuilder, Error, Outcome, Rejection, Rivals, Route, Verdict};

use crate::support::{Mock, ask, ask_in, faults, hinted, members, secs, story};

const MS: Duration = Duration::from_millis(1);
const HANG: Duration = secs(100_000);

type Names = Chain<(), &'static str>;

/// A mock whose latency is learned. It hangs until it is told otherwise.
struct Timed {
    mock: Mock,
    latency: Latency,
    /// Whether each of its failures was its own fault, as a breaker above it would see them.
    blamed: Arc<Mutex<Vec<bool>>>,
}

impl Timed {
    fn new(name: &'static str) -> Self {
        Self {
            mock: taking(name, HANG),
            latency: Latency::new(),
            blamed: Arc::default(),
        }
    }

    fn service(&self) -> BoxCloneSyncService<(), &'static str, Error> {
        let blamed = Arc::clone(&self.blamed);
        let service = ServiceBuilder::new()
            .map_err(move |error: Error| {
                blamed.lock().unwrap().push(error.outcome().is_fault());
                error
            })
            .layer(LatencyLayer::new(self.latency.clone()).classifier(faults()))
            .service(self.mock.clone());
        BoxCloneSyncService::new(service)
    }

    /// Has its latency learn of calls, made beside any chain, that take `time` or are given up on.
    async fn learn(&self, calls: usize, time: Duration, patience: Duration) {
        let layer = LatencyLayer::new(self.latency.clone());
        let service = ServiceBuilder::new().layer(layer).service(taking("", time));
        join_all((0..calls).map(|_| timeout(patience, ask(&service, ())))).await;
    }

    fn rivals(&self) -> Rivals {
        Rivals::new(self.latency.clone())
    }

    fn after(&self, seconds: u64) -> Rivals {
        self.rivals().after(secs(seconds))
    }

    fn first(&self, rivals: Rivals) -> ChainBuilder<(), &'static str> {
        let builder = members(&[]).member(self.mock.name, self.service());
        builder.rivals(rivals)
    }

    fn then(&self, rivals: Rivals, backup: &Mock) -> Names {
        let builder = self.first(rivals).member(backup.name, backup.clone());
        builder.build().unwrap()
    }

    /// A chain that comes to this member after `first`.
    fn behind(&self, first: &Mock, pays: bool) -> Names {
        let builder = members(&[first]).repeat_if(Latency::new(), move |_| pays);
        let builder = builder.member(self.mock.name, self.service());
        self.repeated(builder.rivals(self.after(2)), pays)
    }

    /// Lets this member, which was added last, be asked again. The chain is for one request.
    fn repeated(&self, builder: ChainBuilder<(), &'static str>, pays: bool) -> Names {
        let (builder, route) = (
            builder.repeat_if(self.latency.clone(), move |_| pays),
            Route::new(),
        );
        builder
            .route(move |()| Some(route.clone()))
            .build()
            .unwrap()
    }

    /// A member that has answered once, in a millisecond.
    async fn known(name: &'static str) -> Self {
        let timed = Self::new(name);
        timed.learn(1, MS, HANG).await;
        timed
    }
}

fn taking(name: &'static str, time: Duration) -> Mock {
    let mock = Mock::new(name);
    mock.take(time);
    mock
}

/// Who answers, and after how long.
async fn answer(chain: &Names) -> (&'static str, Duration) {
    let start = Instant::now();
    let answered = timeout(secs(100), ask(chain, ())).await;
    (answered.unwrap().unwrap(), start.elapsed())
}

fn under_retry() -> Context {
    Context::new().with_retries_left(2)
}

/// Makes a request that nobody answers, and leaves after `seconds`.
async fn give_up(chain: &Names, seconds: u64) {
    timeout(secs(seconds), ask_in(under_retry(), chain, ()))
        .await
        .unwrap_err();
}

async fn at<T>(time: Duration, event: impl AsyncFnOnce() -> T) -> T {
    sleep(time).await;
    event().await
}

/// Timers round up to a millisecond.
#[track_caller]
fn assert_at(found: Duration, expected: Duration) {
    assert!(found.abs_diff(expected) <= MS, "{found:?} {expected:?}");
}

#[tokio::test(start_paused = true)]
async fn an_overdue_call_is_not_cut_and_the_first_answer_wins() {
    for (leader, rival, winner, blamed) in [
        (2100, 0, ("a", 2100 * MS), [vec![], vec![]]),
        (9000, 20_000, ("a", secs(9)), [vec![], vec![false]]),
        (9000, 1000, ("b", 3200 * MS), [vec![true], vec![]]),
    ] {
        let (a, b) = (Timed::new("a"), Timed::new("b"));
        a.mock.take(leader * MS);
        b.mock.take(rival * MS);
        let chain = a.first(a.rivals().after(2200 * MS));
        let chain = chain.member("b", b.service()).build().unwrap();
        assert_eq!(answer(&chain).await, winner);
        assert_eq!([a, b].map(|it| it.blamed.lock().unwrap().clone()), blamed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_race_goes_on_when_either_call_fails() {
    for (failing, winner) in [(0, ("b", secs(12))), (1, ("a", secs(10)))] {
        let (a, b) = (Timed::new("a"), taking("b", secs(10)));
        a.mock.take(secs(10));
        [&a.mock, &b][failing].fail(Verdict::Transient);
        [&a.mock, &b][failing].take(secs(5));
        assert_eq!(answer(&a.then(a.after(2), &b)).await, winner);
        assert_eq!((a.mock.calls(), b.calls()), (vec![0], vec![2]));
    }
}

#[tokio::test(start_paused = true)]
async fn the_loser_is_listed_just_before_the_attempt_that_settled_the_request() {
    let (a, b) = (Timed::new("a"), taking("b", HANG));
    a.mock.take(secs(5));
    a.mock.fail(Verdict::Invalid);
    let error = ask(&a.then(a.after(2), &b), ()).await.unwrap_err();
    assert_eq!(story(error.attempts()), "b transient, a invalid");
}

#[tokio::test(start_paused = true)]
async fn failures_are_given_in_the_members_order_whichever_ended_first() {
    let [a, c] = ["a", "c"].map(|name| Mock::failing(name, Verdict::Unusable));
    let b = Timed::new("b");
    b.mock.take(secs(5));
    b.mock.fail(Verdict::Transient);
    let chain = members(&[&a]).member("b", b.service()).rivals(b.after(2));
    let chain = chain.member("c", c).build().unwrap();
    let error = ask(&chain, ()).await.unwrap_err();
    assert_eq!(
        story(error.attempts()),
        "a unusable, c unusable, b transient"
    );
    assert_eq!(
        Vec::from_iter(error.failures().map(|it| it.0)),
        ["a", "b", "c"]
    );
}

#[tokio::test(start_paused = true)]
async fn half_of_the_time_left_is_kept_for_a_backup_even_from_a_call_not_yet_sent() {
    for length in [400 * MS, 40_200 * MS] {
        let (a, b) = (Timed::new("a"), Mock::new("b"));
        let untimed = members(&[&a.mock]).rivals(a.rivals());
        let untimed = untimed.member("b", b.clone()).build().unwrap();
        for chain in [a.then(a.rivals(), &b), untimed] {
            let answered = Deadline::configured(length).scope(answer(&chain));
            assert_eq!(answered.await, ("b", length / 2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn losing_counts_against_a_member_unless_only_a_callers_own_deadline_hurried_it() {
    let (configured, own): (fn(_) -> _, fn(_) -> _) = (Deadline::configured, Deadline::after);
    for (deadline, after, is_blamed) in [(configured, 99, true), (own, 99, false), (own, 2, true)] {
        let a = Timed::new("a");
        let chain = a.then(a.after(after), &Mock::new("b"));
        deadline(secs(40)).scope(answer(&chain)).await;
        assert_eq!(*a.blamed.lock().unwrap(), [is_blamed]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_deadline_stretches_the_time_that_was_set_unless_it_is_the_default() {
    for (deadline, due) in [(Some(12), 5), (Some(40), 10), (None, 5)] {
        let a = Timed::new("a");
        let chain = a.then(a.after(5).or_share_of_deadline(0.25), &Mock::new("b"));
        let answered = Deadline::configured_or_default(deadline.map(secs)).scope(answer(&chain));
        assert_eq!(answered.await, ("b", secs(due)));
    }
}

#[tokio::test(start_paused = true)]
async fn no_fixed_time_is_up_before_a_quarter_longer_than_nearly_all_answers() {
    for (after, deadline) in [(2, 1000), (1000, 16)] {
        let a = Timed::new("a");
        a.learn(90, secs(1), HANG).await;
        a.learn(10, secs(10), HANG).await;
        let chain = a.then(a.after(after), &Mock::new("b"));
        let answered = Deadline::configured(secs(deadline)).scope(answer(&chain));
        let slowest = a.latency.quantile(0.99).unwrap();
        assert_at(answered.await.1, slowest.mul_f64(1.25));
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_is_overdue_once_it_is_slower_than_nine_answers_in_ten() {
    let a = Timed::new("a");
    a.learn(90, secs(3), HANG).await;
    a.learn(10, secs(30), HANG).await;
    let probe = a.service().map_future(async |call| {
        Signs::with(|signs| signs.is_probe = true);
        call.await
    });
    let chain = members(&[]).member("a", probe).rivals(a.rivals());
    let chain = chain.member("b", Mock::new("b")).build().unwrap();
    assert_at(answer(&chain).await.1, a.latency.quantile(0.9).unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_service_is_working_on_is_never_overdue() {
    let latency = Latency::new();
    let thinking = ServiceBuilder::new()
        .layer(LatencyLayer::new(latency.clone()))
        .service_fn(async |()| {
            note_alive();
            sleep(secs(30)).await;
            Ok::<_, Error>("a")
        });
    let chain = members(&[]).member("a", thinking);
    let chain = chain.rivals(Rivals::new(latency).after(secs(2)));
    let chain = chain.member("b", Mock::new("b")).build().unwrap();
    let answered = Deadline::configured(secs(40)).scope(answer(&chain));
    assert_eq!(answered.await, ("a", secs(30)));
}

#[tokio::test(start_paused = true)]
async fn a_silent_members_callers_get_rivals_soon_and_later_ones_after_its_usual_time() {
    let a = Timed::new("a");
    a.learn(256, secs(16), HANG).await;
    let (chain, usual) = (a.then(a.rivals(), &Mock::new("b")), secs(16));
    let newest = at(secs(30), async || answer(&chain).await);
    let (oldest, newest) = tokio::join!(join_all((0..3).map(|_| answer(&chain))), newest);
    for waited in oldest.iter().map(|it| it.1).chain([newest.1 + secs(30)]) {
        assert!(
            (2 * usual..2 * usual + secs(6)).contains(&waited),
            "{waited:?}"
        );
    }
    sleep(secs(1)).await;
    assert_at(answer(&chain).await.1, a.latency.quantile(0.9).unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_unsafe_to_repeat_gets_no_rival() {
    struct Once;
    impl Classify<(), &'static str> for Once {
        fn response(&self, _: &&'static str) -> Outcome {
            Verdict::Success.into()
        }

        fn repeat(&self, (): &()) -> Repeat {
            Repeat::Never
        }
    }
    let a = Timed::new("a");
    a.mock.take(secs(30));
    let chain = a.first(a.after(2)).member("b", Mock::new("b"));
    let chain = chain.classifier(Once).build().unwrap();
    assert_eq!(answer(&chain).await, ("a", secs(30)));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_hedged_already_gets_no_rival() {
    for (copies, rivals) in [(1, 1), (2, 0)] {
        let (a, route) = (Timed::new("a"), Route::new());
        let chain = a.first(a.after(2)).member("b", taking("b", HANG));
        let chain = chain.route(move |()| Some(route.clone())).build().unwrap();
        join_all((0..copies).map(|_| give_up(&chain, 10))).await;
        assert_eq!(chain.status().rivals, rivals);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rival_that_hangs_too_gives_way_only_to_an_untried_member() {
    for (has_third, winner) in [(true, ("c", secs(5))), (false, ("b", secs(32)))] {
        let (a, b) = (Timed::new("a"), Timed::new("b"));
        b.mock.take(secs(30));
        let mut chain = a.first(a.after(2)).member("b", b.service());
        chain = chain.rivals(b.after(3));
        if has_third {
            chain = chain.member("c", Mock::new("c"));
        }
        assert_eq!(answer(&chain.build().unwrap()).await, winner);
        assert_eq!(b.blamed.lock().unwrap().contains(&true), has_third);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_member_is_its_own_rival_only_with_something_learned_and_a_retry_paid_for() {
    for (answers, pays, retries, calls) in [
        (1, true, 1, vec![0, 2]),
        (0, true, 1, vec![0]),
        (1, true, 0, vec![0]),
        (1, false, 1, vec![0]),
    ] {
        let a = Timed::new("a");
        a.learn(answers, MS, HANG).await;
        let chain = a.repeated(a.first(a.after(2)), pays);
        let context = Context::new().with_retries_left(retries);
        timeout(secs(60), ask_in(context, &chain, ()))
            .await
            .unwrap_err();
        assert_eq!(a.mock.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_is_not_its_own_rival_while_it_is_silent() {
    let a = Timed::new("a");
    a.learn(256, secs(1), HANG).await;
    a.learn(3, HANG, secs(10)).await;
    give_up(&a.repeated(a.first(a.after(2)), true), 60).await;
    assert_eq!(a.mock.calls().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_member_is_its_own_rival_once_at_most() {
    let a = Timed::known("a").await;
    let chain = a.repeated(a.first(a.after(2)), true);
    let starts_failing = at(secs(1), async || {
        a.mock.take(secs(3));
        a.mock.fail(Verdict::Transient);
    });
    tokio::join!(give_up(&chain, 60), starts_failing);
    assert_eq!(a.mock.calls(), [0, 2]);
}

#[tokio::test(start_paused = true)]
async fn an_earlier_member_is_a_rival_after_its_hint_and_for_a_price_if_it_failed() {
    let open = Outcome::rejected(Rejection::CircuitOpen);
    for (said, pays, calls) in [
        (hinted(open, 5), false, vec![0, 5]),
        (hinted(Verdict::Throttled, 3), true, vec![0, 3]),
        (Verdict::Transient.into(), true, vec![0, 2]),
        (Verdict::Transient.into(), false, vec![0]),
        (Verdict::Unusable.into(), true, vec![0]),
    ] {
        let (a, b) = (Mock::failing("a", said), Timed::new("b"));
        let chain = b.behind(&a, pays);
        tokio::join!(give_up(&chain, 60), at(MS, async || a.take(HANG)));
        assert_eq!(a.calls(), calls, "{said:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_is_its_own_rival_only_if_no_other_may_be_asked_soon() {
    for (hint, calls) in [(4, vec![0]), (30, vec![0, 2])] {
        let a = Mock::failing("a", hinted(Verdict::Throttled, hint));
        let b = Timed::known("b").await;
        let chain = b.behind(&a, true);
        tokio::join!(give_up(&chain, 60), at(MS, async || a.take(HANG)));
        assert_eq!(b.mock.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rival_that_a_layer_refuses_is_tried_each_second_and_listed_once() {
    let a = Timed::new("a");
    let b = Mock::failing("b", Outcome::rejected(Rejection::QuotaSpent));
    a.mock.take(5200 * MS);
    a.mock.fail(Verdict::Invalid);
    let error = ask(&a.then(a.after(2), &b), ()).await.unwrap_err();
    assert_eq!(b.calls(), [2, 3, 4, 5]);
    assert_eq!(story(error.attempts()), "b rejected, a invalid");
}

#[tokio::test(start_paused = true)]
async fn the_time_that_was_set_runs_from_when_a_call_is_sent() {
    let a = Timed::known("a").await;
    let narrow = ConcurrencyLimit::new(a.service(), 1);
    let chain = members(&[]).member("a", narrow.clone());
    let chain = a.repeated(chain.rivals(a.after(2)), true);
    let holder = timeout(secs(10), ask(&narrow, ()));
    let sent_before = at(secs(11), async || chain.status().rivals);
    let (_, (), early) = tokio::join!(biased; holder, give_up(&chain, 13), sent_before);
    assert!(early == 0 && chain.status().rivals > 0);
}

/// How many of a hundred calls that all hang get a rival. The chain's `after` is a second.
async fn rivals_sent(chain: &Names, a: &Timed, b: &Mock) -> usize {
    for mock in [&a.mock, b] {
        mock.heal();
        mock.take(HANG);
    }
    let before = b.calls().len();
    let waits = (0..100).map(|_| timeout(1900 * MS, ask(chain, ())));
    join_all(waits).await;
    b.calls().len() - before
}

#[tokio::test(start_paused = true)]
async fn in_a_real_hang_one_call_gets_a_rival_and_the_rest_follow_once_it_has_won() {
    let (a, b) = (Timed::new("a"), taking("b", 900 * MS));
    let chain = a.then(a.after(4), &b);
    join_all((0..500).map(|_| answer(&chain))).await;
    let calls = b.calls();
    let waves = calls.chunk_by(|a, b| a == b).map(|it| (it[0], it.len()));
    assert_eq!(Vec::from_iter(waves), [(4, 1), (5, 499)]);
}

#[tokio::test(start_paused = true)]
async fn a_win_is_proof_if_it_took_half_the_time_or_was_as_quick_as_usual_or_beat_many() {
    for (usual, unanswered, rival, is_proof) in [
        (None, 0, 900, true),
        (None, 0, 1100, false),
        (Some(700), 0, 1900, true),
        (Some(300), 0, 1100, false),
        (Some(100), 3, 3000, false),
        (Some(100), 30, 3000, true),
    ] {
        let (a, b) = (Timed::new("a"), taking("b", rival * MS));
        if let Some(usual) = usual {
            a.learn(256, usual * MS, HANG).await;
        }
        a.learn(unanswered, HANG, secs(2)).await;
        let rivals = a.after(1);
        answer(&a.then(rivals.clone(), &b)).await;
        sleep(rival * MS).await;
        let other_work = Timed::new("a");
        let chain = other_work.then(rivals.for_latency(other_work.latency.clone()), &b);
        let sent = rivals_sent(&chain, &other_work, &b).await;
        assert_eq!(sent, if is_proof { 100 } else { 1 }, "{usual:?} {rival}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_win_is_no_proof_if_the_member_answered_someone_meanwhile() {
    let (a, b) = (Timed::new("a"), taking("b", 900 * MS));
    let chain = a.then(a.after(1), &b);
    let meanwhile = at(1200 * MS, async || a.learn(1, MS, HANG).await);
    tokio::join!(answer(&chain), meanwhile);
    sleep(MS).await;
    assert_eq!(rivals_sent(&chain, &a, &b).await, 1);
}

#[tokio::test(start_paused = true)]
async fn proof_lapses_after_ten_seconds_if_the_member_is_answering_again() {
    for (answers, later, sent) in [(0, 3600, 100), (1, 5, 100), (1, 10, 1)] {
        let (a, b) = (Timed::new("a"), Mock::new("b"));
        let chain = a.then(a.after(1), &b);
        answer(&chain).await;
        at(secs(later), async || a.learn(answers, MS, HANG).await).await;
        assert_eq!(rivals_sent(&chain, &a, &b).await, sent, "{answers} {later}");
    }
}

#[tokio::test(start_paused = true)]
async fn long_work_costs_one_rival_though_the_trial_ends_before_the_rest() {
    let (a, b) = (Timed::new("a"), taking("b", secs(60)));
    let chain = a.then(a.after(1), &b);
    a.mock.take(secs(50));
    let rest = at(100 * MS, async || {
        a.mock.take(secs(90));
        join_all((0..7).map(|_| answer(&chain))).await
    });
    tokio::join!(answer(&chain), rest);
    assert_eq!(b.calls(), [1]);

    // That says nothing of a call that begins later.
    a.learn(256, MS, HANG).await;
    a.mock.take(HANG);
    answer(&chain).await;
    assert_eq!(b.calls(), [1, 91]);
}

#[tokio::test(start_paused = true)]
async fn a_trial_that_hangs_gives_way_only_while_the_member_answers_others() {
    for (answers, calls) in [(0, vec![1]), (1, vec![1, 11])] {
        let (a, b) = (Timed::new("a"), taking("b", HANG));
        let chain = a.then(a.after(1), &b);
        let meanwhile = at(secs(5), async || a.learn(answers, MS, HANG).await);
        tokio::join!(join_all((0..2).map(|_| give_up(&chain, 30))), meanwhile);
        // The first caller to leave frees the trial for the other.
        assert_eq!(
            Vec::from_iter(b.calls().into_iter().filter(|at| *at < 30)),
            calls
        );
    }
}
