//! One JSON object of a request, from which a translation takes what it can express.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use tower_ai::{Error, Outcome, Verdict};

/// A caller chooses how many objects there are, and each may leave out the same field.
const MAX_WARNINGS: usize = 16;

/// Its values stay text, so that a schema's properties keep their order.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Object<'a>(#[serde(borrow)] BTreeMap<String, &'a RawValue>);

/// Keeps a request to providers of its own API. Those judge it, even if it looks malformed here.
pub(crate) fn unfit<T>(what: &str) -> Result<T, Error> {
    let what: String = what.escape_debug().take(100).collect();
    let problem = format!("only a provider of the request's own API can take {what}");
    Err(Error::new(Outcome::new(Verdict::Unfit).unsent(), problem))
}

impl<'a> Object<'a> {
    pub(crate) fn read(json: &'a [u8]) -> Result<Self, Error> {
        serde_json::from_slice(json).or_else(|_| unfit("this body"))
    }

    /// Takes a field out, unless it is missing or null.
    pub(crate) fn take<T: Deserialize<'a>>(&mut self, name: &str) -> Result<Option<T>, Error> {
        match self.0.remove(name) {
            Some(json) => {
                serde_json::from_str(json.get()).or_else(|_| unfit(&format!("this `{name}`")))
            }
            None => Ok(None),
        }
    }

    pub(crate) fn raw(&mut self, name: &str) -> Option<&'a RawValue> {
        self.0.remove(name).filter(|json| json.get() != "null")
    }

    /// A field that must be text.
    pub(crate) fn text(&mut self, name: &str) -> Result<String, Error> {
        self.take(name)?
            .map_or_else(|| unfit(&format!("an object with no `{name}`")), Ok)
    }

    pub(crate) fn object(&mut self, name: &str) -> Result<Self, Error> {
        Ok(self.take(name)?.unwrap_or_default())
    }

    pub(crate) fn list(&mut self, name: &str) -> Result<Vec<Self>, Error> {
        Ok(self.take(name)?.unwrap_or_default())
    }

    /// A list of parts, where a string stands for one of type `text`.
    pub(crate) fn parts(&mut self, name: &str) -> Result<Vec<Self>, Error> {
        match self.0.get(name) {
            Some(json) if json.get().starts_with('"') => {
                let part = self.0.remove(name).map(|json| ("text".to_owned(), json));
                Ok(vec![Self(part.into_iter().collect())])
            }
            _ => self.list(name),
        }
    }

    /// Takes its `type`, which is `unstated` if it has none.
    pub(crate) fn kind(&mut self, unstated: &str) -> Result<String, Error> {
        Ok(self.take("type")?.unwrap_or_else(|| unstated.to_owned()))
    }

    /// Settles the fields that were not taken. One of `hints` is left out with a warning, and any other
    /// that says something makes the request `Unfit`, so that no question is changed unseen.
    pub(crate) fn finish(self, hints: &[&str], warnings: &mut Vec<String>) -> Result<(), Error> {
        for (name, json) in self.0 {
            if matches!(json.get(), "null" | "false" | "0" | "[]" | "{}" | "\"\"") {
                continue;
            }
            if !hints.contains(&&*name) {
                return unfit(&format!("the field `{name}`"));
            }
            let warning = format!("`{name}` was left out of the request");
            if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        Ok(())
    }
}
