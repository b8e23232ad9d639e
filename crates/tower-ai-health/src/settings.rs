use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct HealthSettings {
    pub(crate) max_error_rate: f64,
    pub(crate) max_p95: Option<Duration>,
    pub(crate) max_open: Duration,
    pub(crate) window: usize,
    pub(crate) min_calls: usize,
}

impl Default for HealthSettings {
    fn default() -> Self {
        Self {
            max_error_rate: 0.1,
            max_p95: None,
            max_open: Duration::from_secs(60),
            window: 100,
            min_calls: 20,
        }
    }
}
