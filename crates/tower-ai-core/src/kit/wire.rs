//! How records and statuses write their values, for `#[serde(with)]`.

/// How a call ended: its verdict's name, or `dropped` if it has none.
pub mod ending {
    use serde::de::{Error, IntoDeserializer};
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::Verdict;

    const DROPPED: &str = "dropped";

    /// Writes it.
    pub fn serialize<S: Serializer>(verdict: &Option<Verdict>, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(verdict.map_or(DROPPED, Verdict::as_str))
    }

    /// Reads it.
    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Verdict>, D::Error> {
        match &*String::deserialize(from)? {
            DROPPED => Ok(None),
            name => Verdict::deserialize(name.into_deserializer())
                .map(Some)
                .map_err(|_: D::Error| Error::custom(format!("`{name}` is not a verdict"))),
        }
    }
}

/// A duration, in seconds.
pub mod seconds {
    use std::time::Duration;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    /// Writes it.
    pub fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(time.as_secs_f64())
    }

    /// Reads it.
    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(from)?).map_err(Error::custom)
    }
}
