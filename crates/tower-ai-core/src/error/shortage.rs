//! Failures that come from this process's own limits: the system's, and those of tower's layers.

use std::error::Error as StdError;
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
    if outcome.is_fault() && (lacks_descriptors(error) || is_shed(error)) {
        outcome.blameless()
    } else {
        outcome
    }
}

fn lacks_descriptors(error: &DynError) -> bool {
    let code = root(error).downcast_ref().and_then(io::Error::raw_os_error);
    code.is_some_and(|code| NO_DESCRIPTORS.contains(&code))
}

/// Whether tower's `load_shed` turned the call away.
pub(crate) fn is_shed(error: &DynError) -> bool {
    is_from_tower(error, "service overloaded", "Overloaded")
}

/// Whether a timeout ended the call: one of ours, tower's or tokio's.
#[cfg(feature = "http")]
pub(crate) fn is_timeout(error: &DynError) -> bool {
    crate::kit::find_cause::<crate::TimedOut>(error).is_some()
        || root(error).is::<tokio::time::error::Elapsed>()
        || is_from_tower(error, "request timed out", "Elapsed(())")
}

/// tower's errors are known by their words and names, since we do not depend on tower.
fn is_from_tower(error: &DynError, words: &str, name: &str) -> bool {
    let root = root(error);
    root.to_string() == words && format!("{root:?}") == name
}

fn root(error: &DynError) -> &(dyn StdError + 'static) {
    causes(error).last().unwrap_or(error)
}
