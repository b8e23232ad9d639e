use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// JSON to be written, which borrows its text.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Json<'a> {
    Text(Cow<'a, str>),
    Raw(&'a RawValue),
    Borrowed(&'a Value),
    Value(Value),
    List(Vec<Self>),
    Object(BTreeMap<Cow<'a, str>, Self>),
}

/// A [`Json`] object, from anything that converts.
macro_rules! object {
    ($($name:literal: $value:expr),* $(,)?) => {
        Json::Object([$(($name.into(), Json::from($value))),*].into())
    };
}
pub(super) use object;

impl<'a> Json<'a> {
    /// Sets a field of an object, if there is a value.
    pub(super) fn set(&mut self, name: &'a str, value: Option<impl Into<Self>>) {
        if let (Self::Object(fields), Some(value)) = (self, value) {
            fields.insert(name.into(), value.into());
        }
    }

    /// A parsed object whose fields can be changed without copying the rest.
    pub(super) fn opened(object: &'a Value) -> Self {
        let Some(fields) = object.as_object() else {
            return object.into();
        };
        Self::Object(
            fields
                .iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    /// Takes a field out of an object, and says whether it was there.
    pub(super) fn remove(&mut self, name: &str) -> bool {
        match self {
            Self::Object(fields) => fields.remove(name).is_some(),
            _ => false,
        }
    }

    /// Adds `value` where this object has nothing, looking inside the objects that both have.
    pub(super) fn default_to(&mut self, name: Cow<'a, str>, value: &'a RawValue) {
        let Self::Object(fields) = self else { return };
        let Some(present) = fields.get_mut(&name) else {
            fields.insert(name, Self::Raw(value));
            return;
        };
        let inner: BTreeMap<String, _> = serde_json::from_str(value.get()).unwrap_or_default();
        for (name, value) in inner {
            present.default_to(name.into(), value);
        }
    }

    /// `None` for an empty list or object.
    pub(super) fn filled(self) -> Option<Self> {
        match &self {
            Self::List(items) if items.is_empty() => None,
            Self::Object(fields) if fields.is_empty() => None,
            _ => Some(self),
        }
    }
}

impl<'a> From<&'a str> for Json<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Json<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl<'a> From<&'a RawValue> for Json<'a> {
    fn from(json: &'a RawValue) -> Self {
        Self::Raw(json)
    }
}

impl<'a> From<Cow<'a, str>> for Json<'a> {
    fn from(text: Cow<'a, str>) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a Value> for Json<'a> {
    fn from(value: &'a Value) -> Self {
        Self::Borrowed(value)
    }
}

impl From<Value> for Json<'_> {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl FromIterator<Self> for Json<'_> {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self::List(items.into_iter().collect())
    }
}

/// Whether a value says nothing. SDKs and relays write such blanks for the fields that they lack.
pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
    }
}
