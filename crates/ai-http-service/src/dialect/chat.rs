use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::written::quoted;
use crate::ChatRequest;
use crate::fields::{Fields, PER_PROVIDER};
use crate::quirks::{HINTS, Quirk};
use crate::reasoning::maker;

/// A caller chooses the names in warnings, so their number needs a bound.
const MAX_WARNINGS: usize = 16;

/// A chat request, and what one provider adds to it.
pub(crate) struct Chat<'a> {
    pub(crate) request: &'a ChatRequest,
    pub(crate) provider: &'a str,
    pub(crate) model: &'a str,
    pub(crate) params: &'a Fields,
    /// The request's fields for this provider alone.
    pub(crate) own: &'a Fields,
    pub(crate) drop_params: &'a [String],
    pub(crate) quirks: &'a [Quirk],
    pub(crate) cap: Option<u32>,
    pub(crate) cap_field: &'a str,
    pub(crate) stream: bool,
    pub(crate) is_on_vertex: bool,
    pub(crate) notes: Notes,
}

/// What a dialect finds out while it writes a request.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) warnings: RefCell<Vec<String>>,
    /// The reply's calls need a label even if it has no reasoning. Claude takes a budget in a tool
    /// loop only if every turn had one, and the label tells the next request that this turn did.
    pub(crate) labels_calls: Cell<bool>,
    /// The top-level hints that were not refused, and the fields that we added.
    pub(crate) sent: RefCell<Vec<&'static str>>,
}

/// A top-level field.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub(super) json: &'a RawValue,
    /// It was set for this provider, so it may be in the provider's own terms.
    pub(super) is_native: bool,
}

/// Whose reasoning an assistant's message holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Maker {
    Us,
    Another,
    Unknown,
}

impl<'a> Chat<'a> {
    pub(super) fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    pub(super) fn refuses(&self, field: &str) -> bool {
        let is_refusal = |it: &Quirk| matches!(it, Quirk::RefusesCallers(name) if *name == field);
        self.refuses_from_all(field) || self.quirks.iter().any(is_refusal)
    }

    fn refuses_from_all(&self, field: &str) -> bool {
        let is_refusal = |quirk: &Quirk| matches!(quirk, Quirk::Refuses(name) if *name == field);
        self.drop_params.iter().any(|name| name == field) || self.quirks.iter().any(is_refusal)
    }

    pub(super) fn note_sent(&self, field: &'static str) {
        self.notes.sent.borrow_mut().push(field);
    }

    pub(super) fn warn(&self, warning: String) {
        let mut warnings = self.notes.warnings.borrow_mut();
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub(super) fn leave_out(&self, field: &str) {
        self.warn(format!("{} was left out of the request", quoted(field)));
    }

    /// Reasoning that the server has just refused counts as another's, so that it is left out.
    pub(super) fn maker_of(&self, message: &Value) -> Maker {
        match maker(message) {
            _ if self.has(Quirk::RefusesThisState) => {
                self.warn("earlier reasoning was refused, and left out of the request".into());
                Maker::Another
            }
            Some(name) if name == self.provider => Maker::Us,
            Some(_) => Maker::Another,
            None => Maker::Unknown,
        }
    }

    /// The top-level fields to send. Those for this provider alone override the request's, which
    /// override the provider's parameters.
    ///
    /// A null that was set for this provider removes the field. The request's own null overrides
    /// nothing, since SDKs write one for each field that is unset.
    pub(super) fn settings(&self) -> BTreeMap<&'a str, Setting<'a>> {
        let mut settings = BTreeMap::new();
        for (fields, is_native, is_callers) in [
            (self.params, true, false),
            (&self.request.fields, false, true),
            (self.own, true, true),
        ] {
            for (name, json) in fields.iter() {
                let is_refused = self.refuses_from_all(name) || is_callers && self.refuses(name);
                match json.get() {
                    "null" if is_refused => {}
                    _ if is_refused => self.leave_out(name),
                    "null" if is_native => drop(settings.remove(name)),
                    "null" if settings.contains_key(name) => {}
                    _ => drop(settings.insert(name, Setting { json, is_native })),
                }
            }
        }
        settings.remove(PER_PROVIDER);
        let filled = settings.iter().filter(|(_, it)| it.json.get() != "null");
        let hints = filled.filter_map(|(name, _)| HINTS.into_iter().find(|hint| hint == name));
        hints.for_each(|hint| self.note_sent(hint));
        settings
    }
}
