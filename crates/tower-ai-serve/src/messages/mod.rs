//! Anthropic's Messages, for a provider of another API.

mod reply;
mod request;

pub(crate) use reply::Writer;
pub(crate) use request::to_chat;
