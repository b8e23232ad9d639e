//! Copies JSON as it is parsed, in memory that follows its length whatever its nesting.
//!
//! A parsed value is far larger than its text: 32 bytes for `0,` and about 700 for `{"a":0}`. So
//! what need not be parsed stays text, and what must be is counted first.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// Parsed, this many take about 35 MB. A round of a tool loop has four.
const MAX_OBJECTS: usize = 50_000;

/// Parsed, this many take about 6 MB.
pub(crate) const MAX_VALUES: usize = 200_000;

/// How much of a document's allowance has been used.
pub(crate) struct ValuesSeen {
    values: usize,
    objects: usize,
    max_values: usize,
}

impl ValuesSeen {
    pub(crate) fn up_to(max_values: usize) -> Self {
        Self {
            values: 0,
            objects: 0,
            max_values,
        }
    }

    /// About the most that the values so far take when parsed, beyond their text.
    pub(crate) fn overhead(&self) -> usize {
        self.objects * 640 + self.values * 128
    }

    fn count<E: de::Error>(&mut self, is_object: bool) -> Result<(), E> {
        self.values += 1;
        self.objects += usize::from(is_object);
        let (limit, of) = match self {
            Self { objects, .. } if *objects > MAX_OBJECTS => (MAX_OBJECTS, "objects"),
            Self { values, .. } if *values > self.max_values => (self.max_values, "values"),
            _ => return Ok(()),
        };
        Err(E::custom(format!("over the limit of {limit} JSON {of}")))
    }
}

/// An object whose values stay text.
pub(crate) type Object<'a> = BTreeMap<String, &'a RawValue>;

/// JSON as a `T`, if it is one.
pub(crate) fn read<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Option<T> {
    serde_json::from_str(json.get()).ok()
}

/// A provider's JSON as a value, or null if it is past the limits.
pub(crate) fn parsed(json: &RawValue) -> Value {
    let mut parser = serde_json::Deserializer::from_str(json.get());
    let text = Compact(&mut ValuesSeen::up_to(MAX_VALUES)).deserialize(&mut parser);
    text.and_then(|text| serde_json::from_str(&text))
        .unwrap_or_default()
}

/// Reads a value as its text without whitespace, with its keys in the order given.
pub(crate) struct Compact<'a>(pub(crate) &'a mut ValuesSeen);

impl<'de> DeserializeSeed<'de> for Compact<'_> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        let mut text = Vec::new();
        deserializer.deserialize_any(Copier {
            text: &mut text,
            tally: self.0,
        })?;
        String::from_utf8(text).map_err(de::Error::custom)
    }
}

struct Copier<'a> {
    text: &'a mut Vec<u8>,
    tally: &'a mut ValuesSeen,
}

impl Copier<'_> {
    fn scalar<E: de::Error>(self, value: impl Serialize) -> Result<(), E> {
        self.tally.count(false)?;
        serde_json::to_writer(self.text, &value).map_err(E::custom)
    }

    fn inner(&mut self) -> Copier<'_> {
        Copier {
            text: self.text,
            tally: self.tally,
        }
    }

    /// Ends a list or an object, each of whose items was followed by a comma.
    fn close(self, bracket: u8) {
        self.text.pop_if(|last| *last == b',');
        self.text.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for Copier<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($type:ty)),*) => {$(
        fn $visit<E: de::Error>(self, value: $type) -> Result<(), E> {
            self.scalar(value)
        }
    )*};
}

impl<'de> Visitor<'de> for Copier<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        self.scalar(())
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        self.tally.count(false)?;
        self.text.push(b'[');
        while list.next_element_seed(self.inner())?.is_some() {
            self.text.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        self.tally.count(true)?;
        self.text.push(b'{');
        while let Some(name) = map.next_key::<String>()? {
            serde_json::to_writer(&mut *self.text, &name).map_err(de::Error::custom)?;
            self.text.push(b':');
            map.next_value_seed(self.inner())?;
            self.text.push(b',');
        }
        self.close(b'}');
        Ok(())
    }
}
