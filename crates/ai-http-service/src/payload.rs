//! A request's messages or inputs, in memory that follows their length.
//!
//! Most prompts are a few long texts, and are kept parsed. One of many tiny values would take thirty
//! times its length that way, for as long as it waits. So it is kept as text, and parsed for each use.

use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;

/// So that short conversations, whose messages are mostly structure, are not parsed over and over.
const ALWAYS_PARSED_BYTES: usize = 8 << 10;

/// Clones share what it holds.
#[derive(Clone, Default)]
pub(crate) struct Payload<T> {
    text: Option<Arc<String>>,
    parsed: OnceLock<Arc<T>>,
}

impl<T: Clone + Default + DeserializeOwned> Payload<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            text: None,
            parsed: Arc::new(value).into(),
        }
    }

    /// `value` was parsed from `text`, and takes about `overhead` bytes more.
    pub(crate) fn smaller_of(value: T, mut text: String, overhead: usize) -> Self {
        if overhead <= text.len() + ALWAYS_PARSED_BYTES {
            return Self::new(value);
        }
        text.shrink_to_fit();
        Self {
            text: Some(text.into()),
            parsed: OnceLock::new(),
        }
    }

    fn parse(&self) -> Arc<T> {
        let parsed = (self.text.as_ref()).and_then(|text| serde_json::from_str(text).ok());
        Arc::new(parsed.unwrap_or_default())
    }

    /// The value, to be dropped before any wait.
    pub(crate) fn read(&self) -> Arc<T> {
        self.parsed.get().cloned().unwrap_or_else(|| self.parse())
    }

    /// The value, which this clone keeps parsed from now on.
    pub(crate) fn keep(&self) -> &T {
        self.parsed.get_or_init(|| self.parse())
    }

    pub(crate) fn edit<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut value = self.parsed.take().unwrap_or_else(|| self.parse());
        let result = change(Arc::make_mut(&mut value));
        (self.text, self.parsed) = (None, value.into());
        result
    }
}
