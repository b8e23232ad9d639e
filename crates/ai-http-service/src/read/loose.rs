//! JSON of which any field may have any type, read in one pass.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// How many objects and list items are kept from one document. Each takes far more memory than
/// the `{}` that can stand for it, so a limit on bytes is not enough.
const MAX_NODES: usize = 65_536;

thread_local! {
    // Derived `Deserialize` has no other way to share a count.
    static NODES: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Option<Loose<'a, T>> {
    NODES.set(0);
    serde_json::from_str(json).ok()
}

fn count_node<E: de::Error>() -> Result<(), E> {
    NODES.set(NODES.get() + 1);
    if NODES.get() > MAX_NODES {
        return Err(E::custom("too many parts"));
    }
    Ok(())
}

/// Any JSON value, where an object is a `T`.
pub(crate) enum Loose<'a, T = IgnoredAny> {
    Absent,
    True,
    Number(u64),
    Text(Cow<'a, str>),
    Object(Box<T>),
    List(Vec<Self>),
}

impl<T> Loose<'_, T> {
    /// The text, which is empty for any other type.
    pub(crate) fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            _ => "",
        }
    }

    pub(crate) fn number(&self) -> Option<u64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(digits) => digits.parse().ok(),
            _ => None,
        }
    }

    pub(crate) fn object(&self) -> Option<&T> {
        match self {
            Self::Object(object) => Some(object),
            _ => None,
        }
    }

    /// The items of a list. Any other value stands for a list of one.
    pub(crate) fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            Self::Absent => &[],
            one => std::slice::from_ref(one),
        }
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &T> {
        self.items().iter().filter_map(Self::object)
    }

    pub(crate) fn is_present(&self) -> bool {
        !matches!(self, Self::Absent)
    }
}

impl<'de: 'a, 'a, T: Deserialize<'de>> Deserialize<'de> for Loose<'a, T> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // As an option, so that a missing field is absent without the cost of `serde(default)`.
        deserializer.deserialize_option(LooseVisitor(PhantomData))
    }
}

struct LooseVisitor<'a, T>(PhantomData<Loose<'a, T>>);

impl<'de: 'a, 'a, T: Deserialize<'de>> Visitor<'de> for LooseVisitor<'a, T> {
    type Value = Loose<'a, T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(Loose::Absent)
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<Self::Value, D::Error> {
        value.deserialize_any(self)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Self::Value, E> {
        Ok(if flag { Loose::True } else { Loose::Absent })
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Loose::Number(number))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(number.try_into().map_or(Loose::Absent, Loose::Number))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Loose::Number(number as u64))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Loose::Text(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Loose::Text(text.to_owned().into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        count_node()?;
        Box::deserialize(MapAccessDeserializer::new(map)).map(Loose::Object)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            count_node()?;
            items.push(item);
        }
        Ok(Loose::List(items))
    }
}
