//! The top-level fields of a request, kept as JSON text.
//!
//! A `Value` sorts its keys, but a model writes a schema's properties in the order given.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::de::{Deserializer, Error as _, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// The names that an OpenAI body has for the output cap, the newer first.
pub(crate) const CAP_NAMES: [&str; 2] = ["max_completion_tokens", "max_tokens"];

/// What an endpoint decides for itself.
const RESERVED: [&str; 3] = ["model", "stream", "stream_options"];

#[derive(Clone, Default)]
pub(crate) struct Fields(pub(crate) BTreeMap<String, Box<RawValue>>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Ordered {
    Object(IndexMap<String, Ordered>),
    List(Vec<Ordered>),
    Scalar(Value),
}

impl Fields {
    /// Sets a field to JSON, which always serialises.
    pub(crate) fn set(&mut self, name: impl Into<String>, json: &impl Serialize) {
        self.0
            .insert(name.into(), to_raw_value(json).unwrap_or_default());
    }

    /// Sets a field for a caller, unless it is `payload` or reserved.
    pub(crate) fn set_extra(&mut self, name: String, value: &Value, payload: &str) {
        if name != payload && !RESERVED.contains(&name.as_str()) {
            self.set(name, value);
        }
    }

    pub(crate) fn get<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), &**value))
    }

    pub(crate) fn cap(&self) -> Option<u32> {
        CAP_NAMES.iter().find_map(|name| self.get(name))
    }

    /// Reads a body as its required field `payload` and the rest.
    pub(crate) fn split<'de, D: Deserializer<'de>>(
        deserializer: D,
        payload: &'static str,
    ) -> Result<(Value, Self), D::Error> {
        deserializer.deserialize_map(Split(payload))
    }
}

struct Split(&'static str);

impl<'de> Visitor<'de> for Split {
    type Value = (Value, Fields);

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "an object with `{}`", self.0)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut payload, mut fields) = (None, Fields::default());
        while let Some(name) = map.next_key::<String>()? {
            if name == self.0 {
                payload = Some(map.next_value()?);
            } else if RESERVED.contains(&name.as_str()) {
                map.next_value::<IgnoredAny>()?;
            } else {
                fields.set(name, &map.next_value::<Ordered>()?);
            }
        }
        Ok((
            payload.ok_or_else(|| A::Error::missing_field(self.0))?,
            fields,
        ))
    }
}

/// An object that takes its values over. `json!` would copy them, and a prompt can be long.
pub(crate) fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields.into_iter().collect()
}
