//! Parts that this workspace's layers share. They are no public API: the crates pin each other's
//! exact version, so these may change in any release. Those in [`parts`](crate::parts) are public.

mod body_end;
mod bounded;
pub(crate) mod histogram;
mod judged;
mod keyed;
mod listeners;
mod meter;
mod shared;
mod signs;
mod spare;
#[cfg(feature = "serde")]
pub mod wire;
mod within;

use std::error::Error as StdError;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

pub use crate::report::Pass;
pub use body_end::BodyEnd;
pub use bounded::Bounded;
pub use histogram::Histogram;
pub use judged::Judged;
pub use keyed::Keyed;
pub use listeners::{Listeners, Subscription};
pub use meter::{Meter, Metric, Tally};
pub use shared::{Counter, Local, Shared};
pub use signs::{Loss, Signs, note_alive};
pub use spare::{ReadyCall, Spare};
pub use within::Within;

/// A wait that stands for "never", and that any `Instant` can have added to it.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// `start + wait`, with no overflow: a wait of over 30 years counts as 30 years.
#[inline]
pub fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FOREVER)
}

/// `duration * factor`, or `Duration::MAX` where that overflows.
pub fn scale(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

/// Locks `mutex`, poisoned or not: one caller's panic must not fail every later call.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `error`, and then each of its sources.
pub fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Re-exports core's public API, so that a crate's users need not depend on core to name its types.
#[doc(hidden)]
#[macro_export]
macro_rules! reexport {
    () => {
        #[doc(no_inline)]
        pub use $crate::{
            Allowance, Allowances, Attempt, BoxError, Classify, Completer, Completion, Context,
            Deadline, DynError, Error, OnError, OutageWait, Outcome, Past, Patience, Plain,
            Priority, Rejection, Repeat, Report, Scoped, ServiceError, SettingError, Source,
            TimedOut, Usage, Verdict, latency, on_error, on_result, parts,
        };
    };
}

/// Implements `Debug` as the type's name alone, for types that hold requests, closures or futures.
#[doc(hidden)]
#[macro_export]
macro_rules! opaque_debug {
    ($name:ident $(<$($param:ident),+>)?) => {
        impl$(<$($param),+>)? ::std::fmt::Debug for $name$(<$($param),+>)? {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

/// The first `E` among `error` and its sources.
pub(crate) fn find_cause<'a, E: StdError + 'static>(
    error: &'a (dyn StdError + 'static),
) -> Option<&'a E> {
    causes(error).find_map(|e| e.downcast_ref())
}
