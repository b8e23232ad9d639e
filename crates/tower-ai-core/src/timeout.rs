use std::fmt;
use std::time::Duration;

use crate::{Error, Outcome};

/// A timeout fired or a deadline passed. Find it with [`Error::downcast_ref`](crate::Error::downcast_ref).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOut {
    setting: &'static str,
    after: Duration,
}

impl TimedOut {
    /// The limit called `setting` ran out after this long.
    pub const fn new(setting: &'static str, after: Duration) -> Self {
        Self { setting, after }
    }

    /// The name of the setting to raise.
    pub const fn setting(&self) -> &'static str {
        self.setting
    }

    /// How long was allowed.
    pub const fn after(&self) -> Duration {
        self.after
    }

    /// The error of a call that a layer cut at this limit. A classifier may judge it afresh.
    pub fn into_error(self, outcome: impl Into<Outcome>) -> Error {
        let mut error = Error::wrap(self);
        *error.outcome_mut() = outcome.into();
        error
    }
}

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setting, after } = self;
        write!(
            f,
            "timed out after {after:.1?} (raise `{setting}` to allow longer)"
        )
    }
}

impl std::error::Error for TimedOut {}
