//! Every order of breaker, retry, limiter and fallback, through one scenario.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use tokio::time::{Instant, advance};
use tower::{BoxError, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_ai::breaker::{Breaker, BreakerLayer, State};
use tower_ai::fallback::FallbackLayer;
use tower_ai::http::Http;
use tower_ai::ratelimit::{Limiter, Quota, RateLimitLayer};
use tower_ai::retry::RetryLayer;
use tower_ai::{Error, Verdict, on_error};

use crate::secs;

const QUOTA: u64 = 100;

/// A service that gives whatever status it is set to.
#[derive(Clone, Default)]
struct Leaf {
    status: Arc<AtomicU16>,
    calls: Arc<AtomicUsize>,
}

impl Leaf {
    fn set(&self, status: u16) {
        self.status.store(status, SeqCst);
    }

    fn answer(&self) -> u16 {
        self.calls.fetch_add(1, SeqCst);
        self.status.load(SeqCst)
    }

    fn take_calls(&self) -> usize {
        self.calls.swap(0, SeqCst)
    }
}

#[derive(Debug)]
struct Failure(u16);

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "status {}", self.0)
    }
}

impl std::error::Error for Failure {}

struct Rig {
    /// The layers' names, outermost first.
    order: [&'static str; 4],
    breaker: Breaker,
    limiter: Limiter,
    primary: Leaf,
    backup: Leaf,
}

impl Rig {
    fn new(order: [&'static str; 4]) -> Self {
        let breaker = Breaker::builder("t").open_for(secs(300)).build().unwrap();
        let limiter = Limiter::new("t", Quota::new(QUOTA, secs(3600)));
        Self {
            order,
            breaker,
            limiter,
            primary: Leaf::default(),
            backup: Leaf::default(),
        }
    }

    /// Whether `layer` is beneath the fallback, and so guards only the primary.
    fn guards_primary_only(&self, layer: &str) -> bool {
        self.order
            .iter()
            .skip_while(|name| **name != "fallback")
            .any(|name| *name == layer)
    }

    fn quota_left(&self) -> u64 {
        self.limiter.status().requests_left.unwrap()
    }

    async fn run<F: Future<Output = Result<u16, Error>>>(&self, call: impl Fn() -> F) {
        let Self {
            order,
            breaker,
            primary,
            backup,
            ..
        } = self;
        let set = |first, second| (primary.set(first), backup.set(second));
        let calls = || (primary.take_calls(), backup.take_calls());

        set(200, 200);
        assert_eq!((call().await.unwrap(), calls()), (200, (1, 0)), "{order:?}");
        assert_eq!(self.quota_left(), QUOTA - 1, "{order:?}");

        // The caller's own mistake is returned at once, and opens nothing.
        set(400, 200);
        for _ in 0..10 {
            assert_eq!((call().await.unwrap(), calls()), (400, (1, 0)), "{order:?}");
        }
        assert_eq!(breaker.status().failed, 0, "{order:?}");

        set(503, 200);
        assert_eq!((call().await.unwrap(), calls().1), (200, 1), "{order:?}");

        // With both down, no request is tried more than three times, and the circuit opens.
        set(503, 503);
        for _ in 0..5 {
            call().await.unwrap_err();
            let (first, second) = calls();
            assert!(first <= 3 && second <= 3, "{order:?}: {first}, {second}");
        }
        assert_eq!(breaker.state(), State::Open, "{order:?}");

        // An open circuit burns no quota and no retries. The backup may still be asked, which a
        // limiter above the fallback rightly charges for.
        let reaches_backup = self.guards_primary_only("breaker");
        backup.set(200);
        let (start, left) = (Instant::now(), self.quota_left());
        for _ in 0..20 {
            match call().await {
                Ok(status) => assert!(reaches_backup && status == 200, "{order:?}"),
                Err(error) => assert!(
                    !reaches_backup && error.verdict() == Verdict::Rejected,
                    "{order:?}"
                ),
            }
        }
        assert_eq!((start.elapsed(), calls().0), (secs(0), 0), "{order:?}");
        let charged = reaches_backup && !self.guards_primary_only("limiter");
        assert_eq!(
            left - self.quota_left(),
            if charged { 20 } else { 0 },
            "{order:?}"
        );

        advance(secs(300)).await;
        set(200, 200);
        for _ in 0..2 {
            assert_eq!((call().await.unwrap(), calls()), (200, (1, 0)), "{order:?}");
        }
        assert_eq!(breaker.state(), State::Closed, "{order:?}");

        // A spent quota rejects locally, which opens no circuit.
        while self.limiter.try_acquire(0).is_ok() {}
        let failed = breaker.status().failed;
        for _ in 0..20 {
            let verdict = call().await.map_err(|error| error.verdict());
            let has_backup = self.guards_primary_only("limiter");
            assert_eq!(
                verdict,
                if has_backup {
                    Ok(200)
                } else {
                    Err(Verdict::Rejected)
                },
                "{order:?}"
            );
        }
        assert_eq!(
            (calls().0, breaker.status().failed),
            (0, failed),
            "{order:?}"
        );
        assert_eq!(breaker.state(), State::Closed, "{order:?}");
    }
}

/// Fails with a `BoxError`, the type that most often breaks `Send` inference.
fn plain(
    leaf: &Leaf,
) -> impl Service<(), Response = u16, Error = BoxError, Future: Send> + Clone + use<> {
    let leaf = leaf.clone();
    service_fn(move |()| {
        let status = leaf.answer();
        async move {
            if status == 200 {
                Ok(status)
            } else {
                Err(BoxError::from(Failure(status)))
            }
        }
    })
}

type Response = http::Response<BoxBody<Bytes, BoxError>>;

fn over_http(
    leaf: &Leaf,
) -> tower::util::BoxCloneSyncService<http::Request<()>, Response, BoxError> {
    let leaf = leaf.clone();
    tower::util::BoxCloneSyncService::new(service_fn(move |_| {
        let response = http::Response::builder()
            .status(leaf.answer())
            .body(BoxBody::default());
        async move { Ok(response?) }
    }))
}

fn plain_status(result: Result<u16, Error>) -> Result<u16, Error> {
    match result {
        Err(error) if error.verdict() == Verdict::Invalid => {
            error.downcast().map(|Failure(status)| status)
        }
        result => result,
    }
}

fn http_status(result: Result<Response, Error>) -> Result<u16, Error> {
    match result?.status().as_u16() {
        503 => Err(Error::wrap(Failure(503))),
        status => Ok(status),
    }
}

macro_rules! layer {
    (breaker, $rig:ident, $leaf:ident) => {
        BreakerLayer::new($rig.breaker.clone())
    };
    (retry, $rig:ident, $leaf:ident) => {
        RetryLayer::new()
    };
    (limiter, $rig:ident, $leaf:ident) => {
        RateLimitLayer::new($rig.limiter.clone())
    };
    (fallback, $rig:ident, $leaf:ident) => {
        FallbackLayer::new($leaf(&$rig.backup))
    };
}

macro_rules! scenario {
    ([$($name:ident)+], $leaf:ident, $classifier:expr, $request:expr, $status:ident) => {{
        let (rig, classifier) = (Rig::new([$(stringify!($name)),+]), $classifier);
        let stack = ServiceBuilder::new()
            $(.layer(layer!($name, rig, $leaf).classifier(classifier)))+
            .service($leaf(&rig.primary));
        let call = || {
            let mut stack = stack.clone();
            let task = tokio::spawn(async move { stack.ready().await?.call($request).await });
            async { $status(task.await.unwrap()) }
        };
        rig.run(call).await;
    }};
}

fn judge(failure: &Failure) -> Verdict {
    if failure.0 == 400 {
        Verdict::Invalid
    } else {
        Verdict::Transient
    }
}

macro_rules! orders {
    ($($test:ident: $order:tt)+) => {$(
        #[tokio::test(start_paused = true)]
        async fn $test() {
            scenario!($order, plain, on_error(judge), (), plain_status);
            scenario!($order, over_http, Http::new(), http::Request::new(()), http_status);
        }
    )+};
}

orders! {
    breaker_retry_limiter_fallback: [breaker retry limiter fallback]
    breaker_retry_fallback_limiter: [breaker retry fallback limiter]
    breaker_limiter_retry_fallback: [breaker limiter retry fallback]
    breaker_limiter_fallback_retry: [breaker limiter fallback retry]
    breaker_fallback_retry_limiter: [breaker fallback retry limiter]
    breaker_fallback_limiter_retry: [breaker fallback limiter retry]
    retry_breaker_limiter_fallback: [retry breaker limiter fallback]
    retry_breaker_fallback_limiter: [retry breaker fallback limiter]
    retry_limiter_breaker_fallback: [retry limiter breaker fallback]
    retry_limiter_fallback_breaker: [retry limiter fallback breaker]
    retry_fallback_breaker_limiter: [retry fallback breaker limiter]
    retry_fallback_limiter_breaker: [retry fallback limiter breaker]
    limiter_breaker_retry_fallback: [limiter breaker retry fallback]
    limiter_breaker_fallback_retry: [limiter breaker fallback retry]
    limiter_retry_breaker_fallback: [limiter retry breaker fallback]
    limiter_retry_fallback_breaker: [limiter retry fallback breaker]
    limiter_fallback_breaker_retry: [limiter fallback breaker retry]
    limiter_fallback_retry_breaker: [limiter fallback retry breaker]
    fallback_breaker_retry_limiter: [fallback breaker retry limiter]
    fallback_breaker_limiter_retry: [fallback breaker limiter retry]
    fallback_retry_breaker_limiter: [fallback retry breaker limiter]
    fallback_retry_limiter_breaker: [fallback retry limiter breaker]
    fallback_limiter_breaker_retry: [fallback limiter breaker retry]
    fallback_limiter_retry_breaker: [fallback limiter retry breaker]
}
