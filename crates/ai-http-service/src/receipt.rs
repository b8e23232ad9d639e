use std::sync::Arc;
use std::time::Duration;

use tower_ai_core::{Allowances, Outcome, Report, Source, Usage, Verdict};

/// What every kind of reply knows besides its content.
///
/// Replies keep it in a box, since each layer of a stack moves them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Receipt {
    pub(crate) model: Arc<str>,
    pub(crate) latency: Duration,
    pub(crate) usage: Option<Usage>,
    pub(crate) request_id: Option<String>,
    pub(crate) allowances: Allowances,
    pub(crate) report: Report,
    pub(crate) warnings: Vec<String>,
}

impl Receipt {
    pub(crate) fn outcome(&self) -> Outcome {
        let success = Outcome::new(Verdict::Success);
        // A stored answer consumed nothing this time, and what it says of quotas is stale.
        if self.report.is_degraded() {
            return success;
        }
        success
            .with_usage(self.usage)
            .with_allowances(self.allowances)
    }

    pub(crate) fn source(&self) -> &Source {
        self.report.source.as_ref().unwrap_or(&Source::Static)
    }
}

/// The methods and `Debug` of a reply that has a `receipt` field. `Debug` shows no content.
macro_rules! receipt_methods {
    ($reply:ident) => {
        impl $reply {
            /// The model that the provider named, or else the one asked for.
            pub fn model(&self) -> &str {
                &self.receipt.model
            }

            /// How long the successful attempt took. For a stream, that is to its first content.
            pub fn latency(&self) -> std::time::Duration {
                self.receipt.latency
            }

            /// The tokens used and their cost, if the provider said. A stream knows at its end, and
            /// one that was cut has an [estimate](tower_ai_core::Usage::is_estimate).
            pub fn usage(&self) -> Option<tower_ai_core::Usage> {
                self.receipt.usage
            }

            /// The provider's id for the call, which its support will ask for.
            pub fn request_id(&self) -> Option<&str> {
                self.receipt.request_id.as_deref()
            }

            /// What was left out of the request, or was odd about a reply that could still be read.
            pub fn warnings(&self) -> &[String] {
                &self.receipt.warnings
            }

            /// Adds a warning.
            #[must_use = "it returns the reply"]
            pub fn with_warning(mut self, warning: impl Into<String>) -> Self {
                self.receipt.warnings.push(warning.into());
                self
            }

            /// Who answered.
            pub fn source(&self) -> &tower_ai_core::Source {
                self.receipt.source()
            }

            /// The attempts made, in order. Empty if no retry or fallback layer saw the call.
            pub fn attempts(&self) -> &[tower_ai_core::Attempt] {
                &self.receipt.report.attempts
            }

            /// The attempts and who answered.
            pub fn report(&self) -> &tower_ai_core::Report {
                &self.receipt.report
            }
        }

        impl std::fmt::Debug for $reply {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($reply))
                    .field("source", self.source())
                    .field("usage", &self.usage())
                    .field("attempts", &self.attempts().len())
                    .finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use receipt_methods;
