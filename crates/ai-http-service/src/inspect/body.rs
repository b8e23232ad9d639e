use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tower_ai_core::{BoxError, Error, opaque_debug};

use super::{BodyReader, Watch};
use crate::secrets::Secrets;

/// The body of an inspected response: the provider's bytes, unchanged.
///
/// A stream that fails, or stops without its terminal event, ends with an error after its bytes.
pub struct InspectBody<B>(pub(super) BodyKind<B>);

pub(super) enum BodyKind<B> {
    /// The verdict is in, and whatever was not read is passed on.
    Judged(Box<BodyReader<B>>, Arc<Secrets>),
    Stream(Box<Watch<B>>),
}

opaque_debug!(InspectBody<B>);

impl<B: Body<Error: Into<BoxError>>> Body for InspectBody<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let (data, failure, source) = match &mut self.get_mut().0 {
            BodyKind::Judged(source, secrets) => {
                let data = match take(&mut source.held) {
                    held if held.is_empty() => ready!(source.poll_data(cx)),
                    held => Some(held.into()),
                };
                let broken = source.broken.take_if(|_| data.is_none());
                (
                    data,
                    broken.map(|error| secrets.clean(error)),
                    &mut **source,
                )
            }
            BodyKind::Stream(watch) => {
                let data = match take(&mut watch.source.held) {
                    held if held.is_empty() => ready!(watch.poll_data(cx)),
                    held => Some(held.into()),
                };
                // Before the bytes go out, since a client may hang up as soon as it has the last.
                watch.skip_events();
                let failure = watch.failure.take_if(|_| data.is_none());
                (data, failure, &mut watch.source)
            }
        };
        Poll::Ready(match (data, failure) {
            (Some(data), _) => Some(Ok(Frame::data(data))),
            (None, Some(error)) => Some(Err(error)),
            (None, None) => source.trailers.take().map(Frame::trailers).map(Ok),
        })
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            BodyKind::Judged(source, _) => source.size_hint(),
            BodyKind::Stream(_) => SizeHint::default(),
        }
    }
}
