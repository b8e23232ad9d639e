use tokio::sync::watch;

/// What a [`MockProvider`](super::MockProvider) has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MockStatus {
    /// Requests that have arrived, whatever became of them.
    pub calls: usize,
    /// Calls whose reply has neither ended nor been dropped.
    pub in_flight: usize,
    /// The most that were ever in flight at once.
    pub peak_in_flight: usize,
    /// Calls that the quota refused. Scripted 429s are not counted.
    pub throttled: usize,
    /// Tokens charged, for prompts and replies together.
    pub tokens: u64,
}

/// Counts a call as in flight for as long as it lives.
pub(super) struct InFlight(watch::Sender<MockStatus>);

impl InFlight {
    pub(super) fn start(status: &watch::Sender<MockStatus>) -> Self {
        status.send_modify(|status| {
            status.calls += 1;
            status.in_flight += 1;
            status.peak_in_flight = status.peak_in_flight.max(status.in_flight);
        });
        Self(status.clone())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.send_modify(|status| status.in_flight -= 1);
    }
}
