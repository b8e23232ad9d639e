use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::SettingError;

use crate::Limits;
use crate::line::WaitRules;

/// All that can be set on a limiter and changed while it runs.
#[derive(Clone)]
pub(crate) struct Tuning {
    pub(crate) limits: Arc<Limits>,
    pub(crate) rules: WaitRules,
    pub(crate) sheds: Option<bool>,
    pub(crate) finds_concurrency: bool,
    pub(crate) ignores_hints: bool,
}

impl Tuning {
    pub(crate) fn new(limits: Limits) -> Self {
        let rules = WaitRules {
            max_queue: 10_000,
            max_wait: Duration::from_secs(120),
            max_in_flight_wait: Duration::MAX,
            max_in_flight_stall: Duration::MAX,
            sheds: false,
            asks_store: false,
        };
        Self {
            limits: Arc::new(limits),
            rules,
            sheds: None,
            finds_concurrency: false,
            ignores_hints: false,
        }
    }

    pub(crate) fn line_rules(&self) -> WaitRules {
        WaitRules {
            sheds: self.sheds.unwrap_or(self.finds_concurrency),
            ..self.rules
        }
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        self.limits.check()?;
        SettingError::check(self.rules.max_queue > 0, "max_queue", "must be at least 1")
    }
}
