//! What the input and the output have in common: lines of JSON objects, each with an id.

use std::collections::{BTreeMap, HashMap};

use serde_json::value::RawValue;

/// One line's fields. Values stay as they were written, so a long numeric id keeps every digit.
pub(crate) struct Record<'a>(BTreeMap<String, &'a RawValue>);

/// A line without the byte order mark and white space that editors add.
pub(crate) fn trim(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(line)
        .trim_ascii()
}

impl<'a> Record<'a> {
    /// No message quotes the line, which may hold a prompt.
    pub(crate) fn parse(line: &'a [u8]) -> Result<Self, String> {
        let line = str::from_utf8(line).map_err(|_| "not UTF-8; save the file as UTF-8")?;
        serde_json::from_str(line)
            .map(Self)
            .map_err(|error| match error.is_data() {
                true => "not a JSON object".to_owned(),
                false => format!("not valid JSON, at column {}", error.column()),
            })
    }

    pub(crate) fn field(&self, name: &str) -> Option<&'a RawValue> {
        let in_any_case = || {
            self.0
                .iter()
                .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
        };
        self.0
            .get_key_value(name)
            .or_else(in_any_case)
            .map(|(_, value)| *value)
    }

    pub(crate) fn string(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.field(name)?.get()).ok()
    }

    pub(crate) fn id(&self) -> Option<Id> {
        let written = self.field("id")?;
        let is_number = written
            .get()
            .starts_with(|c: char| c == '-' || c.is_ascii_digit());
        let key = self
            .string("id")
            .or_else(|| is_number.then(|| written.get().to_owned()))?;
        Some(Id {
            key: key.into(),
            written: written.to_owned(),
        })
    }
}

/// A string or a number. `7` and `"7"` are the same id, and each is written back as it came.
pub(crate) struct Id {
    key: Box<str>,
    pub(crate) written: Box<RawValue>,
}

/// The ids that are done or taken: the only memory that grows with the input.
#[derive(Default)]
pub(crate) struct Ids {
    /// Whether each has been met in this run's input yet.
    met: HashMap<Box<str>, bool>,
}

impl Ids {
    /// Notes an id that an earlier run answered. False if it was already noted.
    pub(crate) fn mark_done(&mut self, id: Id) -> bool {
        self.met.insert(id.key, false).is_none()
    }

    /// Notes an id in the input, and says whether it still needs an answer.
    pub(crate) fn claim(&mut self, id: &Id) -> Result<bool, String> {
        match self.met.insert(id.key.clone(), true) {
            Some(true) => Err(format!("the id {} is on an earlier line too", id.written)),
            done => Ok(done.is_none()),
        }
    }
}
