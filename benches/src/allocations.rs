//! Counts one thread's allocations.

use alloc_counter::{AllocCounterSystem, count_alloc, count_alloc_future};

// It adds a thread-local increment to the system allocator, so threads do not contend in it.
#[global_allocator]
static ALLOCATOR: AllocCounterSystem = AllocCounterSystem;

/// Runs `work`, and counts this thread's allocations and reallocations meanwhile.
pub fn count<T>(work: impl FnOnce() -> T) -> (usize, T) {
    let ((allocations, reallocations, _), output) = count_alloc(work);
    (allocations + reallocations, output)
}

/// Runs `work`, and counts the allocations and reallocations made while it is polled.
pub async fn count_async(work: impl Future<Output = ()>) -> usize {
    let ((allocations, reallocations, _), ()) = count_alloc_future(work).await;
    allocations + reallocations
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;
    use tower::ServiceExt;
    use tower::util::BoxCloneService;

    use super::count;
    use crate::layers::{self, Stack};

    /// The calls span many quota windows, so that the limiter's log fills and turns over.
    async fn allocations(service: impl Stack) -> usize {
        let mut total = 0;
        for request in 0..1000 {
            let (allocations, reply) = count(|| service.clone().oneshot(request).now_or_never());
            assert_eq!(reply.and_then(Result::ok), Some(request));
            total += allocations;
            tokio::time::advance(Duration::from_millis(5)).await;
        }
        total
    }

    #[tokio::test(start_paused = true)]
    async fn a_success_allocates_nothing() {
        assert_eq!(allocations(layers::breaker()).await, 0, "breaker");
        assert_eq!(allocations(layers::retry()).await, 0, "retry");
        assert_eq!(allocations(layers::limiter()).await, 0, "limiter");
        assert_eq!(allocations(layers::stack()).await, 0, "stack");
    }

    #[tokio::test(start_paused = true)]
    async fn a_boxed_service_is_counted() {
        assert!(allocations(BoxCloneService::new(layers::Leaf)).await >= 1000);
    }
}
