//! Cost caps and budgets in dollars, for any tower service.
//!
//! A call's cost is known only when it ends, and by then a thousand others may have begun. So each
//! call sets its worst case aside before it is sent, and is settled to its real cost afterwards.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower_ai_budget::BoxError> {
//! use std::time::Duration;
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_ai_budget::{Budget, BudgetSpent, SpendLayer};
//!
//! // A dollar a day for text messages, at 25 cents for each 160 characters.
//! let budget = Budget::new("sms", 1.0, Duration::from_secs(24 * 3600))?;
//! let price = |text: &String| text.len().div_ceil(160) as f64 * 0.25;
//! let sms = ServiceBuilder::new()
//!     .layer(SpendLayer::new(move |text: &String| Some(budget.charge(price(text)))))
//!     .service_fn(|_: String| async { Ok::<_, std::io::Error>("sent") });
//!
//! for _ in 0..4 {
//!     sms.clone().oneshot("Low tide at noon".to_owned()).await?;
//! }
//! let error = sms.oneshot("One more".to_owned()).await.unwrap_err();
//! assert!(error.downcast_ref::<BudgetSpent>().is_some());
//! # Ok(()) }
//! ```
//!
//! - A [`Budget`] bounds what many requests cost over a period.
//! - A `SpendFile`, with the feature `file`, keeps budgets through restarts.
//! - A [`Purse`] bounds what one request costs over all its attempts, and may draw on a budget.
//! - A [`SpendLayer`] takes each call's [`Charge`] from either. Put it inside retry and fallback, so
//!   that every attempt pays.

mod budget;
#[cfg(feature = "file")]
mod file;
mod home;
mod layer;
mod ledger;
mod period;
mod purse;
mod refusal;
#[doc(hidden)]
pub mod sharing;
mod store_state;

pub use budget::{Budget, Status};
#[cfg(feature = "file")]
pub use file::SpendFile;
pub use layer::{SpendLayer, SpendService};
pub use period::Period;
pub use purse::{Charge, Hold, Purse};
pub use refusal::{BudgetSpent, OverCap};

tower_ai_core::reexport!();
