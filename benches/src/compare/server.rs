//! A loopback server that does as little as it can, so that it hides little of a client's cost.

use std::convert::Infallible;

use anyhow::Result;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

/// Answers every request with these chunks, on the client's own runtime. Gives the base URL.
pub fn serve(runtime: &Runtime, content_type: &'static str, chunks: &[String]) -> Result<String> {
    let chunks: &[String] = chunks.to_vec().leak();
    let answer = move |mut request: http::Request<Incoming>| async move {
        while request.frame().await.is_some() {}
        let frame = |chunk: &'static String| {
            Ok::<_, Infallible>(Frame::data(Bytes::from_static(chunk.as_bytes())))
        };
        let body = StreamBody::new(stream::iter(chunks).map(frame));
        http::Response::builder()
            .header(CONTENT_TYPE, content_type)
            .body(body)
    };
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}/v1", listener.local_addr()?);
    runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).expect("an open socket");
            let service = hyper::service::service_fn(answer);
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    Ok(url)
}
