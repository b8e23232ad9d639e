//! Whether an operator has taken a provider out.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Default)]
pub(crate) struct Maintenance {
    is_on: AtomicBool,
    is_configured: AtomicBool,
}

impl Maintenance {
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(crate) fn set(&self, is_on: bool) {
        self.is_on.store(is_on, Relaxed);
    }

    /// Follows a change in the settings. A reload that repeats them must not undo a call of `set`.
    pub(crate) fn configure(&self, is_on: bool) {
        if self.is_configured.swap(is_on, Relaxed) != is_on {
            self.set(is_on);
        }
    }
}
