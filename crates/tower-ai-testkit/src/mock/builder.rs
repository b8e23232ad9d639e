use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tower_ai_core::SettingError;

use super::{MockInner, MockProvider, MockQuota, MockState, Reply};

/// The settings of a [`MockProvider`].
///
/// With a quota, every reply has its dialect's headers: OpenAI's `x-ratelimit-*`, Anthropic's
/// `anthropic-ratelimit-*`, and none for Gemini. A call past the quota gets a 429 with the exact
/// wait, costs nothing, and leaves the script as it was.
#[derive(Clone, Debug)]
#[must_use]
pub struct MockProviderBuilder {
    standing: Reply,
    requests_per_minute: Option<u32>,
    tokens_per_minute: Option<u32>,
    input_tokens_per_minute: Option<u32>,
    output_tokens_per_minute: Option<u32>,
    token_bucket: bool,
    log_limit: usize,
}

impl MockProviderBuilder {
    pub(super) fn new(standing: Reply) -> Self {
        Self {
            standing,
            requests_per_minute: None,
            tokens_per_minute: None,
            input_tokens_per_minute: None,
            output_tokens_per_minute: None,
            token_bucket: false,
            log_limit: 1000,
        }
    }

    /// Admits at most this many requests in any 60 seconds.
    pub fn requests_per_minute(mut self, requests: u32) -> Self {
        self.requests_per_minute = Some(requests);
        self
    }

    /// Admits at most this many tokens in any 60 seconds. A call's prompt and reply are both
    /// charged when it arrives.
    pub fn tokens_per_minute(mut self, tokens: u32) -> Self {
        self.tokens_per_minute = Some(tokens);
        self
    }

    /// Admits at most this many tokens of prompts in any 60 seconds.
    pub fn input_tokens_per_minute(mut self, tokens: u32) -> Self {
        self.input_tokens_per_minute = Some(tokens);
        self
    }

    /// Admits at most this many tokens of replies in any 60 seconds.
    pub fn output_tokens_per_minute(mut self, tokens: u32) -> Self {
        self.output_tokens_per_minute = Some(tokens);
        self
    }

    /// Makes each quota a bucket that starts full and refills evenly over a minute, as Anthropic's
    /// and OpenAI's do. The first minute can then hold twice the limit.
    pub fn token_bucket(mut self) -> Self {
        self.token_bucket = true;
        self
    }

    /// How many of the latest requests to keep, bodies included. Default: 1,000.
    pub fn log_limit(mut self, requests: usize) -> Self {
        self.log_limit = requests;
        self
    }

    /// Checks the settings.
    pub fn build(self) -> Result<MockProvider, SettingError> {
        for (setting, limit) in self.limits() {
            SettingError::check(limit != Some(0), setting, "must be at least 1")?;
        }
        Ok(self.assemble())
    }

    fn limits(&self) -> [(&'static str, Option<u32>); 4] {
        [
            ("requests_per_minute", self.requests_per_minute),
            ("tokens_per_minute", self.tokens_per_minute),
            ("input_tokens_per_minute", self.input_tokens_per_minute),
            ("output_tokens_per_minute", self.output_tokens_per_minute),
        ]
    }

    pub(super) fn assemble(self) -> MockProvider {
        let quota = MockQuota::new(self.limits().map(|(_, limit)| limit), self.token_bucket);
        MockProvider(Arc::new(MockInner {
            state: Mutex::new(MockState {
                script: VecDeque::new(),
                standing: self.standing,
                quota,
                log: VecDeque::new(),
                log_limit: self.log_limit,
            }),
            status: watch::Sender::default(),
        }))
    }
}

impl MockProvider {
    /// A provider with this standing reply and no quota.
    pub fn new(standing: Reply) -> Self {
        Self::builder(standing).assemble()
    }

    /// The same, with a quota or another size of log.
    pub fn builder(standing: Reply) -> MockProviderBuilder {
        MockProviderBuilder::new(standing)
    }
}
