mod choices;
mod chunks;
mod delta;
mod reply;
mod request;
mod saved;
mod stream;

pub use choices::{ReasoningEffort, ToolChoice};
pub use chunks::OpenAiEvents;
pub use delta::{Delta, FinishReason, ToolCall, ToolCallDelta};
pub use reply::ChatReply;
pub(crate) use reply::ReplyContent;
pub use request::{ChatRequest, StreamRequest};
pub use saved::SavedRequest;
pub use stream::ChatStream;
