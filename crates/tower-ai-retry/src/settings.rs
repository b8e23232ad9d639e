use std::time::Duration;

use crate::Jitter;

/// A policy's settings as data, to read from a file with the `serde` feature or to change while running.
///
/// Each is named for its method on [`RetryPolicyBuilder`](crate::RetryPolicyBuilder). `None` leaves
/// that setting as it is. In a file a duration is a string such as `"250ms"`.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
#[non_exhaustive]
pub struct Settings {
    /// How many attempts a request gets, the first included.
    pub max_attempts: Option<u32>,
    /// The first delay of an exponential backoff. If it is set alone, the longest gives way to it.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub base_delay: Option<Duration>,
    /// The longest delay of an exponential backoff. If it is set alone, the first gives way to it.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub max_delay: Option<Duration>,
    /// How delays are randomised: `"proportional"`, `"full"` or `"none"`.
    pub jitter: Option<Jitter>,
    /// How long one request may sleep in all.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub max_wait: Option<Duration>,
    /// The budget. In a file it is `{ ratio = 0.1, reserve = 10 }`, `"default"` or `"unlimited"`.
    pub budget: Option<Budget>,
    /// Whether to sleep until an open circuit admits probes.
    pub wait_for_open_circuit: Option<bool>,
}

/// How many extra attempts all of a policy's users may make.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Budget {
    /// A tenth of the requests plus 10. Retries that work are given back.
    Default,
    /// As [`RetryPolicyBuilder::budget`](crate::RetryPolicyBuilder::budget): nothing is given back.
    Fixed {
        /// The retries that each request earns.
        ratio: f64,
        /// The retries that it starts with, and can save up.
        reserve: u32,
    },
    /// Every request may use all its attempts.
    Unlimited,
}

/// In any letter case, as the rest of a config file's choices are.
#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Jitter {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match &*String::deserialize(deserializer)?.trim().to_lowercase() {
            "proportional" => Ok(Self::Proportional),
            "full" => Ok(Self::Full),
            "none" => Ok(Self::None),
            _ => Err(serde::de::Error::custom(
                r#"must be one of "proportional", "full", "none""#,
            )),
        }
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Budget {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(untagged, deny_unknown_fields)]
        enum WrittenBudget {
            Word(String),
            Fixed { ratio: f64, reserve: u32 },
        }

        let is = |word: &str, choice| word.trim().eq_ignore_ascii_case(choice);
        match WrittenBudget::deserialize(deserializer) {
            Ok(WrittenBudget::Fixed { ratio, reserve }) => Ok(Self::Fixed { ratio, reserve }),
            Ok(WrittenBudget::Word(word)) if is(&word, "default") => Ok(Self::Default),
            Ok(WrittenBudget::Word(word)) if is(&word, "unlimited") => Ok(Self::Unlimited),
            _ => Err(serde::de::Error::custom(
                r#"must be "default", "unlimited", or a table of `ratio` and `reserve`"#,
            )),
        }
    }
}
