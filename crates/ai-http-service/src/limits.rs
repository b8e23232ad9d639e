use std::time::Duration;

use tower_ai_core::SettingError;

const MIB: usize = 1 << 20;

/// How long a provider may take. Nothing limits the whole length of a healthy stream.
///
/// An error's body is awaited for 5 s at most, and then its status decides. A slow reader does not
/// use up `idle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeouts {
    /// From the call to a stream's first content. The default is 30 s.
    pub first_token: Duration,
    /// The wait for more of a stream. Keep-alives do not reset it. The default is 120 s.
    pub idle: Duration,
    /// From the call to the end of a reply that is not streamed. The default is 60 s.
    pub reply: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            first_token: Duration::from_secs(30),
            idle: Duration::from_secs(120),
            reply: Duration::from_secs(60),
        }
    }
}

impl Timeouts {
    pub(crate) fn check(&self) -> Result<(), SettingError> {
        none_zero([
            ("timeouts.first_token", self.first_token.is_zero()),
            ("timeouts.idle", self.idle.is_zero()),
            ("timeouts.reply", self.reply.is_zero()),
        ])
    }
}

/// How many bytes a provider may send, counted after decompression.
///
/// Past one, the call fails at once as `Transient`, and that provider is not asked again.
///
/// Three more are fixed: 4,096 tool calls in a reply, 1 MiB of an error parsed as JSON, and 65,536
/// objects and list items read from one reply or event. An embedding's numbers and unknown fields do
/// not count toward the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SizeLimits {
    /// A chat reply that is not streamed. The default is 32 MiB.
    pub reply: usize,
    /// An embeddings reply. The default is 256 MiB.
    pub embeddings: usize,
    /// What is read of an error's body. Past it, the status decides. The default is 1 MiB.
    pub error_body: usize,
    /// One event of a stream. The default is 16 MiB.
    pub event: usize,
    /// What a stream sends before its first content, or between contents. The default is 16 MiB.
    pub held: usize,
}

impl Default for SizeLimits {
    fn default() -> Self {
        Self {
            reply: 32 * MIB,
            embeddings: 256 * MIB,
            error_body: MIB,
            event: 16 * MIB,
            held: 16 * MIB,
        }
    }
}

impl SizeLimits {
    pub(crate) fn check(&self) -> Result<(), SettingError> {
        none_zero([
            ("size_limits.reply", self.reply == 0),
            ("size_limits.embeddings", self.embeddings == 0),
            ("size_limits.error_body", self.error_body == 0),
            ("size_limits.event", self.event == 0),
            ("size_limits.held", self.held == 0),
        ])
    }
}

fn none_zero<const N: usize>(settings: [(&str, bool); N]) -> Result<(), SettingError> {
    let check = |(name, zero): (_, bool)| SettingError::check(!zero, name, "must be more than 0");
    settings.into_iter().try_for_each(check)
}
