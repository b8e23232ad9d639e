//! What a layer of your own needs to take part in verdicts.
//!
//! | Part | For a layer that |
//! |---|---|
//! | [`Judged`] | reads a result, with [`Context::judge`](crate::Context::judge) |
//! | [`Spare`], [`ReadyCall`] | makes a later attempt, on a clone that holds no readiness |
//! | [`Bounded`] | ends a call at the [`Deadline`](crate::Deadline) |
//!
//! To refuse a call, fail with [`Error::rejected`](crate::Error::rejected) or
//! [`Error::new`](crate::Error::new). The other layers then know that nothing was sent.
//!
//! ```
//! use tower_ai_core::parts::Judged;
//! use tower_ai_core::{Error, Plain, Rejection};
//!
//! let refusal = Error::rejected("maintenance".into(), Rejection::CircuitOpen, None);
//! let judged = Judged::<u32>::new::<()>(&Plain, Err(refusal));
//! assert!(!judged.outcome.is_fault());
//! ```

#[doc(no_inline)]
pub use tokio::time::Instant;
#[doc(no_inline)]
pub use tower_service::Service;

#[doc(inline)]
pub use crate::kit::{Bounded, Judged, ReadyCall, Spare, Subscription};
