//! What Messages and Responses have in common, when the provider speaks another API.
//!
//! A request is read [object](object) by object into a chat [conversation]. A reply's pieces are put in
//! order as [blocks], which a [`ReplyWriter`] writes. Reasoning makes the round trip in a [state] string.

mod blocks;
mod conversation;
mod object;
mod reply;
mod state;

pub(crate) use blocks::{Block, Kind, Step};
pub(crate) use conversation::{Conversation, Part};
pub(crate) use object::{Object, unfit};
pub(crate) use reply::{
    Asked, Ending, ReplyWriter, event, new_id, translated_reply, translated_stream,
};
