//! The top-level fields of a request, kept as JSON text.
//!
//! A `Value` sorts its keys, but a model writes a schema's properties in the order given.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, Deserializer, Error as _, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::compact::{Compact, ValuesSeen, read};
use crate::payload::Payload;

/// The names that an OpenAI body has for the output cap, the newer first.
pub(crate) const CAP_NAMES: [&str; 2] = ["max_completion_tokens", "max_tokens"];

/// An output cap that every model takes, and that few answers reach.
pub(crate) const USUAL_CAP: u32 = 4096;

/// The field that holds, by provider name, the fields that one provider alone is to get.
pub(crate) const PER_PROVIDER: &str = "provider_fields";

/// No API has half as many, and each takes ten times the memory of a short one's text.
const MAX_FIELDS: usize = 128;

/// What an endpoint decides for itself.
const RESERVED: [&str; 3] = ["model", "stream", "stream_options"];

#[derive(Clone, Default)]
pub(crate) struct Fields(pub(crate) BTreeMap<String, Box<RawValue>>);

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
        read(self.0.get(name)?)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|(name, value)| (name.as_str(), &**value))
    }

    pub(crate) fn cap(&self) -> Option<u32> {
        CAP_NAMES.iter().find_map(|name| self.get(name))
    }

    /// The fields meant for `provider` alone, or `None` if they are too many or not an object of objects.
    pub(crate) fn only_for(&self, provider: &str) -> Option<Self> {
        let Some(all) = self.0.get(PER_PROVIDER) else {
            return Some(Self::default());
        };
        let all: Option<BTreeMap<String, BTreeMap<_, _>>> = read(all)?;
        let mut own = Self(
            all.and_then(|mut all| all.remove(provider))
                .unwrap_or_default(),
        );
        own.0
            .retain(|name, _| name != "messages" && !RESERVED.contains(&name.as_str()));
        Some(own).filter(|own| own.0.len() <= MAX_FIELDS)
    }

    /// Reads a body as its required field `payload`, and the rest.
    pub(crate) fn split<'de, D: Deserializer<'de>>(
        deserializer: D,
        payload: &'static str,
        max_values: usize,
    ) -> Result<(PayloadText, Self), D::Error> {
        let (text, fields) = Self::read(deserializer, payload, max_values)?;
        match text.json.is_empty() {
            true => Err(D::Error::missing_field(payload)),
            false => Ok((text, fields)),
        }
    }

    /// The same, where the payload's text is empty if it is missing.
    pub(crate) fn read<'de, D: Deserializer<'de>>(
        deserializer: D,
        payload: &'static str,
        max_values: usize,
    ) -> Result<(PayloadText, Self), D::Error> {
        deserializer.deserialize_map(Split {
            payload,
            max_values,
        })
    }
}

#[derive(Default)]
pub(crate) struct PayloadText {
    pub(crate) json: String,
    overhead: usize,
}

impl PayloadText {
    /// As a list of turns. Responses takes a lone prompt too, or nothing.
    pub(crate) fn into_turns(mut self) -> Self {
        if self.json.starts_with('"') {
            self.json = format!(r#"[{{"role":"user","content":{}}}]"#, self.json);
        } else if matches!(&*self.json, "" | "null") {
            self.json = "[]".into();
        }
        self
    }

    /// The payload, if it is a `T` that `is_valid`.
    pub(crate) fn parse<T: Clone + Default + DeserializeOwned>(
        self,
        is_valid: impl FnOnce(&T) -> bool,
    ) -> Option<Payload<T>> {
        let value = serde_json::from_str(&self.json).ok().filter(is_valid)?;
        Some(Payload::smaller_of(value, self.json, self.overhead))
    }
}

struct Split {
    payload: &'static str,
    max_values: usize,
}

impl<'de> Visitor<'de> for Split {
    type Value = (PayloadText, Fields);

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "an object with `{}`", self.payload)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut payload, mut fields) = (None, Fields::default());
        let mut tally = ValuesSeen::up_to(self.max_values);
        while let Some(name) = map.next_key::<String>()? {
            if RESERVED.contains(&name.as_str()) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let before = tally.overhead();
            let text = map.next_value_seed(Compact(&mut tally))?;
            if name == self.payload {
                payload = Some(PayloadText {
                    json: text,
                    overhead: tally.overhead() - before,
                });
            } else if fields.0.len() == MAX_FIELDS {
                return Err(A::Error::custom(format!(
                    "over the limit of {MAX_FIELDS} fields"
                )));
            } else {
                fields
                    .0
                    .insert(name, RawValue::from_string(text).map_err(A::Error::custom)?);
            }
        }
        Ok((payload.unwrap_or_default(), fields))
    }
}

/// Whether a tool of this type is one that the provider runs, and may charge for.
pub(crate) fn is_hosted(kind: &Value) -> bool {
    let callers = [
        "apply_patch",
        "bash",
        "computer",
        "custom",
        "function",
        "local_shell",
        "memory",
        "namespace",
        "text_editor",
    ];
    // Anthropic's end in their date.
    let is_date = |it: char| it.is_ascii_digit() || it == '_';
    (kind.as_str()).is_some_and(|it| !callers.contains(&it.trim_end_matches(is_date)))
}

/// An object that takes its values over. `json!` would copy them, and a prompt can be long.
pub(crate) fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    fields.into_iter().collect()
}
