//! Reads what providers send. Each reply or event is parsed once, and a dialect says what it means.

mod calls;
pub(crate) mod document;
mod error_body;
mod error_phrases;
mod loose;
mod mend;
pub(crate) mod open_call;
mod parts;
pub(crate) mod reader;
mod unbilled;
mod usage;
mod vector;

pub(crate) use calls::INVENTED_ID;
pub(crate) use error_body::{ErrorBody, by_status};
pub(crate) use loose::Loose;
pub(crate) use parts::arguments;
