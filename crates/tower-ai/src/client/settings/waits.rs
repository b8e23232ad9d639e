//! How long a provider's calls are waited for, and whether they are then cut or raced.

use std::time::Duration;

use ai_http_service::Timeouts;
use tower_ai_fallback::Rivals;

/// A model may think unseen before a stream's first content, so that gets as long as a whole reply.
const OVERDUE: Duration = Duration::from_secs(60);

/// The timeouts that the user set. One that is set cuts a call, and an unset one brings a rival.
#[derive(Clone, Copy, Default)]
pub(crate) struct Waits {
    pub(crate) first_token: Option<Duration>,
    pub(crate) idle: Option<Duration>,
    pub(crate) reply: Option<Duration>,
}

impl Waits {
    /// The endpoint's own timeouts.
    pub(crate) fn cuts(self, has_rivals: bool) -> Timeouts {
        let mut timeouts = Timeouts::default();
        if has_rivals {
            (timeouts.first_token, timeouts.reply) = (Duration::MAX, Duration::MAX);
        }
        timeouts.first_token = self.first_token.unwrap_or(timeouts.first_token);
        timeouts.idle = self.idle.unwrap_or(timeouts.idle);
        timeouts.reply = self.reply.unwrap_or(timeouts.reply);
        timeouts
    }

    /// An unset time grows with a set deadline, so that raising that is enough for a slow model.
    pub(crate) fn rivals(self, is_stream: bool, rivals: Rivals) -> Rivals {
        match if is_stream {
            self.first_token
        } else {
            self.reply
        } {
            Some(_) => rivals,
            None => rivals.after(OVERDUE).or_share_of_deadline(0.5),
        }
    }

    /// Warns of a timeout that is longer than the client's deadline. That is not an error, since a
    /// request may bring a longer deadline of its own.
    pub(crate) fn warn_if_unreachable(self, provider: &str, deadline: Duration) {
        for (setting, timeout) in [("first_token", self.first_token), ("reply", self.reply)] {
            if let Some(timeout) = timeout.filter(|timeout| *timeout > deadline) {
                tracing::warn!(
                    provider,
                    ?timeout,
                    ?deadline,
                    "`timeouts.{setting}` is longer than `deadline`, which ends a call first"
                );
            }
        }
    }
}
