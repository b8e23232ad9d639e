//! Base64 embeddings are read as floats, or as signed bytes where floats would be absurd, as with
//! Perplexity's. `base64_binary` is `Unfit`.

use std::cell::Cell;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

/// An embedding, sent as a list of numbers or as base64.
#[derive(Default)]
pub(super) struct Vector {
    /// In a cell, so that they can be moved out.
    pub(super) floats: Cell<Vec<f32>>,
    pub(super) is_list: bool,
}

impl Vector {
    fn new(floats: Vec<f32>, is_list: bool) -> Self {
        let floats = Cell::new(floats);
        Self { floats, is_list }
    }
}

impl<'de> Deserialize<'de> for Vector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Floats)
    }
}

struct Floats;

impl<'de> Visitor<'de> for Floats {
    type Value = Vector;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("numbers or base64")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, numbers: A) -> Result<Vector, A::Error> {
        let mut vector = Vec::deserialize(SeqAccessDeserializer::new(numbers))?;
        vector.shrink_to_fit();
        Ok(Vector::new(vector, true))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vector, E> {
        let bytes = BASE64_STANDARD.decode(text).map_err(E::custom)?;
        let (floats, []) = bytes.as_chunks() else {
            return Err(E::custom("not a whole number of floats"));
        };
        let mut floats: Vec<_> = floats.iter().copied().map(f32::from_le_bytes).collect();
        if are_signed_bytes(&floats) {
            floats = bytes.iter().map(|byte| byte.cast_signed().into()).collect();
        }
        Ok(Vector::new(floats, false))
    }
}

/// Perplexity sends one signed byte for each dimension, and nothing in the reply says so.
///
/// Read as floats, every fourth byte becomes an exponent, so most of the numbers are absurdly large
/// or small. In a real vector of floats none are, and one in eight is taken as proof.
fn are_signed_bytes(floats: &[f32]) -> bool {
    let is_absurd = |x: &&f32| **x != 0.0 && !(1e-12..1e6).contains(&x.abs());
    floats.len() >= 8 && floats.iter().filter(is_absurd).count() > floats.len() / 8
}
