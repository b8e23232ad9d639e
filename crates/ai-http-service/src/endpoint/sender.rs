//! Any transport behind one type, so that an endpoint has no type parameter.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::future::{BoxFuture, TryFutureExt};
use http::{Request, Response};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use tower_ai_core::BoxError;
use tower_service::Service;

pub(crate) type ReplyBody = UnsyncBoxBody<Bytes, BoxError>;
type SendFuture = BoxFuture<'static, Result<Response<ReplyBody>, BoxError>>;
pub(super) type SendFn = Arc<dyn Fn(Request<Full<Bytes>>) -> SendFuture + Send + Sync>;

pub(super) fn sender<S, B>(service: S) -> SendFn
where
    S: Service<Request<Full<Bytes>>, Response = Response<B>> + Clone + Send + Sync + 'static,
    S::Error: Into<BoxError>,
    S::Future: Send,
    B: Body + Send + 'static,
    B::Error: Into<BoxError>,
{
    let boxed = |body: B| -> ReplyBody {
        let bytes =
            body.map_frame(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining())));
        bytes.map_err(Into::into).boxed_unsync()
    };
    Arc::new(move |request| {
        let mut service = service.clone();
        Box::pin(async move {
            poll_fn(|cx| service.poll_ready(cx).map_err(Into::into)).await?;
            Ok(service.call(request).map_err(Into::into).await?.map(boxed))
        })
    })
}
