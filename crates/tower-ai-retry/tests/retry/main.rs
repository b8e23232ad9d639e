//! Retry, hedging, timeouts and deadlines through their public API, on paused time.

mod attempts;
mod backoff;
mod budget;
mod hedge;
mod hints;
mod limits;
mod operating;
mod readiness;
mod rejections;
mod replay;
mod script;
mod settings;

use std::time::Duration;

use tokio::time::Instant;
use tower_ai_retry::{Jitter, RetryLayer, RetryPolicy, RetryPolicyBuilder};

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const MS: Duration = Duration::from_millis(1);

/// The default settings without jitter: 1 s, then 2 s.
fn exact() -> RetryPolicyBuilder {
    RetryPolicy::builder().jitter(Jitter::None)
}

fn retry(builder: RetryPolicyBuilder) -> RetryLayer {
    RetryLayer::new().policy(builder.build().unwrap())
}

async fn timed<T>(future: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (future.await, start.elapsed())
}
