//! What a review makes of the present.

use std::time::Duration;

use crate::{Condition, Now, Trouble};

/// With no calls for this long, the last ones say nothing of the present.
pub(crate) const IDLE: Duration = Duration::from_secs(60);

/// What a review found.
#[derive(Clone, Copy, Default)]
pub(crate) struct Findings {
    pub(crate) condition: Condition,
    pub(crate) trouble: Option<Trouble>,
    pub(crate) now: Now,
    pub(crate) slow_after: Option<Duration>,
}
