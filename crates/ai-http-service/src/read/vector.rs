use std::cell::Cell;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

/// An embedding, sent as a list of numbers or as base64. The cell lets it be moved out.
#[derive(Default)]
pub(super) struct Vector(pub(super) Cell<Vec<f32>>);

impl<'de> Deserialize<'de> for Vector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(Floats)
            .map(Cell::new)
            .map(Self)
    }
}

struct Floats;

impl<'de> Visitor<'de> for Floats {
    type Value = Vec<f32>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("numbers or base64")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, numbers: A) -> Result<Vec<f32>, A::Error> {
        let mut vector = Vec::deserialize(SeqAccessDeserializer::new(numbers))?;
        vector.shrink_to_fit();
        Ok(vector)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<f32>, E> {
        match BASE64_STANDARD.decode(text).map_err(E::custom)?.as_chunks() {
            (floats, []) => Ok(floats.iter().copied().map(f32::from_le_bytes).collect()),
            _ => Err(E::custom("not a whole number of floats")),
        }
    }
}
