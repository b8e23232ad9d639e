//! Failures that come from this process's own limits, and say nothing of the service it called.

use std::io;

use crate::kit::causes;
use crate::{DynError, Outcome};

/// Too many open files, in the system and in the process.
#[cfg(unix)]
const NO_DESCRIPTORS: &[i32] = &[23, 24];
#[cfg(not(unix))]
const NO_DESCRIPTORS: &[i32] = &[4, 10024];

/// Clears the service of a failure that a shortage here brought about.
pub(super) fn excuse(outcome: Outcome, error: &DynError) -> Outcome {
    let is_shortage = |cause: &(dyn std::error::Error + 'static)| match cause.downcast_ref() {
        Some(error) => io::Error::raw_os_error(error).is_some_and(|n| NO_DESCRIPTORS.contains(&n)),
        // tower's `load_shed`, known by its name and words, since we do not depend on tower.
        None => cause.to_string() == "service overloaded" && format!("{cause:?}") == "Overloaded",
    };
    if outcome.is_fault() && causes(error).last().is_some_and(is_shortage) {
        outcome.blameless()
    } else {
        outcome
    }
}
